import copy
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import init_default_scope
from PIL import Image

from mmwin.checkpoints import read_checkpoint
from mmwin.cli import main
from mmwin.config.utils import get_dataset_config
from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.images import read_image, write_png
from mmwin.predict import Predictor
from mmwin.utils import device
from mmwin.visualization.canvas import Canvas
from tests.utils.prediction_outputs import list_output_files, read_predictions


def run_test_step(create_checkpoint, model_type, image_path):
    """Return the prediction of the OpenMMLab library's test loop."""
    _, cfg, model = create_checkpoint(model_type)
    init_default_scope(cfg.default_scope)
    transforms = [
        transform
        for transform in get_dataset_config(cfg.test_dataloader)["pipeline"]
        if transform.type != "LoadAnnotations"
    ]
    with torch.no_grad():
        return model.test_step(
            pseudo_collate([Compose(transforms)(dict(img_path=str(image_path)))])
        )[0]


def test_detections_match_mmdet_and_load_as_coco(create_checkpoint, image_path, monkeypatch):
    # The default depends on a timing, and oneDNN rounds differently from the expected model's MKL.
    monkeypatch.setattr("mmwin.ops.autotune.select_matmul_library", lambda: "mkl")
    checkpoint = create_checkpoint("detector")[0]
    from pycocotools.coco import COCO

    expected = run_test_step(create_checkpoint, "detector", image_path).pred_instances
    threshold = expected.scores[3:5].mean().item()
    main(["predict", checkpoint, "photos", "--score-thr", threshold])
    assert list_output_files("predictions") == ["pictures/a.jpg", "predictions.json"]
    coco = COCO("predictions/predictions.json")
    assert coco.imgs[1] == dict(id=1, file_name="photos/a.png", width=110, height=75)
    assert len(coco.anns) == 4
    for annotation, instance in zip(coco.anns.values(), expected[:4], strict=True):
        left, top, width, height = annotation["bbox"]
        np.testing.assert_allclose(
            [[left, top, left + width, top + height]], instance.bboxes, atol=0.02
        )
        np.testing.assert_array_equal(coco.annToMask(annotation), instance.masks[0])
        assert annotation["score"] == pytest.approx(instance.scores.item())
        name = ["cat", 'the "big", red', "собака"][instance.labels.item()]
        assert coco.cats[annotation["category_id"]]["name"] == annotation["category_name"] == name


def test_run_lists_and_draws_image_without_detections(create_checkpoint, image_path):
    Predictor(create_checkpoint("detector")[0], score_thr=1).run(image_path)
    results = json.loads(Path("predictions/predictions.json").read_text())
    assert (len(results["images"]), results["annotations"]) == (1, [])
    assert Image.open("predictions/pictures/a.jpg").size == (384, 262)


def test_label_images_match_mmseg(create_checkpoint, image_path):
    sample = run_test_step(create_checkpoint, "segmentor", image_path)
    expected = sample.pred_sem_seg.data[0]
    assert len(expected.unique()) > 1
    predictor = Predictor(create_checkpoint("segmentor")[0])
    assert torch.equal(predictor(image_path).data_sample.pred_sem_seg.data[0], expected)
    torch.testing.assert_close(
        predictor(image_path).data_sample.seg_logits.data, sample.seg_logits.data
    )
    predictor.run(image_path, pictures=False)
    assert list_output_files("predictions") == ["labels/a.png", "predictions.json"]
    np.testing.assert_array_equal(Image.open("predictions/labels/a.png"), expected)
    results = json.loads(Path("predictions/predictions.json").read_text())
    assert results["categories"][0] == dict(id=0, name="cat")


def test_run_ranks_classes_by_score(create_checkpoint, image_path):
    scores = run_test_step(create_checkpoint, "classifier", image_path).pred_score
    Predictor(create_checkpoint("classifier")[0]).run(image_path)
    annotations = json.loads(Path("predictions/predictions.json").read_text())["annotations"]
    assert [entry["category_id"] - 1 for entry in annotations] == scores.argsort(
        descending=True
    ).tolist()
    assert annotations[0]["score"] == pytest.approx(scores.max().item())


