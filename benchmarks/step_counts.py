"""Count the launches and synchronizations of whole steps by part, on a simulated GPU.

mmwin's runner and MMEngine's each run a thin Swin-T model on small generated images, with their
own loops, hooks, transforms and metrics. The second iteration is counted.
"""

import inspect
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest import mock

from mmengine import Config
from mmengine.device import utils as device_utils
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from benchmarks import jobs
from benchmarks.generated_data import write_generated_data
from mmwin.engine import launch, precision
from mmwin.models.decode_heads import heads
from tests.utils import pretend_cuda

PARTS = ("Data preprocessor", "Backbone and neck", "Heads", "Backward", "Optimizer", "Loop")
#: An operator belongs to the part of its innermost caller that has one of these names. The
#: rest is "Loop", which includes the logger and the metrics.
PARTS_BY_FUNCTION = {
    "cast_data": "Data preprocessor",
    "extract_feat": "Backbone and neck",
    "_run_forward": "Heads",
    "_engine_run_backward": "Backward",
    "update_params": "Optimizer",
}
ITERATION_COUNT = 3
LARGE_BATCH_SIZE = 4
TOTAL, EXTRA_IMAGE = "Whole step", "Each further image"


class Count(NamedTuple):
    launches: float
    waits: float


#: The most that mmwin may need, by step and part.
LIMITS = {
    ("Mask R-CNN training", "Heads"): Count(400, 4),
    ("Mask R-CNN training", TOTAL): Count(1550, 4),
    ("Mask R-CNN training", EXTRA_IMAGE): Count(18, 1),
    ("Mask R-CNN test", TOTAL): Count(515, 13),
    ("UperNet training", TOTAL): Count(1215, 0),
    ("UperNet test", TOTAL): Count(340, 4),
}


class PartLog(pretend_cuda.Log):
    """Also counts by part, while `is_counting`."""

    def __init__(self) -> None:
        super().__init__()
        self.is_counting = False
        self.part_counts: dict[str, Counter[str]] = defaultdict(Counter)

    def __torch_dispatch__(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        self.launches.clear(), self.waits.clear()
        out = super().__torch_dispatch__(op, *args, **kwargs)
        if self.is_counting and (self.launches or self.waits):
            counts = self.part_counts[_find_calling_part()]
            counts.update(launches=self.launches.total(), waits=self.waits.total())
        return out


class CountingFinished(Exception):
    """Ends a run early."""


@HOOKS.register_module()
class CountingHook(Hook):
    """Makes the active `PartLog` count the second iteration, and then ends the run."""

    priority = "HIGHEST"

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        pretend_cuda.KEEP[-1].is_counting = batch_idx == 1
        if batch_idx > 1:
            raise CountingFinished

    before_test_iter = before_train_iter


def _find_calling_part() -> str:
    frame = inspect.currentframe()
    while frame := frame.f_back:
        if frame.f_code.co_filename.endswith(("data_preprocessor.py", "async_upload.py")):
            return "Data preprocessor"
        if part := PARTS_BY_FUNCTION.get(frame.f_code.co_name):
            return part
    return "Loop"


def count_step(
    job: jobs.Job, mode: str, is_upstream: bool, batch_size: int, data_root: Path
) -> dict[str, Count]:
    """Return the counts of one "training" step in bfloat16, or one "test" step, by part."""
    cfg = jobs.build_job_config(
        job,
        "swin",
        data_root,
        is_upstream=is_upstream,
        iteration_count=ITERATION_COUNT,
        test_image_count=ITERATION_COUNT,
        batch_size=batch_size,
    )
    jobs.shrink_job_config(cfg)
    for loader in (cfg.train_dataloader, cfg.test_dataloader):
        loader.update(num_workers=0, persistent_workers=False, pin_memory=False)
    cfg.update(custom_hooks=[dict(type="CountingHook")], log_level="ERROR")
    cfg.env_cfg.device, device_utils.DEVICE = "cuda", "cuda"
    with TemporaryDirectory() as cfg.work_dir:
        if mode == "test":
            cfg.load_from = str(Path(cfg.work_dir, "weights.pth"))
            jobs.save_random_weights(cfg, Path(cfg.load_from))
        with (
            pretend_cuda.pretend_cuda(PartLog()) as log,
            mock.patch.object(heads, "MIN_GPU_CONVOLUTION_SIZE", 0),  # as at the full size
            suppress(CountingFinished),
        ):
            _run_job(cfg, mode, is_upstream)
    counts = {
        part: Count(log.part_counts[part]["launches"], log.part_counts[part]["waits"])
        for part in PARTS
    }
    return counts | {TOTAL: Count(*map(sum, zip(*counts.values(), strict=True)))}


def _run_job(cfg: Config, mode: str, is_upstream: bool) -> None:
    if mode == "training":
        precision.use_mixed_precision(cfg)
    if is_upstream:
        # MMEngine would reuse an earlier run's logger and visualizer, and format with yapf.
        cfg.experiment_name = cfg.visualizer.name = Path(cfg.work_dir).name
        object.__setattr__(cfg, "_format_python_code", False)
        runner = Runner.from_cfg(cfg)
        runner.train() if mode == "training" else runner.test()
    elif mode == "training":
        launch.train(cfg)
    else:
        launch.evaluate(cfg, as_given=True)


def iter_step_counts() -> Iterator[tuple[str, str, Count, Count]]:
    """Yield each step's name and part, with mmwin's count and the toolbox's."""
    with TemporaryDirectory() as directory:
        data_root = write_generated_data(Path(directory), LARGE_BATCH_SIZE * ITERATION_COUNT)
        for job in jobs.JOBS:
            for mode in ("training", "test"):
                mmwin_counts, upstream_counts = (
                    _count_with_slope(job, mode, is_upstream, data_root)
                    for is_upstream in (False, True)
                )
                for part, count in mmwin_counts.items():
                    if any(count + upstream_counts[part]):
                        yield f"{job.name} {mode}", part, count, upstream_counts[part]


def _count_with_slope(
    job: jobs.Job, mode: str, is_upstream: bool, data_root: Path
) -> dict[str, Count]:
    counts = count_step(job, mode, is_upstream, jobs.BATCH_SIZE, data_root)
    if (job.library, mode) == ("mmdet", "training"):
        large_total = count_step(job, mode, is_upstream, LARGE_BATCH_SIZE, data_root)[TOTAL]
        image_count = LARGE_BATCH_SIZE - jobs.BATCH_SIZE
        totals = zip(large_total, counts[TOTAL], strict=True)
        counts[EXTRA_IMAGE] = Count(*((large - small) / image_count for large, small in totals))
    return counts


def check_step_counts() -> list[str]:
    """Print the counts, and return those that exceed `LIMITS`."""
    exceeded = []
    print("| Step | Part | Launches | Toolbox | Synchronizations | Toolbox |")
    print("|---|---" + "|--:" * 4 + "|")
    for step, part, count, upstream_count in iter_step_counts():
        cells = [f"{n:,.0f}" for pair in zip(count, upstream_count, strict=True) for n in pair]
        print(f"| {step} | {part} | {' | '.join(cells)} |", flush=True)
        limits = LIMITS.get((step, part), count)
        exceeded += [
            f"{step}, {part}: {value:g} {field}, limit {limit:g}"
            for field, value, limit in zip(Count._fields, count, limits, strict=True)
            if value > limit
        ]
    return exceeded
