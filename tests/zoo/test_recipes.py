"""The resolved configs against the authors' recipes. Each family is trained on 8 GPUs."""

import math

import pytest
import torch
from mmengine import DefaultScope
from mmengine.optim import build_optim_wrapper
from mmengine.registry import PARAM_SCHEDULERS

from mmwin.config.utils import find_by_type
from mmwin.zoo import load_zoo_entries
from mmwin.zoo.cost import build_meta_model
from tests.utils.shipped_configs import load_shipped_config

# DINO and Mask2Former follow the toolboxes' recipes: see test_toolbox_recipes.py.
NAMES = [
    name
    for name, entry in load_zoo_entries().items()
    if entry.family != "uformer" and not name.startswith(("dino", "mask2former"))
]


def compute_learning_rates(cfg, epoch_length):
    """Return the learning rate at every iteration, stepping the schedulers as a Runner does."""
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=cfg.optim_wrapper.optimizer.lr)
    optimizer.step()
    context = dict(optimizer=optimizer, epoch_length=epoch_length)
    schedulers = [
        PARAM_SCHEDULERS.build(scheduler_cfg, default_args=context)
        for scheduler_cfg in cfg.param_scheduler
    ]
    history = []
    for _ in range(cfg.train_cfg.get("max_iters") or cfg.train_cfg.max_epochs * epoch_length):
        history.append(optimizer.param_groups[0]["lr"])
        for scheduler in schedulers:
            if not scheduler.by_epoch or len(history) % epoch_length == 0:
                scheduler.step()
    return history


def compute_cosine_lr(peak, floor, fraction):
    return floor + (peak - floor) * (1 + math.cos(math.pi * fraction)) / 2


@pytest.mark.parametrize(
    ("name", "epoch_length", "length", "expected"),
    [
        (
            "mask_rcnn_cswin_t_coco",
            600,
            7200,
            {0: 1e-7, 250: 5e-5, 500: 1e-4, 4799: 1e-4, 4800: 1e-5, 6599: 1e-5, 6600: 1e-6},
        ),
        ("atss_swin_t_3x_coco", 100, 3600, {2699: 1e-4, 2700: 1e-5, 3299: 1e-5, 3300: 1e-6}),
        ("htc_swin_l_22k_6x_coco", 100, 7200, {6299: 1e-4, 6300: 1e-5, 6899: 1e-5, 6900: 1e-6}),
        (
            "upernet_swin_t_ade20k",
            1,
            160000,
            {0: 6e-11, 750: 3e-5 * (1 - 750 / 160000), 80000: 3e-5, 120000: 1.5e-5, 159999: 0},
        ),
        ("sem_fpn_cswin_t_ade20k", 1, 80000, {0: 1e-4, 40000: 1e-4 * 0.5**0.9, 79999: 0}),
        (
            "cls_swin_t_in1k",
            50,
            15000,
            {
                0: 1e-6,
                500: 5e-4,
                1000: 1e-3,
                4500: compute_cosine_lr(1e-3, 1e-5, 1 / 4),
                14999: 1e-5,
            },
        ),
        ("cls_swin_l_22k_384_in1k", 200, 6000, {0: 4e-8, 1000: 4e-5, 3500: 2.02e-5, 5999: 4e-7}),
        (
            "cls_cswin_t_in1k",
            2,
            620,
            {0: 1e-6, 1: 1e-6, 10: 5e-4, 40: compute_cosine_lr(2e-3, 1e-5, 20 / 300), 301: 1.005e-3}
            | {600: 1e-5, 619: 1e-5},
        ),
        ("cls_cswin_b_in1k", 1, 310, {0: 1e-6, 150: 5.05e-4, 300: 1e-5}),
        ("cls_cswin_b_384_in1k", 1, 30, {0: 5e-6, 10: 2.75e-6, 20: 5e-7, 29: 5e-7}),
        ("cls_cswin_l_22k_in1k", 1, 40, {0: 2.5e-4, 15: 1.2525e-4, 30: 5e-7, 39: 5e-7}),
    ],
)
def test_learning_rate_matches_the_recipe(name, epoch_length, length, expected):
    history = compute_learning_rates(load_shipped_config(name), epoch_length)
    assert len(history) == length
    # MMEngine's warmup reaches the peak learning rate one iteration early.
    assert {i: history[i] for i in expected} == pytest.approx(expected, rel=5e-3, abs=1e-13)


