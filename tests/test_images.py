import os
import pickle
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from mmwin.images import ImageError, PixelFormat, read_image


def make_random_pixels(channel_count, dtype):
    return np.random.default_rng(0).uniform(0, 250, (12, 20, channel_count)).astype(dtype)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32", "float64"])
@pytest.mark.parametrize("channel_count", [1, 2, 3, 4, 7])
def test_read_image_returns_all_tiff_channels_unchanged(tmp_path, channel_count, dtype):
    pixels, path = make_random_pixels(channel_count, dtype), tmp_path / "ä.TIF"
    planes = np.moveaxis(pixels, 2, 0)
    layouts = [(planes, dict(photometric="minisblack"))]
    for photometric in ["minisblack"] * (channel_count > 1) + ["rgb"] * (channel_count > 2):
        layouts.append((pixels, dict(photometric=photometric, planarconfig="contig")))
        layouts.append((planes, dict(photometric=photometric, planarconfig="separate")))
    for stored, options in layouts:
        tifffile.imwrite(path, stored, compression="zlib", **options)
        assert read_image(path).dtype == dtype
        np.testing.assert_array_equal(read_image(path), pixels, err_msg=str(options))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_read_image_drops_alpha_channel(tmp_path, suffix):
    pixels = make_random_pixels(4, "uint8")
    pixels[..., 3] = 255
    pixels[:3, :, 3] = 0
    Image.fromarray(pixels).save(tmp_path / f"a.{suffix}", compression="tiff_lzw")
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}"), pixels[..., :3])


def test_read_image_decodes_compressed_float_tiff_without_imagecodecs(tmp_path):
    pixels = make_random_pixels(1, "float32")
    Image.fromarray(pixels[..., 0]).save(tmp_path / "a.tif", compression="tiff_lzw")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_applies_orientation_like_pillow(tmp_path, orientation):
    pixels, exif = make_random_pixels(5, "uint8"), Image.Exif()
    exif[0x0112] = orientation

    def transpose_channel(channel):
        image = Image.fromarray(channel)
        image.info["exif"] = exif.tobytes()
        return np.asarray(ImageOps.exif_transpose(image))

    expected = np.dstack([transpose_channel(pixels[..., index]) for index in range(5)])
    options = dict(photometric="minisblack", tile=(16, 16), extratags=[(274, "H", 1, orientation)])
    for stored in (pixels[..., 0], np.float32(pixels[..., 0]), pixels):
        layout = dict(planarconfig="contig") if stored.ndim == 3 else {}
        tifffile.imwrite(tmp_path / "a.tif", stored, **options, **layout)
        actual = read_image(tmp_path / "a.tif")
        np.testing.assert_array_equal(actual, expected if layout else expected[..., :1])
    for suffix in {".webp", ".avif"} & {*Image.registered_extensions()}:
        path = tmp_path / f"a{suffix}"
        Image.fromarray(pixels[..., 0]).convert("RGB").save(path, exif=exif, quality=100)
        np.testing.assert_allclose(read_image(path)[..., 0], expected[..., 0], atol=12)


@pytest.mark.parametrize(("compression", "tolerance"), [("lzw", 0), ("jpeg", 2)])
def test_read_image_decodes_compressed_multichannel_tiff(tmp_path, compression, tolerance):
    pixels = np.full((5, 16, 16), 40, np.uint8) * np.arange(5, dtype=np.uint8)[:, None, None]
    options = dict(photometric="minisblack", planarconfig="separate", compression=compression)
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    actual = read_image(tmp_path / "a.tif")
    np.testing.assert_allclose(actual, np.moveaxis(pixels, 0, 2), atol=tolerance)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_read_image_inverts_tiff_whose_zero_is_white(tmp_path, dtype):
    pixels = make_random_pixels(1, dtype)
    tifffile.imwrite(tmp_path / "a.tif", pixels[..., 0], photometric="miniswhite")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), np.iinfo(dtype).max - pixels)


def test_read_image_rejects_oversized_image_from_header(tmp_path):
    data = bytearray(cv2.imencode(".png", make_random_pixels(1, "uint8"))[1])
    data[16:24] = struct.pack(">II", 30_000, 20_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    limit = Image.MAX_IMAGE_PIXELS
    with pytest.raises(
        ImageError, match=r"a\.png: its size, 30,000 x 20,000, exceeds"
    ) as error_info:
        read_image(tmp_path / "a.png")
    assert limit == Image.MAX_IMAGE_PIXELS
    assert str(pickle.loads(pickle.dumps(error_info.value))) == str(error_info.value)


def test_read_image_names_unreadable_file(tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    (tmp_path / "empty.png").touch()
    (tmp_path / "cut.tif").write_bytes(b"II*\0\x08\0")
    for name in ["pipe.png", "empty.png", "cut.tif", "missing.png"]:
        with pytest.raises(ImageError, match=name):
            read_image(tmp_path / name)


def test_pixel_format_scales_each_channel_separately():
    pixel_format = PixelFormat(2, "float32", low=[0, -1], high=[1020, 1])
    pixels = np.array([[[4, -1], [2000, 0.6], [np.nan, -np.inf]]], np.float32)
    assert pixel_format.convert(pixels).tolist() == [[[1, 0], [255, 204], [0, 0]]]


def test_pixel_format_rejects_incompatible_pixels():
    photo = make_random_pixels(3, "uint8")
    np.testing.assert_array_equal(PixelFormat().convert(np.uint16(photo) * 257), photo)
    for pixels in [np.uint16(photo) * 16, photo / 255, make_random_pixels(4, "uint8")]:
        with pytest.raises(ImageError, match="trained on"):
            PixelFormat().convert(pixels)


def test_pixel_format_rejects_values_far_outside_its_range():
    pixel_format, pixels = (
        PixelFormat(1, "float32", [1000], [2000]),
        make_random_pixels(1, "float32"),
    )
    for far_outside in (pixels * 256, pixels + 2300, pixels + 1):
        with pytest.raises(ImageError, match=r"a\.tif: .* far outside .* 1000 to 2000"):
            pixel_format.convert(far_outside, "a.tif")
    inside = pixels * 4 + 1000
    inside[:8], inside[8, :3] = -9999, 1e6
    assert pixel_format.convert(inside)[8, 0, 0] == 255
    assert not pixel_format.convert(pixels * 0).any()


def test_images_module_does_not_import_pytorch():
    code = (
        "import sys, mmwin.images; sys.exit(bool({'torch', 'mmengine', 'mmcv'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
