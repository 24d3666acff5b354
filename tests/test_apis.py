"""`train_model` and `evaluate_model`, and the resolution of explicit keys in all four tasks."""

import argparse
import inspect
import random
import re
import shlex
import sys
from pathlib import Path

import pytest
import torch
from mmengine import Config

import mmwin
from mmwin import apis
from mmwin.cli import main
from mmwin.cli import test as test_command
from mmwin.cli import train as train_command
from mmwin.cli.options import get_options
from mmwin.config import find_config, load_config
from mmwin.config.key_paths import format_key, get_leaves, get_value, parse_key
from mmwin.engine import launch
from mmwin.engine.evaluation_config import resolve_evaluation_config
from mmwin.engine.options import EvaluationOptions
from mmwin.errors import InvalidArgumentError, MmwinError
from tests.utils import dataset_writers
from tests.utils.small_runs import CLASSIFIER_CONFIG, write_color_dataset

for library in ("mmdet", "mmseg", "mmpretrain"):
    pytest.importorskip(library)

SCHEDULE = "param_scheduler|fitted_iterations|default_hooks|custom_hooks|train_cfg"
#: For each key, the values to choose from, and a pattern of the other keys that may depend on it.
COMMON_SETTINGS = {
    "train_dataloader.batch_size": ([2, 3], f"{SCHEDULE}|optim_wrapper.optimizer.lr|auto_scale_lr"),
    "train_dataloader.num_workers": ([0, 64], None),
    "train_dataloader.dataset.indices": ([4], None),
    "val_dataloader.batch_size": ([1, 2], None),
    "optim_wrapper.optimizer.lr": ([1e-4, 0.03], "param_scheduler.*eta_min"),
    "auto_scale_lr.enable": ([False], "optim_wrapper.optimizer.lr|param_scheduler.*eta_min"),
    "train_cfg.val_interval": ([1, 7], None),
    "default_hooks.checkpoint.interval": ([1, 9], None),
    "default_hooks.logger.interval": ([50, 5000], None),
}
RECIPES = {
    "faster_rcnn_swin_t_coco": (
        dataset_writers.write_coco_dataset,
        {
            "train_cfg.max_epochs": ([12, 5], SCHEDULE),
            "model.roi_head.bbox_head.num_classes": ([3, 3, 80], None),
            "model.roi_head.bbox_head.loss_cls.class_weight": ([[1, 8, 2, 0.5]], None),
            "model.test_cfg.rcnn.max_per_img": ([100, 7], None),
        },
    ),
    "upernet_swin_t_ade20k": (
        dataset_writers.write_mask_dataset,
        {
            "train_cfg.max_iters": ([160_000, 50], SCHEDULE),
            "model.decode_head.num_classes": ([4, 4, 150], None),
            "model.decode_head.loss_decode.class_weight": ([[1, 8, 2, 3]], None),
        },
    ),
    "cls_cswin_t_in1k": (
        dataset_writers.write_class_dataset,
        {
            "train_cfg.max_epochs": ([310, 5], SCHEDULE),
            "model.head.num_classes": ([3, 3, 1000], None),
            "val_evaluator.topk": ([[1, 2]], None),
        },
    ),
    "denoise_uformer_t_sidd": (
        dataset_writers.write_pair_dataset,
        {"train_cfg.max_epochs": ([250, 5], SCHEDULE), "model.max_side": ([96], None)},
    ),
}


@pytest.fixture(autouse=True)
def enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_config(name, base, settings):
    nested = Config()
    nested.merge_from_dict(settings)
    assignments = "".join(f"{key} = {value!r}\n" for key, value in nested.to_dict().items())
    Path(name).write_text(f"_base_ = {base!r}\n{assignments}")


def resolve_settings(recipe, settings, generator):
    """Resolve `recipe` with each of `settings` given in a randomly selected way."""
    parent, child, python, options = groups = {}, {}, {}, {}
    for key, value in settings.items():
        generator.choice(groups)[key] = value
    write_config("parent.py", str(find_config(recipe)), parent)
    write_config("child.py", "./parent.py", child)
    cfg = load_config("child.py")
    cfg.merge_from_dict(python)
    return apis.check_dataset(cfg, data="data", work_dir="run", cfg_options=options)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_explicit_keys_survive_or_are_named(recipe):
    write_dataset, task_settings = RECIPES[recipe]
    write_dataset(Path("data"))
    choices, generator = COMMON_SETTINGS | task_settings, random.Random(recipe)
    default_leaves = get_leaves(resolve_settings(recipe, {}, generator))
    shuffled_keys = generator.sample(sorted(choices), len(choices))
    for keys in (shuffled_keys[0::3], shuffled_keys[1::3], shuffled_keys[2::3]):
        settings = {key: generator.choice(choices[key][0]) for key in keys}
        wrong_counts = [key for key in keys if key.endswith("num_classes") and settings[key] > 4]
        if wrong_counts:
            with pytest.raises(MmwinError, match=f"{wrong_counts[0]} is"):
                resolve_settings(recipe, settings, generator)
            del settings[wrong_counts[0]]
        cfg = resolve_settings(recipe, settings, generator)
        assert {key: get_value(cfg, parse_key(key)) for key in settings} == settings
        leaves = get_leaves(cfg)
        related_pattern = "|".join(
            [*settings, *filter(None, (choices[key][1] for key in settings))]
        )
        assert not [
            format_key(path)
            for path in leaves.keys() | default_leaves.keys()
            if leaves.get(path) != default_leaves.get(path)
            and not re.match(related_pattern, format_key(path))
        ]


