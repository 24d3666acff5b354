"""Tiny R-CNNs with mmwin's and with mmdet's heads, and samplers that draw the same boxes."""

from contextlib import contextmanager
from importlib import import_module

import pytest
import torch
from mmdet.models.task_modules import RandomSampler
from mmdet.registry import MODELS
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope

from mmwin import accelerate
from mmwin.compat import operators
from mmwin.config import load_config
from mmwin.models.task_modules import batched_sampling
from tests.utils.upstream_configs import to_upstream_config

CONFIG_NAMES = (
    "mask_rcnn_swin_t_coco",
    "cascade_mask_rcnn_swin_t_3x_coco",
    "faster_rcnn_swin_t_coco",
)


def reduce_channels(node):
    if isinstance(node, dict):
        reduced = {key: reduce_channels(value) for key, value in node.items()}
        return type(node)(
            reduced | {k: 16 for k, v in reduced.items() if "channels" in k and v in (256, 1024)}
        )
    return [*map(reduce_channels, node)] if isinstance(node, list) else node


def build_model_pair(name, **rpn):
    model = reduce_channels(load_config(name).model)
    model.backbone.update(embed_dims=8, depths=(1,) * 4, num_heads=(1,) * 4, init_cfg=None)
    model.backbone.pop("arch")
    model.neck.in_channels = [8, 16, 32, 64]
    model.rpn_head.update(rpn)
    model.train_cfg.rpn_proposal.update(nms_pre=200, max_per_img=40)
    model.test_cfg.rpn.update(nms_pre=200, max_per_img=40)
    model.test_cfg.rcnn.update(score_thr=0.001, max_per_img=8)
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmdet"):
        optimized, upstream = (
            revert_sync_batchnorm(MODELS.build(m)) for m in (model, to_upstream_config(model))
        )
    upstream.backbone = optimized.backbone
    optimized.load_state_dict(upstream.state_dict())
    return accelerate(optimized), upstream


def hash_boxes(boxes):
    """Return a pseudo-random key for each box, which rounding errors barely change."""
    fractions = (boxes.double() @ torch.tensor([2, 3, 5, 7.0]).double().sqrt() / 11 + 0.3) % 1
    return (fractions * (batched_sampling.MIN_POSITIVE_KEY - 2)).int() + 1


@contextmanager
def share_samples():
    """Make mmdet's and mmwin's samplers both draw the candidates with the largest `hash_boxes`.

    Yield a list with the priors of each call of mmwin's sampler. NMS is mmwin's, because compiled
    mmcv's supports only float32.
    """
    calls = []

    def draw_keys(priors):
        calls.append(priors)
        return hash_boxes(priors)

    def choose_candidates(is_candidate, count, boxes):
        indices = is_candidate.nonzero().flatten()
        return indices[hash_boxes(boxes[indices]).argsort(descending=True)[:count]]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(import_module("mmcv.ops.nms"), "ext_module", operators)
        patch.setattr(batched_sampling, "draw_keys", draw_keys)
        patch.setattr(batched_sampling, "is_unpatched", lambda sampler, cls: type(sampler) is cls)
        for name, compare in (("_sample_pos", torch.gt), ("_sample_neg", torch.eq)):
            patch.setattr(
                RandomSampler,
                name,
                lambda _, result, count, bboxes, compare=compare, **__: choose_candidates(
                    compare(result.gt_inds, 0), count, bboxes
                ),
            )
        yield calls