def is_norm_or_bias_table(name, parameter):
    return "norm" in name or "relative_position_bias_table" in name


def is_norm_outside_patch_embed(name, parameter):
    return "norm" in name and "patch_embed" not in name


def is_1d_or_position_embedding(name, parameter):
    return parameter.ndim == 1 or name.endswith(("bias_table", "absolute_pos_embed"))


def is_never_exempt(name, parameter):
    return False


@pytest.mark.parametrize(
    ("name", "decay", "is_exempt"),
    [
        ("cascade_mask_rcnn_swin_t_3x_coco", 0.05, is_norm_or_bias_table),
        ("mask_rcnn_cswin_t_coco", 0.05, is_norm_or_bias_table),
        ("upernet_swin_t_ade20k", 0.01, is_norm_or_bias_table),
        ("upernet_cswin_t_ade20k", 0.01, is_norm_outside_patch_embed),
        ("upernet_cswin_b_22k_640_ade20k", 0.01, is_norm_outside_patch_embed),
        ("sem_fpn_swin_t_ade20k", 1e-4, is_never_exempt),
        ("cls_swin_t_abs_rel_pos_in1k", 0.05, is_1d_or_position_embedding),
        ("cls_swin_b_384_in1k", 1e-8, is_1d_or_position_embedding),
        ("cls_cswin_t_in1k", 0.05, is_1d_or_position_embedding),
        ("cls_cswin_t_rel_pos_in1k", 0.05, is_1d_or_position_embedding),
        ("cls_cswin_b_in1k", 0.1, is_1d_or_position_embedding),
        ("cls_cswin_b_384_in1k", 1e-8, is_never_exempt),
        ("cls_cswin_l_22k_in1k", 1e-8, is_never_exempt),
    ],
)
def test_parameter_groups_match_the_recipe(name, decay, is_exempt):
    cfg = load_shipped_config(name)
    model = build_meta_model(cfg)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        optimizer = build_optim_wrapper(model, cfg.optim_wrapper).optimizer
    assert type(optimizer) is torch.optim.AdamW
    assert (optimizer.defaults["betas"], optimizer.defaults["eps"]) == ((0.9, 0.999), 1e-8)
    groups = {p: group for group in optimizer.param_groups for p in group["params"]}
    for key, parameter in model.named_parameters():
        assert groups[parameter]["weight_decay"] == (0 if is_exempt(key, parameter) else decay), key
        has_reduced_lr = name == "cls_cswin_l_22k_in1k" and not key.startswith("head")
        assert groups[parameter]["lr"] == optimizer.defaults["lr"] * (
            0.05 if has_reduced_lr else 1
        ), key


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("mask_rcnn_swin_{}_coco", dict(t=0.1)),
        ("mask_rcnn_swin_{}_3x_coco", dict(t=0.2, s=0.2)),
        ("cascade_mask_rcnn_swin_{}_3x_coco", dict(t=0.2, s=0.2, b=0.3)),
        ("atss_swin_{}_3x_coco", dict(t=0.2)),
        ("sparse_rcnn_swin_{}_3x_coco", dict(t=0.2)),
        ("htc_swin_{}_22k_6x_coco", dict(b=0.2, l=0.2)),
        ("upernet_swin_{}_ade20k", dict(t=0.3, s=0.3, b=0.3)),
        ("cls_swin_{}_in1k", dict(t=0.2, s=0.3, b=0.5, b_384=0.5)),
        ("cls_swin_{}_in1k", dict(b_22k=0.2, l_22k=0.2, b_22k_384=0.2, l_22k_384=0.2)),
        ("mask_rcnn_cswin_{}_coco", dict(t=0.1, s=0.3, b=0.5)),
        ("mask_rcnn_cswin_{}_3x_coco", dict(t=0.1, s=0.3, b=0.5)),
        ("cascade_mask_rcnn_cswin_{}_3x_coco", dict(t=0.1, s=0.3, b=0.5)),
        ("upernet_cswin_{}_ade20k", dict(t=0.3, s=0.4, b=0.6)),
        ("cls_cswin_{}_in1k", dict(t=0.2, s=0.4, b=0.5, b_384=0.7, l_22k=0.2)),
    ],
)
def test_drop_path_rate_matches_the_recipe(pattern, expected):
    actual = {
        size: load_shipped_config(pattern.format(size)).model.backbone.drop_path_rate
        for size in expected
    }
    assert actual == expected


