"""MMEngine's Runner, with atomic checkpoints, a fused optimizer and distributed CPU training."""

import itertools
import logging
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmengine import runner as upstream
from mmengine.device import get_device
from mmengine.dist import barrier, is_distributed, is_main_process, master_only
from mmengine.hooks import EarlyStoppingHook
from mmengine.logging import print_log
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.optim import OptimWrapper
from torch import distributed, nn

from mmwin.checkpoints.migration import migrate_config
from mmwin.checkpoints.mmengine_patch import is_training
from mmwin.config import validation
from mmwin.config.import_paths import format_import_paths
from mmwin.data.transforms import bit_depth_check, pipelines
from mmwin.engine import device_selection, kernel_validation, loggers, work_directory
from mmwin.engine.batch_norm import describe_batch_norm
from mmwin.engine.hooks import MonitoredMetricsHook, checkpoint_hook
from mmwin.engine.metric_outputs import guard_metric_outputs
from mmwin.engine.optimizers import fused_step
from mmwin.engine.workers import inline_small_tensors
from mmwin.evaluation.zero_scores import record_zero_scores
from mmwin.models import accelerate
from mmwin.models.async_upload import enable_async_uploads
from mmwin.models.compile import compile_blocks
from mmwin.registry import RUNNERS
from mmwin.utils import output_ownership
from mmwin.utils.device import describe_device

SUPPRESSED_LOG_PREFIXES = (
    f"\n{'-' * 60}\nSystem environment",
    "Config:",
    "Distributed training is not used",
    "Hooks will be executed",
    "paramwise_options",
    "Resumed iteration number is not divisible",  # ResumeHook restores those gradients.
    '"FileClient" will be deprecated',
    '"HardDiskBackend" is the alias',
    "The prefix is not set in metric class",
)


class _ForwardingHandler(logging.Handler):
    """Forwards log records to the current run's logger."""

    def emit(self, record: logging.LogRecord) -> None:
        print_log(record.getMessage(), "current", record.levelno)


_FORWARDING_HANDLER = _ForwardingHandler()
_run_counter = itertools.count(1)  # numbers the runs of this process


