"""Run `mmwin train` and `mmwin test` on tiny versions of the shipped configs."""

import pickle
import re
import runpy
import shutil
import sys
from collections import OrderedDict
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import mmwin
from mmwin.cli import main
from mmwin.compat import unpickling
from mmwin.compat.config_bases import get_config_directory
from mmwin.config import load_config
from mmwin.data import fit_config
from mmwin.engine import launch
from tests.utils.small_runs import (
    DETECTOR_CONFIG,
    SEGMENTOR_CONFIG,
    write_ade20k_dataset,
    write_coco_dataset,
)

pytest.importorskip("mmdet")
pytest.importorskip("mmseg")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("my project é")
    write_coco_dataset(directory / "data")
    write_ade20k_dataset(directory / "data")
    (directory / "detector.py").write_text(DETECTOR_CONFIG)
    (directory / "segmentor.py").write_text(SEGMENTOR_CONFIG)
    (directory / "swapped.py").write_text(
        '_base_ = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"\n'
        'model = dict(backbone=dict(type="mmwin.SwinTransformer", init_cfg=None))'
    )
    torch.save({"weight": torch.ones(1)}, directory / "any.pth")
    return directory


@pytest.fixture(autouse=True)
def enter_project(project, monkeypatch):
    monkeypatch.chdir(project)


def test_detector_trains_resumes_and_evaluates(project, capsys, get_error):
    main(["train", "detector.py", "--no-validate"])
    assert "--resume" in get_error("train detector.py")
    main(["train", "detector.py", "--resume", "--cfg-options", "train_cfg.max_epochs=2"])
    work_dir = project / "work_dirs" / "detector"
    assert unpickling.load(work_dir / "epoch_2.pth")["meta"]["iter"] == 2
    assert cv2.imread(str(work_dir / "curves.png")).std() > 0
    saved = (work_dir / "detector.py").read_text()

    flags = ["--show-dir", "boxes", "--out", "boxes.pkl", "--device", "cpu"]
    main(["test", work_dir / "detector.py", work_dir / "epoch_2.pth", *flags])
    output = capsys.readouterr().out
    assert "coco/segm_mAP" in output and "Device: cpu" in output
    assert sorted(path.name for path in (project / "boxes").glob("[!.]*")) == ["1.png", "2.png"]
    assert len(pickle.loads((project / "boxes.pkl").read_bytes())) == 2
    assert (work_dir / "detector.py").read_text() == saved


