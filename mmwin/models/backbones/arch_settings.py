"""The widths, depths and head counts of a backbone, and the validation of its arguments."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmwin.errors import InvalidArgumentError, require_choice


class ArchSettings(NamedTuple):
    """The width of the first stage, and the number of blocks and heads in each stage."""

    embed_dims: int
    depths: Sequence[int]
    num_heads: Sequence[int]

    @property
    def widths(self) -> list[int]:
        return [self.embed_dims * 2**stage for stage in range(len(self.depths))]

    def get_drop_path_rates(self, max_rate: float) -> list[list[float]]:
        """Return the rate of each block in each stage, increasing linearly from 0 to `max_rate`."""
        rates = torch.linspace(0, max_rate, sum(self.depths), device="cpu")
        return [stage.tolist() for stage in rates.split(list(self.depths))]


def resolve_arch_settings(
    archs: Mapping[str, ArchSettings], arch: str, **overrides: Any
) -> ArchSettings:
    """Return `archs[arch]`, with each of `overrides` that is not None applied."""
    settings = archs[require_choice("arch", arch, archs)]
    settings = settings._replace(
        **{name: value for name, value in overrides.items() if value is not None}
    )
    if len(settings.num_heads) < len(settings.depths):
        raise InvalidArgumentError(
            f"`num_heads` must have an entry for each stage of depths={settings.depths}, "
            f"got {settings.num_heads}."
        )
    for width, heads in zip(settings.widths, settings.num_heads, strict=False):
        if width % heads:
            raise InvalidArgumentError(
                f"A stage of {width} channels cannot have {heads} heads. "
                f"Choose `num_heads` that divide the widths {settings.widths}."
            )
    return settings


def validate_images(images: Tensor, channels: int, backbone: object) -> None:
    if images.dim() != 4 or images.shape[1] != channels:
        raise InvalidArgumentError(
            f"{type(backbone).__name__} takes images of shape (B, {channels}, H, W), got "
            f"{tuple(images.shape)}. For images with another channel count, set `in_channels`."
        )
