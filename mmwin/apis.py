"""Train and evaluate from Python. `mmwin train`, `test` and `check` call these functions."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from mmengine import Config

from mmwin.checkpoints import embedded_config
from mmwin.engine import launch
from mmwin.engine.evaluation_config import is_onnx_file, resolve_evaluation_config
from mmwin.engine.options import EvaluationOptions, TrainingOptions
from mmwin.engine.results import (
    EvaluationResult,
    TrainingResult,
    collect_evaluation_result,
    collect_training_result,
    get_last_validation_metrics,
)
from mmwin.engine.summary import summarize_training
from mmwin.engine.training_config import plan_training_options, resolve_training_config
from mmwin.engine.work_directory import lock_work_directory
from mmwin.errors import InvalidArgumentError
from mmwin.utils.distributed import print_on_main_process
from mmwin.zoo.published import format_published_comparison, resolve_published_weights


def train_model(
    config: str | Path | Config,
    *,
    data: str | Path | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    lr: float | None = None,
    pretrained: str | Path | None = None,
    load_from: str | Path | None = None,
    resume: bool | str | Path = False,
    overwrite: bool = False,
    work_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    device: str | None = None,
    seed: int | None = None,
    early_stop: int | None = None,
    logger: str | Sequence[str] | None = None,
    amp: bool | None = None,
    compile: bool = False,
    auto_scale_lr: bool = False,
    no_validate: bool = False,
    launcher: str = "none",
) -> TrainingResult:
    """Train a model, as `mmwin train` does. Each option is the flag of the same name.

    Args:
        config: A name from `mmwin list`, a config file, or a `Config`, which is not modified.
        data: A dataset directory to use instead of the config's dataset.
        epochs: The number of passes over the data. The whole schedule is scaled to it.
        batch_size: The number of images per batch in each process.
        image_size: The size of the model's input, in pixels.
        lr: The peak learning rate, for this batch size.
        pretrained: The path or URL of backbone weights, or "none" for random weights.
        load_from: The path or URL of a complete model to fine-tune.
        resume: A checkpoint to continue from, or True for the last one in `work_dir`.
        overwrite: Whether to delete the checkpoints of a previous run in `work_dir`.
        work_dir: The directory for logs and checkpoints. Defaults to `work_dirs/CONFIG`.
        cfg_options: Config values by dotted key, such as `{"model.backbone.with_cp": True}`.
        device: Such as "cpu" or "cuda:1". Defaults to the first CUDA device, else the CPU.
        seed: The random seed. Defaults to the config's, else to a random one.
        early_stop: The number of validations without a better metric that ends training.
        logger: One or more of "tensorboard", "wandb" and "mlflow".
        amp: Whether to train in mixed precision. None selects it by the device and the recipe.
        compile: Whether to compile the attention blocks with `torch.compile`.
        auto_scale_lr: Whether to scale the learning rate linearly to the batch size.
        no_validate: Whether to skip validation.
        launcher: What started the processes of a distributed run, such as "pytorch".

    Raises:
        MmwinError: If an option, the config or the data is invalid.
    """
    options = TrainingOptions(**locals())
    plan = plan_training_options(options)
    with lock_work_directory(plan.draft, plan.draft.work_dir):
        cfg = resolve_training_config(plan, options)
        runner = launch.train(cfg, overwrite=overwrite)
    print_on_main_process(
        *summarize_training(runner, data=options.data),
        *format_published_comparison(cfg, get_last_validation_metrics(runner), split="val"),
    )
    return collect_training_result(runner)


def evaluate_model(
    checkpoint: str | Path,
    *,
    config: str | Path | Config | None = None,
    data: str | Path | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    tta: bool = False,
    out: str | Path | None = None,
    show_dir: str | Path | None = None,
    work_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    device: str | None = None,
    compile: bool = False,
    launcher: str = "none",
) -> EvaluationResult:
    """Evaluate a checkpoint or an ONNX file, as `mmwin test` does.

    The options that are not listed here are those of `train_model`.

    Args:
        checkpoint: A path, a URL, `hf://owner/name` or an ONNX file. The name of a shipped config
            selects that config with its authors' weights.
        config: The config. Defaults to the one in the checkpoint, which requires `data`.
        data: A dataset directory to use instead of the config's test split.
        tta: Whether to use the config's test-time augmentation.
        out: A `.pkl` file for the predictions, or a directory for predicted images.
        show_dir: A directory for a visualization of each prediction.

    Raises:
        MmwinError: If an option, the checkpoint or the data is invalid.
    """
    options = EvaluationOptions(**locals())
    options.checkpoint, options.config = resolve_published_weights(options.checkpoint, config)
    cfg = resolve_evaluation_config(options)
    is_trusted = options.config is not None or is_onnx_file(options.checkpoint)
    with nullcontext() if is_trusted else embedded_config.disable_registry_imports():
        runner = launch.build_test_runner(cfg)
        metrics = runner.test()
    print_on_main_process(
        *cfg.get("score_notes") or [], *format_published_comparison(cfg, metrics, tta=tta)
    )
    return collect_evaluation_result(runner, options.checkpoint, metrics)


def check_dataset(config: str | Path | Config, **options: Any) -> Config:
    """Inspect a dataset as `train_model` would with `options`, and return the resolved config."""
    training_options = TrainingOptions(config=config, **options)
    if training_options.data is None:
        raise InvalidArgumentError("Specify the dataset directory to inspect with `data` DIR.")
    plan = plan_training_options(training_options)
    return resolve_training_config(plan, training_options, is_dry_run=True)
