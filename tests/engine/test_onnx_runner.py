"""`mmwin test` on ONNX files."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmwin.cli import main
from tests.utils.onnx_models import create_identity_segmentor

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path)


def create_image(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 7, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((96, 64)))


def evaluate_model(model, *options):
    work_directory = f"work_{Path(model).suffix[1:]}"
    main(["test", model, "--data", "data", "--work-dir", work_directory, *options])
    return json.loads(Path(work_directory, "report.json").read_text())


def create_onnx_model(path, output_name, **metadata):
    """Save a model that returns the channel means, half of its input, or one constant box."""
    graphs = dict(
        logits="(float[n,3,h,w] images) => (float[n,3] logits) "
        "{logits = ReduceMean<axes=[2,3], keepdims=0>(images)}",
        restored="(float[n,3,h,w] images) => (float[n,3,h,w] restored) <float half={0.5}> "
        "{restored = Mul(images, half)}",
        boxes="(float[1,3,h,w] images) => (float[1,4] boxes, float[1] scores, int64[1] labels) "
        "{boxes = Constant<value=float[1,4] {10, 5, 30, 15}>() "
        "scores = Constant<value=float[1] {0.1}>() labels = Constant<value=int64[1] {0}>()}",
    )
    header = '<ir_version: 8, opset_import: ["": 17]> model '
    model = onnx.parser.parse_model(header + graphs[output_name])
    metadata = dict(channels=3, steps=[], mean=[0], std=[255], dataset_meta={}) | metadata
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


def create_halving_restorer():
    test_config = dict(padding=None, max_side=768, tile_size=512, tile_overlap=64)
    return create_onnx_model("a.onnx", "restored", task="restoration", **test_config)


def test_classifier_accuracy_matches_classes_by_name(capsys):
    pytest.importorskip("mmpretrain")
    colors = dict(red=[(200, 0, 0), (90, 0, 0), (0, 0, 99)], blue=[(0, 0, 200)])
    for name, values in colors.items():
        for index, color in enumerate(values):
            save_image(f"data/{name}/{index}.png", np.full((20 + index, 30, 3), color))
    metadata = dict(task="classification", classes=["red", "green", "blue"])
    report = evaluate_model(create_onnx_model("a.onnx", "logits", **metadata))
    assert (report["checkpoint"], report["metrics"]) == ("a.onnx", {"accuracy/top1": 75})
    assert "does not record its training images" in capsys.readouterr().out
    assert any("without a val or test split" in note for note in report["notes"])


def test_segmentor_iou_uses_recorded_mask_values():
    pytest.importorskip("mmseg")
    labels = np.repeat([[0, 1, 2, 2]], 10, 1).repeat(8, 0)
    save_image("data/images/a.png", 255 * np.eye(3)[labels])
    save_image("data/masks/a.png", np.repeat([[30, 20, 20, 10]], 10, 1).repeat(8, 0))
    dataset_meta = dict(mask_legend=[[30, "r"], [20, "g"], [10, "b"]])
    model = create_identity_segmentor("a.onnx", dataset_meta=dataset_meta)
    report = evaluate_model(model, "--show-dir", "pictures", "--out", "labels")
    assert [row["IoU"] for row in report["classes"]] == [1, 0.5, 0.5]
    np.testing.assert_array_equal(Image.open("labels/a.png"), labels)
    assert Path("pictures/a.png").is_file()


def test_restorer_psnr_matches_formula():
    save_image("data/input/a.png", np.full((32, 32, 3), 200))
    save_image("data/target/a.png", np.full((32, 32, 3), 110))
    metrics = evaluate_model(create_halving_restorer())["metrics"]
    assert metrics["PSNR"] == pytest.approx(20 * np.log10(255 / 10), abs=1e-3)


def test_restorer_without_noise_level_rejects_clean_images(capsys):
    save_image("data/a.png", create_image(0))
    with pytest.raises(SystemExit, match="1"):
        evaluate_model(create_halving_restorer())
    assert "does not record a noise level" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        "--tta",
        "--compile",
        "--image-size 64",
        "--batch-size 2",
        "--launcher pytorch",
        "--cfg-options model.test_cfg.mode=slide",
        "cls_swin_t_in1k",
    ],
)
def test_command_rejects_inapplicable_option(options, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["test", *options.split(), "--data", "data", create_identity_segmentor("a.onnx")])
    assert options.split()[0] in capsys.readouterr().err.partition("Remove")[2]


@pytest.mark.parametrize("command", ["export {} out.onnx", "convert {} out.pth"])
@pytest.mark.parametrize("name", ["a.onnx", "renamed.pth"])
def test_checkpoint_reader_identifies_onnx_file(command, name, capsys):
    Path(create_identity_segmentor("a.onnx")).rename(name)
    with pytest.raises(SystemExit, match="1"):
        main(command.format(name).split())
    assert f"{name} is an ONNX file" in capsys.readouterr().err


def test_detector_map_ignores_prediction_threshold():
    pytest.importorskip("mmdet")
    save_image("data/a.png", np.zeros((40, 80, 3)))
    Path("data/a.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    Path("data/classes.txt").write_text("cat\n")
    step = dict(type="resize", width=40, height=20, interpolation="bilinear", backend="cv2")
    metadata = dict(task="detection", classes=["cat"], steps=[step], score_thr=0.99)
    report = evaluate_model(create_onnx_model("a.onnx", "boxes", **metadata))
    assert report["metrics"]["coco/bbox_mAP"] == 1
    assert any("0.990" in note for note in report["notes"])
