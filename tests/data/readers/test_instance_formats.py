"""The box and polygon readers, on the same images annotated in each format."""

import base64
import json

import cv2
import numpy as np
import pytest

from mmwin.data.readers.annotations import decode_mask_patch
from mmwin.errors import MmwinError
from tests.utils.dataset_writers import (
    HEIGHT,
    NAMES,
    WIDTH,
    create_image,
    get_boxes,
    save_image,
    write_coco_dataset,
)
from tests.utils.reference_readers import (
    assert_masks_correct,
    assert_objects_correct,
    evaluate_ground_truth,
    load_dataset,
)

coco_masks = pytest.importorskip("pycocotools.mask")
MASK_CONFIG, BOX_CONFIG, SEGMENTATION_CONFIG = (
    "mask_rcnn_swin_t_coco",
    "faster_rcnn_swin_t_coco",
    "upernet_swin_t_ade20k",
)
SPLITS = dict(train=range(6), val=range(6, 12))


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def get_corners(x, y, width, height):
    return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]


def write_labeled_images(data_root, images, labels, format_labels):
    """Write each split's images, and the label files that `format_labels` generates."""
    for split, indices in SPLITS.items():
        for index in indices:
            save_image(data_root / images.format(split=split, index=index), create_image(index))
            write_text(
                data_root / labels.format(split=split, index=index), format_labels(get_boxes(index))
            )
    return data_root


def write_split_lists(directory, line):
    for split, indices in SPLITS.items():
        write_text(directory / f"{split}.txt", "\r\n".join(map(line.format, indices)))


def format_yolo_boxes(objects):
    return "\n".join(
        f"{class_index} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}"
        for class_index, x, y, w, h in objects
    )


def format_yolo_polygons(objects):
    return "\ufeff" + "\r\n".join(
        f"{class_index} " + " ".join(f"{x / WIDTH} {y / HEIGHT}" for x, y in get_corners(*box))
        for class_index, *box in objects
    )


def write_ultralytics(data_root, format_labels=format_yolo_boxes):
    write_text(
        data_root / "data.yaml",
        "train: ../train/images\nval: ../valid/images\nnames: [red, green, blue]",
    )
    return write_labeled_images(
        data_root, "{split}/images/{index}.png", "{split}/labels/{index}.txt", format_labels
    )


def write_yaml_defined_splits(data_root):
    write_labeled_images(
        data_root, "images/{split}/{index}.png", "labels/{split}/{index}.txt", format_yolo_boxes
    )
    for subdirectory in ("images", "labels"):
        (data_root / subdirectory / "train").rename(data_root / subdirectory / "june")
        (data_root / subdirectory / "val").rename(data_root / subdirectory / "july")
    names = "names:\n  2: blue\n  0: red\n  1: green"
    write_text(
        data_root / "farm.yml", f"path: /elsewhere\ntrain: images/june\nval: [images/july]\n{names}"
    )


def write_darknet(data_root):
    write_labeled_images(data_root, "obj/{index}.png", "obj/{index}.txt", format_yolo_boxes)
    write_text(data_root / "obj.names", "\n".join(NAMES))
    write_split_lists(data_root, "data/obj/{}.png")


def write_labelimg(data_root):
    write_labeled_images(data_root, "{split}/{index}.png", "{split}/{index}.txt", format_yolo_boxes)
    for split in SPLITS:
        write_text(data_root / split / "classes.txt", "\n".join(NAMES))


def format_voc_boxes(objects, extra_xml=""):
    entries = (
        f"<object><name> {NAMES[class_index]} </name><difficult>0</difficult><bndbox>"
        f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}.0</ymax>"
        "</bndbox></object>"
        for class_index, x, y, w, h in objects
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation verified='yes'>{size}{''.join(entries)}{extra_xml}</annotation>"


