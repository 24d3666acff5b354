"""Time exported models in ONNX Runtime against mmwin in PyTorch and the upstream Swin's export.

    python -m benchmarks.onnx_speed [--files DIR] [CASE ...]

The upstream export has mmdet's or mmpretrain's Swin with the same weights instead of mmwin's. It is
traced for one input size, and supports no other. The implementations run in turn, and the best of
several rounds is reported. With --files, the exported files are kept and reused.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope

from mmwin.config import load_config
from mmwin.export import export_onnx, exporter
from mmwin.export.comparison import OnnxSession
from mmwin.models import accelerate

MMDET_SWIN = dict(type="SwinTransformer")
MMPRETRAIN_SWIN = dict(type="SwinTransformer", arch="tiny")
CASES = {  # input size, number of rounds, upstream backbone
    "cls_swin_t_in1k": ((224, 224), 30, MMPRETRAIN_SWIN),
    "mask_rcnn_swin_t_coco": ((608, 800), 3, MMDET_SWIN),
    "mask_rcnn_cswin_t_coco": ((608, 800), 3, None),
}


def build_model(name, backbone=None):
    """Build a model with seeded random weights. A detector returns its maximum of detections."""
    cfg = load_config(name)
    init_default_scope(cfg.default_scope)
    cfg.model.backbone = backbone or cfg.model.backbone
    torch.manual_seed(0)
    model = revert_sync_batchnorm(MODELS.build(cfg.model))
    model.eval()
    if hasattr(model, "roi_head"):
        model.roi_head.bbox_head.fc_cls.bias.data[0] += 3
    return model


def load_exported_model(model, path, **options):
    if not path.exists():
        export_onnx(model, path, **options)
    return OnnxSession(path.read_bytes(), exporter.create_export_wrapper(model))


def build_implementations(name, directory):
    size, _, backbone = CASES[name]
    model = accelerate(build_model(name))
    wrapper = exporter.create_export_wrapper(model)
    runs = {
        "ONNX": load_exported_model(model, directory / f"{name}.onnx"),
        "PyTorch": wrapper.compute_reference,
    }
    if backbone:
        upstream_model = build_model(name, backbone)
        weights = model.state_dict()
        assert all("index" in key for key in upstream_model.load_state_dict(weights, False)[0])
        with patch.object(exporter, "HAS_DYNAMO_EXPORTER", False):
            path = directory / f"{name}_upstream.onnx"
            runs["upstream ONNX"] = load_exported_model(upstream_model, path, size=size, fixed=True)
    inputs = wrapper.create_random_input(1, 3, *size), *wrapper.options.values()
    return {label: partial(run, *inputs) for label, run in runs.items()}


@torch.no_grad()
def measure_best_times(runs, rounds):
    times = {label: [] for label in runs}
    for _ in range(1 + rounds):
        for label, run in runs.items():
            time.sleep(0.05)  # until the threads of the previous run have stopped spinning
            start = time.perf_counter()
            run()
            times[label].append(time.perf_counter() - start)
    return {label: min(values[1:]) for label, values in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--files", type=Path)
    args = parser.parse_args()
    print(f"One image, on {torch.get_num_threads()} threads")
    with TemporaryDirectory() as directory:
        for name in args.cases:
            (height, width), rounds, _ = CASES[name]
            times = measure_best_times(
                build_implementations(name, args.files or Path(directory)), rounds
            )
            summary = ", ".join(
                f"{label} {1000 * seconds:.0f} ms" for label, seconds in times.items()
            )
            print(f"{name} at {height}×{width}: {summary}", flush=True)


if __name__ == "__main__":
    main()
