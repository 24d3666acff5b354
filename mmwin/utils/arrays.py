"""NumPy equivalents of the PyTorch operations that decoding model outputs needs."""

import numpy as np


def sigmoid(values: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(values / 2)) / 2  # This form cannot overflow.


def sample_linear(values: np.ndarray, positions: np.ndarray, axis: int = 0) -> np.ndarray:
    """Interpolate `values` linearly at fractional `positions` on `axis`, clamped to its ends."""
    last_index = values.shape[axis] - 1
    positions = np.clip(positions, 0, last_index)
    lower_indices = positions.astype(np.intp)
    fraction = (
        (positions - lower_indices).astype(np.float32).reshape(-1, *[1] * (values.ndim - axis - 1))
    )
    low, high = (
        values.take(lower_indices, axis),
        values.take(np.minimum(lower_indices + 1, last_index), axis),
    )
    high -= low
    high *= fraction
    return np.add(low, high, out=low)


def resize_first_axis(values: np.ndarray, length: int, align_corners: bool = False) -> np.ndarray:
    """Resize the first axis of `values` to `length` by linear interpolation."""
    if align_corners:
        return sample_linear(values, np.linspace(0, len(values) - 1, length))
    return sample_linear(values, (np.arange(length) + 0.5) * len(values) / length - 0.5)
