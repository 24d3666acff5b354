"""The class colors that all visualizations use."""

from functools import cache
from itertools import product
from typing import Any

import cv2
import numpy as np

Color = tuple[int, ...]


def get_palette(count: int, colors: Any = None) -> list[Color]:
    """Return `count` RGB colors: from `colors` if it lists enough, else from the default palette.

    In the default palette, a class's color depends only on its index.
    """
    if colors is None or isinstance(colors, str) or len(colors) < count:
        colors = np.resize(_generate_distinct_colors(), (count, 3))
    return [tuple(map(int, color)) for color in colors[:count]]


@cache
def _generate_distinct_colors(count: int = 256) -> np.ndarray:
    """Apply Glasbey's method: each color is the farthest in CIELAB from the previous ones."""
    rgb = np.array(list(product(range(0, 256, 17), repeat=3)), np.uint8)
    lab = cv2.cvtColor(rgb[None] / np.float32(255), cv2.COLOR_RGB2Lab)[0].round()
    is_vivid = (lab[:, 0] > 40) & (lab[:, 0] < 92) & (np.hypot(lab[:, 1], lab[:, 2]) > 20)
    # Lightness has more weight, because JPEG compression and color blindness preserve it.
    rgb, lab = rgb[is_vivid], lab[is_vivid] * (1.5, 1, 1)
    selected = [np.abs(rgb - np.array([255, 68, 51])).sum(1).argmin()]
    distances = np.full(len(rgb), np.inf)
    while len(selected) < count:
        distances = np.minimum(distances, np.square(lab - lab[selected[-1]]).sum(1))
        selected.append(distances.argmax())
    return rgb[selected]
