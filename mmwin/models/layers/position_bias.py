"""A relative position bias for windows whose size depends on the image, such as stripes."""

import torch
from torch import Tensor, nn


class ClippedPositionBias(nn.Module):
    """A learned bias for each head and each offset between a query and a key.

    The table has Swin's layout. In a larger window than the table covers, each component of an
    offset is clipped to the table's range (Shaw et al., arXiv:1803.02155).

    Args:
        heads: The number of attention heads.
        height: The height of the largest window in which no offset is clipped, in tokens.
        width: The width of that window.
    """

    def __init__(self, heads: int, height: int, width: int) -> None:
        super().__init__()
        self.height, self.width = height, width
        self.relative_position_bias_table = nn.Parameter(
            torch.zeros((2 * height - 1) * (2 * width - 1), heads)
        )

    def forward(self, height: int, width: int) -> Tensor:
        """Return the `(heads, N, N)` bias of a window of `N = height * width` tokens."""
        rows = self._compute_offset_indices(height, self.height) * (2 * self.width - 1)
        columns = self._compute_offset_indices(width, self.width)
        index = (rows[:, None, :, None] + columns[None, :, None, :]).flatten()
        bias = self.relative_position_bias_table.t().index_select(1, index)
        return bias.view(-1, height * width, height * width)

    def _compute_offset_indices(self, length: int, unclipped_length: int) -> Tensor:
        """Return the `(length, length)` table index of each query-key pair along one axis."""
        positions = torch.arange(length, device=self.relative_position_bias_table.device)
        max_offset = unclipped_length - 1
        return (positions[:, None] - positions).clamp(-max_offset, max_offset) + max_offset

    def extra_repr(self) -> str:
        return f"height={self.height}, width={self.width}"