@pytest.mark.parametrize("name", NAMES)
def test_batch_size_and_gradient_clipping_match_the_recipe(name):
    cfg = load_shipped_config(name)
    if not name.startswith("cls"):
        expected = 16
    elif name.startswith("cls_swin") or name == "cls_cswin_b_in1k":
        expected = 1024
    else:
        expected = 256 if "384" in name else 512 if "22k" in name else 2048
    batch = 8 * cfg.train_dataloader.batch_size * cfg.optim_wrapper.get("accumulative_counts", 1)
    assert batch == cfg.auto_scale_lr.base_batch_size == expected
    clip = 5 if name.startswith("cls_swin") else 1 if name.startswith("sparse") else None
    assert (cfg.optim_wrapper.get("clip_grad") or {}).get("max_norm") == clip


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("coco")])
def test_coco_augmentation_matches_the_recipe(name):
    cfg = load_shipped_config(name)
    train, test = cfg.train_dataloader.dataset.pipeline, cfg.test_dataloader.dataset.pipeline
    with_masks = "mask" in name or "htc" in name
    assert find_by_type(train, "LoadAnnotations")[0].get("with_mask", False) == with_masks
    assert cfg.test_evaluator.metric == (["bbox", "segm"] if with_masks else "bbox")
    assert [transform.prob for transform in find_by_type(train, "RandomFlip")] == [0.5]
    assert [transform.scale for transform in find_by_type(test, "Resize")] == [(1333, 800)]
    if "htc" in name:
        assert find_by_type(train, "RandomResize")[0].scale == [(1600, 400), (1600, 1400)]
        assert cfg.model.test_cfg.rcnn.nms.type == "soft_nms"
    elif "cswin" in name and "3x" not in name:
        assert [transform.scale for transform in find_by_type(train, "Resize")] == [(1333, 800)]
        assert not find_by_type(train, "RandomChoice")
    else:
        [resize_only], [first_resize, crop, resize] = find_by_type(train, "RandomChoice")[
            0
        ].transforms
        sides = [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800]
        assert resize_only.scales == resize.scales == [(1333, side) for side in sides]
        assert first_resize.scales == [(1333, 400), (1333, 500), (1333, 600)]
        assert (crop.crop_type, crop.crop_size) == ("absolute_range", (384, 600))
        assert crop.allow_negative_crop


