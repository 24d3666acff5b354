"""Decode and encode videos one frame at a time, with PyAV."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmwin.errors import MmwinError, import_optional
from mmwin.utils.output_ownership import create_file

VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"}
DEFAULT_FRAME_RATE = Fraction(25)
DEFAULT_TIME_BASE = Fraction(1, 90_000)
MAX_TIMESCALE = 10**6
"""MP4 stores a frame's duration as 32 bits of ticks, which a finer time base would overflow."""
CONTAINER_DURATION_TOLERANCE = Fraction(1, 4)
"""In seconds. A container's duration includes codec delays that no packet accounts for."""
# FFmpeg's AVCOL_SPC_SMPTE170M and AVCOL_RANGE_MPEG, which PyAV converts RGB to by default.
BT601_COLORSPACE, LIMITED_COLOR_RANGE = 6, 1


class Frame(NamedTuple):
    """Upright (H, W, 3) RGB pixels. Times are in seconds, and the first timestamp is 0."""

    pixels: np.ndarray
    timestamp: Fraction
    duration: Fraction


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


class VideoReader:
    """A video file. Iterating over it decodes its frames.

    The constructor demuxes the file once, because headers only estimate the frame count and rate.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.av = path, import_optional("av", "av")
        self.decoded_frame_count = self.invalid_packet_count = 0
        with self._open_stream() as stream:
            self.time_base = Fraction(stream.time_base)
            self._scan_packets(stream)
            self.sample_aspect_ratio = Fraction(stream.sample_aspect_ratio or 1)
        with self._open_stream() as stream:
            if (first_frame := next(self._decode_frames(stream), None)) is None:
                raise self._create_read_error("no frame can be decoded")
            self.display_matrix = _get_display_matrix(first_frame)
        if _is_transposing(self.display_matrix):
            self.sample_aspect_ratio = 1 / self.sample_aspect_ratio

    def __iter__(self) -> Iterator[Frame]:
        self.decoded_frame_count = self.invalid_packet_count = 0
        offset, timestamp, duration = None, Fraction(0), Fraction(0)
        with self._open_stream() as stream:
            uses_dts = stream.container.format.name == "avi"  # AVI stores no presentation times.
            for frame in self._decode_frames(stream):
                if (ticks := frame.dts if uses_dts else frame.pts) is None:
                    timestamp += duration
                else:
                    stored_time = ticks * self.time_base
                    # Timestamps restart where two transport streams were concatenated.
                    if offset is None or stored_time + offset < timestamp:
                        offset = timestamp + duration - stored_time
                    timestamp = stored_time + offset
                duration = (frame.duration or 0) * self.time_base or 1 / self.rate
                pixels = frame.to_ndarray(format="rgb24")
                self.decoded_frame_count += 1
                yield Frame(_apply_display_matrix(pixels, self.display_matrix), timestamp, duration)

    def check_integrity(self) -> None:
        """After iterating, raise `MmwinError` if the file is truncated or has invalid packets."""
        if self.missing_duration:
            cause = f"it is truncated by {float(self.missing_duration):.2f} s"
        elif self.invalid_packet_count:
            cause = f"{self.invalid_packet_count:,} of its packets are corrupt"
        else:
            return
        raise MmwinError(
            f"{self.path}: {cause}. The {self.decoded_frame_count:,} frames that can be decoded "
            "were predicted. Copy the file again."
        )

    @contextmanager
    def _open_stream(self) -> Iterator[Any]:
        ffmpeg_error = self.av.FFmpegError
        if not self.path.is_file():
            raise self._create_read_error("no such file")
        try:
            with self._open_container() as container:
                stream = container.streams.best("video")
                if stream is None or stream.codec_context is None:
                    raise self._create_read_error("no video stream with a known codec")
                yield stream
        except ffmpeg_error as error:
            raise self._create_read_error(error.strerror) from error

    def _open_container(self) -> Any:
        name = str(self.path.absolute())  # An absolute path is never parsed as a URL.
        try:
            return self.av.open(name)
        except UnicodeDecodeError:  # PyAV 17 rejects non-UTF-8 tags. 19 lacks this option.
            return self.av.open(name, metadata_errors="replace")

    def _create_read_error(self, cause: str) -> MmwinError:
        return MmwinError(
            f"{self.path}: it is not a readable video ({cause}). "
            "Copy it again, or convert it to H.264 in MP4."
        )

    def _demux_packets(self, container: Any) -> Iterator[Any]:
        """Yield the non-empty packets of all streams, up to the end or to invalid data."""
        try:
            yield from (packet for packet in container.demux() if packet.size)
        except (self.av.InvalidDataError, self.av.EOFError):
            self.invalid_packet_count += 1

    def _decode_frames(self, stream: Any) -> Iterator[Any]:
        has_keyframe = False  # Packets before the first keyframe may refer to a removed one.
        for packet in self._demux_packets(stream.container):
            if packet.stream.index == stream.index:
                has_keyframe |= packet.is_keyframe
                try:
                    yield from stream.decode(packet)
                except self.av.FFmpegError:
                    self.invalid_packet_count += has_keyframe
        yield from stream.decode(None)

    def _scan_packets(self, stream: Any) -> None:
        """Set `frame_count`, the mean frame `rate`, and `missing_duration` in seconds."""
        container, timestamps = stream.container, []
        self.frame_count = 0
        end_ticks: dict[int, int] = {}
        for packet in self._demux_packets(container):
            index, ticks = packet.stream.index, packet.dts if packet.pts is None else packet.pts
            self.frame_count += index == stream.index
            if ticks is not None and not packet.is_corrupt:
                end_ticks[index] = max(end_ticks.get(index, ticks), ticks + (packet.duration or 0))
                if index == stream.index:
                    timestamps.append(ticks)
        end_times = {
            index: ticks * Fraction(container.streams[index].time_base)
            for index, ticks in end_ticks.items()
        }
        intervals = np.diff(np.unique(timestamps))
        self.rate = Fraction(stream.guessed_rate or DEFAULT_FRAME_RATE)
        if len(intervals):
            self.rate = len(intervals) / (int(intervals.sum()) * self.time_base)

        # The last frame's duration is an estimate in most containers.
        tolerance = max(int(intervals.max(initial=0)) * self.time_base, 1 / self.rate)
        end_time = end_times.get(stream.index, 0)
        if container.format.name == "avi":  # FFmpeg scales a truncated AVI's duration, not this.
            stated_end_time = stream.frames * self.time_base
        elif stream.frames and stream.duration:
            stated_end_time = ((stream.start_time or 0) + stream.duration) * self.time_base
        else:  # The header has one duration for all streams, and audio may outlast the video.
            stated_end_time = Fraction(container.duration or 0, self.av.time_base)
            end_time = max(end_times.values(), default=stated_end_time)
            tolerance += CONTAINER_DURATION_TOLERANCE
        shortfall = stated_end_time - end_time
        self.missing_duration = shortfall if shortfall > tolerance else 0


def _get_display_matrix(frame: Any) -> np.ndarray:
    """Return the 2×2 matrix that maps a stored (x, y) row vector to the displayed one."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return np.eye(2)
    return np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2]


