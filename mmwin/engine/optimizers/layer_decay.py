"""Layer-wise learning rate decay for any model that contains a Swin or CSWin backbone."""

from typing import Any

from mmengine.logging import print_log
from mmengine.optim import DefaultOptimWrapperConstructor
from torch import nn

from mmwin.checkpoints.loader import find_mmwin_backbones
from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.registry import OPTIM_WRAPPER_CONSTRUCTORS


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class LayerDecayConstructor(DefaultOptimWrapperConstructor):
    """Gives each block `layer_decay_rate` times the learning rate of the next block.

    Necks and heads use the base learning rate. The other keys of `paramwise_cfg` have their usual
    meaning, and `lr_mult` multiplies the decayed learning rate.
    """

    def __init__(
        self, optim_wrapper_cfg: dict[str, Any], paramwise_cfg: dict[str, Any] | None = None
    ) -> None:
        super().__init__(optim_wrapper_cfg, paramwise_cfg)
        if not 0 < self.paramwise_cfg.get("layer_decay_rate", 0) <= 1:
            raise InvalidArgumentError(
                "mmwin.LayerDecayConstructor needs a `layer_decay_rate` in (0, 1], got "
                f"{self.paramwise_cfg.get('layer_decay_rate')}. In optim_wrapper, set for example "
                "paramwise_cfg=dict(layer_decay_rate=0.9)."
            )

    def add_params(
        self, params: list[dict[str, Any]], module: nn.Module, prefix: str = "", **options: Any
    ) -> None:
        super().add_params(params, module, prefix, **options)
        if prefix:  # MMEngine calls this again for every submodule.
            return
        lr_scales = self._compute_lr_scales(module)
        for group in params:
            group.setdefault("lr", self.base_lr)
            group["lr"] *= lr_scales.get(group["params"][0], 1)

    def _compute_lr_scales(self, model: nn.Module) -> dict[nn.Parameter, float]:
        decay_rate = self.paramwise_cfg["layer_decay_rate"]
        backbones = [
            backbone
            for backbone in find_mmwin_backbones(model).values()
            if hasattr(backbone, "get_layer_depth")
        ]
        if not backbones:
            raise MmwinError(
                "mmwin.LayerDecayConstructor needs a mmwin.SwinTransformer or "
                f"mmwin.CSWinTransformer in the model, and this {type(model).__name__} has none."
            )
        lr_scales = {}
        for backbone in backbones:
            for name, parameter in backbone.named_parameters():
                depth, layer_count = backbone.get_layer_depth(name)
                lr_scales[parameter] = decay_rate ** (layer_count - 1 - depth)
        message = (
            f"Layer-wise decay scales the learning rates by {min(lr_scales.values()):.3g} to 1"
        )
        print_log(message, logger="current")
        return lr_scales
