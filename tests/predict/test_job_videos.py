import json
import os
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from mmwin.cli import main
from mmwin.predict import Predictor
from tests.utils.prediction_outputs import list_output_files


def write_video(name, image_path, frame_count=4):
    writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*"MJPG"), 10, (110, 74))
    for index in range(frame_count):
        writer.write(np.roll(cv2.imread(str(image_path))[:74], 9 * index, axis=1))
    writer.release()


def read_video(name):
    with av.open(name) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        return frames, container.streams.video[0].average_rate


def read_jsonl(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_job_writes_result_and_visualization_per_frame(create_checkpoint, image_path):
    write_video("photos/clip é.AVI", image_path)
    main(["predict", create_checkpoint("detector")[0], "photos", "--score-thr", 0])
    assert list_output_files("predictions/videos") == ["clip é.jsonl", "clip é.mp4"]
    predictor = Predictor(create_checkpoint("detector")[0], score_thr=0)
    expected = predictor(read_video("photos/clip é.AVI")[0])
    lines = read_jsonl("predictions/videos/clip é.jsonl")
    assert [(line["frame"], line["time"]) for line in lines] == [(i, i / 10) for i in range(4)]
    visualizations, fps = read_video("predictions/videos/clip é.mp4")
    assert fps == 10
    streamed = predictor.frames("photos/clip é.AVI")
    for line, visualization, streamed_result, result in zip(
        lines, visualizations, streamed, expected, strict=True
    ):
        scores = [annotation["score"] for annotation in line["annotations"]]
        assert scores == result.scores.tolist() == streamed_result.scores.tolist()
        assert (
            abs(visualization - np.asarray(result.draw(), float)).mean() < 12
        )  # The codec is lossy.


def test_job_writes_label_image_per_frame(create_checkpoint, image_path):
    write_video("clip.avi", image_path, 2)
    predictor = Predictor(create_checkpoint("segmentor")[0])
    predictor.run("clip.avi", pictures=False)
    labels = [f"labels/clip.avi/00000{index}.png" for index in (0, 1)]
    assert list_output_files("predictions") == [*labels, "videos/clip.jsonl"]
    [entry] = read_jsonl("predictions/videos/clip.jsonl")[1]["annotations"]
    expected = predictor(read_video("clip.avi")[0][1]).labels
    np.testing.assert_array_equal(Image.open(f"predictions/{entry['file_name']}"), expected)


def test_job_reports_corrupt_videos_and_keeps_decoded_frames(create_checkpoint, image_path, capsys):
    write_video("complete.avi", image_path, 30)
    video_bytes = Path("complete.avi").read_bytes()
    Path("photos/truncated.avi").write_bytes(video_bytes[: len(video_bytes) // 4])
    Path("photos/text.mp4").write_text("<html>")
    Path(os.fsdecode(b"photos/\xe9.avi")).write_bytes(video_bytes)
    with pytest.raises(SystemExit, match="1"):
        main(["predict", create_checkpoint("detector")[0], "photos"])
    stderr = capsys.readouterr().err
    assert "photos/text.mp4: it is not a readable video" in stderr
    assert len(read_jsonl(os.fsdecode(b"predictions/videos/\xe9.jsonl"))) == 30
    frame_count = len(read_jsonl("predictions/videos/truncated.jsonl"))
    assert "photos/truncated.avi: it is truncated by" in stderr
    assert f"The {frame_count} frames that can be decoded" in stderr
