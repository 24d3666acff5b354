"""Build a model from a checkpoint, ready for inference."""

import logging
from contextlib import nullcontext
from pathlib import Path

from mmengine import Config
from mmengine.dataset import Compose
from mmengine.logging import print_log
from mmengine.model import BaseModel, revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope

from mmwin.checkpoints import (
    embedded_config,
    load_weights,
    parse_checkpoint_metadata,
    read_checkpoint,
)
from mmwin.checkpoints.config_diff import apply_checkpoint_config, resolve_dataset_meta
from mmwin.checkpoints.formats import detect_backbones
from mmwin.config import load_config
from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.models import accelerate
from mmwin.tasks import get_task
from mmwin.utils.device import validate_device


def load_model(
    checkpoint: str | Path, config: str | Path | Config | None = None, device: str = "cpu"
) -> BaseModel:
    """Return the checkpoint's model in eval mode, with `cfg`, `pipeline` and `dataset_meta` set.

    Args:
        checkpoint: A path, a URL or `hf://owner/name`.
        config: A path, the name of a shipped config, or a `Config`. The default is the config
            embedded in the checkpoint. The settings that the weights were trained with override
            those of a file, but not those of a `Config`.
        device: A PyTorch device, such as "cpu" or "cuda:1".
    """
    validate_device(device)
    contents = read_checkpoint(checkpoint, mmap=True)
    metadata = parse_checkpoint_metadata(contents, checkpoint)
    dataset_meta = metadata.dataset_meta
    if config is None:
        cfg = embedded_config.build_prediction_config(metadata)
    else:
        full_cfg = config if isinstance(config, Config) else load_config(config)
        if full_cfg is not config:
            for message in apply_checkpoint_config(full_cfg, metadata, {}, test_settings=False):
                print_log(message, "current", logging.WARNING)
        cfg = Config(embedded_config.select_prediction_sections(full_cfg.to_dict()))
        if (
            metadata.config_text
            and not metadata.version
            and not detect_backbones(contents["state_dict"])
        ):
            # Its init_cfg names the backbone weights that a LoRA checkpoint omits.
            cfg.model.backbone = full_cfg.model.backbone
        dataset_meta = resolve_dataset_meta(dataset_meta, full_cfg)

    get_task(cfg).suppress_library_warnings()
    init_default_scope(cfg.default_scope)
    try:
        with embedded_config.disable_registry_imports() if config is None else nullcontext():
            model, pipeline = accelerate(MODELS.build(cfg.model)), Compose(cfg.test_pipeline)
    except MmwinError:  # It may also be a ValueError, but already has a specific message.
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidArgumentError(
            f"Cannot build the model of {checkpoint}: {error}. Set `config` to its config file."
        ) from error
    load_weights(model, checkpoint, checkpoint=contents)
    model = revert_sync_batchnorm(model)
    model.cfg, model.pipeline, model.dataset_meta = cfg, pipeline, dataset_meta
    return model.to(device).eval()