@RUNNERS.register_module()
class Runner(upstream.Runner):
    """The runner that `runner_type="mmwin.Runner"` selects, in mmwin's and the upstream tools."""

    _load_from: str | None
    _overwrite = False
    saved_config_path: Path | None = None
    """The resolved config that this run saved last. Only rank 0 saves one."""

    @classmethod
    def from_cfg(cls, cfg: Config) -> upstream.Runner:
        """Build a runner from `cfg`, which an older release may have saved."""
        migrate_config(cfg)
        return super().from_cfg(cfg)

    def train(self, overwrite: bool = False) -> nn.Module:
        """Train. If `overwrite`, delete a previous run's checkpoints when training starts."""
        self._overwrite = overwrite
        with (
            work_directory.lock_work_directory(self.cfg, self.work_dir),
            validation.translate_runtime_errors(),
        ):
            if not overwrite:
                work_directory.require_no_previous_run(self.work_dir, self._resume, self._load_from)
            if self._resume and not self._load_from:
                self._load_from = checkpoint_hook.find_last_checkpoint(self.work_dir)
            if not any(isinstance(hook, MonitoredMetricsHook) for hook in self.hooks):
                self.register_hook(MonitoredMetricsHook())
            try:
                return super().train()
            except BaseException:
                loggers.close_loggers(self.visualizer)
                raise

    def test(self) -> dict[str, Any]:
        self._resume = False  # The saved config of a resumed run has resume=True.
        # That hook would build the training loop, which needs the training data.
        self._hooks = [hook for hook in self.hooks if not isinstance(hook, EarlyStoppingHook)]
        with validation.translate_runtime_errors():
            return super().test()

    def build_model(self, model: Any) -> nn.Module:
        with validation.translate_build_errors(self.cfg):
            module = accelerate(super().build_model(model))
        validation.check_channels(self.cfg, module)
        if self.cfg.get("compile_blocks"):
            compile_blocks(module)
        device = torch.empty(0, device=get_device()).device
        self.logger.info(f"Device: {describe_device(device)}")
        if device.type == "cuda":
            enable_async_uploads(module)
        return module

    @staticmethod
    def build_dataloader(*args: Any, **kwargs: Any) -> Any:
        loader = upstream.Runner.build_dataloader(*args, **kwargs)
        bit_depth_check.insert_bit_depth_check(loader.dataset)
        pipelines.accelerate_pipelines(loader.dataset)
        inline_small_tensors(loader)
        return loader

    def build_evaluator(self, evaluator: Any) -> Any:
        built_evaluator = super().build_evaluator(evaluator)
        for metric in built_evaluator.metrics:
            guard_metric_outputs(metric)
            record_zero_scores(metric)
        return built_evaluator

    def load_or_resume(self) -> None:
        super().load_or_resume()
        # Training, with the data and the weights loaded.
        if is_training(self):
            barrier()
            self.logger.info(f"Seed: {self.seed}")
            if batch_norm_line := describe_batch_norm(self):
                self.logger.info(batch_norm_line)
            self._claim_work_directory()
            kernel_validation.select_training_backend(self.model, self.optim_wrapper)

    @master_only
    def _claim_work_directory(self) -> None:
        is_resumed = bool(self._resume and self._load_from)
        for hook in self.hooks:
            if isinstance(hook, checkpoint_hook.CheckpointHook):
                hook.require_free_names(self, replaces_owned=self._overwrite or is_resumed)
        if self._overwrite:
            work_directory.delete_previous_run(self.cfg, self.work_dir)
        elif is_resumed:
            checkpoint_hook.adopt_pointer(self.work_dir, str(self._load_from))
        output_ownership.delete_partial_files(Path(self.work_dir))
        if is_resumed:  # The checkpoint has replaced the seed.
            self._write_config(self.log_dir)
        self._write_config(self.work_dir)

    @master_only
    def dump_config(self) -> None:
        """Save the config in `log_dir`. Only a training run replaces the one in `work_dir`."""
        output_ownership.mark_as_output(Path(self.log_dir))
        self._write_config(self.log_dir)

    def _write_config(self, directory: str) -> None:
        source = Path(self.cfg.filename or f"{self.timestamp}.py")
        target = Path(directory, f"{source.stem}.py")
        if not (target.exists() and source.exists() and target.samefile(source)):
            path = output_ownership.find_writable_path(target, "config")
            if path != target:
                self.logger.info(f"{target} is kept. The resolved config is saved as {path}")
            with output_ownership.write_owned_file(
                path, "config", checkpoint_hook.WRITE_ERROR_HINT, sync=True
            ) as partial_path:
                text = format_import_paths(self.cfg) + self.cfg.pretty_text
                partial_path.write_text(text, encoding="utf-8")
            target = path
        self.saved_config_path = target

    def _init_model_weights(self) -> None:
        if not (self._resume and self._load_from):  # Resuming needs no pretrained file.
            super()._init_model_weights()

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        if "://" in str(out_dir):  # An object store publishes a file atomically.
            super().save_checkpoint(out_dir, filename, *args, **kwargs)
        elif is_main_process():
            path = Path(out_dir, filename)
            with output_ownership.write_owned_file(
                path, checkpoint_hook.CHECKPOINT_OUTPUT, checkpoint_hook.WRITE_ERROR_HINT, True
            ) as partial_path:
                super().save_checkpoint(
                    str(partial_path.parent), partial_path.name, *args, **kwargs
                )

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if not isinstance(optim_wrapper, dict) or "optimizer" not in optim_wrapper:
            return super().build_optim_wrapper(optim_wrapper)
        if get_device() in ("cpu", "cuda"):
            fused_step.enable_fused_kernel(optim_wrapper["optimizer"])
        wrapper = super().build_optim_wrapper(optim_wrapper)
        fused_step.merge_groups_during_step(wrapper.optimizer)
        return wrapper

    def scale_lr(self, optim_wrapper: OptimWrapper, auto_scale_lr: dict | None = None) -> None:
        """Scale the learning rate by the samples per optimizer step, including accumulation."""
        if auto_scale_lr and "base_batch_size" in auto_scale_lr:
            accumulation_count = getattr(optim_wrapper, "_accumulative_counts", 1)
            base_batch_size = auto_scale_lr["base_batch_size"] / accumulation_count
            auto_scale_lr = {**auto_scale_lr, "base_batch_size": base_batch_size}
        super().scale_lr(optim_wrapper, auto_scale_lr)

    def setup_env(self, env_cfg: dict) -> None:
        device_selection.select_device(self.cfg)
        object.__setattr__(self.cfg, "_format_python_code", False)  # yapf would take seconds.
        if self.launcher == "pytorch" and get_device() == "cpu" and not is_distributed():
            distributed.init_process_group("gloo")  # MMEngine would select a GPU first.
        super().setup_env(env_cfg)
        # The timestamp names the logger and the message hub, which two runs must not share.
        self._run_number = next(_run_counter)
        if self._run_number > 1:
            self._timestamp += f"_{self._run_number}"

    def set_randomness(self, seed: int | None = None, *args: Any, **kwargs: Any) -> None:
        super().set_randomness(seed, *args, **kwargs)
        self.cfg.randomness = {**self._randomness_cfg, "seed": self.seed}
        if torch.are_deterministic_algorithms_enabled():  # also when the caller has enabled them
            torch.backends.cudnn.benchmark = False  # It selects algorithms by timing.

    def build_logger(self, *args: Any, **kwargs: Any) -> logging.Logger:
        """Build a logger that sends MMEngine's verbose startup messages to the log file only."""
        logger = super().build_logger(*args, **kwargs)
        for handler in logger.handlers:
            if not isinstance(handler, logging.FileHandler) and handler.level > logging.DEBUG:
                handler.addFilter(
                    lambda record: not str(record.msg).startswith(SUPPRESSED_LOG_PREFIXES)
                )
        mmwin_logger = logging.getLogger("mmwin")  # It reports the blocks' backend.
        mmwin_logger.setLevel(min(mmwin_logger.getEffectiveLevel(), logging.INFO))
        mmwin_logger.addHandler(_FORWARDING_HANDLER)
        logger.info(f"The full log and the resolved config are in {self.log_dir}")
        return logger

    def build_visualizer(self, visualizer: Any = None) -> Any:
        # MMEngine would reuse the first run's visualizer.
        if isinstance(visualizer, dict) and self._run_number > 1:
            visualizer = {**visualizer, "name": self.experiment_name}
        loggers.require_logger_packages(visualizer)
        loggers.configure_mlflow_backends(visualizer, self.work_dir)
        built_visualizer = super().build_visualizer(visualizer)
        loggers.start_loggers(built_visualizer)
        return built_visualizer

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if not self.distributed or get_device() != "cpu" or model_wrapper_cfg:
            return super().wrap_model(model_wrapper_cfg, model)
        return MMDistributedDataParallel(
            module=revert_sync_batchnorm(model),  # SyncBN runs on GPUs only.
            broadcast_buffers=False,
            find_unused_parameters=self.cfg.get("find_unused_parameters", False),
        )
