"""Reference attention, CSWin and Uformer: pad, roll, partition, softmax, and reverse.

The tests compare against these, and the benchmarks use them as baselines. They do the same work as
the authors' code, which is not packaged. They share only the weights with an mmwin model.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmwin.ops import Geometry


class AttentionOptions(NamedTuple):
    heads: int
    table: Tensor | None = None  # the relative position bias
    lepe: tuple[Tensor, Tensor] | None = None
    fill: Tensor | None = None  # the query, key and value of padding; zero by default
    fused: bool = False  # use PyTorch's fused attention, where there is no bias


def window_partition(x: Tensor, h: int, w: int) -> Tensor:
    """Reshape `(B, H, W, ...)` to `(windows, h * w, ...)`."""
    x = x.unflatten(2, (-1, w)).unflatten(1, (-1, h)).transpose(2, 3)
    return x.reshape(-1, h * w, *x.shape[5:])


def compute_attention(qkv: Tensor, geometry: Geometry, options: AttentionOptions) -> Tensor:
    """Return the `(B, H, W, C)` attention output for `qkv` of shape `(B, H, W, 3, C)`."""
    batch, height, width, _, channels = qkv.shape
    h, w = geometry.height or height, geometry.width or width
    shift = geometry.shift if geometry.shift_small_map or (height > h and width > w) else 0
    pad_y, pad_x = -height % h, -width % w
    top, left = (pad_y // 2, pad_x // 2) if geometry.centered else (0, 0)
    size = height + pad_y, width + pad_x
    unpadded = slice(None), slice(top, top + height), slice(left, left + width)

    if pad_y or pad_x:
        fill = qkv.new_zeros(()) if options.fill is None else options.fill
        padded = fill.expand(batch, *size, *qkv.shape[3:]).clone()
        padded[unpadded] = qkv
        qkv = padded
    if shift:
        qkv = qkv.roll((-shift, -shift), (1, 2))
    q, k, v = window_partition(qkv, h, w).unflatten(-1, (options.heads, -1)).movedim(1, 3).unbind(1)
    logits = None if options.fused else (q * q.shape[-1] ** -0.5) @ k.transpose(-1, -2)

    if options.table is not None:
        y, x = torch.cartesian_prod(torch.arange(h), torch.arange(w)).to(qkv.device).unbind(1)
        rows = (y[:, None] - y + h - 1) * (2 * w - 1) + x[:, None] - x + w - 1
        logits = logits + options.table[rows].permute(2, 0, 1)
    if shift or (geometry.mask_padding and (pad_y or pad_x)):
        labels = qkv.new_zeros(1, *size)
        labels[:, :shift] += 1
        labels[:, :, :shift] += 2
        if geometry.mask_padding:
            is_unpadded = torch.zeros_like(labels, dtype=torch.bool)
            is_unpadded[unpadded] = True
            labels = labels.masked_fill(~is_unpadded, 4)
        labels = window_partition(labels.roll((-shift, -shift), (1, 2)), h, w)
        mask = -100.0 * (labels[:, None, :, None] != labels[:, None, None, :])
        logits = (logits.unflatten(0, (batch, -1)) + mask).flatten(0, 1)

    if options.fused:
        out = F.scaled_dot_product_attention(q, k, v)
    else:
        logits = logits.softmax(-1)
        out = logits.to(v.dtype) @ v
    del logits
    out = out.transpose(1, 2).flatten(2)
    if options.lepe is not None:
        images = v.transpose(2, 3).reshape(-1, channels, h, w)
        out = out + F.conv2d(images, *options.lepe, padding=1, groups=channels).flatten(2).mT
    out = out.reshape(batch, size[0] // h, size[1] // w, h, w, channels).transpose(2, 3)
    out = out.reshape(batch, *size, channels)
    return (out.roll((shift, shift), (1, 2)) if shift else out)[unpadded]


def apply_linear(layer: nn.Module, x: Tensor) -> Tensor:
    return F.linear(x, layer.weight, layer.bias)


def apply_convolution(layer: nn.Module, x: Tensor) -> Tensor:
    return layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class ReferenceModel(nn.Module):
    """Runs with the weights of `model`, without drop path."""

    def __init__(self, model: nn.Module, fused: bool = False) -> None:
        super().__init__()
        self.model, self.fused = model, fused

    def run_blocks(self, blocks: nn.ModuleList, x: Tensor) -> Tensor:
        for block in blocks:
            if self.model.with_cp:
                x = checkpoint(self.run_block, block, x, use_reentrant=False)
            else:
                x = self.run_block(block, x)
        return x


class CSWin(ReferenceModel):
    def run_block(self, block: nn.Module, x: Tensor) -> Tensor:
        attn, branch_count = block.attn, len(block.attn.geometries)
        qkv = apply_linear(attn.qkv, block.norm1(x)).unflatten(-1, (3, -1)).chunk(branch_count, -1)
        lepes = [(conv.weight, conv.bias) for conv in attn.lepe] or [None] * branch_count
        outputs = [
            compute_attention(
                branch_qkv,
                geometry,
                AttentionOptions(attn.heads // branch_count, lepe=lepe, fused=self.fused),
            )
            for branch_qkv, geometry, lepe in zip(qkv, attn.geometries, lepes, strict=True)
        ]
        x = x + apply_linear(attn.proj, torch.cat(outputs, -1))
        del qkv, outputs
        (fc1, _, _), fc2, _ = block.ffn.layers
        return x + apply_linear(fc2, F.gelu(apply_linear(fc1, block.norm2(x))))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        model, outputs = self.model, []
        x, embed = images.permute(0, 2, 3, 1), model.patch_embed
        for i, stage in enumerate(model.stages):
            x = self.run_blocks(stage.blocks, embed.norm(apply_convolution(embed.projection, x)))
            outputs.append(getattr(model, f"norm{i}")(x).permute(0, 3, 1, 2).contiguous())
            embed = stage.downsample
        return tuple(outputs)


class Uformer(ReferenceModel):
    """Supports only the "concat" skip connection, and image sides that are multiples of 16."""

    def run_block(self, block: nn.Module, x: Tensor) -> Tensor:
        x = x + self.run_attention(block.attn, block.norm1(x))
        ffn = block.ffn
        hidden = F.gelu(
            apply_convolution(ffn.dwconv, F.gelu(apply_linear(ffn.fc1, block.norm2(x))))
        )
        return x + apply_linear(ffn.fc2, hidden)

    def run_attention(self, attn: nn.Module, x: Tensor) -> Tensor:
        if attn.modulator is not None:
            rows, columns = ((torch.arange(n) - attn.geometry.shift) % 8 for n in x.shape[1:3])
            x = x + attn.modulator[rows[:, None] * 8 + columns]
        options = AttentionOptions(attn.heads, table=attn.relative_position_bias_table)
        qkv = apply_linear(attn.qkv, x).unflatten(-1, (3, -1))
        return apply_linear(attn.proj, compute_attention(qkv, attn.geometry, options))

    def forward(self, images: Tensor) -> Tensor:
        model, skips = self.model, []
        x = F.leaky_relu(model.input_proj(images)).permute(0, 2, 3, 1).contiguous()
        for blocks, downsample in zip(model.encoders, model.downsamples, strict=True):
            skips.append(self.run_blocks(blocks, x))
            x = apply_convolution(downsample, skips[-1])
        x = self.run_blocks(model.bottleneck, x)
        for blocks, upsample in zip(model.decoders, model.upsamples, strict=True):
            x = self.run_blocks(
                blocks, torch.cat([apply_convolution(upsample, x), skips.pop()], -1)
            )
        return images + model.output_proj(x.permute(0, 3, 1, 2))