@pytest.mark.parametrize(
    ("command", "function", "argument"),
    [
        (train_command, apis.train_model, "config"),
        (test_command, apis.evaluate_model, "checkpoint"),
    ],
)
def test_command_passes_the_defaults_of_its_function(command, function, argument):
    """So a command and its function resolve the same config, for any recipe."""
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    expected = inspect.signature(function).bind("name", cfg_options={})
    expected.apply_defaults()
    assert get_options(parser.parse_args(["name"])) == expected.arguments
    assert expected.arguments[argument] == "name"


@pytest.mark.parametrize(
    "options",
    [dict(epochs=0), dict(batch_size="2"), dict(lr=-1), dict(data=""), dict(launcher="a")],
)
def test_train_model_names_an_invalid_argument(options):
    with pytest.raises(InvalidArgumentError, match=f"`{next(iter(options))}`"):
        mmwin.train_model("cls_swin_t_in1k", **options)


@pytest.mark.slow
def test_train_model_and_evaluate_model_run_twice(monkeypatch):
    write_color_dataset(Path("colors"))
    Path("colors.py").write_text(CLASSIFIER_CONFIG.replace("curves=None", ""))
    cfg = load_config("colors.py")
    first = mmwin.train_model(cfg, data=Path("colors"), epochs=2, pretrained="none")
    assert cfg.to_dict() == load_config("colors.py").to_dict() and first.report_path.is_file()
    result = mmwin.evaluate_model(first.best_checkpoint, data="colors")
    assert result.metrics["accuracy/top1"] == first.metrics["accuracy/top1"]
    assert result.report_path.name == "report.html" and result.report_path.is_file()

    options = dict(runner_type="Runner", default_hooks=dict(curves=None))
    second = mmwin.train_model(
        "colors.py", data="colors", epochs=1, overwrite=True, pretrained="none", cfg_options=options
    )
    assert Path(second.last_checkpoint).name == "epoch_1.pth"
    assert not Path(first.last_checkpoint).exists()

    Path("center.py").write_text(
        '_base_ = "./colors.py"\nsteps = _base_.steps\nsteps[1].scale = 64\n'
        "test_dataloader = dict(dataset=dict(pipeline=steps))"
    )
    test_options = EvaluationOptions(
        config="center.py", checkpoint=second.last_checkpoint, data="colors"
    )
    assert resolve_evaluation_config(test_options).test_dataloader.dataset.pipeline[1].scale == 64

    resolved = []
    monkeypatch.setattr(launch, "train", lambda cfg, **_: sys.exit(resolved.append(cfg.to_dict())))
    with pytest.raises(SystemExit):
        main(shlex.split("train colors.py --data colors --epochs 3 --lr 0.1 --work-dir a"))
    assert resolved == [
        apis.check_dataset(cfg, data="colors", epochs=3, lr=0.1, work_dir="a").to_dict()
    ]


@pytest.mark.slow
def test_new_backbone_does_not_inherit_the_recipes_weights():
    dataset_writers.write_mask_dataset(Path("data"))
    backbone = dict(_delete_=True, type="mmwin.CSWinTransformer", arch="tiny")
    Path("user.py").write_text(
        '_base_ = "mmseg::upernet/upernet_r50_4xb4-160k_ade20k-512x512.py"\n'
        f"model = dict(backbone={backbone})"
    )
    assert "resnet" not in str(apis.check_dataset("user.py", data="data").model)


@pytest.mark.slow
def test_evaluation_keeps_a_files_test_settings_and_restores_the_others():
    dataset_writers.write_coco_dataset(Path("data"))
    options = {"model.test_cfg.rcnn.max_per_img": 7}
    trained = apis.check_dataset("faster_rcnn_swin_t_coco", data="data", cfg_options=options)
    meta = dict(cfg=trained.pretty_text, dataset_meta=dict(classes=dataset_writers.NAMES))
    torch.save(dict(meta=meta, state_dict=dict(weight=torch.ones(1))), "trained.pth")
    Path("user.py").write_text(
        '_base_ = ["mmwin::swin/faster_rcnn_swin_t_coco.py", "mmdet::retinanet/retinanet_tta.py"]\n'
        'model = dict(test_cfg=dict(rcnn=dict(nms=dict(type="soft_nms"))))'
    )
    cfg = resolve_evaluation_config(
        EvaluationOptions(config="user.py", checkpoint="trained.pth", data="data", tta=True)
    )
    test_cfg = cfg.model.module.test_cfg.rcnn
    assert (test_cfg.nms.type, test_cfg.max_per_img) == ("soft_nms", 7)
    assert cfg.test_dataloader.dataset.pipeline[1] == load_config("user.py").tta_pipeline[1]
