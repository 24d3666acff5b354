import gc
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch
from hypothesis import HealthCheck, settings
from mmengine import DefaultScope

import mmwin  # noqa: F401  (registers its patches before a test imports an OpenMMLab library)

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported, by whichever test

torch.backends.cudnn.allow_tf32 = False  # TF32 rounds convolution inputs to a 10-bit mantissa

_cache_directory = TemporaryDirectory()  # Do not persist timings measured under test load.
os.environ["MMWIN_CACHE"] = _cache_directory.name

settings.register_profile(
    "quick",
    max_examples=15,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


@pytest.fixture(scope="module", autouse=True)
def frozen_imports():
    """Exclude loaded modules from the garbage collection that MMEngine runs for each dataset."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def no_default_scope():
    """Keep a test file from inheriting the scope of whichever file its worker ran before."""
    DefaultScope._instance_dict.clear()


@pytest.fixture
def small_chunks(monkeypatch):
    """Lower the fused path's thresholds, so that small feature maps cover both sides of each."""
    from mmwin.ops.fused import dispatch

    thresholds = dict(
        CHUNK_ELEMENTS=0,
        MIN_CHUNK_TOKENS=70,
        SAVE_ACTIVATIONS_MIN_CHANNELS=32,
        MAX_CPU_LOGITS=20_000,
    )
    thresholds |= dict(
        ONEDNN_MATMUL_MIN_ROWS=50, ONEDNN_MATMUL_MIN_LOGITS=10_000, LONG_WINDOW_MIN_TOKENS=15
    )
    for name, value in thresholds.items():
        monkeypatch.setattr(dispatch, name, value)


@pytest.fixture
def fast_layers(monkeypatch):
    """Force Winograd and oneDNN for every convolution and linear layer of a head."""
    from mmwin.ops import autotune
    from mmwin.ops.cpu import matmul
    from mmwin.ops.fused import dispatch

    for name in ("WINOGRAD_MIN_CHANNELS", "WINOGRAD_MIN_PIXELS", "ONEDNN_LINEAR_MIN_ROWS"):
        monkeypatch.setattr(dispatch, name, 1)
    monkeypatch.setattr(autotune, "select_convolution_method", lambda *_, **__: "winograd")
    monkeypatch.setitem(autotune._selections, "matmul", "onednn" if matmul.has_onednn() else "mkl")


@pytest.fixture(scope="session")
def sample_data():
    """The directory that contains coco/, ade/, imagenet-sample/ and cbsd68-sigma25/."""
    directory = os.environ.get("MMWIN_SAMPLE_DATA")
    if not directory:
        pytest.skip("set MMWIN_SAMPLE_DATA to the directory of sample datasets")
    return Path(directory).resolve()