def write_pascal_voc(data_root, format_labels=format_voc_boxes):
    write_labeled_images(
        data_root, "JPEGImages/{index}.png", "Annotations/{index}.xml", format_labels
    )
    save_image(data_root / "SegmentationClass/0.png", create_image(1))
    write_split_lists(data_root / "ImageSets/Main", "{}")
    write_text(data_root / "ImageSets/Main/train_val.txt", "0 -1")
    write_text(data_root / "ImageSets/Segmentation/val.txt", "0")
    return data_root


def write_flat_xml_directory(data_root):
    write_labeled_images(
        data_root, "images/{split}/{index}.png", "xml/{index}.xml", format_voc_boxes
    )


def write_labelme(data_root):
    def format_shapes(objects):
        (class_index, x, y, width, height), (second_class_index, *box) = objects
        halves = [get_corners(x, y, width, 10), get_corners(x, y + 10, width, height - 10)]
        shapes = [dict(label=NAMES[class_index], points=half, group_id=1) for half in halves]
        patch = base64.b64encode(cv2.imencode(".png", np.full(box[:1:-1], 255, np.uint8))[1])
        shape_fields = (
            dict(shape_type="mask", mask=patch.decode())
            if class_index
            else dict(shape_type="rectangle")
        )
        shapes.append(
            dict(label=NAMES[second_class_index], points=get_corners(*box)[::2], **shape_fields)
        )
        shapes.append(dict(label="red", points=[[1, 1]], shape_type="point"))
        return json.dumps(dict(shapes=shapes, imageWidth=WIDTH, imageHeight=HEIGHT))

    write_labeled_images(data_root, "{split}/{index}.png", "{split}/{index}.json", format_shapes)


def write_roboflow_voc_polygons(data_root):
    def format_polygons(objects):
        entries = ""
        for class_index, *box in objects:
            points = enumerate(get_corners(*box), 1)
            points = "".join(f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in points)
            entries += (
                f"<object><name>{NAMES[class_index]}</name><polygon>{points}</polygon></object>"
            )
        return f'<annotation xmlns="urn:voc">{entries}</annotation>'

    write_labeled_images(data_root, "{split}/{index}.png", "{split}/{index}.xml", format_polygons)


def format_cvat_shapes(objects):
    (class_index, *box), (second_class_index, x, y, width, height) = objects
    points = ";".join(f"{x},{y}" for x, y in get_corners(*box))
    bounds = f'left="{x}" top="{y - 1}" width="{width}" height="{height + 1}"'
    return (
        f'<polygon label="{NAMES[class_index]}" points="{points}"/><tag label="red"/>'
        f'<mask label="{NAMES[second_class_index]}" rle="{width}, {width * height}" {bounds}/>'
    )


def write_cvat_project(data_root):
    images = ""
    for split, indices in SPLITS.items():
        for position, index in enumerate(indices):
            save_image(data_root / f"images/{split.title()}/{position}.png", create_image(index))
            shapes = format_cvat_shapes(get_boxes(index))
            images += f'<image name="{position}.png" subset="{split.title()}">{shapes}</image>'
    write_text(data_root / "annotations.xml", f"<annotations>{images}</annotations>")


def write_cvat_video(data_root):
    for split, indices in SPLITS.items():
        tracks = ""
        for frame, index in enumerate(indices):
            save_image(data_root / f"{split}/images/frame_{frame:06}.PNG", create_image(index))
            for class_index, x, y, w, h in get_boxes(index):
                box = f'xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"'
                tracks += (
                    f'<track label="{NAMES[class_index]}"><box frame="{frame}" outside="0" {box}/>'
                )
                tracks += f'<box frame="{frame + 1}" outside="1" {box}/></track>'
        write_text(data_root / split / "annotations.xml", f"<annotations>{tracks}</annotations>")


def write_yolo_polygons(data_root):
    write_ultralytics(data_root, format_yolo_polygons)


