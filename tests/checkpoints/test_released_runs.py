"""Files saved by released versions evaluate, predict, export and resume with the current code.

tests/fixtures/releases/regenerate.py describes the archives. These tests use only the command line
and documented names, apart from `migrate_config`, so that renaming internals does not affect them.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine import registry
from PIL import Image

from mmwin.checkpoints.migration import migrate_config
from mmwin.cli import main
from mmwin.config import load_config

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/releases"
BUILD_DIRECTORY = "/tmp/mmwin-release"
VERSIONS = ("0.1.0", "0.2.0")
LIBRARIES = dict(
    classification="mmpretrain", detection="mmdet", restoration="mmengine", segmentation="mmseg"
)
METRICS = dict(
    classification=["accuracy/top1"],
    detection=["coco/bbox_mAP", "coco/segm_mAP"],
    restoration=["PSNR", "SSIM"],
    segmentation=["aAcc", "mIoU"],
)
#: The model input sizes of the runs that are exported with `--fixed`, which traces faster.
#: The other runs are exported with dynamic shapes.
FIXED_EXPORT_SIZES = {
    ("0.1.0", "classification"): (32, 32),
    ("0.1.0", "detection"): (64, 64),
    ("0.1.0", "restoration"): (64, 64),
    ("0.2.0", "restoration"): (64, 64),
}
#: Every type that 0.1.0 or 0.2.0 registered, by MMEngine registry. Never remove an entry.
STORED_TYPES = dict(
    DATASETS="""
        CleanImageDataset CropsDataset DNDDataset DPDDDataset GoProDataset HIDEDataset ListedDataset
        PairedImageDataset RealBlurDataset SIDDBlocks SIDDDataset SPADataset
    """,
    HOOKS="""
        CheckpointHook ComparisonHook CurvesHook Float32BoxesHook LabelsOnlyHook MixUpHook
        PicturesHook PredictionImagesHook ReportHook ResumeHook SegmentationPicturesHook
        ThresholdHook TilingHook
    """,
    LOOPS="EpochBasedTrainLoop IterBasedTrainLoop",
    METRICS="AlignedPSNRSSIM CocoMetric DNDSubmission DumpDetResults PSNR SSIM",
    MODELS="""
        CSWinTransformer CharbonnierLoss Conv2d ConvFCBBoxHead FCNHead FCNMaskHead FPN FPNHead
        RPNHead Restorer SegFPN Shared2FCBBoxHead SingleRoIExtractor SwinTransformer UPerHead
        Uformer
    """,
    OPTIM_WRAPPERS="BFloat16OptimWrapper",
    OPTIM_WRAPPER_CONSTRUCTORS="LayerDecayConstructor",
    RUNNERS="Runner",
    TRANSFORMS="""
        AddGaussianNoise LoadImage LoadImagePair LoadMask PackImagePair PairedCenterCrop PairedCrop
        PairedFlipTurn
    """,
)


@pytest.fixture(params=LIBRARIES)
def task(request):
    pytest.importorskip(LIBRARIES[request.param])
    return request.param


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def expected(version, task, tmp_path, monkeypatch):
    """Extract a run into the current directory and return what the release recorded of it.

    Absolute paths are rewritten in configs and data lists. Checkpoints stay byte-identical.
    """
    monkeypatch.chdir(tmp_path)
    subprocess.run(["tar", "-xf", FIXTURE_DIRECTORY / version / f"{task}.tar.xz"], check=True)
    for path in [*Path().rglob("*.py"), *Path().rglob("*.json"), Path("run/last_checkpoint")]:
        path.write_text(path.read_text().replace(f"{BUILD_DIRECTORY}/{task}", tmp_path.as_posix()))
    return json.loads(Path("expected.json").read_text())


def list_files(directory):
    return sorted(path.relative_to(directory) for path in directory.rglob("*") if path.is_file())


def assert_annotations_match(actual, expected):
    assert len(actual) == len(expected) > 0
    for actual_entry, expected_entry in zip(actual, expected, strict=True):
        for key, value in expected_entry.items():
            tolerance = dict(score=1e-3, bbox=0.1).get(key)
            assert actual_entry[key] == (
                pytest.approx(value, abs=tolerance) if tolerance else value
            )


def assert_predictions_match(model, images, expected_directory, task):
    output_directory, expected_directory = Path("predicted"), Path(expected_directory)
    main(["predict", model, images, "--no-pictures", "--out-dir", str(output_directory)])
    names = [name for name in list_files(expected_directory) if name.suffix in (".json", ".png")]
    assert names
    for name in names:
        paths = output_directory / name, expected_directory / name
        if name.suffix == ".json":
            actual, expected = (json.loads(path.read_text()) for path in paths)
            assert actual["categories"] == expected["categories"]
            assert_annotations_match(actual["annotations"], expected["annotations"])
        else:
            actual, expected = (np.asarray(Image.open(path), int) for path in paths)
            # Rounding to 8 bits can move a restored value by one level.
            np.testing.assert_allclose(actual, expected, rtol=0, atol=task == "restoration")


@pytest.mark.parametrize(
    "config", ["test/config.py", "embedded", pytest.param("run/config.py", marks=pytest.mark.slow)]
)
def test_released_checkpoint_reproduces_metrics(config, task, expected):
    checkpoint = expected["checkpoint"]
    arguments = [checkpoint, "--data", "data"] if config == "embedded" else [config, checkpoint]
    no_workers = ["--cfg-options", "test_dataloader.num_workers=0"]
    main(["test", *arguments, "--work-dir", "evaluated", *no_workers])
    [metrics_file] = Path("evaluated").glob("2*/2*.json")
    metrics = json.loads(metrics_file.read_text())
    for name in METRICS[task]:
        assert expected["metrics"][name] > 0
        assert metrics[name] == pytest.approx(expected["metrics"][name], abs=1e-3), name


def test_released_checkpoint_reproduces_predictions(task, expected):
    assert_predictions_match(
        expected["checkpoint"], expected["images"], "expected/checkpoint", task
    )


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_released_onnx_file_reproduces_predictions(task, expected):
    pytest.importorskip("onnxruntime")
    assert_predictions_match("model.onnx", expected["images"], "expected/onnx", task)


@pytest.mark.parametrize("version", ["0.1.0"])
def test_predict_rejects_onnx_file_without_pipeline_metadata(expected, capsys):
    """0.1.0 stored neither task nor resizing, so no release can `predict` with its ONNX files."""
    pytest.importorskip("onnxruntime")
    with pytest.raises(SystemExit, match="1"):
        main(["predict", "model.onnx", expected["images"]])
    message = capsys.readouterr().err
    assert "model.onnx" in message and "mmwin export" in message


@pytest.mark.slow
def test_released_checkpoint_exports_with_same_outputs(version, task, expected):
    onnxruntime = pytest.importorskip("onnxruntime")
    size = FIXED_EXPORT_SIZES.get((version, task), (64, 96))
    flags = ["--fixed", "--size", *size] if (version, task) in FIXED_EXPORT_SIZES else []
    main(["export", expected["checkpoint"], "exported.onnx", *flags])
    assert_predictions_match("exported.onnx", expected["images"], "expected/checkpoint", task)

    # A program written for the released file must work with the new file.
    released, exported = map(onnxruntime.InferenceSession, ["model.onnx", "exported.onnx"])
    released_metadata, metadata = (
        session.get_modelmeta().custom_metadata_map for session in (released, exported)
    )
    for key in released_metadata.keys() & {"task", "classes", "order", "mean", "std"}:
        assert json.loads(metadata[key]) == json.loads(released_metadata[key]), key
    if task != "detection":  # 0.1.0 exported only the backbone, and NMS on noise is unstable.
        inputs = dict(images=np.random.default_rng(0).random((1, 3, *size), np.float32))
        names = [output.name for output in released.get_outputs()]
        np.testing.assert_allclose(
            exported.run(names, inputs), released.run(names, inputs), atol=1e-3
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    ["run/config.py", "config.py --data data --pretrained none"],
    ids=["saved_config", "original_command"],
)
def test_released_run_resumes_schedule_and_optimizer(command, expected):
    log_every_iteration = ["--cfg-options", "default_hooks.logger.interval=1"]
    main(["train", *command.split(), "--work-dir", "run", "--resume", *log_every_iteration])
    final = torch.load(expected["final_checkpoint"], weights_only=False)
    assert final["meta"]["iter"] == expected["final_iteration"]
    optimizer = final["optimizer"]
    learning_rates = [group["lr"] for group in optimizer["param_groups"]]
    assert learning_rates == pytest.approx(expected["final_learning_rates"])
    step_count = max(int(state["step"]) for state in optimizer["state"].values())
    assert step_count == expected["final_iteration"]
    [log_file] = Path("run").glob("2*/vis_data/scalars.json")
    rows = [json.loads(line) for line in log_file.read_text().splitlines()]
    start = torch.load(expected["checkpoint"], weights_only=False)["meta"]["iter"]
    iterations = [row["iter"] for row in rows if "loss" in row]
    assert iterations == list(range(start + 1, expected["final_iteration"] + 1))


def test_migrate_config_resolves_every_released_type(tmp_path):
    nodes = {
        name.lower(): [dict(type=f"mmwin.{type_name}") for type_name in type_names.split()]
        for name, type_names in STORED_TYPES.items()
    }
    path = tmp_path / "stored_types.py"
    path.write_text("".join(f"{name} = {value!r}\n" for name, value in nodes.items()))
    config = load_config(path)
    migrate_config(config)
    for name in STORED_TYPES:
        types = [node["type"] for node in config[name.lower()]]
        assert len(types) == len(nodes[name.lower()])
        assert [key for key in types if getattr(registry, name).get(key) is None] == []
