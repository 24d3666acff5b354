"""The partition of a feature map into attention windows."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

MASK_VALUE = -100.0  # added to masked logits; the released weights were trained with it, not -inf


class WindowAxis(NamedTuple):
    """The windows along one axis. Sizes may be symbolic, so no method branches on them."""

    length: int  # of the feature map
    size: int  # of one window
    count: int  # type: ignore[assignment]
    shift: int
    padding_before: int  # slots of padding before the first token

    def compute_slots(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return each token's window index and its position in that window, both `(length,)`."""
        slot = torch.arange(self.length, device=device) + (self.padding_before - self.shift)
        slot = slot + (slot < 0) * (self.count * self.size)
        window = slot // self.size
        return window, slot - window * self.size

    def compute_tokens(self, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """Return three `(count, size)` tensors: token index, padding flag and wrap-around flag."""
        start = torch.arange(self.count, device=device) * self.size + self.shift
        slot = start[:, None] + torch.arange(self.size, device=device)
        wrapped = slot >= self.count * self.size
        token = slot - wrapped * (self.count * self.size) - self.padding_before
        return token, (token < 0) | (token >= self.length), wrapped


@dataclass(frozen=True)
class Geometry:
    """Windows of `height` by `width` tokens, where `None` spans the entire axis.

    `Geometry(7, 7)` is Swin's window, `Geometry(7, 7, shift=3)` a shifted one, `Geometry(None, 7)`
    a vertical stripe and `Geometry()` global attention. The feature map is padded to a multiple of
    the window size, then rolled up and left by `shift`. Tokens that wrap around are masked from
    those that do not.

    A slot is a position in a window. Tokens, windows and slots are all indexed in row-major order.
    """

    height: int | None = None
    width: int | None = None
    shift: int = 0
    centered: bool = False  # pad both sides evenly, instead of at the bottom and right
    mask_padding: bool = False  # mask the padding, instead of attending to it
    shift_small_map: bool = True  # shift even if one window spans the height or the width

    @property
    def is_global(self) -> bool:
        return self.height is None and self.width is None

    def compute_axes(self, height: int, width: int) -> tuple[WindowAxis, WindowAxis]:
        """Return the vertical and horizontal window axes of a `height` by `width` feature map."""
        shift = self.shift
        if shift and not self.shift_small_map:
            for length, size in ((height, self.height), (width, self.width)):
                count = (length - 1) // (size or length) + 1
                # The factor is 0 for one window, else 1, because a tracer cannot branch.
                shift = shift * (1 - 1 // count)

        def build_axis(length: int, size: int | None) -> WindowAxis:
            if size is None:
                return WindowAxis(length, length, 1, 0, 0)
            count = (length + size - 1) // size
            padding_before = (count * size - length) // 2 if self.centered else 0
            return WindowAxis(length, size, count, shift, padding_before)

        return build_axis(height, self.height), build_axis(width, self.width)

    def compute_slots(self, height: int, width: int, device: torch.device) -> Tensor:
        """Return the slot index of each token, `(height * width,)`."""
        rows, columns = self.compute_axes(height, width)
        (window_y, y), (window_x, x) = rows.compute_slots(device), columns.compute_slots(device)
        row_offsets = (window_y * columns.count * rows.size + y) * columns.size
        return (row_offsets[:, None] + (window_x * rows.size * columns.size + x)).flatten()

    def compute_tokens(
        self, height: int, width: int, device: torch.device
    ) -> tuple[Tensor, Tensor | None]:
        """Return the token index and the region of each slot, both `(windows, N)`.

        Padded slots have the token index `height * width`. Slots in different regions do not attend
        to each other. The regions are None if nothing is masked.
        """
        rows, columns = self.compute_axes(height, width)
        y, padded_y, wrapped_y = (table[:, None, :, None] for table in rows.compute_tokens(device))
        x, padded_x, wrapped_x = (
            table[None, :, None, :] for table in columns.compute_tokens(device)
        )
        padded = padded_y | padded_x
        tokens = ((y * width + x - height * width) * ~padded + height * width).flatten(2)
        if not (self.shift or self.mask_padding):
            return tokens.flatten(0, 1), None
        regions = 2 * wrapped_y.int() + wrapped_x.int()
        if self.mask_padding:
            regions = regions.masked_fill(padded, 4)
        return tokens.flatten(0, 1), regions.flatten(2).flatten(0, 1)
