"""Build the config that evaluates an exported ONNX file, from the file's metadata."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from mmengine import Config

from mmwin.config.utils import find_by_type, remove_transforms
from mmwin.engine import onnx_runner
from mmwin.errors import MmwinError, require_packages
from mmwin.predict.backends.onnxruntime import OnnxRuntimeBackend

METAINFO_KEYS = ("classes", "palette", "white_level", "mask_legend", "reduce_zero_label")
"""The metadata that determines how a dataset's labels and pixels are read."""
NOISE_TRANSFORM = "AddGaussianNoise"


def build_test_config(path: Path, device: str | None) -> Config:
    """Return a config for `fit_config`, to be passed to `attach_onnx_runner` afterwards.

    Its `model` and pipeline only describe the file to the dataset inspection; they do not predict.
    """
    backend = OnnxRuntimeBackend(path, device)
    task, metadata = backend.task, backend.settings
    require_packages(task.scope)
    if task.has_classes and not metadata.get("classes"):
        raise MmwinError(
            f"{path} has no class names to match with the labels. "
            "Export it again with a --config whose test dataset has metainfo.classes."
        )
    pipeline, evaluator = _build_pipeline_and_evaluator(backend)
    metainfo = {key: metadata[key] for key in METAINFO_KEYS if metadata.get(key)}
    return Config(
        dict(
            default_scope=task.scope,
            model=dict(
                backbone=dict(in_channels=metadata["channels"]),
                test_cfg=dict(tile_size=metadata.get("tile_size")),
            ),
            test_cfg=dict(type="TestLoop"),
            test_dataloader=dict(
                batch_size=1,
                num_workers=0,  # ONNX Runtime's threads use every core.
                sampler=dict(type="DefaultSampler", shuffle=False),
                collate_fn=dict(type="pseudo_collate"),
                dataset=dict(type="mmwin.ListedDataset", metainfo=metainfo, pipeline=pipeline),
            ),
            test_evaluator=evaluator,
            work_dir=str(Path("work_dirs", f"test_{path.stem}_onnx")),
        )
    )


def attach_onnx_runner(cfg: Config, path: Path, device: str | None) -> None:
    """Edit `cfg`, the result of `fit_config`, to run the ONNX file at `path` on `device`.

    The limitations of the resulting metrics are appended to `cfg.score_notes`.
    """
    if any(step["sigma"] is None for step in find_by_type(cfg.test_dataloader, NOISE_TRANSFORM)):
        raise MmwinError(
            f"{path} does not record a noise level to add to clean images. "
            "Give --data with directories named input and target, or test the checkpoint."
        )
    remove_transforms(cfg.test_dataloader, "Resize")
    cfg.model, cfg.load_from = dict(device=device), str(path)
    cfg.runner_type, cfg.custom_imports = "mmwin.OnnxRunner", dict(imports=[onnx_runner.__name__])
    cfg.score_notes.append(
        "An ONNX file does not record its training images, so none is excluded or reported. "
        "In a directory without a val or test split every image is evaluated, and any that the "
        "model was trained on inflates the metrics."
    )
    if any("max_detections" in metric for metric in find_by_type(cfg.test_evaluator, "CocoMetric")):
        cfg.score_notes.append(
            "An ONNX file keeps the max_per_img that it was exported with, "
            "even for images with more objects."
        )


def _build_pipeline_and_evaluator(backend: OnnxRuntimeBackend) -> tuple[list[dict[str, Any]], Any]:
    if backend.task.name == "restoration":
        # The inspection removes the noise transform for image pairs.
        noise = dict(backend.settings.get("test_noise") or dict(sigma=None))
        noise["type"] = f"mmwin.{NOISE_TRANSFORM}"
        pipeline = [dict(type="mmwin.LoadImagePair"), noise, dict(type="mmwin.PackImagePair")]
        return pipeline, [dict(type="mmwin.PSNR"), dict(type="mmwin.SSIM")]
    loader = dict(type="mmwin.LoadStoredImage")
    if backend.pixel_format:
        loader = dict(type="mmwin.LoadImage", **asdict(backend.pixel_format))
    if backend.task.name == "classification":
        return [loader, dict(type="PackInputs")], dict(type="Accuracy", topk=(1, 5))
    pipeline = [loader, *_build_resize_transforms(backend.settings["steps"] or [])]
    if backend.task.name == "segmentation":
        return [*pipeline, dict(type="PackSegInputs")], dict(type="IoUMetric", iou_metrics=["mIoU"])
    pipeline.append(dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape")))
    metrics = ["bbox", "segm"] if "masks" in backend.output_names else ["bbox"]
    return pipeline, dict(type="CocoMetric", metric=metrics)


def _build_resize_transforms(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Convert the resize `steps` to transforms, from which the inspection infers the input size."""
    scale_keys = dict(fit=("long", "short"), resize=("width", "height"))
    return [
        dict(
            type="Resize", scale=tuple(step[key] for key in keys), keep_ratio=step["type"] == "fit"
        )
        for step in steps
        if (keys := scale_keys.get(step["type"]))
    ]