@pytest.mark.parametrize(
    "write_dataset",
    [
        write_ultralytics,
        write_yaml_defined_splits,
        write_darknet,
        write_labelimg,
        write_pascal_voc,
        write_flat_xml_directory,
        write_cvat_video,
    ],
)
def test_reader_loads_boxes(configure, data_root, write_dataset):
    write_dataset(data_root)
    cfg = configure(BOX_CONFIG, data_root)
    assert_objects_correct(cfg)
    for sample, index in zip(load_dataset(cfg, "train"), SPLITS["train"], strict=True):
        expected = [[x, y, x + width, y + height] for _, x, y, width, height in get_boxes(index)]
        assert sample["gt_bboxes"].tensor.tolist() == expected


@pytest.mark.parametrize(
    "write_dataset",
    [
        write_yolo_polygons,
        write_labelme,
        write_roboflow_voc_polygons,
        write_cvat_project,
        write_coco_dataset,
    ],
)
def test_reader_loads_polygons_as_instances_and_semantic_masks(configure, data_root, write_dataset):
    write_dataset(data_root)
    assert_objects_correct(configure(MASK_CONFIG, data_root))
    assert_masks_correct(configure(SEGMENTATION_CONFIG, data_root), ["background", *NAMES])


def write_cvat_ellipse(data_root, split):
    shape = '<ellipse label="red" cx="30" cy="24" rx="22" ry="8" rotation="30"/>'
    image = f'<image name="a.png">{shape}</image>'
    write_text(data_root / split / "annotations.xml", f"<annotations>{image}</annotations>")
    return (22, 8), 30


def write_labelme_circle(data_root, split):
    shape = dict(label="red", shape_type="circle", points=[[30, 24], [39, 36]])
    write_text(data_root / split / "a.json", json.dumps(dict(shapes=[shape])))
    return (15, 15), 0


@pytest.mark.parametrize("write_dataset", [write_cvat_ellipse, write_labelme_circle])
def test_reader_rotates_ellipses_clockwise_like_opencv(configure, data_root, write_dataset):
    for index, split in enumerate(SPLITS):
        save_image(data_root / split / "a.png", create_image(index))
        radii, degrees = write_dataset(data_root, split)
    [actual] = load_dataset(configure(MASK_CONFIG, data_root), "val")[0]["gt_masks"].to_ndarray()
    supersampled = np.zeros((10 * HEIGHT, 10 * WIDTH), np.uint8)
    cv2.ellipse(
        supersampled, (300, 240), np.multiply(radii, 10).tolist(), degrees, 0, 360, 1, cv2.FILLED
    )
    expected = supersampled[5::10, 5::10]
    assert (actual & expected).sum() / (actual | expected).sum() > 0.95


def test_path_resolver_prefers_image_nearest_to_annotations(configure, data_root):
    write_coco_dataset(data_root)
    for index in range(6):
        save_image(data_root / f"train/thumbnails/{index}.png", create_image(index + 1))
    assert_objects_correct(configure(BOX_CONFIG, data_root))


def test_yolo_reader_treats_missing_label_file_as_empty(configure, data_root):
    save_image(write_ultralytics(data_root) / "train/images/empty.png", create_image(50) * 0)
    save_image(data_root / "runs/plot.png", create_image(51))
    save_image(data_root / "test/images/x.png", create_image(52))
    write_text(data_root / "test/labels/x.txt", "")
    assert [
        len(s["instances"]) for s in load_dataset(configure(BOX_CONFIG, data_root), "train")
    ] == [2] * 6 + [0]


