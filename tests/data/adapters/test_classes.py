"""`metainfo.classes` selects and orders the classes, and the per-class settings follow."""

import json
from pathlib import Path

import pytest

from mmwin.errors import MmwinError
from tests.utils.dataset_writers import write_class_dataset, write_coco_dataset, write_mask_dataset

pytestmark = pytest.mark.slow
CLASSES_KEY = "train_dataloader.dataset.metainfo.classes"
DETECTOR = """_base_ = "mmwin::swin/faster_rcnn_swin_t_coco.py"
train_dataloader = dict(dataset=dict(metainfo=dict(classes=("red", "green", "blue"))))
loss = dict(class_weight=[1, 8, 3, 0.5])
model = dict(roi_head=dict(bbox_head=dict(num_classes=3, loss_cls=loss)))
"""


def read_manifest(cfg, split="train"):
    return json.loads(Path(cfg[f"{split}_dataloader"].dataset.ann_file).read_text())


def test_detector_weights_follow_selected_classes(configure, data_root, tmp_path):
    (tmp_path / "user.py").write_text(DETECTOR)
    options = {CLASSES_KEY: ["blue", "green"]}
    cfg = configure(tmp_path / "user.py", write_coco_dataset(data_root), options)
    head, manifest = cfg.model.roi_head.bbox_head, read_manifest(cfg)
    assert (head.num_classes, head.loss_cls.class_weight) == (2, [3, 8, 0.5])
    assert [category["name"] for category in manifest["categories"]] == ["blue", "green"]
    assert len(manifest["annotations"]) == 8


def test_classifier_tests_on_its_selected_classes(configure, data_root):
    cfg = configure(
        "cls_swin_t_in1k", write_class_dataset(data_root), {CLASSES_KEY: ["red", "blue"]}
    )
    trained = dict(cfg.train_dataloader.dataset.metainfo, fingerprints=[])
    tested = configure("cls_swin_t_in1k", data_root, trained=trained)
    for manifest in (read_manifest(cfg), read_manifest(tested, "test")):
        labels = {
            Path(row["img_path"]).parent.name: row["gt_label"] for row in manifest["data_list"]
        }
        assert labels == dict(red=0, blue=1)


def test_segmentor_ignores_the_pixels_of_other_classes(configure, data_root):
    options = {CLASSES_KEY: ["green", "ground"]}
    cfg = configure("upernet_swin_t_ade20k", write_mask_dataset(data_root), options)
    assert dict(cfg.train_dataloader.dataset.pipeline[1].classes) == {
        0: 1,
        1: 255,
        2: 0,
        3: 255,
        255: 255,
    }


def test_unknown_class_stops_unless_the_config_names_its_own_dataset(
    configure, data_root, tmp_path
):
    write_coco_dataset(data_root, names=("red", "cat", "dog"))
    (tmp_path / "user.py").write_text(DETECTOR)
    with pytest.raises(MmwinError, match=rf"{CLASSES_KEY} in \S+user.py has green, blue"):
        configure(tmp_path / "user.py", data_root)
    (tmp_path / "other.py").write_text(
        DETECTOR.replace("dict(metainfo", "dict(data_root='a', metainfo")
    )
    cfg = configure(tmp_path / "other.py", data_root)
    assert cfg.train_dataloader.dataset.metainfo.classes == ["red", "cat", "dog"]


def test_saved_config_trains_on_another_dataset(configure, data_root, tmp_path):
    write_class_dataset(tmp_path / "first", names=("red", "green"))
    configure("cls_swin_t_in1k", tmp_path / "first", reread=True)
    cfg = configure(tmp_path / "saved.py", write_class_dataset(data_root), epochs=3)
    assert (cfg.model.head.num_classes, cfg.train_cfg.max_epochs) == (3, 3)


def test_two_stage_detector_has_enough_tokens_for_its_queries(configure, data_root):
    cfg = configure("dino_swin_t_coco", write_coco_dataset(data_root))
    smallest_side = min(map(min, cfg.train_dataloader.dataset.pipeline[3].transforms[0][0].scales))
    token_count = sum((smallest_side / stride) ** 2 for stride in (8, 16, 32, 64))
    assert cfg.model.num_queries == 900 <= token_count < 1000
    with pytest.raises(MmwinError, match=r"model\.num_queries is 900"):
        configure("dino_swin_t_coco", data_root, {"model.num_queries": 900}, image_size=64)
