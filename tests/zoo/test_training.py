"""Every distinct head and recipe trains and evaluates on real images, at a reduced size."""

import argparse
import json
import math

import numpy as np
import pytest
import torch
from mmengine.model import BaseModel
from mmengine.structures import InstanceData
from PIL import Image

from mmwin.cli import test as test_command
from mmwin.config.utils import iter_dicts
from mmwin.engine import launch
from mmwin.zoo import load_zoo_entries
from tests.utils.shipped_configs import load_shipped_config

pytestmark = pytest.mark.slow

METRICS = {
    "mask_rcnn_swin_t_coco": "coco/segm_mAP",
    "mask_rcnn_cswin_t_coco": "coco/segm_mAP",
    "faster_rcnn_swin_t_coco": "coco/bbox_mAP",
    "faster_rcnn_cswin_t_coco": "coco/bbox_mAP",
    "cascade_mask_rcnn_cswin_t_3x_coco": "coco/segm_mAP",
    "atss_swin_t_3x_coco": "coco/bbox_mAP",
    "sparse_rcnn_swin_t_3x_coco": "coco/bbox_mAP",
    "htc_swin_b_22k_global_6x_coco": "coco/segm_mAP",
    "dino_cswin_t_coco": "coco/bbox_mAP",
    "mask2former_swin_t_coco": "coco/segm_mAP",
    "mask2former_cswin_t_ade20k": "mIoU",
    "upernet_swin_t_ade20k": "mIoU",
    "upernet_cswin_b_22k_640_ade20k": "mIoU",
    "sem_fpn_cswin_t_ade20k": "mIoU",
    "cls_swin_b_22k_in1k": "accuracy/top1",
    "cls_swin_b_384_in1k": "accuracy/top1",
    "cls_cswin_b_22k_in1k": "accuracy/top1",
    "cls_cswin_b_384_in1k": "accuracy/top1",
    # The recipes from scratch, and every ablation.
    **{
        name: "accuracy/top1"
        for name in load_zoo_entries()
        if name.startswith("cls") and "_t_" in name
    },
}


def run_test_command(*arguments):
    """Run `mmwin test`, and return its metrics."""
    parser = argparse.ArgumentParser()
    test_command.add_arguments(parser)
    return test_command.run_command(parser.parse_args([*map(str, arguments)]))


def load_small_config(name, sample_data, output_directory):
    """Return the config with few blocks, regions and pixels, for one update on two images."""
    cfg = load_shipped_config(name)
    cfg.model.init_cfg = cfg.model.backbone.init_cfg = None
    cfg.model.backbone.depths = (1, 1, 2, 1)
    for options in iter_dicts(cfg):
        for key in options.keys() & {"scale", "scales", "crop_size", "size"}:
            if options.get("type") != "AnchorGenerator":
                options[key] = divide_by_8(options[key])
        options.update(dict.fromkeys(options.keys() & {"max_per_img", "num", "num_proposals"}, 8))
        options.update(dict.fromkeys(options.keys() & {"score_thr"}, 0))
    if name.startswith(("dino", "mask2former")):
        shrink_query_model(cfg.model)
    for split in ("train", "val", "test"):
        dataloader = cfg[f"{split}_dataloader"]
        dataloader.update(num_workers=0, batch_size=2 if split == "train" else 1)
        dataloader.dataset.indices = 2
        use_sample_data(dataloader.dataset, sample_data, output_directory)
    if name.endswith("coco"):
        coco = json.loads((sample_data / "coco/annotations/instances_val2017.json").read_text())
        coco["images"] = coco["images"][:2]
        ids = [image["id"] for image in coco["images"]]
        coco["annotations"] = [a for a in coco["annotations"] if a["image_id"] in ids]
        (output_directory / "two.json").write_text(json.dumps(coco))
        cfg.val_evaluator.ann_file = cfg.test_evaluator.ann_file = str(
            output_directory / "two.json"
        )
    length_key = "max_iters" if "max_iters" in cfg.train_cfg else "max_epochs"
    cfg.train_cfg.update({length_key: 1, "val_interval": 1})
    cfg.default_hooks.logger.interval = 1
    cfg.default_hooks.checkpoint.save_optimizer = False
    cfg.work_dir, cfg.randomness = str(output_directory / "run"), dict(seed=0)
    return cfg


def shrink_query_model(model):
    """Reduce the transformer layers, queries and mask sample points of DINO or Mask2Former."""
    small_values = dict(num_layers=1, num_queries=8, max_per_image=8, feedforward_channels=32)
    for options in iter_dicts(model):
        options.update({key: small_values[key] for key in options.keys() & small_values.keys()})
        if "oversample_ratio" in options:
            options["num_points"] = 64


def divide_by_8(size):
    return size // 8 if isinstance(size, int) else type(size)(map(divide_by_8, size))


