"""MMEngine's backends for TensorBoard, Weights & Biases and MLflow, checked before training."""

import os
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmengine import visualization
from mmengine.dist import is_main_process
from mmengine.logging import print_log
from mmengine.utils import scandir

from mmwin.config.utils import find_by_type
from mmwin.errors import MissingPackageError, MmwinError, get_first_line
from mmwin.registry import VISBACKENDS
from mmwin.utils import output_ownership

#: The backend type of each logger, by the name of its package.
LOGGERS = {
    "tensorboard": "TensorboardVisBackend",
    "wandb": "WandbVisBackend",
    "mlflow": "MLflowVisBackend",
}
STARTUP_HINTS = {
    "tensorboard": "Reinstall it: pip install --upgrade tensorboard",
    "wandb": "Run `wandb login`, or set WANDB_MODE=offline.",
    "mlflow": "Check the backend's tracking_uri, or MLFLOW_TRACKING_URI.",
}
MLFLOW_DIRECTORY = "mlflow_store"  # in the work directory


@VISBACKENDS.register_module()
class MLflowVisBackend(visualization.MLflowVisBackend):
    """Replaces the characters that MLflow rejects in a name, and uploads only this run's files."""

    def add_scalar(self, name: str, *args: Any, **kwargs: Any) -> None:
        super().add_scalar(_sanitize_name(name), *args, **kwargs)

    def add_scalars(self, scalar_dict: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        scalars = {_sanitize_name(name): value for name, value in scalar_dict.items()}
        super().add_scalars(scalars, *args, **kwargs)

    def add_image(self, name: str, image: Any, step: int = 0, **kwargs: Any) -> None:
        # MLflow selects the image format by the suffix.
        super().add_image(f"{_sanitize_name(name)}_{step}.png", image, step, **kwargs)

    def _flatten(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        parameters = super()._flatten(*args, **kwargs)
        return {_sanitize_name(name): value for name, value in parameters.items()}

    def close(self) -> None:
        # MMEngine uploads the whole work directory, which contains the artifacts of earlier runs.
        if hasattr(self, "_mlflow") and self._mlflow.active_run():
            log_directory = Path(self._save_dir).parent
            for name in list(scandir(log_directory, self._artifact_suffix, recursive=True)):
                self._mlflow.log_artifact(str(log_directory / name), os.path.dirname(name) or None)
            self._mlflow.end_run()


def require_logger_packages(visualizer: Any) -> None:
    """Raise if the package of a backend in the config `visualizer` is not installed."""
    for package, backend_type in LOGGERS.items():
        for backend in find_by_type(visualizer, backend_type):
            spec = find_spec(package)
            if not spec or not spec.origin:  # A directory named `wandb` is a namespace package.
                raise MissingPackageError(
                    f"Logging to {package} needs that package. Run: pip install {package}"
                )
            is_local_store = package == "mlflow" and not _get_tracking_uri(backend)
            if is_local_store and not all(map(find_spec, ("sqlalchemy", "alembic"))):
                raise MissingPackageError(
                    "MLflow's local database needs two more packages. Set the backend's "
                    "tracking_uri or MLFLOW_TRACKING_URI, or run: pip install sqlalchemy alembic"
                )


def configure_mlflow_backends(visualizer: Any, work_directory: str) -> None:
    """Default to a SQLite store in `work_directory`. MLflow rejects MMEngine's file store."""
    for backend in find_by_type(visualizer, "MLflowVisBackend"):
        backend["type"] = "mmwin.MLflowVisBackend"
        backend["tracking_uri"] = _get_tracking_uri(backend)
        backend.setdefault("exp_name", os.environ.get("MLFLOW_EXPERIMENT_NAME", "mmwin"))
        if not backend["tracking_uri"] and is_main_process():
            directory = Path(work_directory, MLFLOW_DIRECTORY).resolve()
            output_ownership.claim_output_directory(directory, "tracking_uri")
            backend["tracking_uri"] = f"sqlite:///{directory / 'mlflow.db'}"
            backend.setdefault("artifact_location", (directory / "artifacts").as_uri())
            print_log(f"MLflow's tracking URI is {backend['tracking_uri']}", "current")


def start_loggers(visualizer: visualization.Visualizer) -> None:
    """Initialize the loggers of `visualizer`, and raise `MmwinError` if one of them fails."""
    for package, backend in _iter_loggers(visualizer) if is_main_process() else ():
        try:
            _ = backend.experiment
        except Exception as error:  # These packages' errors share no base class.
            raise MmwinError(
                f"Cannot start the {package} logger: {get_first_line(error).rstrip('.')}. "
                f"{STARTUP_HINTS[package]}"
            ) from error


def close_loggers(visualizer: visualization.Visualizer) -> None:
    """End the loggers' runs, so that a later run in this process does not continue them."""
    for _, backend in _iter_loggers(visualizer):
        backend.close()


def _iter_loggers(visualizer: visualization.Visualizer) -> Iterator[tuple[str, Any]]:
    for backend in visualizer._vis_backends.values():
        for package, backend_type in LOGGERS.items():
            if isinstance(backend, getattr(visualization, backend_type)):
                yield package, backend


def _get_tracking_uri(backend: dict[str, Any]) -> str | None:
    return backend.get("tracking_uri") or os.environ.get("MLFLOW_TRACKING_URI")


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^\w./ -]|\.(?=\.)", "_", name)
