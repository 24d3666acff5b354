"""Measure the CPU time of the COCO training pipelines for one image, against mmdet's."""

import time
from pathlib import Path
from typing import Any

from mmengine import runner as upstream
from mmengine.dataset import pseudo_collate
from mmengine.registry import init_default_scope
from mmengine.utils.dl_utils import set_multi_processing
from torch.utils.data import DataLoader

from mmwin.config import load_config
from mmwin.engine.runner import Runner
from tests.utils.upstream_configs import to_upstream_config

PIPELINE_CONFIGS = {
    "COCO masks, one scale": "mask_rcnn_cswin_t_coco",
    "COCO masks, multi-scale and crops": "mask_rcnn_swin_t_coco",
}
IMAGE_COUNT, REPEAT_COUNT = 24, 3


def measure_loader(name: str, data_root: Path, round_count: int) -> dict[str, Any]:
    """Return a pipeline's CPU milliseconds per image, in one worker and its parent together."""
    cfg = load_config(PIPELINE_CONFIGS[name])
    init_default_scope(cfg.default_scope)
    set_multi_processing(**cfg.env_cfg.mp_cfg)
    config = cfg.train_dataloader
    dataset = dict(config.dataset, data_root=str(data_root / "coco"), indices=IMAGE_COUNT)
    config.dataset = dict(type="RepeatDataset", times=REPEAT_COUNT, dataset=dataset)
    config.update(num_workers=1, persistent_workers=False, batch_sampler=None)
    loaders = {
        "mmwin": Runner.build_dataloader(config, seed=0),
        "mmdet": upstream.Runner.build_dataloader(to_upstream_config(config), seed=0),
    }
    times: dict[str, list[float]] = {key: [] for key in loaders}
    for _ in range(round_count):
        for key, loader in loaders.items():
            times[key].append(_time_epoch(loader))
    return {"work": name, "ms": times, "floor_ms": 0}


def _collate_with_time(samples: list[Any]) -> dict[str, Any]:
    return {**pseudo_collate(samples), "worker_seconds": time.process_time()}


def _time_epoch(loader: DataLoader) -> float:
    """Return the CPU milliseconds per image, without the first repeat and the worker's startup."""
    loader.collate_fn = _collate_with_time
    clock = [batch["worker_seconds"] + time.process_time() for batch in loader]
    clock = clock[IMAGE_COUNT // loader.batch_sampler.batch_size - 1 :]
    return round(1e3 * (clock[-1] - clock[0]) / (IMAGE_COUNT * (REPEAT_COUNT - 1)), 1)
