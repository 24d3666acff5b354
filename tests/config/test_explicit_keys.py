"""Explicit keys are found from the parsed config, over a small recipe that counts as packaged."""

import copy
import pickle

import pytest
from mmengine import Config, ConfigDict

from mmwin.config import load_config
from mmwin.config.explicit_keys import Source, find_explicit_keys
from mmwin.config.key_paths import format_key

RECIPE = """
train = dict(batch_size=2, workers=4, shuffle=True)
train["steps"] = [dict(type="A", size=(8, 8)), dict(type="B")]
val = dict(batch_size=2)
"""
BASE = '_base_ = "./.mim/recipe.py"\n'
READ_BASE = """from mmengine.config import read_base
with read_base():
    from .mmdet.configs.recipe import *
"""


@pytest.fixture
def load_text(tmp_path):
    for directory in (".mim", "mmdet/configs"):
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "recipe.py").write_text(RECIPE)
    (tmp_path / "mmdet/__init__.py").touch()

    def load_text(text, name="user.py"):
        (tmp_path / name).write_text(text)
        return load_config(tmp_path / name)

    return load_text


def get_sources(cfg, overrides=None):
    sources = find_explicit_keys(cfg, overrides).sources
    return {format_key(path): source for path, source in sources.items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BASE + "# train = dict(batch_size=2)", []),
        (
            BASE + "train = dict(workers=4)\nval = dict(batch_size=2)",
            ["train.workers", "val.batch_size"],
        ),
        (BASE + "train = dict(shuffle=True)", ["train.shuffle"]),
        (BASE + "_base_.train.batch_size = 2", ["train.batch_size"]),
        (BASE + "train = _base_.train\ntrain.steps[0].size = (8, 8)", ["train.steps.0.size"]),
        (BASE + "train = dict(steps={{_base_.train.steps}})", []),
        (BASE + "train = dict(steps=_base_.train.steps[:1])", ["train.steps.1"]),
        (
            BASE + "assert _base_.train.shuffle is True\nval = dict(batch_size=3)",
            ["val.batch_size"],
        ),
        (
            READ_BASE + "train.update(batch_size=2)\nval.batch_size = 1",
            ["train.batch_size", "val.batch_size"],
        ),
    ],
)
def test_find_explicit_keys_reads_assignments_in_a_file(load_text, text, expected):
    assert get_sources(load_text(text)) == dict.fromkeys(expected, Source.FILE)


def test_find_explicit_keys_ranks_files_programs_and_options(load_text):
    load_text(BASE + "train = dict(workers=4)", "parent.py")
    cfg = load_text('_base_ = "./parent.py"')
    cfg.train.batch_size = 2
    cfg.train.steps[1]["type"] = "B"
    cfg.merge_from_dict(overrides := {"val.batch_size": 2})
    assert get_sources(copy.deepcopy(cfg), overrides) == {
        "train.workers": Source.FILE,
        "train.batch_size": Source.PYTHON,
        "train.steps.1.type": Source.PYTHON,
        "val.batch_size": Source.OPTION,
    }
    assert (
        find_explicit_keys(cfg).find_defining_file("train.workers").filename.endswith("parent.py")
    )


def test_find_explicit_keys_returns_every_key_without_a_file():
    assert get_sources(Config(dict(a=dict(b=1), c=[1, 2]))).keys() == {"a.b", "c"}


def test_load_config_returns_values_that_pickle_without_mmwin(load_text):
    cfg = load_text(BASE)
    assert b"mmwin" not in pickle.dumps(cfg.train)
    assert pickle.loads(pickle.dumps(cfg.train)) == ConfigDict(cfg.to_dict()["train"])
