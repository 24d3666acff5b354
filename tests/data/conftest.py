import copy
from functools import cache

import pytest
import torch
from mmengine import Config
from mmengine.registry import init_default_scope

from mmwin.config import load_config
from mmwin.data import fit_config
from mmwin.errors import MissingPackageError

_load_cached_config = cache(load_config)


@pytest.fixture
def data_root(tmp_path):
    return tmp_path / "my dätä"


@pytest.fixture
def configure(tmp_path):
    """Return a function that applies `fit_config` to a shipped config.

    With `trained`, it configures the evaluation of a checkpoint that has this `dataset_meta`. With
    `reread`, it returns the config after a dump and reload.
    """

    def configure_shipped_config(name, data, options=None, trained=None, reread=False, **arguments):
        try:
            cfg = copy.deepcopy(_load_cached_config(name))
        except MissingPackageError as error:
            pytest.skip(str(error))
        cfg.merge_from_dict({"work_dir": str(tmp_path / "work"), **(options or {})})
        if trained is not None:
            cfg.load_from = str(tmp_path / "trained.pth")
            checkpoint = dict(
                state_dict={"weight": torch.zeros(1)},
                meta=dict(dataset_meta=trained),
            )
            torch.save(checkpoint, cfg.load_from)
        fit_config(cfg, data, training=trained is None, overrides=options, **arguments)
        init_default_scope(cfg.default_scope)
        if reread:
            cfg.dump(tmp_path / "saved.py")
            return Config.fromfile(tmp_path / "saved.py")
        return cfg

    return configure_shipped_config
