import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmwin.errors import MmwinError
from mmwin.export import export_onnx
from mmwin.images import read_image
from mmwin.predict import Predictor, load_model
from tests.utils.onnx_models import create_identity_segmentor
from tests.utils.prediction_outputs import list_output_files

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

WITHOUT_PYTORCH = """
import sys
sys.path.insert(0, sys.argv.pop(1))
sys.modules.update(dict.fromkeys(["torch", "mmengine", "mmcv", "mmdet", "mmseg", "mmpretrain"]))
from mmwin.cli import main
from mmwin.tasks import TASKS
for task in TASKS.values():
    task.get_inferencer_class()
main()
"""


def assert_labels_are_brightest_channel(labels, image_path):
    pixels = read_image(image_path)
    selected = np.take_along_axis(pixels, np.asarray(labels)[..., None], 2)
    np.testing.assert_array_equal(selected[..., 0], pixels.max(2))


def test_predict_command_runs_without_pytorch(image_path):
    root = Path(__file__).parents[3]
    arguments = [
        root,
        "predict",
        create_identity_segmentor("a.onnx"),
        "photos",
        "--tile-size",
        "48",
    ]
    subprocess.run([sys.executable, "-c", WITHOUT_PYTORCH, *arguments], check=True)
    assert list_output_files("predictions") == [
        "labels/a.png",
        "pictures/a.jpg",
        "predictions.json",
    ]
    assert_labels_are_brightest_channel(Image.open("predictions/labels/a.png"), image_path)


def test_sliding_window_covers_image(image_path):
    slide = dict(crop_size=[32, 40], stride=[20, 33])
    predictor = Predictor(create_identity_segmentor("a.onnx", (1, 3, 32, 40), slide=slide))
    logits = predictor(image_path).logits.values
    np.testing.assert_allclose(logits, read_image(image_path).transpose(2, 0, 1), rtol=1e-6)


def test_backend_errors_include_hint(image_path):
    Path("text.onnx").write_text("<html>")
    for arguments, options, pattern in (
        (["gone.onnx"], {}, "not a file"),
        (["text.onnx"], {}, "export it again"),
        ([create_identity_segmentor("b.onnx", task="backbone")], {}, "without --backbone"),
        ([create_identity_segmentor("a.onnx"), "cls_swin_t_in1k"], {}, "`config`.*a.onnx"),
        (["a.onnx"], dict(device="tpu"), "`device` must be cpu.*'tpu'"),
        (
            [create_identity_segmentor("f.onnx", (1, 3, 8, 9))],
            {},
            "only 9×8. Export it without --fixed",
        ),
    ):
        with pytest.raises(MmwinError, match=pattern):
            Predictor(*arguments, **options)(image_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_type", "tile"), [("classifier", None), ("segmentor", 64), ("denoiser", 64)]
)
def test_backend_matches_checkpoint(create_checkpoint, image_path, model_type, tile):
    checkpoint = create_checkpoint(model_type)[0]
    export_onnx(load_model(checkpoint), "a.onnx")
    for tile_option in {None, tile}:
        actual, expected = (
            Predictor(file, tile=tile_option)(image_path) for file in ("a.onnx", checkpoint)
        )
        if model_type == "classifier":
            np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-5)
        elif model_type == "segmentor":
            assert np.count_nonzero(actual.labels != expected.labels) <= 2
        else:
            np.testing.assert_allclose(actual.astype(int), expected, atol=1)
