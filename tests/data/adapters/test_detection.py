"""COCO variants, checked against the pixels and against MMDetection's evaluator."""

import itertools
import unicodedata

import numpy as np
import pytest
from mmengine.registry import DATASETS
from PIL import Image

from mmwin.errors import MmwinError
from tests.utils import dataset_writers
from tests.utils.dataset_writers import (
    HEIGHT,
    NAMES,
    UNUSUAL_NAMES,
    WIDTH,
    write_coco_dataset,
    write_coco_images,
    write_json,
)
from tests.utils.reference_readers import (
    assert_objects_correct,
    evaluate_ground_truth,
    load_dataset,
)

mask_utils = pytest.importorskip("pycocotools.mask")
MASK_CONFIG, BOX_CONFIG = "mask_rcnn_swin_t_coco", "faster_rcnn_swin_t_coco"


def modify_entries(section, modify):
    def apply(contents, directory):
        for entry in contents[section]:
            modify(entry)

    return apply


def reorder_validation(contents, directory):
    if directory.name == "valid":
        contents["categories"].reverse()
        for category in contents["categories"]:
            category["id"] = 40 - 10 * category["id"]
        for annotation in contents["annotations"]:
            annotation["category_id"] = 40 - 10 * annotation["category_id"]


def strip_optional_fields(contents, directory):
    del contents["info"]
    for annotation in contents["annotations"]:
        del annotation["area"], annotation["iscrowd"], annotation["id"]
    for image in contents["images"]:
        del image["width"], image["height"]


def add_root_category(name):
    return lambda contents, directory: contents["categories"].insert(0, dict(id=0, name=name))


def convert_to_rle(annotation, compressed=False, **fields):
    encoded = mask_utils.frPyObjects(annotation["segmentation"], HEIGHT, WIDTH)[0]
    pixels = [0, *mask_utils.decode(encoded).ravel("F")]
    counts = [len(list(run)) for _, run in itertools.groupby(pixels)]
    counts[0] -= 1
    counts = encoded["counts"].decode() if compressed else counts
    annotation.update(segmentation=dict(size=[HEIGHT, WIDTH], counts=counts), **fields)


def convert_to_cvat_brush_masks(contents, directory):
    for annotation in contents["annotations"][::4]:
        convert_to_rle(annotation, iscrowd=1, attributes=dict(occluded=False))


def convert_ids_to_strings(contents, directory):
    for image in contents["images"]:
        image["id"] = f"frame-{image['id']}"
    for annotation in contents["annotations"]:
        annotation["image_id"] = f"frame-{annotation['image_id']}"
        annotation["category_id"] = str(annotation["category_id"])


def prefix_file_names(text):
    return modify_entries("images", lambda image: image.update(file_name=text + image["file_name"]))


def rotate_images(contents, directory):
    for index, image in enumerate(contents["images"]):
        (directory / image["file_name"]).unlink()
        image["file_name"] = f"{index}.JPG"
        dataset_writers.save_rotated_image(
            directory / image["file_name"], dataset_writers.create_image(index)
        )


def add_alpha(contents, directory):
    for file in directory.glob("*.png"):
        Image.open(file).convert("RGBA").save(file)


def add_accents_to_names(contents, directory):
    for image in contents["images"]:
        name = f"é{image['file_name']}"
        (directory / image["file_name"]).rename(directory / unicodedata.normalize("NFD", name))
        image["file_name"] = name.upper()


VALID_VARIANTS = {
    "other order and ids in validation": reorder_validation,
    "unused root category": add_root_category("objects"),
    "root category named like a class": add_root_category("blue"),
    "no info, area, iscrowd, id or size": strip_optional_fields,
    "area of 0": modify_entries("annotations", lambda annotation: annotation.update(area=0)),
    "no bbox": modify_entries("annotations", lambda annotation: annotation.pop("bbox")),
    "flat polygon": modify_entries(
        "annotations",
        lambda annotation: annotation.update(segmentation=annotation["segmentation"][0]),
    ),
    "RLE": modify_entries("annotations", convert_to_rle),
    "compressed RLE": modify_entries(
        "annotations", lambda annotation: convert_to_rle(annotation, compressed=True)
    ),
    "RLE all crowds": modify_entries(
        "annotations", lambda annotation: convert_to_rle(annotation, iscrowd=1)
    ),
    "CVAT's polygons and brush": convert_to_cvat_brush_masks,
    "ids as text": convert_ids_to_strings,
    "foreign absolute path": prefix_file_names("/home/someone/export/images/"),
    "backslashes": prefix_file_names("C:\\Users\\someone\\images\\"),
    "accents and case": add_accents_to_names,
    "EXIF rotation": rotate_images,
    "RGBA": add_alpha,
}


