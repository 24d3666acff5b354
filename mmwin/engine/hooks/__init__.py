"""The registered hooks."""

from mmwin.engine.hooks.checkpoint_hook import CheckpointHook
from mmwin.engine.hooks.curves_hook import CurvesHook
from mmwin.engine.hooks.early_stopping_hook import EarlyStoppingHook
from mmwin.engine.hooks.encoded_masks_hook import EncodedMasksHook
from mmwin.engine.hooks.fingerprint_hook import FingerprintHook
from mmwin.engine.hooks.float32_boxes_hook import Float32BoxesHook
from mmwin.engine.hooks.labels_only_hook import LabelsOnlyHook
from mmwin.engine.hooks.mixup_hook import MixUpHook
from mmwin.engine.hooks.monitored_metrics_hook import MonitoredMetricsHook
from mmwin.engine.hooks.pictures_hook import PicturesHook
from mmwin.engine.hooks.prediction_images_hook import PredictionImagesHook
from mmwin.engine.hooks.report_hook import ReportHook
from mmwin.engine.hooks.resume_hook import ResumeHook
from mmwin.engine.hooks.threshold_hook import ThresholdHook
from mmwin.engine.hooks.tiling_hook import TilingHook

__all__ = [
    "CheckpointHook",
    "CurvesHook",
    "EarlyStoppingHook",
    "EncodedMasksHook",
    "FingerprintHook",
    "Float32BoxesHook",
    "LabelsOnlyHook",
    "MixUpHook",
    "MonitoredMetricsHook",
    "PicturesHook",
    "PredictionImagesHook",
    "ReportHook",
    "ResumeHook",
    "ThresholdHook",
    "TilingHook",
]
