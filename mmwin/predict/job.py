"""Predict files into a directory, with one thread for reading and one for writing."""

import errno
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
from tqdm import tqdm

from mmwin.errors import MmwinError, format_items, get_first_line
from mmwin.predict.inferencer import Inferencer
from mmwin.predict.inputs import InputFiles
from mmwin.predict.video import VideoReader, is_video
from mmwin.predict.writers import ImageResultWriter, VideoResultWriter
from mmwin.structures.results.base import PredictionResult
from mmwin.utils.output_ownership import create_file, mark_as_output
from mmwin.utils.process import handle_sigterm

MAX_PREFETCH_BYTES = 2**28
"""Prefetching pauses while a batch larger than this is being predicted."""
MAX_PENDING_WRITES = 2
"""The maximum number of results in the write queue, in addition to one batch."""
IGNORED_LIST_NAME = "passed_over.txt"
INVALID_NAME_ERRNOS = (errno.ENAMETOOLONG, errno.EISDIR, errno.ENOTDIR, errno.EEXIST)
WriterT = TypeVar("WriterT", ImageResultWriter, VideoResultWriter)


@dataclass
class PredictionSummary:
    """The output directory of a job, and the outcome for each input file."""

    out_dir: Path
    predicted: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)
    """The error message of each image and video that failed."""
    passed_over: dict[Path, str] = field(default_factory=dict)
    """The reason why each other file in the input directories was ignored."""


class WorkItem(NamedTuple):
    """A preprocessed image or video frame."""

    path: Path
    pixels: np.ndarray
    prepared: Any
    timing: tuple[Fraction, ...]
    """The timestamp and the duration of a frame. Empty for an image."""