@pytest.mark.parametrize("modify", VALID_VARIANTS.values(), ids=VALID_VARIANTS)
def test_coco_variants_load_the_ground_truth(configure, data_root, modify):
    cfg = configure(MASK_CONFIG, write_coco_dataset(data_root, modify))
    assert_objects_correct(cfg)
    assert sorted(cfg.train_dataloader.dataset.metainfo.classes) == sorted(NAMES)


def test_saved_config_keeps_unusual_class_names(configure, data_root):
    cfg = configure(
        MASK_CONFIG,
        write_coco_dataset(data_root, names=UNUSUAL_NAMES, encoding="utf-8-sig"),
        reread=True,
    )
    assert_objects_correct(cfg, UNUSUAL_NAMES)


def test_rle_masks_enable_poly2mask(configure, data_root):
    options = {"train_dataloader.dataset.pipeline.1.poly2mask": False}
    assert_objects_correct(
        configure(MASK_CONFIG, write_coco_dataset(data_root, VALID_VARIANTS["RLE"]), options)
    )


def test_gray_images_load_as_rgb(configure, data_root):
    for file in write_coco_dataset(data_root).glob("*/*.png"):
        Image.open(file).convert("L").save(file)
    cfg = configure(MASK_CONFIG, data_root)
    assert load_dataset(cfg, "train")[0]["img"].shape == (HEIGHT, WIDTH, 3)
    assert evaluate_ground_truth(cfg)["segm_mAP"] == 1


def test_mask_config_rejects_boxes_and_names_a_box_config(configure, data_root):
    write_coco_dataset(
        data_root,
        modify_entries("annotations", lambda annotation: annotation.update(segmentation=[])),
    )
    with pytest.raises(MmwinError, match=rf"coco.json.*12 objects have no mask.*use {BOX_CONFIG}"):
        configure(MASK_CONFIG, data_root)
    assert_objects_correct(configure(BOX_CONFIG, data_root))


LAYOUTS = {
    "COCO": ("{}2017", "annotations/instances_{}2017.json"),
    "CVAT": ("images/{}", "annotations/instances_{}.json"),
    "annotations beside images": ("{}", "{}.json"),
    "one image directory": ("images", "{}.json"),
    "unpacked archive": ("train set v2/{}/images", "train set v2/{}/labels.json"),
}


@pytest.mark.parametrize(("images", "annotations"), LAYOUTS.values(), ids=LAYOUTS)
def test_coco_directory_layouts_are_read(configure, data_root, images, annotations):
    for split in ("train", "val"):
        write_json(
            data_root / annotations.format(split),
            write_coco_images(data_root / images.format(split)),
        )
    write_json(data_root / "notes.json", ["no annotations"])
    cfg = configure(MASK_CONFIG, data_root)
    assert_objects_correct(cfg)
    assert load_dataset(cfg, "val")[0]["img_path"] == str(
        data_root / images.format("val") / "0.png"
    )


def test_class_indices_follow_the_checkpoint(configure, data_root):
    cfg = configure(
        MASK_CONFIG,
        write_coco_dataset(data_root),
        trained=dict(classes=["blue", "other", "red", "green"]),
    )
    assert_objects_correct(cfg, splits=["test"])
    assert cfg.model.roi_head.mask_head.num_classes == 4


def test_cascade_heads_get_the_class_count(configure, data_root):
    head = configure(
        "cascade_mask_rcnn_swin_t_3x_coco", write_coco_dataset(data_root)
    ).model.roi_head
    assert [stage.num_classes for stage in [*head.bbox_head, head.mask_head]] == [3, 3, 3, 3]


@pytest.mark.parametrize("corruption", ["missing", "empty", "truncated"])
def test_invalid_image_is_skipped_and_reported(configure, data_root, capsys, corruption):
    file = write_coco_dataset(data_root) / "valid/2.png"
    contents = file.read_bytes()
    file.unlink()
    if corruption != "missing":
        file.write_bytes(b"" if corruption == "empty" else contents[:-40])
    cfg = configure(MASK_CONFIG, data_root)
    assert_objects_correct(cfg, objects=None)
    assert [sample["img_id"] for sample in load_dataset(cfg, "val")] == [0, 1, 3, 4, 5]
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "Dropped" in line]
    assert "val" in line and "2.png" in line and ("missing" in line) == (corruption == "missing")


