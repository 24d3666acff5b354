"""`train` and `test` restore the settings that are stored in a checkpoint."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch

from mmwin.checkpoints import read_checkpoint
from mmwin.cli import main
from mmwin.config import load_config
from mmwin.data import fit_config
from mmwin.engine import launch
from mmwin.images import read_image, write_png
from mmwin.predict import load_model
from tests.utils.small_runs import CLASSIFIER_CONFIG, write_color_dataset

pytest.importorskip("mmpretrain")

TRAIN = "train colors.py --data colors --pretrained none --epochs"
CHECKPOINT = "bgr/epoch_4.pth"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A classifier that was trained on BGR images, with a config that says RGB."""
    directory = tmp_path_factory.mktemp("checkpoint_config")
    write_color_dataset(directory / "colors")
    (directory / "colors.py").write_text(CLASSIFIER_CONFIG)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        main(f"{TRAIN} 4 --work-dir bgr --cfg-options data_preprocessor.to_rgb=False".split())
    return directory


@pytest.fixture(autouse=True)
def enter_project(project, monkeypatch):
    monkeypatch.chdir(project)


@pytest.fixture
def run_command(capsys):
    """A function that runs a command and returns its last accuracy and its output."""

    def run_command(command):
        main(shlex.split(command))
        output = capsys.readouterr().out
        return float(re.findall(r"accuracy/top1: ([\d.]+)", output)[-1]), output

    return run_command


def test_evaluation_without_config_uses_embedded_config(run_command):
    assert run_command(f"test {CHECKPOINT} --data colors")[0] == 100


def test_trained_preprocessing_overrides_config_unless_explicit(run_command):
    accuracy, output = run_command(f"test colors.py --data colors {CHECKPOINT}")
    assert accuracy == 100 and "to_rgb=False (the config has True)" in output
    override = "--cfg-options data_preprocessor.to_rgb=True"
    assert run_command(f"test colors.py {CHECKPOINT} --data colors {override}")[0] < 50
    assert not load_model(CHECKPOINT, "colors.py").data_preprocessor.to_rgb


def test_evaluate_api_applies_checkpoint_config():
    def evaluate(changes, overrides=None, **options):
        cfg = load_config("colors.py")
        cfg.merge_from_dict(dict(changes, load_from=CHECKPOINT, work_dir="from_python"))
        fit_config(cfg, "colors", training=False, overrides=overrides)
        return launch.evaluate(cfg, **options)["accuracy/top1"]

    assert evaluate({}) == evaluate({}, overrides={}) == 100
    assert evaluate({}, overrides={}, as_given=True) < 50
    assert evaluate({"data_preprocessor.std": [-58] * 3}) < 50


def test_shipped_config_gets_trained_model_and_image_size(run_command):
    accuracy, output = run_command(f"test cls_swin_t_in1k {CHECKPOINT} --data colors")
    assert accuracy == 100
    assert "model.backbone=mmwin.CSWinTransformer(" in output and "pipeline=[Resize(" in output


def test_config_gets_trained_image_loader(run_command):
    write_color_dataset(Path("high_bit_depth"))
    for file in Path("high_bit_depth").rglob("*.png"):
        write_png(file, read_image(file).astype("uint16") * 16)
    run_command(f"{TRAIN} 4 --data high_bit_depth --work-dir from_high_bit_depth")
    accuracy, output = run_command(
        "test colors.py from_high_bit_depth/epoch_4.pth --data high_bit_depth"
    )
    assert accuracy == 100 and "pipeline.0=mmwin.LoadImage(" in output


def test_evaluation_rejects_unsafe_trained_setting(get_error):
    checkpoint = read_checkpoint(CHECKPOINT)
    checkpoint["meta"]["cfg"] = checkpoint["meta"]["cfg"].replace("GlobalAveragePooling", "os.nice")
    torch.save(checkpoint, "custom.pth")
    assert "model.neck=os.nice" in get_error("test colors.py custom.pth --data colors")
    assert "'os.nice'" in get_error("test custom.pth --data colors")


def test_resume_keeps_preprocessing_and_prints_valid_test_command(run_command):
    shutil.copytree("bgr", "longer")
    _, output = run_command(f"{TRAIN} 5 --work-dir longer --resume")
    assert not load_model("longer/epoch_5.pth").data_preprocessor.to_rgb
    best, score = re.search(r"Best checkpoint: (\S+) \(accuracy/top1 ([\d.]+)", output).groups()
    assert Path(best).parent == Path("longer")
    assert run_command(re.search(r"^  mmwin (test .*)", output, re.MULTILINE)[1])[0] == float(score)


def test_resume_rejects_changed_classes(get_error):
    shutil.copytree("bgr", "renamed")
    write_color_dataset(Path("renamed_colors"), ("navy", "green", "red"))
    message = get_error(f"{TRAIN} 5 --work-dir renamed --resume --data renamed_colors")
    assert "new: navy; gone: blue" in message and "--load-from" in message


def test_lora_backbone_loads_pretrained_weights_and_reloads_without_them(run_command, capsys):
    shutil.copy(CHECKPOINT, "base.pth")
    Path("lora.py").write_text(
        '_base_ = "./colors.py"\n'
        'lora = dict(type="LoRAModel", rank=2, targets=[dict(type="qkv")], _delete_=True)\n'
        "model = dict(backbone=dict(lora, module=_base_.model.backbone))"
    )
    trained, _ = run_command("train lora.py --data colors --epochs 1 --pretrained base.pth")
    frozen = load_model("work_dirs/lora/epoch_1.pth").backbone.module.patch_embed.projection.weight
    base = read_checkpoint("base.pth")["state_dict"]["backbone.patch_embed.projection.weight"]
    torch.testing.assert_close(frozen.data, base, rtol=0, atol=0)
    Path("base.pth").unlink()
    assert run_command("test work_dirs/lora/lora.py work_dirs/lora/epoch_1.pth")[0] == trained
    shutil.copy("work_dirs/lora/lora.py", "first.py")
    run_command("train lora.py --data colors --epochs 2 --resume")

    old = read_checkpoint("work_dirs/lora/epoch_1.pth")  # as 0.1.0 saved it
    del old["meta"]["mmwin_version"]
    adapter_keys = [key for key in old["state_dict"] if "lora_" in key or key.startswith("head")]
    torch.save(
        {**old, "state_dict": {key: old["state_dict"][key] for key in adapter_keys}}, "old.pth"
    )
    with pytest.raises(SystemExit):
        run_command("test lora.py old.pth --data colors")
    assert "only the adapters" in capsys.readouterr().err
    shutil.copy(CHECKPOINT, "base.pth")
    assert run_command("test first.py old.pth")[0] == trained
