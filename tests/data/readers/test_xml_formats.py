"""The rules of CVAT and of the Pascal VOC devkit."""

import pytest

from mmwin.errors import MmwinError
from tests.utils.inspection import get_objects, inspect_instances, inspect_label_masks, write_files

CORNERS = 'xtl="4" ytl="4" xbr="40" ybr="40"'


def write_cvat_tasks(root, tasks="ab"):
    for task in tasks:
        names = [f"frame_{index:06}.png" for index in range(6)]
        images = (f'<image name="{name}"><box label="{task}" {CORNERS}/></image>' for name in names)
        files = {f"images/{name}": ord(task) * 10 + index for index, name in enumerate(names)}
        text = f"<annotations>{''.join(images)}</annotations>"
        write_files(root / task, files | {"annotations.xml": text})
    return root


def test_cvat_reader_does_not_substitute_another_task_frame(data_root):
    (write_cvat_tasks(data_root) / "b/images/frame_000003.png").unlink()
    summary = inspect_instances(data_root)
    objects = get_objects(summary)
    assert len(objects) == 11 and all(path[0] == name for path, [(name, _)] in objects.items())
    [[description]] = summary.dropped.values()
    assert "a/images/frame_000003.png" in description and "b/annotations.xml" in description


def test_cvat_reader_rejects_a_task_without_images(data_root):
    for file in write_cvat_tasks(data_root).glob("b/images/*"):
        file.unlink()
    with pytest.raises(MmwinError, match=r"a/annotations.xml and .*b/annotations.xml both"):
        inspect_instances(data_root)


def test_cvat_reader_includes_empty_frames_of_the_job(data_root):
    def format_track(*frames):
        boxes = (
            f'<box frame="{frame}" outside="{outside}" {CORNERS}/>' for frame, outside in frames
        )
        return f'<track label="a">{"".join(boxes)}</track>'

    meta = "<meta><job><start_frame>1</start_frame><stop_frame>8</stop_frame></job></meta>"
    tracks = format_track((2, 0), (3, 1)) + format_track((5, 0), (7, 0), (8, 1))
    files = {f"images/frame_{index:06}.PNG": index for index in range(10)}
    write_files(
        data_root, files | {"annotations.xml": f"<annotations>{meta}{tracks}</annotations>"}
    )
    objects = get_objects(inspect_instances(data_root))
    # Frame 6 lies between two keyframes, so it has an object that the file does not give.
    expected = {1: 0, 2: 1, 3: 0, 4: 0, 5: 1, 7: 1, 8: 0}
    assert {int(path[-10:-4]): len(boxes) for path, boxes in objects.items()} == expected


def test_cvat_reader_draws_by_z_order_and_then_file_order(data_root):
    shapes = "".join(
        f'<polygon label="{label}" z_order="{z}" points="0,0;{size},0;{size},9;0,9"/>'
        for label, z, size in [("top", 1, 10), ("covered", 0, 20), ("later", 0, 30)]
    )
    for index, split in enumerate(["train", "val"]):
        text = f'<annotations><image name="{index}.png">{shapes}</image></annotations>'
        write_files(data_root / split, {f"{index}.png": index, "annotations.xml": text})
    row = inspect_label_masks(data_root)[1]["1"][4]
    assert row[[5, 15, 25, 35]].tolist() == ["top", "later", "later", "background"]


@pytest.mark.parametrize(
    ("database", "corners"),
    [
        ("The VOC2007 Database", (1, 1, 64, 48)),
        ("roboflow.ai", (1, 1, 65, 49)),
        ("roboflow.ai", (0, 0, 64, 48)),
        ("Unknown", (0, 0, 64, 48)),
    ],
)
def test_voc_reader_uses_the_origin_of_the_source(data_root, database, corners):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners)
    text = (
        f"<annotation><source><database>{database}</database></source>"
        f"<object><name>a</name><bndbox>{box}</bndbox></object></annotation>"
    )
    files = {"train/0.png": 0, "train/0.xml": text, "val/1.png": 1, "val/1.xml": text}
    summary = inspect_instances(write_files(data_root, files))
    assert get_objects(summary)["val/1.png"] == [("a", [0, 0, 64, 48])]