def use_sample_data(dataset, sample_data, output_directory):
    if dataset.type == "ImageNet":
        root = sample_data / "imagenet-sample"
        dataset.update(data_root=str(root), split="", ann_file="labels.txt")
        return
    dataset.data_root = str(sample_data / dataset.data_root.removeprefix("data/"))
    if "seg" in dataset.data_prefix:  # The sample has no COCO-Stuff: label every pixel as sky.
        dataset.data_prefix.seg = str(output_directory)
        for path in (sample_data / "coco/train2017").iterdir():
            Image.new("L", Image.open(path).size, 156).save(output_directory / f"{path.stem}.png")


def replace_with_ground_truth(sample):
    """Check a prediction's structure, and replace it with the ground truth for a perfect score."""
    if "pred_instances" in sample:
        predicted, ground_truth = sample.pred_instances, sample.gt_instances
        assert (
            len(predicted)
            and predicted.bboxes.isfinite().all()
            and predicted.scores.isfinite().all()
        )
        replacement = InstanceData(
            bboxes=ground_truth.bboxes,
            labels=ground_truth.labels,
            scores=torch.ones(len(ground_truth)),
        )
        if "masks" in predicted:
            assert predicted.masks.shape[1:] == sample.ori_shape
            replacement.masks = ground_truth.masks.to_tensor(torch.bool, "cpu")
        sample.pred_instances = replacement
    elif "pred_sem_seg" in sample:
        assert sample.pred_sem_seg.shape == sample.gt_sem_seg.shape
        sample.pred_sem_seg.data = sample.gt_sem_seg.data
    else:
        assert float(sample.pred_score.sum()) == pytest.approx(1)
        sample.pred_score = torch.eye(len(sample.pred_score))[sample.gt_label[0]]
    return sample


@pytest.mark.parametrize(("name", "metric"), METRICS.items(), ids=list(METRICS))
def test_config_completes_an_update_and_an_evaluation(
    name, metric, sample_data, tmp_path, monkeypatch
):
    val_step = BaseModel.val_step
    monkeypatch.setattr(
        BaseModel, "val_step", lambda *args: [*map(replace_with_ground_truth, val_step(*args))]
    )
    runner = launch.train(load_small_config(name, sample_data, tmp_path))

    [log] = tmp_path.glob("run/*/vis_data/scalars.json")
    training, evaluation = map(json.loads, log.read_text().splitlines())
    assert math.isfinite(training["loss"]) and training["loss"] > 0
    assert evaluation[metric] == pytest.approx(1 if "coco" in metric else 100)
    assert len(list(tmp_path.glob("run/best_*.pth"))) == 1
    # A parameter without a gradient would stop a run on several GPUs.
    updated = runner.optim_wrapper.optimizer.state
    assert [key for key, p in runner.model.named_parameters() if p not in updated] == []


@pytest.mark.parametrize("name", ["upernet_swin_t_ade20k", "sem_fpn_cswin_t_ade20k"])
def test_tta_averages_six_scales_and_their_flips(name, sample_data, tmp_path, monkeypatch):
    cfg = load_small_config(name, sample_data, tmp_path)
    cfg.test_dataloader.dataset.indices = 1
    model = launch.train(cfg).model
    backbone, views, predict = type(model.backbone), [], type(model).predict

    def predict_and_record(*args):
        [sample] = predict(*args)
        views.append((sample.seg_logits.data.softmax(0), sample.gt_sem_seg.data[0]))
        return [sample]

    monkeypatch.setattr(type(model), "predict", predict_and_record)
    from mmseg.models import SegTTAModel

    merged, merge = [], SegTTAModel.merge_preds
    monkeypatch.setattr(SegTTAModel, "merge_preds", lambda *a: merged.extend(merge(*a)) or merged)
    images, forward = [], backbone.forward
    monkeypatch.setattr(backbone, "forward", lambda self, x: images.append(x) or forward(self, x))

    metrics = run_test_command(tmp_path / f"run/{name}.py", tmp_path / "run/iter_1.pth", "--tta")

    heights = np.array([32, 48, 64, 80, 96, 112]).repeat(2)
    heights = -(-heights // 32) * 32 if "sem_fpn" in name else heights
    assert [image.shape[2] for image in images] == heights.tolist()
    assert (images[0] == images[1].flip(3)).all()
    labels, ground_truth = sum(view for view, _ in views).argmax(0), views[0][1]
    assert torch.equal(labels, merged[0].pred_sem_seg.data[0])
    accuracy = 100 * (labels == ground_truth)[ground_truth != 255].float().mean()
    assert metrics["aAcc"] == pytest.approx(float(accuracy), abs=0.01)


def test_released_swin_t_accuracy_matches_timm(sample_data, tmp_path):
    """timm's own model and preprocessing get 46 of these 50 images right."""
    load_shipped_config("cls_swin_t_in1k")
    metrics = run_test_command(
        "cls_swin_t_in1k",
        "hf://timm/swin_tiny_patch4_window7_224.ms_in1k",
        *("--work-dir", tmp_path, "--cfg-options", "test_dataloader.num_workers=0"),
        f"test_dataloader.dataset.data_root={sample_data / 'imagenet-sample'}",
        "test_dataloader.dataset.split=",
        "test_dataloader.dataset.ann_file=labels.txt",
    )
    assert metrics["accuracy/top1"] == pytest.approx(92)