@pytest.mark.parametrize("missing", ["b/1.png", "c/1.png", "b/7.png"])
def test_missing_image_is_not_resolved_by_file_name_alone(configure, data_root, missing):
    contents = write_coco_images(data_root / "train/a")
    for unlisted in ("train/b/0.png", "train/a/7.png"):
        dataset_writers.save_image(data_root / unlisted, dataset_writers.create_image(0))
    for image in contents["images"]:
        image["file_name"] = f"a/{image['file_name']}"
    contents["images"].append(dict(id=9, file_name=missing))
    write_json(data_root / "train.json", contents)
    write_json(data_root / "val.json", write_coco_images(data_root / "val"))
    cfg = configure(BOX_CONFIG, data_root, {"train_dataloader.dataset.filter_cfg": None})
    assert [sample["img_id"] for sample in load_dataset(cfg, "train")] == [0, 1, 2, 3, 4, 5]


def test_invalid_objects_are_counted(configure, data_root, capsys, tmp_path):
    def invalidate_boxes(contents, directory):
        contents["annotations"][0]["bbox"] = [500, 500, 10, 10]
        contents["annotations"][1]["bbox"] = [1, 1, 0, 10]

    assert_objects_correct(
        configure(BOX_CONFIG, write_coco_dataset(data_root, invalidate_boxes)), objects=10
    )
    output = capsys.readouterr().out
    assert "outside the image: annotation 0" in output
    assert "The val scores leave out what was dropped (objects: 2)." in output
    assert len((tmp_path / "work/mmwin_data/dropped.csv").read_text().splitlines()) == 1 + 4


def test_empty_and_small_images_are_kept_unless_filtered(configure, data_root):
    def add_empty_image(contents, directory):
        dataset_writers.save_image(directory / "empty.png", np.zeros((20, 20, 3), np.uint8))
        contents["images"].append(dict(id=99, file_name="empty.png"))

    assert (
        len(
            load_dataset(
                configure(BOX_CONFIG, write_coco_dataset(data_root, add_empty_image)), "train"
            )
        )
        == 7
    )
    filter_prefix = "train_dataloader.dataset.filter_cfg."
    assert (
        len(
            load_dataset(
                configure(BOX_CONFIG, data_root, {filter_prefix + "filter_empty_gt": True}), "train"
            )
        )
        == 6
    )
    with pytest.raises(MmwinError, match=r"7 of the train split's 7.*filter_cfg.min_size"):
        configure(BOX_CONFIG, data_root, {filter_prefix + "min_size": 99})


def test_rotated_box_becomes_its_bounding_box(configure, data_root):
    def rotate_box(annotation):
        x, y, width, height = annotation["bbox"]
        rotated_box = [x + (width - height) / 2, y + (height - width) / 2, height, width]
        annotation.update(bbox=rotated_box, segmentation=[], attributes=dict(rotation=90))

    sample = load_dataset(
        configure(
            BOX_CONFIG, write_coco_dataset(data_root, modify_entries("annotations", rotate_box))
        ),
        "val",
    )[0]
    assert sample["gt_bboxes"].tensor.tolist() == [[2, 4, 22, 34], [34, 8, 58, 24]]


def test_detection_limits_are_raised_for_crowded_images(configure, data_root):
    def add_many_objects(contents, directory):
        for x, y in itertools.product(range(0, 60, 3), range(0, 45, 3)):
            contents["annotations"].append(dict(image_id=0, category_id=1, bbox=[x, y, 2, 2]))

    cfg = configure(BOX_CONFIG, write_coco_dataset(data_root, add_many_objects))
    assert evaluate_ground_truth(cfg, metric=cfg.val_evaluator)["bbox_mAP"] == 1
    assert evaluate_ground_truth(cfg)["bbox_mAP"] < 0.8  # COCO's own limit of 100
    assert cfg.model.test_cfg.rcnn.max_per_img >= 302
    assert (
        min(cfg.model.test_cfg.rpn.max_per_img, cfg.model.train_cfg.rpn_proposal.max_per_img) > 1000
    )