def test_decode_mask_patch_matches_pycocotools():
    generator = np.random.default_rng(0)
    for _ in range(100):
        polygons = generator.uniform(0, 50, 2) + generator.uniform(0, 30, (2, 5, 2))
        polygons = polygons.reshape(2, -1).tolist()
        left, top, patch = decode_mask_patch(polygons, (WIDTH, HEIGHT))
        actual = np.zeros((HEIGHT, WIDTH), np.uint8)
        actual[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
        expected = coco_masks.decode(
            coco_masks.merge(coco_masks.frPyObjects(polygons, HEIGHT, WIDTH))
        )
        np.testing.assert_array_equal(actual, expected)


def test_yolo_reader_keeps_class_names_as_strings(configure, data_root):
    write_text(write_ultralytics(data_root) / "data.yaml", "names: [no, 007, 1e3]")
    assert_objects_correct(configure(BOX_CONFIG, data_root), ["no", "007", "1e3"])


def test_voc_reader_handles_difficult_rotated_and_unlabeled(configure, data_root):
    extra_xml = (
        "<object><name>red</name><difficult>1</difficult><robndbox><cx>30</cx><cy>20</cy>"
        "<w>20</w><h>4</h><angle>1.5707963</angle></robndbox></object>"
    )
    save_image(
        write_pascal_voc(data_root, lambda objects: format_voc_boxes(objects, extra_xml))
        / "JPEGImages/x.png",
        create_image(50),
    )
    dataset = load_dataset(configure(BOX_CONFIG, data_root), "train")
    assert len(dataset) == 6
    assert dataset[0]["instances"][2] == dict(bbox=[28, 10, 32, 30], bbox_label=2, ignore_flag=1)


@pytest.mark.parametrize(
    ("write_dataset", "file", "text", "message"),
    [
        (
            write_ultralytics,
            "val/labels/6.txt",
            "3 .5 .5 .1 .1",
            r"6.txt, line 1: there is no class 3",
        ),
        (write_ultralytics, "val/labels/6.txt", "0 30 20 9 9\n" * 9, "not fractions of the image"),
        (
            write_ultralytics,
            "val/labels/6.txt",
            "0 0,5 0,5 0,1 0,1\n" * 9,
            "line 1 in val/labels/6.txt",
        ),
        (write_ultralytics, "data.yaml", "names: [a", r"data.yaml is not valid YAML"),
        (write_labelimg, "classes.txt", "blue\ngreen\nred", "list different classes"),
        (write_pascal_voc, "Annotations/3.xml", "<annotation>", r"3.xml is not valid XML"),
        (
            write_pascal_voc,
            "Annotations/3.xml",
            format_voc_boxes([]).replace("64", "640"),
            "says 640x48",
        ),
    ],
)
def test_reader_rejects_invalid_files(configure, data_root, write_dataset, file, text, message):
    write_dataset(data_root)
    write_text(data_root / file, text)
    with pytest.raises(MmwinError, match=message):
        configure(BOX_CONFIG, data_root)


@pytest.mark.parametrize(
    ("config", "directory", "counts"),
    [
        (BOX_CONFIG, "bccd", dict(RBC=805, WBC=71, Platelets=69)),
        (BOX_CONFIG, "exports/roboflow-yolo", dict(label_0=1, label_1=1)),
        (BOX_CONFIG, "exports/roboflow-voc", dict(label_0=1, label_1=1)),
        (BOX_CONFIG, "exports/darknet", dict(label_2=1, label_4=1)),
        (BOX_CONFIG, "exports/voc", dict(cat=1, person=1)),
        (BOX_CONFIG, "exports/cvat-xml/export_project", dict(label1=2)),
        (BOX_CONFIG, "exports/cvat-xml/export_task", dict(label1=1)),
        (MASK_CONFIG, "exports/labelme", dict(person=6, bottle=1, bus=2, car=1, chair=1, sofa=1)),
    ],
)
def test_reader_ground_truth_of_real_exports_has_map_1(
    configure, sample_data, config, directory, counts
):
    cfg = configure(config, sample_data / directory, trained=dict(classes=[*counts]))
    instances = [
        o for s in load_dataset(cfg, "test") for o in s["instances"] if not o["ignore_flag"]
    ]
    assert np.bincount([o["bbox_label"] for o in instances]).tolist() == [*counts.values()]
    metrics = evaluate_ground_truth(cfg, "test")
    assert metrics["bbox_mAP"] == metrics.get("segm_mAP", 1) == 1
