"""The hold-out's size, its exclusion of trained images, and its handling of videos."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from mmwin.checkpoints import read_checkpoint_metadata
from mmwin.cli import main
from mmwin.data.inspection.holdout import (
    VERSION,
    VERSION_KEY,
    get_fingerprints,
    get_trained_fingerprints,
    split_holdout,
)
from mmwin.data.inspection.image_header import ImageInfo, compute_digest
from mmwin.data.inspection.instances import InstanceLabels
from mmwin.data.inspection.summary import Sample
from mmwin.data.readers.base import VideoFrame
from tests.utils.dataset_writers import (
    create_image,
    save_image,
    write_coco_images,
    write_json,
    write_two_class_images,
)
from tests.utils.reference_readers import load_dataset, load_dataset_meta, load_image_bytes
from tests.utils.small_runs import CLASSIFIER_CONFIG

CONFIG = "cls_swin_t_in1k"
DETECTOR_CONFIG = "faster_rcnn_swin_t_coco"


def make_sample(index, names=("a",), frame=None):
    info = ImageInfo((8, 8), compute_digest(b"%d" % index))
    return Sample(Path(f"{index}.png"), info, list(names), InstanceLabels(index, [], frame))


def split_samples(samples, trained=(), version=VERSION):
    metainfo = dict(fingerprints=list(get_fingerprints(trained)))
    metainfo |= {VERSION_KEY: version} if version else {}
    return split_holdout(SimpleNamespace(resumed_meta=metainfo, splits={}, score_notes=[]), samples)


def get_image_indices(samples):
    return sorted(int(sample.image.stem) for sample in samples)


def get_validation_indices(cfg):
    paths = [Path(sample["img_path"]) for sample in load_dataset(cfg, "val")]
    return sorted(int(path.stem.removeprefix("frame_")) for path in paths)


@pytest.mark.parametrize("class_count", [0, 1, 3, 10])
@pytest.mark.parametrize("split_index", [0, 1])
def test_split_holdout_takes_a_fifth_of_a_previous_split(class_count, split_index):
    samples = [make_sample(n, [str(n % class_count)] if class_count else []) for n in range(400)]
    samples = split_samples(samples)[split_index]
    train, validation = split_samples(samples)
    assert 0.15 <= len(validation) / len(samples) <= 0.25
    assert {n for s in train for n in s.class_names} == {n for s in samples for n in s.class_names}
    assert split_samples(samples, trained=train) == (train, validation)


def test_split_holdout_counts_duplicates():
    distinct = [make_sample(index) for index in range(40)]
    samples = distinct + split_samples(distinct)[1][:1] * 30
    train, validation = split_samples(samples)
    assert 0.15 <= len(validation) / 70 <= 0.25
    assert not get_fingerprints(train) & get_fingerprints(validation)


def test_split_holdout_is_stable_when_an_image_is_added():
    samples = split_samples([make_sample(index) for index in range(500)])[1]
    previous = set(get_image_indices(split_samples(samples[:20])[1]))
    for count in range(21, len(samples)):
        current = set(get_image_indices(split_samples(samples[:count])[1]))
        assert len(current ^ previous) <= 2
        previous = current


def test_split_holdout_replaces_trained_images():
    samples = [make_sample(index) for index in range(100)]
    trained = split_samples(samples)[1] + samples[:40]
    validation = split_samples(samples, trained)[1]
    assert 15 <= len(validation) <= 25 and not get_fingerprints(validation) & get_fingerprints(
        trained
    )
    assert split_samples(samples, trained=samples) == split_samples(samples)


def test_split_holdout_keeps_version_0_2_split():
    samples = split_samples([make_sample(index) for index in range(200)])[1]
    trained = [max(samples, key=lambda sample: compute_digest(sample.info.fingerprint.encode()))]
    assert split_samples(samples, trained, version=None)[0] == trained


def test_split_holdout_range_avoids_trained_frames_and_rare_classes():
    frames = [make_sample(n, "ab" if n > 45 else "a", VideoFrame("v", n)) for n in range(50)]
    assert get_image_indices(split_samples(frames)[1]) == [*range(10)]
    assert get_image_indices(split_samples(frames, frames[:5] + frames[15:])[1]) == [*range(5, 15)]


def test_split_holdout_does_not_divide_short_videos():
    frames = [make_sample(index, frame=VideoFrame(str(index // 3))) for index in range(90)]
    indices = get_image_indices(split_samples(frames)[1])
    assert 14 <= len(indices) <= 22 and len({index // 3 for index in indices}) * 3 == len(indices)


@pytest.mark.parametrize("has_video_ids", [True, False])
def test_fit_config_holds_out_a_range_of_each_coco_video(configure, data_root, has_video_ids):
    dataset = write_coco_images(data_root, 20)
    if has_video_ids:
        for image in dataset["images"]:
            image.update(video_id=image["id"] % 2, frame_id=100 - image["id"])
    else:
        dataset["annotations"][0]["attributes"] = dict(track_id=0)
    write_json(data_root / "annotations.json", dataset)
    expected = [0, 1, 2, 3] if has_video_ids else [16, 17, 18, 19]
    assert get_validation_indices(configure(DETECTOR_CONFIG, data_root)) == expected


@pytest.mark.parametrize("layout", ["cvat_tracks", "cvat_images", "voc_tracks"])
def test_fit_config_holds_out_a_range_of_an_xml_video(configure, data_root, layout):
    corners, elements = 'xtl="2" ytl="4" xbr="22" ybr="34"', []
    for index in range(15):
        path = save_image(data_root / f"frame_{index:06}.png", create_image(index))
        if layout == "voc_tracks":
            box = "<xmin>2</xmin><ymin>4</ymin><xmax>22</xmax><ymax>34</ymax>"
            element = f"<object><name>a</name><trackid>0</trackid><bndbox>{box}</bndbox></object>"
            path.with_suffix(".xml").write_text(f"<annotation>{element}</annotation>")
        elif layout == "cvat_tracks":
            elements.append(f'<track label="a"><box frame="{index}" {corners}/></track>')
        else:
            box = f'<box label="a" {corners}/>'
            elements.append(f'<image id="{index}" name="{path.stem}">{box}</image>')
    if elements:
        meta = "<meta><task><mode>interpolation</mode></task></meta>" * (layout == "cvat_images")
        text = f"<annotations>{meta}{''.join(reversed(elements))}</annotations>"
        (data_root / "annotations.xml").write_text(text)
    assert get_validation_indices(configure(DETECTOR_CONFIG, data_root)) == [12, 13, 14]


@pytest.mark.parametrize("key", ["load_from", "model.backbone.init_cfg.checkpoint"])
def test_fit_config_inherits_fingerprints_transitively(configure, tmp_path, key):
    options, trained = {}, set()
    for index in range(2):
        data = write_two_class_images(tmp_path / f"data{index}", range(20 * index, 20 * index + 20))
        cfg = configure(CONFIG, data, options)
        trained |= load_image_bytes(cfg, "train")
        path = str(tmp_path / f"{index}.pth")
        torch.save(
            dict(state_dict=dict(w=torch.ones(1)), meta=dict(dataset_meta=load_dataset_meta(cfg))),
            path,
        )
        options = {"model.backbone.init_cfg.type": "Pretrained"} if key != "load_from" else {}
        options[key] = path
    data = write_two_class_images(tmp_path / "all", range(40))
    validation = load_image_bytes(configure(CONFIG, data, options), "val")
    assert len(validation) >= 6 and not validation & trained
    tested = load_image_bytes(configure(CONFIG, data, trained=load_dataset_meta(cfg)), "test")
    assert len(tested) == 40 - len(trained) and not tested & trained


@pytest.mark.slow
def test_train_without_data_keeps_initial_fingerprints(tmp_path, monkeypatch):
    pytest.importorskip("mmpretrain")
    monkeypatch.chdir(tmp_path)
    Path("classifier.py").write_text(CLASSIFIER_CONFIG)
    for name, indices in dict(first=range(10), second=range(10, 20)).items():
        data_root = write_two_class_images(Path(f"{name}_data"), indices)
        arguments = f"--data {data_root} --work-dir {name} --epochs 1"
        main(f"train classifier.py {arguments} --pretrained none".split())
    main(
        ["train", "second/classifier.py", "--work-dir", "third", "--load-from", "first/epoch_1.pth"]
    )
    first, second, third = (
        get_trained_fingerprints(read_checkpoint_metadata(f"{name}/epoch_1.pth").dataset_meta)
        for name in ("first", "second", "third")
    )
    assert first and second and third == first | second