def test_dataset_wrappers_are_kept(configure, data_root):
    dataset = configure(
        BOX_CONFIG, write_coco_dataset(data_root)
    ).train_dataloader.dataset.to_dict()
    short_pipeline_dataset = dict(dataset, pipeline=dataset["pipeline"][:2])
    balanced = dict(type="ClassBalancedDataset", oversample_thr=1, dataset=short_pipeline_dataset)
    parts = [dataset, dict(dataset, ann_file="b.json"), balanced]
    wrapped = dict(_delete_=True, type="ConcatDataset", datasets=parts)
    cfg = configure(BOX_CONFIG, data_root, {"train_dataloader.dataset": wrapped}, epochs=1)
    assert len(DATASETS.build(cfg.train_dataloader.dataset)) == 6 + 2 * 6


def modify_first_entry(section, **fields):
    return lambda contents, directory: contents[section][0].update(fields)


def rotate_images_but_not_labels(contents, directory):
    rotate_images(contents, directory)
    modify_first_entry("images", width=HEIGHT, height=WIDTH)(contents, directory)


def convert_to_corners(annotation):
    x, y, width, height = annotation["bbox"]
    annotation["bbox"] = [x, y, x + width, y + height]


def rename_validation_classes(contents, directory):
    for category in contents["categories"]:
        category["name"] += directory.name


INVALID_VARIANTS = {
    r"0.png is 64x48, but .*coco.json says 640x48. Use": modify_first_entry("images", width=640),
    r"0.JPG is 64x48.* says 48x64.*EXIF orientation 6.*exiftool": rotate_images_but_not_labels,
    r"6 of the val split's 6 images.*missing \(x0.png": prefix_file_names("x"),
    "nothing is labeled": lambda contents, directory: contents["annotations"].clear(),
    "nothing is labeled in the train": modify_entries(
        "annotations", lambda annotation: annotation.update(iscrowd=1)
    ),
    "annotation 0 has category_id 7.*1, 2, 3": modify_first_entry("annotations", category_id=7),
    "entry 0 of categories has no name": modify_first_entry("categories", name=" "),
    "two images have the id 1": modify_first_entry("images", id=1),
    "entry 0 of images has no file_name": modify_first_entry("images", file_name=None),
    "under a pixel": modify_entries(
        "annotations", lambda annotation: annotation.update(bbox=[0.1, 0.1, 0.5, 0.5])
    ),
    "seem to be corners": modify_entries("annotations", convert_to_corners),
    r"annotation 0 has size \[4, 4\]": modify_first_entry(
        "annotations", segmentation=dict(size=[4, 4], counts=[16])
    ),
    "matched by name": rename_validation_classes,
    "'Red', but the model learns 'red'": lambda contents, directory: contents["categories"][
        0
    ].update(name="Red" if directory.name == "valid" else "red"),
    "template": modify_first_entry("categories", name="{{$HOME:x}}"),
}


@pytest.mark.parametrize(
    ("message", "modify"), INVALID_VARIANTS.items(), ids=range(len(INVALID_VARIANTS))
)
def test_configure_rejects_invalid_annotations(configure, data_root, message, modify):
    with pytest.raises(MmwinError, match=message):
        configure(MASK_CONFIG, write_coco_dataset(data_root, modify))


def test_layout_errors_list_the_files(configure, data_root):
    with pytest.raises(MmwinError, match="is not a directory"):
        configure(MASK_CONFIG, data_root)
    contents = write_coco_images(data_root / "train")
    with pytest.raises(MmwinError, match=r"holds train/\*.png \(6\).*COCO JSON.*YOLO"):
        configure(MASK_CONFIG, data_root)
    write_json(data_root / "train.json", contents)
    write_json(data_root / "train_old.json", contents)
    with pytest.raises(MmwinError, match=r"several .* train split: train.json, train_old.json"):
        configure(MASK_CONFIG, data_root)
    (data_root / "train_old.json").write_text('{"images": [')
    with pytest.raises(MmwinError, match=r"train_old.json is not valid JSON.*line 1"):
        configure(MASK_CONFIG, data_root)


def test_coco_sample_matches_mmdet_dataset(configure, sample_data):
    cfg = configure(MASK_CONFIG, sample_data / "coco")
    assert evaluate_ground_truth(cfg)["segm_mAP"] == evaluate_ground_truth(cfg)["bbox_mAP"] == 1
    actual = load_dataset(cfg, "train")
    expected = DATASETS.build(
        dict(
            type="CocoDataset",
            ann_file=str(sample_data / "coco/annotations/instances_train2017.json"),
            data_prefix=dict(img=str(sample_data / "coco/train2017")),
        )
    )
    assert actual.metainfo["classes"] == list(expected.metainfo["classes"])
    assert len(actual) == len(expected)
    for index in range(len(expected)):
        np.testing.assert_equal(actual.get_data_info(index), expected.get_data_info(index))