def test_batched_scores_match_single_image_scores(create_checkpoint, image_path):
    paths = [image_path.with_name(f"{index:02}.png") for index in range(11)]
    for index, path in enumerate(paths):
        write_png(path, np.roll(read_image(image_path), 10 * index, axis=1))
    predictor = Predictor(create_checkpoint("classifier")[0])
    expected = np.array([predictor(path).scores for path in paths])
    assert abs(np.diff(expected, axis=0)).max(1).min() > 1e-4
    np.testing.assert_allclose([result.scores for result in predictor(paths)], expected, atol=1e-6)
    predictor.run(paths, pictures=False)
    for annotation in read_predictions("predictions")["annotations"]:
        score = expected[annotation["image_id"] - 1, annotation["category_id"] - 1]
        assert annotation["score"] == pytest.approx(score, abs=1e-6)


def test_call_accepts_arrays_pil_images_and_exif_rotation(create_checkpoint, image_path):
    predictor = Predictor(create_checkpoint("classifier")[0])
    image, exif = Image.open(image_path), Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).convert("RGBA").save("tourné.PNG", exif=exif)
    results = predictor([np.array(image), image, "tourné.PNG", Image.open("tourné.PNG")])
    assert len(results) == 4
    for result in results:
        torch.testing.assert_close(
            result.data_sample.pred_score, predictor(image_path).data_sample.pred_score
        )
    for invalid_image in (torch.zeros(3, 8, 8), np.zeros((0, 8, 3), np.uint8), None):
        with pytest.raises(InvalidArgumentError, match="`image` must be a path, a PIL image"):
            predictor(invalid_image)
    with pytest.raises(MmwinError, match=r"4 channels"):
        predictor(np.array(image.convert("RGBA")))
    with pytest.raises(MmwinError, match="uint8"):
        predictor(np.array(image) / 255)


@pytest.mark.parametrize("channel_count", [3, 4])
def test_tiff_channels_reach_model_unchanged(create_checkpoint, image_path, channel_count):
    checkpoint, cfg, _ = create_checkpoint("segmentor", in_channels=channel_count)
    cfg = copy.deepcopy(cfg)
    cfg.model.data_preprocessor.update(mean=None, std=None, bgr_to_rgb=False)
    loader = get_dataset_config(cfg.test_dataloader)["pipeline"][0]
    loader.update(imdecode_backend="tifffile", color_type="unchanged", to_float32=True)
    values = np.arange(1, channel_count + 1, dtype=np.uint16) * 1000
    pixels = np.tile(values, (32, 64, 1))
    tifffile.imwrite("channels.tif", pixels, photometric="minisblack", planarconfig="contig")

    predictor, inputs = Predictor(checkpoint, cfg), []
    predictor.model.backbone.register_forward_pre_hook(lambda _, x: inputs.append(x[0][0, :, 0, 0]))
    assert predictor.run("channels.tif").predicted
    predictor(pixels)
    np.testing.assert_array_equal(torch.stack(inputs), [values, values])


@pytest.mark.parametrize("model_channels", [1, 3])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_restored_image_keeps_size_dtype_and_channels(
    create_checkpoint, image_path, model_channels, channels, dtype
):
    checkpoint, _, model = create_checkpoint(
        "denoiser", in_channels=model_channels, out_channels=model_channels
    )
    peak = np.iinfo(dtype).max
    pixels = np.random.default_rng(0).integers(0, peak, (17, 23, channels), dtype)
    write_png(image_path, pixels)
    Predictor(checkpoint).run(image_path)
    restored = read_image("predictions/a.png")
    assert (restored.shape, restored.dtype) == (pixels.shape, dtype)

    image = torch.tensor(pixels / peak).float().permute(2, 0, 1)
    image = image.expand(max(channels, model_channels), -1, -1)
    expected = model.restore(image.reshape(-1, model_channels, 17, 23)).flatten(0, 1)
    expected = expected.permute(1, 2, 0).numpy()
    if channels < model_channels:
        expected = expected @ [[0.299], [0.587], [0.114]]
    np.testing.assert_allclose(restored / peak, expected, atol=0.5 / peak + 1e-5)