def test_cascade_box_heads_match_the_recipe():
    heads = load_shipped_config("cascade_mask_rcnn_cswin_b_3x_coco").model.roi_head.bbox_head
    assert [head.bbox_coder.target_stds[0] for head in heads] == [0.1, 0.05, 0.033]
    for head in heads:
        assert head.loss_bbox == dict(type="GIoULoss", loss_weight=10)
        assert head.reg_decoded_bbox and not head.reg_class_agnostic


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("ade20k")])
def test_ade20k_augmentation_matches_the_recipe(name):
    cfg, side = load_shipped_config(name), 640 if "640" in name else 512
    _, labels, resize, crop, flip, color_jitter, _ = cfg.train_dataloader.dataset.pipeline
    assert labels.reduce_zero_label
    assert (resize.scale, resize.ratio_range) == ((4 * side, side), (0.5, 2))
    assert crop.crop_size == cfg.model.data_preprocessor.size == (side, side)
    assert (crop.cat_max_ratio, flip.prob, color_jitter.type) == (
        0.75,
        0.5,
        "PhotoMetricDistortion",
    )

    test = cfg.test_dataloader.dataset.pipeline
    assert test == cfg.val_dataloader.dataset.pipeline
    assert [transform.scale for transform in find_by_type(test, "Resize")] == [(4 * side, side)]
    scales = [transform.scale for transform in find_by_type(cfg.tta_pipeline, "Resize")]
    assert scales == [(4 * side * r, side * r) for r in (0.5, 0.75, 1, 1.25, 1.5, 1.75)]
    assert [transform.prob for transform in find_by_type(cfg.tta_pipeline, "RandomFlip")] == [0, 1]
    for pipeline in (test, cfg.tta_pipeline):
        assert len(find_by_type(pipeline, "ResizeToMultiple")) == name.startswith("sem_fpn")


@pytest.mark.parametrize(
    ("name", "test_sizes", "mixing", "ema", "geometry"),
    [
        ("cls_swin_s_in1k", [256, 224], [0.8, 1], [], dict(pad_small_map=False)),
        ("cls_swin_l_22k_in1k", [256, 224], [0.8, 1], [], dict(pad_small_map=False)),
        ("cls_swin_b_384_in1k", [384], [0.8, 1], [], dict(pad_small_map=False, window_size=12)),
        ("cls_swin_l_22k_384_in1k", [384], [0.8, 1], [], dict(pad_small_map=False, window_size=12)),
        ("cls_cswin_s_in1k", [248, 224], [0.8, 1], [0.99984], {}),
        ("cls_cswin_b_in1k", [248, 224], [0.8, 1], [0.99992], {}),
        ("cls_cswin_l_22k_in1k", [248, 224], [0.01, 0.3], [0.9996], {}),
        (
            "cls_cswin_b_384_in1k",
            [384] * 2,
            [0.1] * 2,
            [0.9998],
            dict(stripe_widths=(1, 2, 12, 12)),
        ),
    ],
)
def test_imagenet_settings_match_the_recipe(name, test_sizes, mixing, ema, geometry):
    cfg = load_shipped_config(name)
    train, test = cfg.train_dataloader.dataset.pipeline, cfg.test_dataloader.dataset.pipeline
    assert [transform.get("scale") or transform.crop_size for transform in test[1:-1]] == test_sizes
    assert test[1].interpolation == "bicubic"
    modes = ["bilinear", "bicubic"] if "cswin" in name else ["bicubic"]
    crops = [(crop.scale, crop.interpolation) for crop in find_by_type(train, "RandomResizedCrop")]
    assert crops == [(test_sizes[-1], mode) for mode in modes]
    [augment], [erase] = find_by_type(train, "RandAugment"), find_by_type(train, "RandomErasing")
    assert augment.policies == "timm_increasing"
    assert (augment.magnitude_level, augment.magnitude_std) == (9, 0.5)
    assert (erase.erase_prob, erase.mode) == (0.25, "rand")
    augments = [(transform.type, transform.alpha) for transform in cfg.model.train_cfg.augments]
    assert augments == list(zip(["Mixup", "CutMix"], mixing, strict=True))
    assert cfg.model.head.loss.label_smooth_val == 0.1
    hooks = find_by_type(cfg.get("custom_hooks"), "EMAHook")
    assert [1 - hook.momentum for hook in hooks] == pytest.approx(ema, abs=1e-12)
    assert geometry.items() <= dict(cfg.model.backbone).items()
