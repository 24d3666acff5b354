import mmengine
import pytest

from mmwin.config import get_shipped_configs
from mmwin.config.utils import find_by_type
from mmwin.zoo import load_zoo_entries
from mmwin.zoo.tables import render_readmes
from tests.utils.shipped_configs import load_shipped_config

ZOO = load_zoo_entries()
BACKBONES = [name for name, entry in ZOO.items() if entry.family != "uformer"]
SIZES = {"t": "tiny", "s": "small", "b": "base", "l": "large"}


def test_catalog_has_an_entry_for_every_config():
    assert {name: entry.config for name, entry in ZOO.items()} == get_shipped_configs()


def test_readmes_match_the_metafiles():
    for path, text in render_readmes().items():
        assert path.read_text("utf-8") == text, "run: python -m mmwin.zoo"


@pytest.mark.parametrize("name", ZOO)
def test_backbone_matches_the_config_name(name):
    family = ZOO[name].family
    size = name.split(f"_{family}_")[1][0]
    backbone = load_shipped_config(name).model.backbone
    assert backbone.type.lower().removesuffix("transformer") == f"mmwin.{family}"
    assert backbone.arch == SIZES[size]


@pytest.mark.parametrize("name", BACKBONES)
def test_pretrained_weights_match_the_arch_and_the_metafile(name):
    model = load_shipped_config(name).model
    checkpoints = [init_cfg.checkpoint for init_cfg in find_by_type(model, "Pretrained")]
    from_scratch = name.startswith("cls") and "22k" not in name and "384" not in name
    assert len(checkpoints) == (0 if from_scratch else 1)
    for checkpoint in checkpoints:
        assert f"{ZOO[name].family}_{model.backbone.arch}_" in checkpoint
        assert checkpoint in get_released_weights(ZOO[name].config.parent) or "cswin_b_22k" in name


def get_released_weights(directory):
    [collection] = mmengine.load(directory / "metafile.yml")["Collections"]
    return collection["Metadata"]["ImageNet-22K Weights"] + [
        entry.weights for entry in ZOO.values()
    ]
