"""The pre-norm transformer block of Swin, CSWin and Uformer, and its feed-forward networks."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from mmwin.ops import fused
from mmwin.ops.attention import convolve_channels_last, sample_drop_path_scale


class Block(nn.Module):
    """Attention, then a feed-forward network, each with pre-norm and a residual connection.

    Args:
        channels: The number of input and output channels.
        attn: The attention layer, from `(B, H, W, C)` to the same shape.
        ffn: The feed-forward network, with the same shapes.
        drop_path: The probability that a sample skips each residual branch in training.
        norm: Builds a norm layer from a channel count.
    """

    def __init__(
        self,
        channels: int,
        attn: nn.Module,
        ffn: nn.Module,
        drop_path: float = 0.0,
        norm: Callable[[int], nn.Module] = nn.LayerNorm,
    ) -> None:
        super().__init__()
        self.norm1, self.attn = norm(channels), attn
        self.norm2, self.ffn = norm(channels), ffn
        self.drop_path = DropPath(drop_path)
        self.fusion_spec = fused.build_fusion_spec(self)

    def forward(self, x: Tensor) -> Tensor:
        """Map `(B, H, W, C)` to the same shape."""
        if fused_forward := fused.select_fused_forward(self, x):  # None if the block was modified
            return fused_forward(x)
        x = x + self.drop_path(self.attn(self.norm1(x)))
        return x + self.drop_path(self.ffn(self.norm2(x)))


class DropPath(nn.Module):
    """Stochastic depth: in training, zero each sample with probability `drop_prob`."""

    def __init__(self, drop_prob: float) -> None:
        super().__init__()
        self.drop_prob = drop_prob

    def forward(self, x: Tensor) -> Tensor:
        return (
            x * sample_drop_path_scale(x, self.drop_prob) if self.training and self.drop_prob else x
        )

    def extra_repr(self) -> str:
        return f"drop_prob={self.drop_prob:.3f}"


class MLP(nn.Module):
    """Two linear layers, nested as in mmcv's `FFN` so that the parameters keep their names.

    Args:
        channels: The number of input and output channels.
        hidden: The number of channels between the two layers.
        act: The activation between them.
        drop: The dropout probability after each layer.
    """

    def __init__(self, channels: int, hidden: int, act: nn.Module, drop: float = 0.0) -> None:
        super().__init__()
        first_layer = nn.Sequential(nn.Linear(channels, hidden), act, nn.Dropout(drop))
        self.layers: Any = nn.Sequential(first_layer, nn.Linear(hidden, channels), nn.Dropout(drop))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class LeFF(nn.Module):
    """Uformer's feed-forward network, with a depthwise convolution between its linear layers."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(channels, 4 * channels)
        self.dwconv = build_depthwise_conv(4 * channels)
        self.fc2 = nn.Linear(4 * channels, channels)
        self.act = nn.GELU()

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.act(convolve_channels_last(self.dwconv, self.act(self.fc1(x)))))


def build_depthwise_conv(channels: int) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
