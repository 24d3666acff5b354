"""Configure a restorer for pairs of degraded and clean images, or for clean images alone."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config

from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.utils import find_by_type, get_type_name, remove_transforms
from mmwin.data.adapters.classes import ClassRequest
from mmwin.data.adapters.manifest import plan_manifest_datasets
from mmwin.data.inspection.holdout import INITIAL_DIGESTS_KEY
from mmwin.data.inspection.image_header import ImageInfo
from mmwin.data.inspection.pairing import FilePairer, InputTargetFiles
from mmwin.data.inspection.splits import read_splits
from mmwin.data.inspection.summary import DatasetSummary, Sample, track_progress
from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.images import MAX_WHITE_LEVEL_RATIO, UINT16_MAX, infer_white_level, read_image
from mmwin.visualization.canvas import Canvas

INPUT_WORDS = {
    *("input", "inputs", "source", "degraded", "lq", "low"),
    *("noisy", "noise", "blur", "blurry", "blurred", "rain", "rainy", "haze", "hazy"),
}
TARGET_WORDS = {
    *("target", "targets", "groundtruth", "truth", "gt", "hq", "high"),
    *("clean", "clear", "sharp", "norain"),
}
NOISE_TRANSFORM = "AddGaussianNoise"
PAIRS_FORMAT = "pairs of images"


def inspect_dataset(summary: DatasetSummary, cfg: Config, request: ClassRequest) -> None:
    """Read the image pairs, or the clean images if `cfg` adds noise to them."""
    if (channels := cfg.model.backbone.get("in_channels", 3)) not in (1, 3):
        raise MmwinError(
            f"{cfg.filename} takes {channels} channels, but --data supplies a gray or RGB image. "
            "Set model.backbone.in_channels to 1 or 3, or use denoise_uformer_t_sidd as it is."
        )
    pairer = FilePairer(summary, INPUT_WORDS, TARGET_WORDS)
    files_by_split = pairer.group_by_split(summary.directory.images)
    if any(files.inputs and files.targets for files in files_by_split.values()):
        summary.format = PAIRS_FORMAT
        read_splits(summary, files_by_split, partial(_read_pairs, pairer))
    elif find_by_type(cfg, NOISE_TRANSFORM) and files_by_split:
        summary.notes.append("There are no pairs: every image is a target, and gets noise added.")
        clean_files = defaultdict(list)
        for file in summary.directory.images:
            clean_files[summary.directory.get_split(file)].append(file)
        summary.format = "clean images"
        read_splits(summary, clean_files, partial(_read_clean_images, summary))
    else:
        raise summary.directory.create_layout_error(
            "directories named input and target, with files of the same names. "
            "With clean images alone, use denoise_uformer_t_gaussian"
        )


def plan_changes(plan: ConfigPlan, summary: DatasetSummary, image_size: int | None) -> None:
    """Plan the channels, white level, metrics and dataloaders."""
    cfg = plan.draft
    channels = cfg.model.backbone.get("in_channels", 3)
    if channels == 1 and get_type_name(cfg.model.backbone) == "Uformer":
        cfg.model.backbone.out_channels = 1
    for transform in find_by_type(cfg, "LoadImagePair"):
        transform["channels"] = channels
    plan.record(f"model.backbone.in_channels is {channels}", Priority.DATA)
    if summary.format == PAIRS_FORMAT and find_by_type(cfg, NOISE_TRANSFORM):
        summary.notes.append("The images come in pairs, so no noise is added to them.")
        remove_transforms(cfg, NOISE_TRANSFORM)
        plan.record("the images come in pairs", Priority.DATA)

    cfg.model.update(padding=None)
    cfg.model.pop("max_side", None)
    for key, types in dict(test_evaluator=("PSNR", "SSIM"), val_evaluator=("PSNR",)).items():
        if key not in plan.explicit_keys and (cfg.get(key) or key == "test_evaluator"):
            cfg[key] = [dict(type=f"mmwin.{name}") for name in types]
    plan.record("the benchmark's padding and metrics apply to no other data")
    checkpoint_hook = (cfg.get("default_hooks") or {}).get("checkpoint") or {"save_best": None}
    has_psnr = find_by_type(cfg.get("val_evaluator"), "PSNR")
    if summary.is_training and has_psnr and "save_best" not in checkpoint_hook:
        checkpoint_hook.update(save_best="PSNR", rule="greater")
        plan.record("the dataset has a validation split", is_atomic=True)
    white_level = _infer_white_level(summary)
    if 255 < white_level < UINT16_MAX:
        summary.notes.append(
            f"Pixels: {white_level.bit_length()} bits in 16, so {white_level:,} is white."
        )
    if image_size:
        set_image_size(cfg, image_size)
        plan.record(f"--image-size {image_size}", Priority.DERIVED)
    if summary.is_training and (crops := find_by_type(cfg.train_dataloader, "PairedCrop")):
        height, width = np.broadcast_to(crops[0]["size"], 2)
        summary.notes.append(f"Model input: crops of {width} x {height}, at full scale.")
    plan_manifest_datasets(
        plan, summary, partial(_build_manifest_entry, summary, white_level), white_level=white_level
    )


def set_image_size(cfg: Config, image_size: int) -> None:
    """Set the side of the training crops to `image_size` pixels."""
    if not (crops := find_by_type(cfg.get("train_dataloader"), "PairedCrop")):
        raise InvalidArgumentError(
            "`image_size` sets a restorer's training crops, but there is no PairedCrop. Omit it."
        )
    for crop in crops:
        crop["size"] = image_size


def draw_labels(summary: DatasetSummary, sample: Sample, canvas: Canvas) -> None:
    """Show the input on the left and the target on the right."""
    if sample.label:
        target = Canvas(read_image(sample.label), (max(canvas.size),) * 2).image
        midpoint = target.width // 2
        canvas.image.paste(target.crop((midpoint, 0, *target.size)), (midpoint, 0))


def _probe_image(summary: DatasetSummary, split: str, file: Path) -> ImageInfo | None:
    info = summary.probe_image(split, file)
    if info and (info.channels != 3 or info.dtype not in ("uint8", "uint16")):
        summary.drop(split, file, "restoration requires gray or RGB images of 8 or 16 bits")
        return None
    return info


def _infer_white_level(summary: DatasetSummary) -> int:
    """Return the value that means white in 16-bit files, or 255 if there are none."""
    # The metadata of a new run's initial weights identifies only their training images.
    is_new_run = INITIAL_DIGESTS_KEY in summary.resumed_meta
    dataset_meta = None if is_new_run else summary.resumed_meta or summary.trained_meta
    trained_level = 0 if dataset_meta is None else dataset_meta.get("white_level", UINT16_MAX)
    peak = 0.0
    for sample in track_progress(
        [sample for sample in summary.get_samples() if sample.info.dtype == "uint16"]
    ):
        if infer_white_level(peak, trained_level) < UINT16_MAX:
            input_peak = (
                _read_peak_value(sample.image) / MAX_WHITE_LEVEL_RATIO if sample.label else 0
            )
            peak = max(peak, input_peak, _read_peak_value(sample.label or sample.image))
    level = infer_white_level(peak, trained_level)
    if 255 < trained_level < level:
        summary.score_notes.append(
            f"The white level is {level:,}, but was {trained_level:,} in training."
        )
    return level


def _read_peak_value(file: Path) -> int:
    return int(read_image(file).max())


def _read_pairs(pairer: FilePairer, split: str, files: InputTargetFiles) -> list[Sample] | None:
    if not files.targets:
        return None
    summary, samples = pairer.summary, []
    pairs = pairer.pair_split(split, files, "target")
    for degraded, clean in track_progress(pairs, len(pairs)):
        if (info := _probe_image(summary, split, degraded)) and (
            target_info := _probe_image(summary, split, clean)
        ):
            info.check_label_size(target_info.size, degraded, clean)
            # Every degraded copy of one clean image belongs to the same split.
            info = info._replace(fingerprint=target_info.fingerprint)
            if target_info.dtype == "uint16":  # A pair has the higher of its two bit depths.
                info = info._replace(dtype=target_info.dtype)
            samples.append(Sample(degraded, info, label=clean))
    return samples


def _read_clean_images(summary: DatasetSummary, split: str, files: list[Path]) -> list[Sample]:
    probed = (
        (file, _probe_image(summary, split, file)) for file in track_progress(files, len(files))
    )
    return [Sample(file, info) for file, info in probed if info]


def _build_manifest_entry(
    summary: DatasetSummary, white_level: int, sample: Sample
) -> dict[str, Any]:
    entry = dict(
        name=summary.directory.get_relative_path(sample.image.with_suffix("")),
        white_level=white_level,
    )
    if sample.label is None:
        return dict(entry, target=str(sample.image))
    return dict(entry, input=str(sample.image), target=str(sample.label))
