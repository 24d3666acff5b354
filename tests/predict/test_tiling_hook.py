"""`TilingHook` evaluates a model that was trained on crops in the same tiles as `Predictor`."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mmwin.config.utils import get_dataset_config
from mmwin.engine.hooks.tiling_hook import TilingHook
from mmwin.engine.task_defaults import apply_task_defaults
from mmwin.errors import MmwinError
from mmwin.images import read_image, write_png
from mmwin.predict import Predictor


def create_tiled_predictor(create_checkpoint, model_type, resizes=False):
    checkpoint, cfg, _ = create_checkpoint(model_type)
    cfg = copy.deepcopy(cfg)
    cfg.model.test_cfg["tile_size"] = 64
    if not resizes:
        identity_resize = dict(type="Resize", scale_factor=1.0, keep_ratio=True)
        get_dataset_config(cfg.test_dataloader)["pipeline"][1] = identity_resize
    return Predictor(checkpoint, cfg, score_thr=0.05 if model_type == "detector" else None), cfg


def run_val_step(predictor, cfg, image_path):
    runner, hook = SimpleNamespace(model=predictor.model, cfg=cfg), TilingHook()
    batch = predictor.inferencer.backend.prepare(read_image(image_path)).inputs
    hook.before_val(runner)
    [sample] = predictor.model.val_step(batch)
    hook.after_val(runner)
    assert "val_step" not in vars(predictor.model)
    return sample


def test_hook_validates_segmentor_in_tiles(create_checkpoint, image_path):
    (predictor, cfg), input_sizes = create_tiled_predictor(create_checkpoint, "segmentor"), []
    predictor.model.backbone.register_forward_pre_hook(
        lambda _, x: input_sizes.append(x[0].shape[2:])
    )
    labels = run_val_step(predictor, cfg, image_path).pred_sem_seg.data[0]
    assert input_sizes == [(64, 64)] * 4
    np.testing.assert_array_equal(labels, predictor(image_path).labels)
    assert len(labels.unique()) > 1


def test_hook_validates_detector_in_tiles(create_checkpoint, image_path):
    predictor, cfg = create_tiled_predictor(create_checkpoint, "detector")
    from pycocotools.mask import decode

    actual, expected = (
        run_val_step(predictor, cfg, image_path).pred_instances,
        predictor(image_path),
    )
    assert len(actual) > cfg.model.test_cfg.rcnn.max_per_img
    assert torch.equal(actual.bboxes, torch.tensor(expected.boxes))
    np.testing.assert_array_equal([decode(mask) for mask in actual.masks], expected.masks)


def test_hook_is_added_once(create_checkpoint, image_path):
    _, cfg = create_tiled_predictor(create_checkpoint, "detector")
    for _ in range(2):
        apply_task_defaults(cfg)
    assert [hook["type"] for hook in cfg.custom_hooks] == [
        "mmwin.TilingHook",
        "mmwin.EncodedMasksHook",
    ]


def test_hook_rejects_resizing_pipeline(create_checkpoint, image_path):
    with pytest.raises(MmwinError, match=r"tile_size.*resizes"):
        run_val_step(
            *create_tiled_predictor(create_checkpoint, "detector", resizes=True), image_path
        )


def test_run_suggests_tiling_for_large_image(create_checkpoint, image_path, capsys):
    predictor = Predictor(create_checkpoint("detector")[0])
    predictor.run(image_path)
    assert "--tile" not in capsys.readouterr().err
    write_png(image_path, np.tile(read_image(image_path), (4, 4, 1))[:, :384])
    predictor.run(image_path)
    stderr = capsys.readouterr().err
    assert "384×300" in stderr and "scaled by 0.25" in stderr and "--tile" in stderr
    for tile in (True, False):
        assert Predictor(create_checkpoint("detector")[0], tile=tile).run(image_path).predicted
        assert "--tile" not in capsys.readouterr().err
