"""The choice of a table's columns, and the lists of MMPretrain and Food-101."""

import pytest

from mmwin.data.readers.class_table import read_class_tables
from mmwin.errors import MmwinError
from tests.utils.inspection import create_summary, write_files

IMAGE_IDS, NAMES = [3, 0, 5, 1, 4, 2], ("cat", "dog")


def read_classes(root):
    return {
        split: {image.stem: name for image, name in images}
        for split, images in read_class_tables(create_summary(root), False).items()
    }


def write_table(root, header, row):
    rows = [
        row.format(row=number, id=image_id, name=NAMES[image_id % 2], index=image_id % 2)
        for number, image_id in enumerate(IMAGE_IDS)
    ]
    files = {f"images/{image_id}.png": image_id for image_id in IMAGE_IDS}
    return write_files(root, files | {"train.csv": "\n".join([header, *rows])})


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("index,image_id,label", "{row},{id},{name}"),
        ("id,label", "{id}.0,{name}"),
        ("id,file,label", "{row},{id},{name}"),
        ("Unnamed: 0,id,breed", "{row},{id},{name}"),
        (",id,class id,class name", "{row},{id},{index},{name}"),
        ("id,name,label", "{id},{id}.png,{name}"),
    ],
)
def test_class_table_finds_the_image_column(data_root, header, row):
    expected = {str(image_id): NAMES[image_id % 2] for image_id in IMAGE_IDS}
    assert read_classes(write_table(data_root, header, row)) == dict(train=expected)


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("id,number,label", "{row},{id},{name}", "'id' and 'number' both name images.*'image'"),
        ("image,label,category", "{id},{name},x{row}", "'label' and 'category' give different"),
        ("image,label,split", "{id},{name},holdout", "'split' has the value 'holdout'"),
        ("image,label,split,set", "{id},{name},val,train", "'split' and 'set' give different"),
    ],
)
def test_class_table_rejects_ambiguous_columns(data_root, header, row, message):
    with pytest.raises(MmwinError, match=message):
        read_classes(write_table(data_root, header, row))


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"train/0.png": 0, "train/1.png": 1, "meta/train.txt": "0.png 0\n1.png 1"}, "01"),
        (
            {"train/0.png": 0, "train/1.png": 1, "meta/train.txt": "0.png 0\n1.png 1"}
            | {"meta/classes.txt": "cat\ndog"},
            NAMES,
        ),
        ({"train/cat/0.png": 0, "train/dog/1.png": 1}, NAMES),
        (
            {"train/b/0.png": 0, "train/a/1.png": 1, "meta/train.txt": "b/0.png 0\na/1.png 1"},
            "ba",
        ),
    ],
)
def test_class_lists_name_the_indices(data_root, files, names):
    write_files(data_root, files | {"val/0.png": 2, "meta/val.txt": "0.png\t1\r\n"})
    expected = dict(train=dict(zip("01", names, strict=True)), val={"0": names[1]})
    assert read_classes(data_root) == expected


def test_class_lists_split_class_directories(data_root):
    files = {f"images/{NAMES[index % 2]}/{index}.png": index for index in range(3)}
    write_files(data_root, files | {"meta/train.txt": "cat/0\ndog/1", "meta/test.txt": "cat/2"})
    assert read_classes(data_root) == dict(train={"0": "cat", "1": "dog"}, test={"2": "cat"})