def _is_transposing(display_matrix: np.ndarray) -> bool:
    return bool(abs(display_matrix[0, 1]) > abs(display_matrix[0, 0]))


def _apply_display_matrix(pixels: np.ndarray, display_matrix: np.ndarray) -> np.ndarray:
    """Rotate by the nearest multiple of 90 degrees, and mirror."""
    if _is_transposing(display_matrix):
        pixels, display_matrix = pixels.swapaxes(0, 1), display_matrix[::-1]
    x_step, y_step = (-1 if factor < 0 else 1 for factor in display_matrix.diagonal())
    return np.ascontiguousarray(pixels[::y_step, ::x_step])


class VideoWriter:
    """An H.264 MP4 file that browsers play. It appears at `path` only if every write succeeds.

    Args:
        path: The output file. It gets the size of the first frame, padded to even sides.
        rate: The mean number of frames per second.
        time_base: The unit in seconds to which timestamps are rounded.
        sample_aspect_ratio: The width of a pixel divided by its height.
    """

    def __init__(
        self,
        path: Path,
        rate: Fraction | float,
        time_base: Fraction = DEFAULT_TIME_BASE,
        sample_aspect_ratio: Fraction = Fraction(1),
    ) -> None:
        self.path, self.av = path, import_optional("av", "av")
        self.rate, self.sample_aspect_ratio = Fraction(rate), sample_aspect_ratio
        self.time_base = time_base if time_base.denominator <= MAX_TIMESCALE else DEFAULT_TIME_BASE
        self.stream: Any = None
        self.stack = ExitStack()
        self.error: Exception | None = None
        self.last_pts, self.end_time = -1, Fraction(0)
        self.durations_by_pts: dict[int, int] = {}

    def write(
        self,
        pixels: np.ndarray,
        timestamp: Fraction | None = None,
        duration: Fraction | None = None,
    ) -> None:
        """Encode (H, W, 3) RGB pixels. By default they follow the last frame, for 1 / `rate` s."""
        timestamp = self.end_time if timestamp is None else timestamp
        duration = duration or 1 / self.rate
        self.end_time = timestamp + duration
        self.last_pts = max(round(timestamp / self.time_base), self.last_pts + 1)
        self.durations_by_pts[self.last_pts] = max(round(duration / self.time_base), 1)
        height, width = pixels.shape[:2]
        pixels = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], "edge")  # for yuv420p
        with self._discard_on_error():
            if self.stream is None:
                self._open_stream(*pixels.shape[:2])
            frame = self.av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = self.last_pts, self.time_base
            self._encode_frame(frame)

    def close(self) -> None:
        """Flush the encoder and complete the file, or raise the error of a failed write."""
        with self._discard_on_error():
            if self.stream is not None:
                self._encode_frame(None)
                self.stream.container.close()
                self.stream = None
            self.stack.close()

    def _open_stream(self, height: int, width: int) -> None:
        temporary_path = self.stack.enter_context(create_file(self.path)).absolute()
        container = self.av.open(
            str(temporary_path), "w", "mp4", container_options=dict(movflags="+faststart")
        )
        self.stack.callback(self._release_container, container)
        # Without B-frames, decoding order is display order, so each duration is stored exactly.
        options = dict(crf="20", preset="veryfast", bf="0")
        rate = max(self.rate.limit_denominator(1001), Fraction(1, 1001))
        self.stream = container.add_stream("libx264", rate, options)
        encoder = self.stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
        encoder.colorspace, encoder.color_range = BT601_COLORSPACE, LIMITED_COLOR_RANGE
        encoder.sample_aspect_ratio = self.sample_aspect_ratio
        encoder.time_base = self.stream.time_base = self.time_base

    def _release_container(self, container: Any) -> None:
        with suppress(self.av.FFmpegError):  # It is still open only after another error.
            container.close()

    def _encode_frame(self, frame: Any) -> None:
        for packet in self.stream.encode(frame):
            packet.duration = self.durations_by_pts.pop(packet.pts)
            self.stream.container.mux(packet)

    @contextmanager
    def _discard_on_error(self) -> Iterator[None]:
        """Delete the incomplete file after an error, and raise that error from each later call."""
        if self.error:
            raise self.error
        try:
            yield
        except Exception as error:
            self.error = error
            if isinstance(error, self.av.FFmpegError) and not isinstance(error, OSError):
                self.error = MmwinError(
                    f"Cannot encode {self.path} as H.264: {error}. "
                    "Predict with pictures=False, or --no-pictures on the command line."
                )
            with self.stack:
                raise self.error from error.__cause__
