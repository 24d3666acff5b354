"""mmwin and its baselines, built to do the same work. The first of each dict is mmwin."""

import copy

import timm
import torch
from mmdet.models.backbones import SwinTransformer as MmdetSwin
from timm.layers import set_fused_attn, use_fused_attn
from torch import Tensor, nn
from torchvision.models.swin_transformer import SwinTransformer as TorchvisionSwin

import mmwin
from mmwin.models.backbones import swin
from tests.utils import reference_models
from tests.utils.upstream_configs import to_upstream_config

Implementations = dict[str, nn.Module]


class TorchvisionFeatures(nn.Module):
    """torchvision's classifier as a multi-scale backbone. Like timm's, it has no output norms."""

    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.layers = classifier.features

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs = []
        for layer in self.layers:
            x = layer(x)
            outputs.append(x)
        return outputs[1::2]


def _build_swin_implementations(
    arch: str, window: int, with_cp: bool, size: tuple[int, int], width: int | None
) -> Implementations:
    default_width, depths, heads = swin.ARCHS[arch]
    width = width or default_width
    shared_options = dict(depths=depths, num_heads=heads, window_size=window, drop_path_rate=0.0)
    models: Implementations = {
        name: model_class(embed_dims=width, with_cp=with_cp, **shared_options)
        for name, model_class in {"mmwin": mmwin.SwinTransformer, "mmdet": MmdetSwin}.items()
    }
    previous = use_fused_attn(), use_fused_attn(experimental=True)
    for name, fused in {"timm": False, "timm, fused attention": True}.items():
        set_fused_attn(fused, experimental=fused)
        models[name] = timm.create_model(
            f"swin_{arch}_patch4_window7_224",
            features_only=True,
            embed_dim=width,
            img_size=size,
            strict_img_size=False,
            always_partition=True,
            **shared_options,
        )
        models[name].set_grad_checkpointing(with_cp)
    set_fused_attn(*previous)
    if not with_cp:  # which torchvision lacks
        shape = [4, 4], width, list(depths), list(heads), [window, window]
        models["torchvision"] = TorchvisionFeatures(
            TorchvisionSwin(*shape, stochastic_depth_prob=0.0)
        )
    if size[0] % 4 or size[1] % 4:  # timm and torchvision drop the remainder, and so do less work.
        models = {name: models[name] for name in ("mmwin", "mmdet")}
    return models


def build_backbones(
    family: str,
    arch: str,
    size: tuple[int, int],
    window: int = 7,
    with_cp: bool = False,
    embed_dims: int | None = None,
) -> Implementations:
    """Build the implementations of Swin, CSWin or Uformer, without drop path."""
    if family == "Swin":
        return _build_swin_implementations(arch, window, with_cp, size, embed_dims)
    model_class = mmwin.CSWinTransformer if family == "CSWin" else mmwin.Uformer
    mmwin_model = model_class(arch, embed_dims=embed_dims, with_cp=with_cp, drop_path_rate=0.0)
    models = {
        "mmwin": mmwin_model,
        "plain": getattr(reference_models, family)(copy.deepcopy(mmwin_model)),
    }
    if family == "CSWin":
        models["plain, fused attention"] = reference_models.CSWin(
            copy.deepcopy(mmwin_model), fused=True
        )
    return models


def build_full_models(name: str) -> Implementations:
    """Build a shipped Swin-T config and its upstream equivalent, with the same random weights."""
    from mmengine.model import revert_sync_batchnorm
    from mmengine.registry import MODELS, init_default_scope

    from mmwin.config import load_config

    config = load_config(name)
    config.model.backbone.update(init_cfg=None, drop_path_rate=0.0)
    init_default_scope(config.default_scope)
    torch.manual_seed(0)
    mmwin_model, upstream_model = (
        MODELS.build(model) for model in (config.model, to_upstream_config(config.model))
    )
    if hasattr(upstream_model, "roi_head"):  # so that every image yields the full 100 detections
        upstream_model.roi_head.bbox_head.fc_cls.bias.data[:2] = 3
    mmwin_model.load_state_dict(upstream_model.state_dict())
    if torch.cuda.is_available():
        from tests.utils.tiny_models import prepare_mixed_precision

        for model in (mmwin_model, upstream_model):
            prepare_mixed_precision(config, model)
    return {
        "mmwin": mmwin.accelerate(revert_sync_batchnorm(mmwin_model)),
        config.default_scope: revert_sync_batchnorm(upstream_model),
    }
