"""Timestamps, orientation, encoding and failures of videos."""

import errno
import sys
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from mmwin.errors import MissingPackageError, MmwinError
from mmwin.predict import Predictor
from mmwin.predict.video import VideoReader, VideoWriter
from tests.utils.onnx_models import create_identity_segmentor
from tests.utils.prediction_outputs import list_output_files

MILLISECOND = Fraction(1, 1000)
VARIABLE_TIMESTAMPS = [0, 33, 66, 100, 600, 1100, 1133, 3000]
CODECS = dict(
    mp4="libx264", mkv="libx264", avi="libx264", mts="libx264", webm="libvpx", wmv="wmv2"
) | dict(mpg="mpeg2video")


@pytest.fixture
def predictor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Predictor(create_identity_segmentor("model.onnx"))


def create_noise(height=32, width=48, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def encode_video(
    path, timestamps, time_base=MILLISECOND, rate=25, pixels=None, configure=None, audio_seconds=0
):
    suffix = Path(path).suffix[1:]
    options = dict(movflags="+faststart") if suffix == "mp4" else {}
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream(CODECS[suffix], rate)
        stream.height, stream.width = (create_noise() if pixels is None else pixels).shape[:2]
        stream.time_base = stream.codec_context.time_base = time_base
        if configure:
            configure(stream)
        audio = container.add_stream("libopus", 48_000) if audio_seconds else None
        for timestamp in timestamps:
            image = np.roll(create_noise(), timestamp, 1) if pixels is None else pixels
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts, frame.time_base = timestamp, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            samples = np.zeros((1, 96_000 * audio_seconds), np.int16)
            frame = av.AudioFrame.from_ndarray(samples, format="s16", layout="stereo")
            frame.sample_rate, frame.pts = 48_000, 0
            container.mux([*audio.encode(frame), *audio.encode()])
    return Path(path)


def read_timestamps(path):
    with av.open(str(path)) as container:
        return [frame.pts * Fraction(frame.time_base) for frame in container.decode(video=0)]


@contextmanager
def limit_file_size(byte_count):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm"])
def test_output_keeps_variable_timestamps(predictor, suffix):
    assert not predictor.run(encode_video(f"a.{suffix}", VARIABLE_TIMESTAMPS)).skipped
    expected = [timestamp * MILLISECOND for timestamp in VARIABLE_TIMESTAMPS]
    assert read_timestamps("predictions/videos/a.mp4") == expected


@pytest.mark.parametrize("rate", ["239543/1000", "30000/1001", "5000", "1/60"])
def test_output_keeps_frame_rate_and_duration(predictor, rate):
    rate = Fraction(rate)
    assert not predictor.run(encode_video("a.mp4", range(4), 1 / rate, rate)).skipped
    assert read_timestamps("predictions/videos/a.mp4") == [index / rate for index in range(4)]
    with av.open("predictions/videos/a.mp4") as container:
        [stream] = container.streams
        assert stream.duration * Fraction(stream.time_base) == 4 / rate


@pytest.mark.parametrize("suffix", CODECS)
def test_video_reads_every_container(tmp_path, suffix):
    video = VideoReader(encode_video(tmp_path / f"a.{suffix}", range(12), Fraction(1, 25)))
    assert [frame.timestamp for frame in video] == [Fraction(index, 25) for index in range(12)]
    video.check_integrity()


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm", "avi"])
def test_video_reports_truncation(tmp_path, suffix):
    path = encode_video(tmp_path / f"a.{suffix}", range(100), Fraction(1, 25))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    video = VideoReader(path)
    assert 0 < len(list(video)) < 100
    with pytest.raises(MmwinError, match="truncated"):
        video.check_integrity()


@pytest.mark.parametrize("suffix", ["mp4", "webm"])
def test_video_accepts_longer_audio(tmp_path, suffix):
    video = VideoReader(encode_video(tmp_path / f"a.{suffix}", range(0, 400, 40), audio_seconds=3))
    assert len(list(video)) == 10
    video.check_integrity()


def test_video_ignores_tag_encoding(tmp_path):
    path = encode_video(
        tmp_path / "a.avi", [0], configure=lambda stream: stream.metadata.update(title="cafe")
    )
    path.write_bytes(path.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    assert len(list(VideoReader(path))) == 1


def test_video_continues_after_timestamp_discontinuity(tmp_path):
    path = encode_video(tmp_path / "a.mts", range(5), Fraction(1, 25))
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.timestamp for frame in VideoReader(path)] == [Fraction(i, 25) for i in range(10)]


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_output_is_upright(predictor, degrees, is_mirrored):
    def configure(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    pixels = np.zeros((32, 48, 3), np.uint8)
    pixels[:16, :16] = 255
    path = encode_video("a.mp4", [0], pixels=pixels, configure=configure)
    expected = np.rot90(pixels, degrees // 90)[:, :: -1 if is_mirrored else 1]
    [frame] = VideoReader(path)
    np.testing.assert_array_equal(frame.pixels > 127, expected > 127)
    predictor.run(path)
    with av.open("predictions/videos/a.mp4") as container:
        [output_frame] = container.decode(video=0)
        aspect_ratio = container.streams.video[0].sample_aspect_ratio
    assert output_frame.rotation == 0
    assert (output_frame.width > output_frame.height) == (degrees % 180 == 0)
    assert aspect_ratio == (Fraction(3, 4) if degrees % 180 else Fraction(4, 3))


def test_writer_encodes_for_browsers(tmp_path):
    path, color = tmp_path / "a.mp4", (200, 40, 90)
    writer = VideoWriter(path, 25)
    for size in [(33, 47), (64, 64)]:
        writer.write(np.full((*size, 3), color, np.uint8))
    writer.close()
    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.height, codec.width) == ("h264", "yuv420p", 34, 48)
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    frames.append(cv2.VideoCapture(str(path)).read()[1][..., ::-1])
    np.testing.assert_allclose(frames, np.full((3, 34, 48, 3), color), atol=4)


@pytest.mark.parametrize("frame_count", [2, 100])
def test_writer_raises_and_leaves_no_file_on_write_error(tmp_path, frame_count):
    writer = VideoWriter(tmp_path / "a.mp4", 25)
    with limit_file_size(2000), pytest.raises(OSError) as raised:
        for seed in range(frame_count):
            writer.write(create_noise(128, 128, seed))
        writer.close()
    assert raised.value.errno == errno.EFBIG
    assert not list(tmp_path.iterdir())


def test_job_continues_after_encoder_error(predictor, monkeypatch):
    encode_frame = VideoWriter._encode_frame

    def fail_for_first_video(writer, frame):
        if writer.path.stem == "a":
            raise av.ExternalError(1, "encoder failure")
        encode_frame(writer, frame)

    monkeypatch.setattr(VideoWriter, "_encode_frame", fail_for_first_video)
    summary = predictor.run([encode_video(f"{name}.mp4", range(0, 400, 40)) for name in "ab"])
    assert [path.name for path in summary.predicted] == ["b.mp4"]
    assert ["Cannot encode" in message for message in summary.skipped.values()] == [True]
    assert list_output_files("predictions/videos") == ["a.jsonl", "b.jsonl", "b.mp4"]


def test_video_names_install_command(tmp_path, monkeypatch):
    path = encode_video(tmp_path / "a.mp4", [0])
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(MissingPackageError, match="pip install av"):
        VideoReader(path)
