"""Fit a query-based detector to the input size.

A two-stage model, such as DINO, selects its `num_queries` queries from the encoder's tokens, so
every input must have at least that many.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

from mmengine import Config

from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.utils import find_by_type, find_pipelines, get_type_name
from mmwin.data.adapters import input_size
from mmwin.data.inspection.summary import DatasetSummary
from mmwin.errors import MmwinError

COARSEST_STRIDE = 64


def get_min_token_count(cfg: Config) -> int:
    """Return the number of encoder tokens that the model requires, which is 0 for most models."""
    return cfg.model.get("num_queries", 0) if cfg.model.get("as_two_stage") else 0


def estimate_token_count(cfg: Config, summary: DatasetSummary) -> int:
    """Return the number of encoder tokens of the smallest input; in training, a lower bound."""
    strides = [COARSEST_STRIDE >> level for level in range(cfg.model.get("num_feature_levels", 4))]
    round_up: Callable[[float], float] = float if summary.is_training else math.ceil
    input_sizes: list[tuple[float, float]] = []
    for split, samples in summary.splits.items():
        if dataloader := cfg.get(f"{split}_dataloader"):
            image_sizes = {sample.info.size for sample in samples}
            input_sizes += _iter_input_sizes(cfg, dataloader, image_sizes)
    return min(
        int(sum(round_up(width / stride) * round_up(height / stride) for stride in strides))
        for width, height in input_sizes
    )


def _iter_input_sizes(
    cfg: Config, dataloader: dict[str, Any], sizes: set[tuple[int, int]]
) -> Iterator[tuple[float, float]]:
    scales = [
        (scale, min(resizes[-1].get("ratio_range") or [1]))
        for transforms in find_pipelines(dataloader)
        if (resizes := [step for step in transforms if _is_resize(step)])
        for value in resizes[-1].get("scales") or [resizes[-1].get("scale")]
        for scale in input_size.list_scales(value)
    ]
    if not scales:
        max_side = input_size.get_tile_size(cfg) or math.inf
        yield from ((min(width, max_side), min(height, max_side)) for width, height in sizes)
        return
    aspect_ratios = {max(size) / min(size) for size in sizes}
    if find_by_type(dataloader, "RandomCrop"):
        aspect_ratios.add(1)
    for scale, ratio in scales:
        longer_side, shorter_side = input_size.get_side_limits(scale)
        for aspect_ratio in (min(aspect_ratios), max(aspect_ratios)):
            side = ratio * min(longer_side / aspect_ratio, shorter_side)
            yield aspect_ratio * side, side


def _is_resize(step: Any) -> bool:
    return isinstance(step, dict) and get_type_name(step) in input_size.RESIZE_TRANSFORMS


def compute_min_longer_side(cfg: Config, summary: DatasetSummary) -> float:
    """Return the smallest size of the median image that leaves every input enough tokens."""
    if not (required_count := get_min_token_count(cfg)):
        return 0
    median_size = summary.get_median_size()
    longer_side = input_size.compute_input_scale(cfg, median_size) * max(median_size)
    # The margin covers the rounding of the scaled sizes.
    return 2 + longer_side * math.sqrt(required_count / max(1, estimate_token_count(cfg, summary)))


def plan_query_count(plan: ConfigPlan, summary: DatasetSummary) -> None:
    """Reduce `num_queries` to the available tokens, and the detection limit to the queries."""
    model = plan.draft.model
    required_count = get_min_token_count(plan.draft)
    if required_count and (count := estimate_token_count(plan.draft, summary)) < required_count:
        if not summary.is_training:
            raise MmwinError(
                f"model.num_queries is {required_count}, but the smallest input has {count} "
                "tokens to select them from. Use a larger `image_size`."
            )
        model.num_queries = max(1, count)
        plan.record(f"the smallest input has {count} tokens; see --image-size", Priority.DATA)
    query_count = model.get("num_queries") or (model.get("panoptic_head") or {}).get(
        "num_queries", 0
    )
    test_cfg = model.get("test_cfg") or {}
    for key in test_cfg.keys() & {"max_per_img", "max_per_image"} if query_count else ():
        test_cfg[key] = min(test_cfg[key], query_count * len(summary.classes))
    plan.record("a query has one score per class", Priority.DATA)