class PredictionJob:
    """One call of `Predictor.run`. A file that fails is reported and skipped."""

    def __init__(self, inferencer: Inferencer, out_dir: Path, pictures: bool) -> None:
        self.inferencer, self.backend, self.pictures = inferencer, inferencer.backend, pictures
        self.summary = PredictionSummary(out_dir)
        self.read_executor, self.write_executor = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self.pending_writes: deque[Future] = deque()
        self.has_printed_hint = False

    def run(self, inputs: InputFiles) -> PredictionSummary:
        videos = {path: name for path, name in inputs.names.items() if is_video(path)}
        images = {path: name for path, name in inputs.names.items() if path not in videos}
        try:
            with _exit_on_sigterm(), self.read_executor, self.write_executor:
                mark_as_output(self.summary.out_dir)
                self._report_excluded_inputs(inputs)
                self._predict_images(images)
                for path, name in videos.items():
                    with self._skip_on_error(path):
                        self._predict_video(path, name)
        except OSError as error:
            raise MmwinError(f"Cannot write to {self.summary.out_dir}: {error}") from error
        return self.summary

    def _predict_images(self, names: dict[Path, str]) -> None:
        def read_items() -> Iterator[WorkItem]:
            for path in tqdm(names, unit="image", disable=None if names else True):
                with self._skip_on_error(path):
                    yield self._prepare_item(path, self.backend.read_image(path))

        def write_result(result: PredictionResult, path: Path) -> None:
            with self._skip_on_error(path):
                writer.write_result(result, path, names[path])
                self.summary.predicted.append(path)

        def process_batch(batch: list[WorkItem]) -> None:
            with self._skip_on_error(*(item.path for item in batch)):
                for item, result in zip(batch, self._predict_batch(batch), strict=True):
                    self._submit_write(partial(write_result, result, item.path))

        with self._flush_on_exit(ImageResultWriter(self.summary.out_dir, self.pictures)) as writer:
            self._process_batches(read_items(), process_batch)

    def _predict_video(self, path: Path, name: str) -> None:
        def read_items() -> Iterator[WorkItem]:
            for frame in tqdm(video, path.name, video.frame_count, unit="frame", disable=None):
                pixels = self.backend.convert_pixels(frame.pixels, path)
                yield self._prepare_item(path, pixels, frame.timestamp, frame.duration)

        def process_batch(batch: list[WorkItem]) -> None:
            for item, result in zip(batch, self._predict_batch(batch), strict=True):
                self._submit_write(partial(writer.write_result, result, *item.timing))

        video = VideoReader(path)
        writer = VideoResultWriter(self.summary.out_dir, video, name, self.pictures)
        with self._flush_on_exit(writer):
            self._process_batches(read_items(), process_batch)
        video.check_integrity()
        self.summary.predicted.append(path)

    def _prepare_item(self, path: Path, pixels: np.ndarray, *timing: Fraction) -> WorkItem:
        prepared = self.inferencer.prepare(pixels)
        if not self.has_printed_hint and (
            hint := self.inferencer.get_tiling_hint(pixels, prepared)
        ):
            self.has_printed_hint = True
            _print_message(f"{path}: {hint}")
        return WorkItem(path, pixels, prepared, timing)

    def _predict_batch(self, batch: list[WorkItem]) -> list[PredictionResult]:
        return self.inferencer.predict_batch([(item.pixels, item.prepared) for item in batch])

    def _process_batches(
        self, items: Iterator[WorkItem], process_batch: Callable[[list[WorkItem]], None]
    ) -> None:
        """Call `process_batch` on each batch of `items`, while a thread prefetches the next."""

        def is_large(batch: list[WorkItem]) -> bool:
            return sum(item.pixels.nbytes for item in batch) > MAX_PREFETCH_BYTES

        def read_batch() -> list[WorkItem]:
            batch: list[WorkItem] = []
            for item in items:
                batch.append(item)
                if len(batch) == self.backend.batch_size or is_large(batch):
                    break
            return batch

        next_batch = self.read_executor.submit(read_batch)
        while batch := next_batch.result():
            if is_large(batch):
                process_batch(batch)
                self._wait_for_writes()
                batch.clear()
                next_batch = self.read_executor.submit(read_batch)
            else:
                next_batch = self.read_executor.submit(read_batch)
                process_batch(batch)

    def _submit_write(self, write: Callable[[], None]) -> None:
        self.pending_writes.append(self.write_executor.submit(write))
        self._wait_for_writes(max_pending=MAX_PENDING_WRITES + self.backend.batch_size)

    def _wait_for_writes(self, max_pending: int = 0) -> None:
        while len(self.pending_writes) > max_pending:
            self.pending_writes.popleft().result()

    @contextmanager
    def _flush_on_exit(self, writer: WriterT) -> Iterator[WriterT]:
        """Complete the pending writes and close `writer` on exit, also after an error."""
        try:
            yield writer
        finally:
            # Empty the queue first, so that no error is attributed to the next file.
            futures = [*self.pending_writes, self.write_executor.submit(writer.close)]
            self.pending_writes.clear()
            wait(futures)
            for future in futures:
                future.result()

    @contextmanager
    def _skip_on_error(self, *paths: Path) -> Iterator[None]:
        """Record an exception as a failure of `paths`, unless it affects the entire job."""
        try:
            yield
        except OSError as error:  # Only writing raises OSError.
            is_invalid_name = error.errno in INVALID_NAME_ERRNOS
            if not is_invalid_name and error.errno != errno.EFBIG:
                raise  # The disk is full or unavailable.
            hint = "Rename it" if is_invalid_name else "Write to another file system"
            for path in paths:
                self._record_failure(
                    path, f"{path}: cannot write its result ({error.strerror}). {hint}."
                )
        except Exception as error:  # Exception types differ between runtimes and transforms.
            reason = get_first_line(error)
            if isinstance(error, MemoryError) or "memory" in reason.lower():
                reason = "there is not enough memory for it. Predict it in smaller tiles."
            elif not isinstance(error, MmwinError):
                reason = f"prediction failed ({type(error).__name__}: {reason})."
            for path in paths:
                self._record_failure(
                    path, reason if reason.startswith(str(path)) else f"{path}: {reason}"
                )

    def _record_failure(self, path: Path, message: str) -> None:
        self.summary.skipped[path] = message
        _print_message(f"Skipped {message}")

    def _report_excluded_inputs(self, inputs: InputFiles) -> None:
        for path, reason in inputs.unreadable.items():
            self._record_failure(path, f"{path}: {reason}. Replace or remove it.")
        self.summary.passed_over = inputs.ignored
        lines = [f"{path}: {reason}" for path, reason in inputs.ignored.items()]
        if len(lines) > 5:
            list_path = self.summary.out_dir / IGNORED_LIST_NAME
            with create_file(list_path) as temporary_path:
                temporary_path.write_text("\n".join([*lines, ""]), "utf-8", "surrogateescape")
            lines = [f"{format_items(inputs.ignored)}. The full list is in {list_path}"]
        for line in lines:
            _print_message(f"Ignored {line}.")


def _print_message(message: str) -> None:
    tqdm.write(message.encode(errors="backslashreplace").decode(), sys.stderr)


def _exit_on_sigterm() -> AbstractContextManager[None]:
    """Turn SIGTERM into `SystemExit` so that files are completed, unless a handler is set."""

    def raise_system_exit(signal_number: int, _: object) -> NoReturn:
        raise SystemExit(128 + signal_number)

    is_unhandled = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    return handle_sigterm(raise_system_exit) if is_unhandled else nullcontext()