@pytest.mark.parametrize(
    ("trained_white_level", "peak", "expected_white_level"),
    [(4095, 900, 4095), (4095, 60000, 65535), (255, 4000, 4095)],
)
def test_restorer_uses_training_white_level(
    create_checkpoint, image_path, trained_white_level, peak, expected_white_level
):
    checkpoint, cfg, model = create_checkpoint("denoiser")
    meta = dict(cfg=cfg.pretty_text, dataset_meta=dict(white_level=trained_white_level))
    torch.save(dict(read_checkpoint(checkpoint), meta=meta), "16_bit.pth")
    pixels = np.random.default_rng(0).integers(0, peak, (17, 23, 3), np.uint16)
    expected = model.restore(
        torch.tensor(pixels / expected_white_level).float().permute(2, 0, 1)[None]
    )
    for config in (None, cfg):
        restored = Predictor("16_bit.pth", config)(pixels)
        np.testing.assert_allclose(
            restored, expected_white_level * expected[0].permute(1, 2, 0), atol=1
        )


def test_default_device_is_cpu_with_mps(create_checkpoint, monkeypatch):
    checkpoint, _, _ = create_checkpoint("segmentor")
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "mps")
    assert runpy.run_path(device.__file__)["DEFAULT_DEVICE"] == "cpu"
    assert next(Predictor(checkpoint).model.parameters()).is_cpu


def test_data_sample_matches_mmdet_and_model_is_unchanged(create_checkpoint, image_path):
    expected = run_test_step(create_checkpoint, "detector", image_path).pred_instances
    predictor = Predictor(
        create_checkpoint("detector")[0], score_thr=expected.scores[3:5].mean().item()
    )
    actual = predictor(image_path).data_sample.pred_instances
    for name in ("bboxes", "scores", "labels", "masks"):
        torch.testing.assert_close(actual.get(name), expected[:4].get(name))

    batch = predictor.inferencer.prepare(read_image(image_path)).inputs
    with torch.no_grad():
        assert torch.equal(predictor.model.test_step(batch)[0].pred_instances.masks, expected.masks)


def test_score_thr_defaults_to_checkpoint_value(create_checkpoint, image_path):
    contents = torch.load(create_checkpoint("detector")[0])
    scores = Predictor(create_checkpoint("detector")[0], score_thr=0)(image_path).scores
    contents["meta"]["score_thr"] = float(scores[1:3].mean())
    torch.save(contents, "tuned.pth")
    assert len(Predictor("tuned.pth")(image_path)) == 2
    assert len(Predictor("tuned.pth", score_thr=0)(image_path)) == len(scores) > 2
    assert Predictor(create_checkpoint("detector")[0]).score_thr == 0.3


@pytest.mark.parametrize("model_type", ["detector", "segmentor", "classifier"])
def test_result_draws_any_class_names(create_checkpoint, image_path, model_type):
    options = dict(score_thr=0) if model_type == "detector" else {}
    result = Predictor(create_checkpoint(model_type)[0], **options)(image_path)
    result.classes.names = ["two\nlines", "$5_$10", "=SUM(A1) \udcff"]
    background = Canvas(read_image(image_path)).render_image()
    visualization = result.draw()
    assert visualization.size == background.size
    assert (np.asarray(visualization) != np.asarray(background)).any(2).mean() > 0.02


def test_result_keeps_masks_and_logits_at_low_resolution(create_checkpoint, image_path):
    image = np.asarray(Image.open(image_path).resize((2200, 1500)))
    detections = Predictor(create_checkpoint("detector")[0], score_thr=0, tile=False)(image)
    assert {mask.parts[0].values.shape for mask in detections.masks} == {(28, 28)}
    segmentation = Predictor(create_checkpoint("segmentor")[0], tile=False)(image)
    assert (segmentation.labels.shape, segmentation.logits.values.shape) == (
        (1500, 2200),
        (3, 16, 24),
    )
