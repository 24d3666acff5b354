"""Load shipped configs, and skip the test if their OpenMMLab library is missing."""

from copy import deepcopy
from functools import cache

import pytest

from mmwin.config import load_config
from mmwin.errors import MissingPackageError

_load_cached_config = cache(load_config)


def load_shipped_config(name):
    try:
        return deepcopy(_load_cached_config(name))
    except MissingPackageError as error:
        pytest.skip(str(error))
