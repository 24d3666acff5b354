import cv2
import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter, uniform_filter

from mmwin.errors import MmwinError
from mmwin.evaluation.metrics.restoration import PSNR, SSIM, AlignedPSNRSSIM
from mmwin.images import read_image, to_unit_range


def evaluate_pairs(metric, *pairs):
    for output, target in pairs:
        images = (torch.tensor(image).permute(2, 0, 1).float() for image in (output, target))
        metric.process(None, [dict(zip(("output", "target"), images, strict=True), name="frame")])
    return metric.evaluate(len(pairs))


def compute_ssim_map(x, y, mean, peak=1, correction=1):
    """Equation 13 of Wang et al., 2004."""
    c1, c2, mx, my = (0.01 * peak) ** 2, (0.03 * peak) ** 2, mean(x), mean(y)
    variances = correction * (mean(x * x) - mx * mx + mean(y * y) - my * my)
    covariance = correction * (mean(x * y) - mx * my)
    return (2 * mx * my + c1) * (2 * covariance + c2) / ((mx**2 + my**2 + c1) * (variances + c2))


def create_gaussian_filter(sigma):
    return lambda image: gaussian_filter(image, sigma, mode="nearest", truncate=3.5)


@pytest.fixture
def pair():
    rng = np.random.default_rng(0)
    target = gaussian_filter(rng.random((64, 80, 3)), (2, 2, 0))
    target = ((target - target.min()) / np.ptp(target) * 255).round() / 255
    return (target + rng.normal(0, 0.05, target.shape)).clip(0, 1), target


def test_psnr_is_a_mean_over_images():
    black = np.zeros((4, 4, 3))
    metrics = evaluate_pairs(PSNR(), (black + 0.1, black), (black + 0.01, black))
    assert metrics == {"PSNR": pytest.approx(30)}


def test_psnr_matches_the_noisy_cbsd68_sample(sample_data):
    root = sample_data / "cbsd68-sigma25"
    pairs = [
        [to_unit_range(read_image(file)) for file in (path, root / "groundtruth" / path.name)]
        for path in (root / "input").iterdir()
    ]
    assert evaluate_pairs(PSNR(), *pairs)["PSNR"] == pytest.approx(20.48, abs=0.005)


def test_ssim_windows_follow_their_definitions(pair):
    def apply_box_filter(image):
        return uniform_filter(image, (7, 7, 1))

    cases = [
        (SSIM(), compute_ssim_map(*pair, create_gaussian_filter((1.5, 1.5, 0)))[5:-5, 5:-5]),
        (SSIM("volume"), compute_ssim_map(*pair, create_gaussian_filter(1.5))),
        (SSIM("uniform"), compute_ssim_map(*pair, apply_box_filter, 1, 49 / 48)[3:-3, 3:-3]),
        (
            SSIM("uniform", data_range=2),
            compute_ssim_map(*pair, apply_box_filter, 2, 49 / 48)[3:-3, 3:-3],
        ),
    ]
    for metric, expected in cases:
        assert evaluate_pairs(metric, pair)["SSIM"] == pytest.approx(expected.mean(), abs=1e-6)


def test_y_space_is_the_rounded_luma_of_the_saved_image(pair):
    x, y = ((16 + (i * 255).round() / 255 @ [65.481, 128.553, 24.966]).round() for i in pair)
    psnr = 10 * np.log10(255**2 / np.square(x - y).mean())
    ssim = compute_ssim_map(x, y, create_gaussian_filter(1.5), 255)[5:-5, 5:-5].mean()
    assert evaluate_pairs(PSNR(space="y"), pair)["PSNR"] == pytest.approx(psnr, abs=1e-3)
    assert evaluate_pairs(SSIM(space="y"), pair)["SSIM"] == pytest.approx(ssim, abs=1e-4)


def test_aligned_psnr_is_invariant_to_shift_and_exposure_but_not_noise(pair):
    def shift_and_darken(image):
        shift = np.float32([[1, 0, 2], [0, 1, -1]])
        return 0.8 * cv2.warpAffine(image, shift, (80, 64), borderMode=cv2.BORDER_REPLICATE)

    noisy, target = pair
    assert evaluate_pairs(PSNR(), (shift_and_darken(target), target))["PSNR"] < 20
    aligned = evaluate_pairs(AlignedPSNRSSIM(), (shift_and_darken(target), target))
    assert aligned["PSNR"] > 40 and aligned["SSIM"] > 0.99
    noise_only = evaluate_pairs(PSNR(), pair)["PSNR"]
    aligned = evaluate_pairs(AlignedPSNRSSIM(), (shift_and_darken(noisy), target))
    assert aligned["PSNR"] == pytest.approx(noise_only, abs=0.5)


def test_metric_errors_name_the_sample_or_the_choices():
    with pytest.raises(MmwinError, match=r"Cannot \w+ frame"):
        evaluate_pairs(SSIM(), (np.zeros((5, 5, 3)), np.zeros((5, 5, 3))))
    with pytest.raises(MmwinError, match="rgb, y"):
        PSNR(space="YCbCr")
