import pytest
from mmengine import Config

from mmwin.zoo import load_zoo_entries
from mmwin.zoo.cost import build_meta_model, count_flops, count_parameters
from tests.utils.shipped_configs import load_shipped_config

ZOO = load_zoo_entries()


def rounds_to(count, published):
    """Return whether `count`, at the precision of a `published` value like "31.9M", equals it."""
    number, unit = published[:-1], {"M": 1e6, "G": 1e9}[published[-1]]
    return f"{count / unit:.{len(number.partition('.')[2])}f}" == number


@pytest.mark.parametrize("name", ZOO)
def test_config_builds_with_the_published_parameters(name):
    entry, count = ZOO[name], count_parameters(build_meta_model(load_shipped_config(name)))
    if deviation := entry.deviations.get("Parameters"):
        assert rounds_to(count, deviation.counted)
        assert not rounds_to(count, entry.parameters), "the recorded deviation is obsolete"
    elif entry.parameters:
        assert rounds_to(count, entry.parameters), count
    else:
        assert count > 1e6


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, entry in ZOO.items() if entry.flops])
def test_flops_are_within_3_percent_of_the_published(name):
    entry, cfg = ZOO[name], load_shipped_config(name)
    count = count_flops(build_meta_model(cfg), entry.input_size)
    is_close = count == pytest.approx(float(entry.flops[:-1]) * 1e9, rel=0.03)
    if deviation := entry.deviations.get("FLOPs"):
        assert rounds_to(count, deviation.counted), count
        assert not is_close, "the recorded deviation is obsolete"
    else:
        assert is_close, count


def test_resnet_50_counts_match_torchvision():
    pytest.importorskip("mmdet")
    pytest.importorskip("mmpretrain")
    models = pytest.importorskip("torchvision.models")
    model = dict(
        type="ImageClassifier",
        backbone=dict(type="mmdet.ResNet", depth=50, out_indices=(3,)),
        neck=dict(type="GlobalAveragePooling"),
        head=dict(type="LinearClsHead", num_classes=1000, in_channels=2048),
    )
    resnet = build_meta_model(Config(dict(default_scope="mmpretrain", model=model)))
    expected = models.ResNet50_Weights.DEFAULT.meta
    assert count_parameters(resnet) == expected["num_params"]
    assert round(count_flops(resnet, (224, 224)) / 1e9, 3) == expected["_ops"]