def test_segmentor_run_is_reproduced_by_upstream_tool(project, capsys, monkeypatch):
    main(["train", "segmentor.py", "--work-dir", "."])
    assert (project / "segmentor.py").read_text() == SEGMENTOR_CONFIG
    [saved] = project.glob("2*/segmentor.py")  # beside the log
    flags = ["--show-dir", "maps", "--out", "labels", "--tta"]
    main(["test", "segmentor.py", "iter_2.pth", *flags])
    assert "Iter(test) [2/2]" in capsys.readouterr().out
    for directory in ("maps", "labels"):
        assert sorted(path.name for path in (project / directory).glob("[!.]*")) == [
            "1.png",
            "2.png",
        ]

    tool = get_config_directory("mmseg").parent / "tools" / "train.py"
    monkeypatch.setattr(sys, "argv", [str(tool), str(saved), "--work-dir", "again"])
    runpy.run_path(str(tool), run_name="__main__")
    actual, expected = (
        unpickling.load(path)["state_dict"] for path in ("iter_2.pth", "again/iter_2.pth")
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_fit_config_keeps_effective_batch_size_and_explicit_settings():
    cfg = load_config("segmentor.py")
    cfg.merge_from_dict({"train_cfg.max_iters": 4, "train_cfg.val_interval": 3, "work_dir": "api"})
    fit_config(cfg, None)
    runner = launch.train(cfg)
    assert runner.optim_wrapper._accumulative_counts * runner.train_dataloader.batch_size == 16
    assert (runner.iter, runner.train_loop.val_interval) == (4, 3)


@pytest.mark.parametrize(
    "command",
    ["train segmentor.py", "train detector.py --cfg-options train_dataloader.num_workers=1"],
)
def test_train_rejects_12_bit_image_with_upstream_loader(
    command, project, tmp_path, monkeypatch, get_error
):
    shutil.copytree(project / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    shutil.copy(project / command.split()[1], ".")
    png_16bit = cv2.imencode(".png", np.full((48, 64), 4095, np.uint16))[1]
    for name in ("coco/train2017/2.png", "ade/ADEChallengeData2016/images/training/2.jpg"):
        Path("data", name).write_bytes(png_16bit)
        cv2.imwrite(str(Path("data", name).with_stem("1")), np.zeros((48, 64), np.uint8))
    message = r"^mmwin train: \S+/2\.(png|jpg): .* uint16 values nearly black.*your range\.\n\Z"
    assert re.search(message, get_error(command), re.MULTILINE)


@pytest.fixture
def native_bfloat16(monkeypatch):
    monkeypatch.setattr("mmwin.engine.precision.has_native_cpu_bfloat16", lambda: True)


@pytest.mark.usefixtures("native_bfloat16")
def test_amp_uses_fused_blocks(monkeypatch):
    runners, train = [], launch.train
    monkeypatch.setattr(
        launch, "train", lambda *args, **kw: runners.append(train(*args, **kw)) or runners[0]
    )
    main(["train", "detector.py", "--amp", "--no-validate", "--work-dir", "fused"])
    assert {choice.backend for choice in mmwin.choices(runners[0].model).values()} == {"banded"}


@pytest.mark.usefixtures("native_bfloat16")
def test_amp_uses_bfloat16_and_keeps_boxes_in_float32():
    dtypes = set()

    def record_dtypes(module, inputs, output):
        name = type(module).__name__
        if name == "FPN":
            dtypes.add((name, output[0].dtype))
        if name == "RoIAlign":
            dtypes.update((name, tensor.dtype) for tensor in inputs)

    with torch.nn.modules.module.register_module_forward_hook(record_dtypes):
        main(["train", "detector.py", "--amp", "--no-validate", "--work-dir", "amp"])
    assert ("RoIAlign", torch.float32) in dtypes and len(dtypes) == 2
    assert ("FPN", torch.float32) not in dtypes


def test_batch_of_mixed_image_sizes_suggests_batch_size_1(tmp_path, get_error):
    write_ade20k_dataset(tmp_path)
    data = tmp_path / "ade/ADEChallengeData2016"
    for path in data.glob("*/validation/2.*"):
        Image.open(path).resize((64, 20), Image.Resampling.NEAREST).save(path)
    flags = f"--data {data} --work-dir {tmp_path}/run"
    main(f"train segmentor.py {flags} --no-validate".split())
    message = get_error(f"test segmentor.py {tmp_path}/run/iter_2.pth {flags} --batch-size 2")
    assert "differ in size" in message and "--batch-size 1" in message
    main(f"test {tmp_path}/run/iter_2.pth {flags} --tta".split())
    assert (tmp_path / "run/report.json").is_file()


def test_load_from_accepts_original_mask_rcnn_checkpoint_for_box_detector():
    """The format of mmcv 1.x with apex: config text, class names, optimizer and AMP state."""
    main(["train", "detector.py", "--no-validate", "--work-dir", "source"])
    trained = unpickling.load("source/epoch_1.pth")
    meta = dict(config="model = dict(type='MaskRCNN')", CLASSES=("person",) * 80, seed=None, iter=9)
    amp = OrderedDict(loss_scaler0=dict(loss_scale=65536.0, unskipped=3))
    state = trained["state_dict"]
    file = dict(meta=meta, state_dict=state, optimizer=trained["optimizer"], amp=amp)
    torch.save(file, "published.pth", _use_new_zipfile_serialization=False)

    boxes = DETECTOR_CONFIG.replace("mask_rcnn", "faster_rcnn")
    Path("boxes.py").write_text(re.sub(r"(?m)^ *mask_.*\n", "", boxes))
    flags = (
        "--lr 1e-30 --no-validate --data data/coco --load-from published.pth --work-dir boxes_run"
    )
    main(["train", "boxes.py", *flags.split()])
    initial_state = unpickling.load("boxes_run/epoch_1.pth")["state_dict"]
    for key in ("neck.fpn_convs.0.conv.weight", "roi_head.bbox_head.shared_fcs.0.weight"):
        torch.testing.assert_close(initial_state[key], state[key])


def test_compile_applies_before_data_is_read(monkeypatch):
    def raise_exit(model):
        raise SystemExit(type(model).__name__)

    monkeypatch.setattr("mmwin.engine.runner.compile_blocks", raise_exit)
    for command in ("train detector.py", "test detector.py any.pth"):
        with pytest.raises(SystemExit, match="MaskRCNN"):
            main([*command.split(), "--compile", "--work-dir", "compiled"])


def test_amp_uses_float16_on_gpu_without_bfloat16(resolve_config, monkeypatch):
    monkeypatch.setattr("mmwin.engine.precision.get_device", lambda: "cuda")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    assert resolve_config("mask_rcnn_swin_t_coco --amp").optim_wrapper.type == "AmpOptimWrapper"


def test_weight_flags_override_config(resolve_config):
    name = "mask_rcnn_swin_t_coco"
    assert (
        resolve_config(f"{name} --pretrained a.pth").model.backbone.init_cfg.checkpoint == "a.pth"
    )
    assert "Pretrained" not in str(resolve_config(f"{name} --pretrained none").model)
    resumed = resolve_config(
        f"{name} --load-from a.pth --resume"
    )  # with nothing to resume from yet
    assert (resumed.load_from, resumed.resume) == ("a.pth", False)
    assert "Pretrained" not in str(resumed.model)
    assert (
        resolve_config(f"{name} --pretrained none --cfg-options load_from=a.pth").load_from
        == "a.pth"
    )


def test_pretrained_loads_full_classifier_for_fine_tuning_recipe(resolve_config):
    pytest.importorskip("mmpretrain")
    cfg = resolve_config("cls_swin_b_384_in1k --pretrained a.pth")
    assert cfg.load_from == "a.pth"
    assert "Pretrained" not in str(cfg.model)
    from_scratch = resolve_config("cls_swin_b_384_in1k --pretrained none")
    assert from_scratch.load_from is None and "Pretrained" not in str(from_scratch.model)


@pytest.mark.parametrize(
    ("command", "weights"),
    [
        ("mask_rcnn_swin_t_coco", "mask_rcnn_swin_tiny_patch4_window7_1x.pth"),
        ("faster_rcnn_swin_t_coco", "mask_rcnn_swin_tiny_patch4_window7_1x.pth"),
        ("mask_rcnn_swin_s_coco", "mask_rcnn_swin_small_patch4_window7.pth"),
        ("upernet_cswin_t_ade20k --cfg-options model.backbone.with_cp=True", "cswin_tiny.pth"),
        ("cls_swin_t_in1k", "swin_tiny_patch4_window7_224.pth"),
        ("mask_rcnn_swin_t_coco --load-from custom.pth", "custom.pth"),
        ("mask_rcnn_swin_t_coco --pretrained none", None),
        ("mask_rcnn_swin_t_coco --cfg-options model.neck.out_channels=64", None),
        ("mask_rcnn_swin_t_coco --cfg-options model.backbone.init_cfg.checkpoint=a.pth", None),
        ("mask_rcnn_cswin_t_coco", None),
    ],
)
def test_custom_data_starts_from_published_full_model(
    resolve_config, monkeypatch, command, weights
):
    monkeypatch.setattr(
        "mmwin.engine.training_config.plan_data_changes", lambda *args, **kwargs: None
    )
    cfg = resolve_config(f"{command} --data anywhere")
    if weights:
        assert cfg.load_from.endswith(weights) and "Pretrained" not in str(cfg.model)
    else:
        assert cfg.load_from is None


def test_epochs_and_batch_size_update_config(resolve_config):
    cfg = resolve_config("mask_rcnn_swin_t_coco --epochs 24 --batch-size 1")
    assert (cfg.train_cfg.max_epochs, cfg.train_dataloader.batch_size) == (24, 1)


def test_workers_are_limited_to_core_count_unless_explicit(resolve_config, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0}, raising=False)
    cfg = resolve_config("mask_rcnn_swin_t_coco --cfg-options val_dataloader.num_workers=3")
    assert (cfg.train_dataloader.num_workers, cfg.val_dataloader.num_workers) == (1, 3)


def test_missing_data_error_shows_expected_layout(tmp_path, monkeypatch, get_error):
    monkeypatch.chdir(tmp_path)
    message = get_error("train mask_rcnn_cswin_t_coco")
    assert "data/coco/annotations/instances_train2017.json  (missing)" in message
    assert "--data" in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train detector.py --work-dir a --pretrained lost.pth", "lost.pth"),
        ("train detector.py --work-dir a --resume lost.pth", "lost.pth"),
        ("train detector.py --pretrained a.pth --load-from b.pth", "only one"),
        ("train detector.py --work-dir detector.py", "--work-dir"),
        ("train detector.py --cfg-options param_scheduler.9.end=1", "--cfg-options"),
        ("train segmentor.py --auto-scale-lr --cfg-options auto_scale_lr=None", "base_batch_size"),
        ("train detector.py --work-dir a --device cuda:99", "'cuda:99'"),
        (
            "train detector.py --work-dir a --epochs 2 --cfg-options train_cfg.max_epochs=3",
            "one of",
        ),
        ("train detector.py --cfg-options train_cfg.max_epoch=3 trian_cfg.a=1", "mean train_cfg?"),
        ("train detector.py --work-dir a --cfg-options model.backbone.with_cpp=1", "'with_cp'?"),
        ("train detector.py --work-dir a --cfg-options model.neck.type=FNP", "type FNP"),
        ("train swapped.py --work-dir a", "Add _delete_=True to model.backbone"),
        (
            "train detector.py --work-dir a --cfg-options model.neck.in_channels=8,9",
            "[8, 16, 32, 64]",
        ),
        ("train segmentor.py --work-dir a --cfg-options model.auxiliary_head.in_channels=9", "=32"),
        ("test detector.py", "detector.py is a config"),
        ("test any.pth", "--data"),
        ("test detector.py lost.pth --work-dir a", "lost.pth"),
        ("test detector.py any.pth --tta --cfg-options model.test_cfg.tile_size=64", "tile_size"),
        ("test detector.py any.pth --out boxes.json", ".pkl"),
        ("test detector.py any.pth --show-dir data/coco/val2017", "contains the dataset"),
    ],
)
def test_invalid_arguments_print_one_message(command, expected, get_error):
    assert expected in get_error(command)
