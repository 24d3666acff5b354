"""Measure the parameters, FLOPs, speed and peak memory of configs, on random images."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine import Config, DefaultScope

from mmwin.config.utils import get_by_path
from mmwin.engine.device_selection import select_device
from mmwin.engine.initial_weights import remove_pretrained_weights
from mmwin.engine.launch import require_sections
from mmwin.engine.options import RunOptions
from mmwin.engine.run_config import create_config_plan
from mmwin.errors import InvalidArgumentError, MmwinError, get_first_line, require_choice
from mmwin.experiments import steps
from mmwin.experiments.timing import describe_hardware, measure_allocation_peak, time_call
from mmwin.tasks import get_task
from mmwin.utils.device import DEFAULT_DEVICE
from mmwin.utils.model import get_input_channels
from mmwin.utils.process import suppress_warnings
from mmwin.utils.tables import Cell, Statistic, Table, select_decimals
from mmwin.zoo.cost import ModelCost, count_model_cost, get_default_input_size
from mmwin.zoo.synthetic_data import create_batch

PRECISIONS = tuple(steps.WRAPPER_TYPES)
MIB = 2**20


@dataclass(frozen=True)
class BenchmarkSettings:
    """How every config is run.

    Attributes:
        device: The device.
        size: The (height, width) of the images. None means that of each config's published FLOPs.
        batch_size: The number of images in each step.
        precision: One of `PRECISIONS`. The 16-bit ones use autocast.
        warmup_count: The number of steps before the timed ones.
        repeat_count: The number of timed steps.
        includes_training: Whether to measure training as well as inference.
    """

    device: torch.device
    size: tuple[int, int] | None = None
    batch_size: int = 1
    precision: str = "float32"
    warmup_count: int = 3
    repeat_count: int = 10
    includes_training: bool = True

    def __post_init__(self) -> None:
        require_choice("precision", self.precision, PRECISIONS)
        if self.precision == "float16" and self.device.type != "cuda":
            raise InvalidArgumentError("`precision` float16 needs a CUDA device. Use bfloat16.")
        for name, minimum in dict(batch_size=1, warmup_count=0, repeat_count=2).items():
            if (value := getattr(self, name)) < minimum:
                raise InvalidArgumentError(f"`{name}` must be at least {minimum}, got {value}.")

    def __str__(self) -> str:
        return (
            f"{describe_hardware(self.device)}, PyTorch {torch.__version__}, {self.precision}. "
            f"Mean ± standard deviation of {self.repeat_count} steps, after {self.warmup_count} "
            "to warm up."
        )


class StepMeasurement(NamedTuple):
    batch_size: int
    seconds: list[float]
    peak_bytes: int | None
    """PyTorch's allocations, including the weights and the optimizer's state."""


@dataclass
class BenchmarkResult:
    """The measurements of one config. Each one that failed is None and has a line in `errors`."""

    name: str
    size: tuple[int, int]
    cost: ModelCost | None = None
    inference: StepMeasurement | None = None
    training: StepMeasurement | None = None
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def load_benchmark_configs(
    configs: Sequence[str], cfg_options: Mapping[str, Any], device: str | None, compile: bool
) -> tuple[dict[str, Config], torch.device]:
    """Return the configs by file stem, or by path if stems are equal, and the device to use.

    The options are those of `mmwin.train_model`. The device defaults to the first config's.
    """
    loaded = {}
    for config in configs:
        options = RunOptions(config=config, cfg_options=cfg_options, device=device, compile=compile)
        cfg = loaded[config] = create_config_plan(options).draft
        require_sections(cfg)
        get_task(cfg)
        device = device or get_by_path(cfg, "env_cfg.device") or DEFAULT_DEVICE
    stems = [Path(config).stem for config in loaded]
    names = [
        stem if stems.count(stem) == 1 else config
        for stem, config in zip(stems, loaded, strict=True)
    ]
    return dict(zip(names, loaded.values(), strict=True)), torch.device(device or DEFAULT_DEVICE)


@suppress_warnings()  # The OpenMMLab libraries log every initializer and parameter group.
def benchmark_config(cfg: Config, name: str, settings: BenchmarkSettings) -> BenchmarkResult:
    """Measure the model of `cfg`, with random weights. `name` labels the result."""
    cfg = deepcopy(cfg)
    remove_pretrained_weights(cfg.model)
    cfg.merge_from_dict({"env_cfg.device": str(settings.device)})
    select_device(cfg)
    result = BenchmarkResult(name, settings.size or get_default_input_size(cfg))
    with _record_error(result, "counting"):
        result.cost = count_model_cost(cfg, result.size)
    with (
        _record_error(result, "building"),
        DefaultScope.overwrite_default_scope(get_task(cfg).scope),
        _use_cudnn_benchmark(bool(cfg.env_cfg.get("cudnn_benchmark"))),
    ):
        model = steps.build_random_model(cfg, result.size, settings.device, settings.precision)
        with _record_error(result, "inference"):
            _measure_inference(cfg, model, settings, result)
        if settings.includes_training:
            with _record_error(result, "training"):
                _measure_training(cfg, model, settings, result)
    return result


@contextmanager
def _record_error(result: BenchmarkResult, phase: str) -> Iterator[None]:
    """Record an error and continue, so that one that runs out of memory loses no other result."""
    try:
        yield
    except Exception as error:  # A custom model can raise anything.
        is_translated = isinstance(error, MmwinError)
        cause = str(error) if is_translated else f"{type(error).__name__}: {get_first_line(error)}"
        if not any(line.endswith(cause) for line in result.errors):
            result.errors.append(f"{result.name}, {phase}: {cause}")


@contextmanager
def _use_cudnn_benchmark(is_enabled: bool) -> Iterator[None]:
    previous, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, is_enabled
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = previous


def _measure_inference(
    cfg: Config, model: Any, settings: BenchmarkSettings, result: BenchmarkResult
) -> None:
    shape = (settings.batch_size, get_input_channels(model), *result.size)
    batch = create_batch(cfg, shape, has_annotations=False)
    step = steps.build_inference_step(model, settings.device, settings.precision)
    if detection_count := steps.calibrate_score_threshold(model, step, deepcopy(batch)):
        result.notes.append(
            f"{result.name}: score_thr is set so that each image has {detection_count} detections."
        )
    result.inference = _measure_step(step, batch, settings, lambda: _list_tensors(model))


def _measure_training(
    cfg: Config, model: Any, settings: BenchmarkSettings, result: BenchmarkResult
) -> None:
    wrapper = steps.build_training_optimizer(cfg, model.train(), settings.precision)
    step = partial(model.train_step, optim_wrapper=wrapper)

    def measure_batch_size(batch_size: int) -> StepMeasurement:
        shape = (batch_size, get_input_channels(model), *result.size)
        batch = create_batch(cfg, shape, has_annotations=True)
        return _measure_step(step, batch, settings, lambda: _list_tensors(model, wrapper.optimizer))

    try:
        result.training = measure_batch_size(settings.batch_size)
    except ValueError as error:
        if settings.batch_size > 1 or "more than 1 value per channel" not in str(error):
            raise
    if result.training is None:  # Outside the handler, whose traceback holds the activations.
        result.notes.append(f"{result.name}: its batch normalization needs 2 images to train.")
        result.training = measure_batch_size(2)


def _measure_step(
    step: steps.Step,
    batch: dict[str, Any],
    settings: BenchmarkSettings,
    list_resident_tensors: Callable[[], list[torch.Tensor]],
) -> StepMeasurement:
    seconds = [
        time_call(partial(step, deepcopy(batch)), settings.device)
        for _ in range(settings.warmup_count + settings.repeat_count)
    ]
    peak_bytes = measure_allocation_peak(partial(step, deepcopy(batch)), settings.device)
    if peak_bytes is not None:
        peak_bytes += sum(tensor.nbytes for tensor in list_resident_tensors())
    return StepMeasurement(len(batch["inputs"]), seconds[settings.warmup_count :], peak_bytes)


def _list_tensors(model: Any, optimizer: Any = None) -> list[torch.Tensor]:
    states = optimizer.state.values() if optimizer else ()
    state_tensors = (
        value for state in states for value in state.values() if torch.is_tensor(value)
    )
    return [*model.parameters(), *model.buffers(), *state_tensors]


def build_benchmark_table(results: Sequence[BenchmarkResult]) -> Table:
    """Return a row for each result, without the columns that are empty in all of them."""
    rows = [_format_result(result) for result in results]
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    return Table(columns, [[row[name] for name in columns] for row in rows])


def _format_result(result: BenchmarkResult) -> dict[str, Cell]:
    def format_count(count: int | None, unit: float, digit_count: int = 3) -> Cell:
        if not count:
            return ""
        return Statistic(count / unit, decimals=select_decimals(count / unit, digit_count))

    def format_timing(value: float, seconds: list[float]) -> Statistic:
        std = value * statistics.stdev(seconds) / statistics.fmean(seconds)
        return Statistic(value, std, select_decimals(value, 3))

    parameter_count, flops = result.cost or (None, None)
    row: dict[str, Cell] = {
        "Config": result.name,
        "Size": f"{result.size[0]}×{result.size[1]}",
        "Parameters (M)": format_count(parameter_count, 1e6, 4),
        "FLOPs (G)": format_count(flops, 1e9, 4),
    }
    phases = (
        (result.inference, "Batch", "Images/s", "Memory (MiB)"),
        (result.training, "Training batch", "Step (ms)", "Training memory (MiB)"),
    )
    for measurement, batch_column, time_column, memory_column in phases:
        row |= dict.fromkeys((batch_column, time_column, memory_column), "")
        if measurement:
            batch_size, seconds, peak_bytes = measurement
            mean = statistics.fmean(seconds)
            value = batch_size / mean if measurement is result.inference else 1e3 * mean
            row[batch_column] = str(batch_size)
            row[time_column] = format_timing(value, seconds)
            row[memory_column] = format_count(peak_bytes, MIB)
    return row
