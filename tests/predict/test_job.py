import errno
import itertools
import os
import shutil
import signal
from pathlib import Path

import pytest
from PIL import Image

from mmwin.cli import main
from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.predict import Predictor
from mmwin.predict.inputs import find_inputs
from tests.utils.prediction_outputs import list_output_files, read_predictions


@pytest.mark.parametrize("model_type", ["detector", "denoiser"])
def test_job_skips_unreadable_images(create_checkpoint, image_path, capsys, model_type):
    Path("photos/0-empty.jpg").touch()
    Path("photos/1-text.png").write_text("<html>")
    Path("photos/2-cut.png").write_bytes(image_path.read_bytes()[:500])
    Path("photos/3-link.png").symlink_to("nowhere")
    os.mkfifo("photos/4-pipe.png")
    with pytest.raises(SystemExit) as raised:
        main(["predict", create_checkpoint(model_type)[0], "photos"])
    assert raised.value.code == 1
    output = capsys.readouterr()
    assert all(f"Skipped photos/{number}-" in output.err for number in range(5))
    assert "Predicted 1 of 6" in output.out
    assert {Path(file).stem for file in list_output_files("predictions")} - {"predictions"} == {"a"}


def test_job_never_overwrites_files(create_checkpoint, image_path):
    predictor, original_bytes = Predictor(create_checkpoint("denoiser")[0]), image_path.read_bytes()
    Path("link").symlink_to("photos")
    for directory in ("photos", "link", ".", image_path):
        with pytest.raises(MmwinError, match="new or empty"):
            predictor.run(image_path, directory)
    assert image_path.read_bytes() == original_bytes
    assert [predictor.run(image_path).out_dir.name for _ in "12"] == [
        "predictions",
        "predictions-2",
    ]


@pytest.mark.parametrize(
    ("signal_number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_job_keeps_results_after_signal(create_checkpoint, image_path, signal_number, error):
    def raise_signal_on_third_call(*_):
        if next(calls) == 2:
            signal.raise_signal(signal_number)

    for name in "bcd":
        shutil.copy(image_path, f"photos/{name}.png")
    predictor, calls = Predictor(create_checkpoint("detector")[0], score_thr=0), itertools.count()
    predictor.model.backbone.register_forward_hook(raise_signal_on_third_call)
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    previous_handler = signal.signal(signal_number, handlers[signal_number])
    with pytest.raises(error):
        predictor.run("photos")
    assert signal.signal(signal_number, previous_handler) == handlers[signal_number]
    assert list_output_files("predictions") == [
        "pictures/a.jpg",
        "pictures/b.jpg",
        "predictions.json",
    ]
    results = read_predictions("predictions")
    assert [image["file_name"] for image in results["images"]] == ["photos/a.png", "photos/b.png"]
    assert len(results["annotations"]) == 2 * 10


def test_job_continues_after_prediction_error(create_checkpoint, image_path):
    def raise_out_of_memory_for_tall_input(_, inputs):
        if inputs[0].shape[2] > inputs[0].shape[3]:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    for name, size in dict(b=(3000, 1), c=(600, 1), d=(20, 90), e=(90, 20)).items():
        Image.new("RGB", size).save(f"photos/{name}.png")
    predictor = Predictor(create_checkpoint("detector")[0])
    predictor.model.backbone.register_forward_pre_hook(raise_out_of_memory_for_tall_input)
    summary = predictor.run("photos")
    assert [path.stem for path in summary.predicted] == ["a", "e"]
    for name, cause in dict(b="too thin", c="too thin", d="not enough memory").items():
        assert cause in summary.skipped[Path(f"photos/{name}.png")]


def test_job_stops_when_disk_is_full(create_checkpoint, image_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Image.Image, "save", raise_disk_full)
    with pytest.raises(MmwinError, match=r"Cannot write to predictions.*No space"):
        Predictor(create_checkpoint("classifier")[0]).run("photos")


def test_job_ignores_earlier_outputs_unless_requested(create_checkpoint, image_path):
    predictor = Predictor(create_checkpoint("denoiser")[0])
    predictor.run(".")
    for sources in (".", ["photos", "predictions"]):
        summary = predictor.run(sources)
        assert summary.predicted == [Path("photos/a.png")]
        assert Path("predictions") in summary.passed_over
    assert predictor.run("predictions").predicted == [Path("predictions/photos/a.png")]


@pytest.mark.parametrize("count", [2, 30])
def test_job_lists_every_ignored_file(create_checkpoint, image_path, capsys, count):
    ignored_names = [f"photos/scan {number}.dcm" for number in range(count)]
    for name in ignored_names:
        Path(name).touch()
    main(["predict", create_checkpoint("denoiser")[0], "photos"])
    message = capsys.readouterr().err
    if "predictions/passed_over.txt" in message:
        message = Path("predictions/passed_over.txt").read_text()
    assert all(name in message for name in ignored_names)


def test_find_inputs_assigns_unique_names(image_path):
    for name in ("photos/A.jpg", "photos/b.v2.jpg", "photos/deep/a.png", "other/a.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    assert sorted(find_inputs(["photos", image_path]).names.values()) == [
        "A.jpg",
        "a.png",
        "b.v2",
        "deep/a",
    ]
    assert list(find_inputs([image_path, "other"]).names.values()) == ["photos/a", "other/a"]


def test_predictor_rejects_invalid_arguments_before_writing(create_checkpoint, image_path):
    Path("empty").mkdir()
    predictor = Predictor(create_checkpoint("denoiser")[0])
    with pytest.raises(MmwinError, match="phots does not exist"):
        predictor.run([image_path, "phots"])
    with pytest.raises(MmwinError, match="no images in empty"):
        predictor.run("empty")
    assert not Path("predictions").exists()
    with pytest.raises(InvalidArgumentError, match=r"`score_thr`.*detectors.*0\.5"):
        Predictor(create_checkpoint("denoiser")[0], score_thr=0.5)
    with pytest.raises(InvalidArgumentError, match=r"`score_thr`.*from 0 to 1.*50"):
        Predictor(create_checkpoint("detector")[0], score_thr=50)


def test_job_continues_after_output_name_conflict(create_checkpoint, image_path):
    Path("photos/b.jpg").mkdir()  # The visualization of b.png has the same name.
    for name in ("b.jpg/a.png", "b.png", "c.png"):
        shutil.copy(image_path, f"photos/{name}")
    summary = Predictor(create_checkpoint("classifier")[0]).run("photos")
    assert list(summary.skipped) == [Path("photos/b.png")]
    assert len(read_predictions("predictions")["images"]) == len(summary.predicted) == 3
