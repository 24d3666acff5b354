"""Write results incrementally, so that memory usage does not grow with their number."""

import itertools
import json
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import TextIO

import numpy as np

from mmwin.predict.video import VideoReader, VideoWriter
from mmwin.structures.results.base import JsonDict, PredictionResult
from mmwin.utils.output_ownership import create_file


class ImageResultWriter:
    """Writes each image's files and a COCO-format `predictions.json`, which `close` completes."""

    def __init__(self, output_directory: Path, pictures: bool) -> None:
        self.output_directory, self.pictures = output_directory, pictures
        self.images: list[JsonDict] = []
        self.annotation_count = 0
        self.file: TextIO | None = None
        self.stack = ExitStack()

    def write_result(self, result: PredictionResult, path: Path, name: str) -> None:
        annotations = result.save(self.output_directory, name)
        if annotations is None:  # A restored image needs no annotations or visualization.
            return
        if self.pictures:
            with create_file(self.output_directory / "pictures" / f"{name}.jpg") as temporary_path:
                result.draw().save(temporary_path, quality=90)
        self.file = self.file or self._open_json_file(result)
        image_id, (height, width) = len(self.images) + 1, result.image.shape[:2]
        self.images.append(dict(id=image_id, file_name=str(path), width=width, height=height))
        for annotation in annotations:
            self.annotation_count += 1
            entry = dict(id=self.annotation_count, image_id=image_id) | annotation
            self.file.write(("," if self.annotation_count > 1 else "") + "\n" + json.dumps(entry))

    def _open_json_file(self, result: PredictionResult) -> TextIO:
        classes = enumerate(result.classes.names, result.first_category_id)
        categories = json.dumps([dict(id=category_id, name=name) for category_id, name in classes])
        temporary_path = self.stack.enter_context(
            create_file(self.output_directory / "predictions.json")
        )
        file = self.stack.enter_context(temporary_path.open("w"))
        file.write(f'{{"info": {{}}, "categories": {categories}, "annotations": [')
        return file

    def close(self) -> None:
        with self.stack:
            if self.file:
                self.file.write(f'\n], "images": {json.dumps(self.images)}}}\n')


class VideoResultWriter:
    """Writes `videos/NAME.mp4` with visualizations and `videos/NAME.jsonl`, one line per frame."""

    def __init__(
        self, output_directory: Path, reader: VideoReader, name: str, pictures: bool
    ) -> None:
        self.output_directory, self.frame_indices = output_directory, itertools.count()
        # The extension prevents a collision with the name of an input directory.
        self.frame_directory = name.removesuffix(reader.path.suffix) + reader.path.suffix
        jsonl_path = output_directory / "videos" / f"{name}.jsonl"
        jsonl_path.parent.mkdir(parents=True, exist_ok=True)
        self.file = jsonl_path.open("x", buffering=1)
        stream_settings = reader.rate, reader.time_base, reader.sample_aspect_ratio
        self.video_writer = (
            VideoWriter(jsonl_path.with_suffix(".mp4"), *stream_settings) if pictures else None
        )

    def write_result(
        self, result: PredictionResult, timestamp: Fraction, duration: Fraction
    ) -> None:
        frame_index = next(self.frame_indices)
        frame_name = f"{self.frame_directory}/{frame_index:06d}"
        annotations = result.save(self.output_directory, frame_name) or []
        if self.video_writer:
            self.video_writer.write(np.asarray(result.draw()), timestamp, duration)
        entry = dict(frame=frame_index, time=round(float(timestamp), 6), annotations=annotations)
        print(json.dumps(entry), file=self.file)

    def close(self) -> None:
        with self.file:
            if self.video_writer:
                self.video_writer.close()
