"""The base class of Swin, CSWin and Uformer, which implements weight initialization."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar

from mmengine.model import BaseModule
from mmengine.model.weight_init import PretrainedInit, initialize
from torch import Tensor, nn

from mmwin.checkpoints import load_weights
from mmwin.checkpoints.formats import DERIVED_BUFFERS
from mmwin.errors import InvalidArgumentError
from mmwin.ops import fused


class BaseBackbone(BaseModule):
    """A backbone that is initialized as in its paper, or from a checkpoint in any known format."""

    family: ClassVar[str]
    """The checkpoint family that it loads: "swin", "cswin" or "uformer"."""
    with_cp: bool
    function_settings: Mapping[str, Any] = MappingProxyType({})
    """The arguments that change the function but no weight's shape. Checkpoints record them."""

    def reset_parameters(self) -> None:
        """Initialize as the three papers do. Convolutions keep PyTorch's default."""
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
            elif isinstance(layer, nn.LayerNorm):
                layer.reset_parameters()
        for name, parameter in self.named_parameters():
            if name.endswith(("relative_position_bias_table", "absolute_pos_embed")):
                nn.init.trunc_normal_(parameter, std=0.02)
            elif name.endswith("modulator"):
                nn.init.normal_(parameter)

    def _run_layer(self, layer: nn.Module, *inputs: Tensor) -> Tensor:
        return fused.checkpoint(layer, *inputs) if self.with_cp else layer(*inputs)

    def get_block_strides(self) -> dict[nn.Module, int]:
        """Return the stride of each block's feature map, in input pixels."""
        raise NotImplementedError

    def init_weights(self) -> None:
        """Apply the paper's initialization, then `init_cfg`, with its checkpoints last."""
        init_cfgs = self.init_cfg or []
        init_cfgs = [init_cfgs] if isinstance(init_cfgs, dict) else init_cfgs
        self.reset_parameters()
        initialize(self, [cfg for cfg in init_cfgs if not _is_pretrained(cfg)])
        for cfg in filter(_is_pretrained, init_cfgs):
            unknown_keys = cfg.keys() - {"type", "checkpoint", "prefix", "map_location"}
            if unknown_keys or "checkpoint" not in cfg:
                raise InvalidArgumentError(
                    f"{type(self).__name__} cannot use init_cfg={cfg}. Write "
                    'dict(type="Pretrained", checkpoint=PATH_OR_URL), with prefix=... if needed.'
                )
            if cfg["checkpoint"] is not None:
                load_weights(self, cfg["checkpoint"], prefix=cfg.get("prefix"))
        self._is_init = True

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # Drop the buffers that the upstream Swin saves and mmwin derives, so strict loading works.
        for key in [k for k in state_dict if k.startswith(prefix) and k.endswith(DERIVED_BUFFERS)]:
            del state_dict[key]
        super()._load_from_state_dict(state_dict, prefix, *args)


def _is_pretrained(cfg: dict[str, Any]) -> bool:
    # The upstream Swin allows `type` to be omitted.
    return cfg.get("type", "Pretrained") in ("Pretrained", PretrainedInit)
