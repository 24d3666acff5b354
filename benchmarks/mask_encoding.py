"""Host time from the mask head's logits to the COCO metric, for one image with 100 detections.

python -m benchmarks.mask_encoding
"""

import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.evaluation import CocoMetric as StockCocoMetric
from mmdet.models import FCNMaskHead
from mmdet.structures import DetDataSample
from mmengine import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from mmwin.evaluation.metrics.coco import CocoMetric
from mmwin.models.detectors.rcnn_inference import attach_masks

DETECTION_COUNT, CLASS_COUNT = 100, 80
IMAGE_SIZES = ((120, 160), (480, 640), (1500, 2000))
#: The side of the noise that is upsampled to 28×28. A trained head is smooth; a random one is not.
NOISE_SIDES = dict(smooth=4, noisy=28)
TEST_CFG = ConfigDict(mask_thr_binary=0.5)


def measure_milliseconds(function: Callable[[], Any], round_count: int = 3) -> tuple[float, Any]:
    """Return the least CPU time of `function`, and its result."""
    times = []
    for _ in range(round_count):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return 1e3 * min(times), result


def compare_encoding(size: tuple[int, int], noise_side: int, device: str) -> tuple[float, float]:
    """Return the milliseconds of mmdet and of mmwin, after checking that the RLEs are equal."""
    torch.manual_seed(0)
    limits = torch.tensor(size[::-1])
    extents = (0.03 + 0.77 * torch.rand(DETECTION_COUNT, 2) ** 3) * limits
    corners = torch.rand(DETECTION_COUNT, 2) * (limits - extents)
    boxes = torch.cat([corners, corners + extents], 1).to(device)
    labels = torch.randint(CLASS_COUNT, [DETECTION_COUNT]).to(device)
    noise = torch.randn(DETECTION_COUNT, CLASS_COUNT, noise_side, noise_side).to(device)
    logits = 5 * F.interpolate(noise, 28, mode="bilinear")
    own_logits = logits[torch.arange(DETECTION_COUNT), labels]
    meta = dict(img_id=0, ori_shape=size, scale_factor=(1.0, 1.0), instances=[])
    head, sample = FCNMaskHead(0, in_channels=1, conv_out_channels=1), DetDataSample(metainfo=meta)

    def paste(instances: InstanceData) -> InstanceData:
        return head.predict_by_feat([logits], [instances], [meta], TEST_CFG, rescale=True)[0]

    def encode(instances: InstanceData) -> InstanceData:
        roi_head = SimpleNamespace(test_cfg=TEST_CFG)
        return attach_masks(roi_head, instances, own_logits.sigmoid(), sample, as_rle=True)

    def run_step(add_masks: Callable[[InstanceData], InstanceData], metric: Any) -> Any:
        scores: Tensor = boxes[:, 0]
        instances = InstanceData(bboxes=boxes.clone(), scores=scores, labels=labels)
        sample.pred_instances = add_masks(instances)
        metric.process(None, [sample.to_dict()])
        return metric.results.pop()[1]["masks"]

    stock_ms, expected = measure_milliseconds(partial(run_step, paste, StockCocoMetric()))
    mmwin_ms, actual = measure_milliseconds(partial(run_step, encode, CocoMetric()))
    assert actual == expected, "the RLEs differ"
    return stock_ms, mmwin_ms


def main() -> None:
    torch.set_num_threads(1)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print("| Image | Masks | mmdet, ms | mmwin, ms | Ratio |\n|---|---|--:|--:|--:|")
    for size in IMAGE_SIZES:
        for name, noise_side in NOISE_SIDES.items():
            stock_ms, mmwin_ms = compare_encoding(size, noise_side, device)
            times = f"{stock_ms:.1f} | {mmwin_ms:.1f} | {stock_ms / mmwin_ms:.1f}×"
            print(f"| {size[1]}×{size[0]} | {name} | {times} |", flush=True)


if __name__ == "__main__":
    main()
