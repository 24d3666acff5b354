"""PSNR and SSIM from scikit-image, in each benchmark's variant. All are means over images."""

import logging
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from mmwin.errors import MmwinError, import_optional, require_choice
from mmwin.images import convert_channels, quantize, to_array, to_unit_range
from mmwin.registry import METRICS

skimage = import_optional("skimage", "scikit-image")

GAUSSIAN_WINDOW_OPTIONS = dict(gaussian_weights=True, sigma=1.5, use_sample_covariance=False)
GAUSSIAN_RADIUS = 5  # scikit-image excludes a border of this width from the mean SSIM.


def compute_luma(image: np.ndarray) -> np.ndarray:
    """Return BT.601 luma, `(H, W, 1)`, as MATLAB computes it from a saved 8-bit image.

    `image` is `(H, W, C)` in [0, 1]. A grayscale image is only quantized.
    """
    pixels = quantize(image)
    return (
        skimage.color.rgb2ycbcr(pixels)[..., :1].round() if image.shape[2] == 3 else pixels
    ) / 255


class ImageMetric(BaseMetric):
    """Averages `compute_scores` over images, in the color space `space`: "rgb" or "y"."""

    default_prefix = ""

    def __init__(self, space: str = "rgb", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        _ = skimage.metrics  # If it is missing, fail before training instead of in validation.
        self.space = require_choice("space", space, ["rgb", "y"])

    def compute_scores(self, output: np.ndarray, target: np.ndarray) -> dict[str, float]:
        """Return the metrics of one image. Both arguments are `(H, W, C)` in [0, 1]."""
        raise NotImplementedError

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            images = (to_array(sample[key]).astype(np.float64) for key in ("output", "target"))
            try:
                scores = self.compute_scores(
                    *(map(compute_luma, images) if self.space == "y" else images)
                )
            except ValueError as error:  # The image is smaller than the SSIM window.
                raise MmwinError(f"Cannot score {sample['name']}: {error}") from error
            self.results.append(scores)

    def compute_metrics(self, results: list[dict[str, float]]) -> dict[str, float]:
        return {name: float(np.mean([scores[name] for scores in results])) for name in results[0]}


@METRICS.register_module()
class PSNR(ImageMetric):
    """In decibels, from the squared error over all channels and pixels."""

    def compute_scores(self, output: np.ndarray, target: np.ndarray) -> dict[str, float]:
        return {"PSNR": skimage.metrics.peak_signal_noise_ratio(target, output, data_range=1)}


@METRICS.register_module()
class SSIM(ImageMetric):
    """Structural similarity under a `window`.

    "gaussian" is Wang et al.'s 11 x 11 and "uniform" scikit-image's 7 x 7, both per channel.
    "volume" is MATLAB's `ssim` on a color image: a 3-D Gaussian with replicated borders.
    """

    def __init__(self, window: str = "gaussian", data_range: float = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.window = require_choice("window", window, ["gaussian", "uniform", "volume"])
        self.data_range = data_range

    def compute_scores(self, output: np.ndarray, target: np.ndarray) -> dict[str, float]:
        options: dict[str, Any] = {} if self.window == "uniform" else dict(GAUSSIAN_WINDOW_OPTIONS)
        if self.window == "volume":
            output, target = (
                np.pad(output, GAUSSIAN_RADIUS, "edge"),
                np.pad(target, GAUSSIAN_RADIUS, "edge"),
            )
        else:
            options["channel_axis"] = 2
        return {
            "SSIM": skimage.metrics.structural_similarity(
                target, output, data_range=self.data_range, **options
            )
        }


@METRICS.register_module()
class AlignedPSNRSSIM(ImageMetric):
    """RealBlur's protocol: PSNR and SSIM over the pixels that the aligned output covers."""

    def compute_scores(self, output: np.ndarray, target: np.ndarray) -> dict[str, float]:
        output, is_valid = align_to_target(to_unit_range(quantize(output)), to_unit_range(target))
        output, target = output * is_valid[..., None], target * is_valid[..., None]
        _, similarity = skimage.metrics.structural_similarity(
            target,
            output.astype(target.dtype),
            data_range=1,
            channel_axis=2,
            full=True,
            **GAUSSIAN_WINDOW_OPTIONS,
        )
        interior = np.s_[GAUSSIAN_RADIUS:-GAUSSIAN_RADIUS, GAUSSIAN_RADIUS:-GAUSSIAN_RADIUS]
        return {
            "PSNR": -10 * np.log10(np.square(output - target)[is_valid].mean()),
            "SSIM": similarity[interior][is_valid[interior]].mean(),
        }


def align_to_target(output: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Align `output` to `target`, both `(H, W, C)`, in brightness and by a homography.

    Returns the aligned image and the `(H, W)` mask of its valid pixels.
    """
    output = output * (np.sum(target * output) / max(np.sum(output * output), np.float32(1e-12)))
    warp: np.ndarray = np.eye(3, dtype=np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 0)
    gray_images = convert_channels(target, 1), convert_channels(output, 1)
    try:
        # Its default blur is the protocol's: a Gaussian of size 5.
        _, warp = cv2.findTransformECC(*gray_images, warp.copy(), cv2.MOTION_HOMOGRAPHY, criteria)
    except cv2.error:
        print_log(
            "Alignment did not converge; evaluating the image without it.",
            "current",
            logging.WARNING,
        )

    def warp_image(image: np.ndarray, interpolation: int, border: int) -> np.ndarray:
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(image, warp, target.shape[1::-1], flags=flags, borderMode=border)

    is_valid = warp_image(
        np.ones(target.shape[:2], np.uint8), cv2.INTER_NEAREST, cv2.BORDER_CONSTANT
    )
    return np.atleast_3d(warp_image(output, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)), is_valid > 0
