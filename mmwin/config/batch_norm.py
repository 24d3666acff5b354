"""Batch norm on a globally pooled feature map, which needs two images in every batch."""

from typing import Any

from mmengine import Config

from mmwin.config.utils import find_by_type, get_type_name
from mmwin.errors import InvalidArgumentError


def find_global_pooling_heads(cfg: Config) -> list[dict[str, Any]]:
    """Return the heads that apply batch normalization to a 1 x 1 feature map."""
    return [
        head
        for head in find_by_type(cfg.model, "UPerHead", "PSPHead", "ASPPHead")
        if get_type_name(head.get("norm_cfg") or {}) in ("BN", "SyncBN")
    ]


def check_batch_size(cfg: Config, process_count: int) -> None:
    """Raise if such a head would normalize a single image."""
    for head in find_global_pooling_heads(cfg):
        synchronized_process_count = (
            process_count if get_type_name(head["norm_cfg"]) == "SyncBN" else 1
        )
        if cfg.train_dataloader.batch_size * synchronized_process_count == 1:
            raise InvalidArgumentError(
                f"{cfg.filename}: {get_type_name(head)} cannot train at batch size 1, because its "
                "batch norm needs 2 images. Set `batch_size` to 2 (model.backbone.with_cp=True in "
                "--cfg-options saves memory), or use group norm: --cfg-options "
                "model.decode_head.norm_cfg.type=GN model.decode_head.norm_cfg.num_groups=32"
            )
