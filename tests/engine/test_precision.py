"""The precision of a run, on mocked devices."""

import pytest
import torch
from mmengine import Config

from mmwin.checkpoints import CheckpointMetadata
from mmwin.config import load_config
from mmwin.engine import precision
from mmwin.errors import InvalidArgumentError

BFLOAT16, FLOAT16, FLOAT32 = "mmwin.BFloat16OptimWrapper", "AmpOptimWrapper", "OptimWrapper"


@pytest.fixture
def select_wrapper(monkeypatch):
    """A function that returns the wrapper's config and the log line for a device and options."""

    def select_wrapper(device, amp=None, wrapper=None, resumed=None, settings=None, **options):
        monkeypatch.setattr(precision, "get_device", lambda: "cpu" if "cpu" in device else "cuda")
        monkeypatch.setattr(precision, "has_native_cpu_bfloat16", lambda: device == "bf16_cpu")
        monkeypatch.setattr(precision, "supports_bfloat16", lambda: device == "ampere")
        optim_wrapper = {"type": FLOAT32, "optimizer": {}, **(wrapper or {})}
        cfg = Config({"model": {}, "optim_wrapper": optim_wrapper, **(settings or {})})
        metadata = resumed and CheckpointMetadata("a.pth", dict(cfg=f"optim_wrapper = {resumed}"))
        line = precision.configure_precision(cfg, amp, resumed=metadata, **options)
        return cfg.optim_wrapper, line

    return select_wrapper


RECIPE = dict(settings=dict(mixed_precision=True))
DEFORMABLE_MODEL = dict(model=dict(backbone=dict(dcn=dict(type="DCNv2"))))


@pytest.mark.parametrize(
    ("device", "options", "expected_type"),
    [
        ("ampere", {}, FLOAT32),
        ("ampere", RECIPE, BFLOAT16),
        ("turing", RECIPE, FLOAT16),
        ("bf16_cpu", RECIPE, FLOAT32),
        ("ampere", dict(RECIPE, amp=False), FLOAT32),
        ("ampere", dict(RECIPE, is_wrapper_explicit=True), FLOAT32),
        ("ampere", dict(amp=True, is_wrapper_explicit=True), BFLOAT16),
        ("ampere", dict(has_custom_data=True), BFLOAT16),
        ("ampere", dict(has_custom_data=True, settings=dict(mixed_precision=False)), FLOAT32),
        ("ampere", dict(has_custom_data=True, settings=DEFORMABLE_MODEL), FLOAT32),
        ("ampere", dict(wrapper=dict(type=FLOAT16)), FLOAT16),
        ("bf16_cpu", dict(amp=True), BFLOAT16),
        ("ampere", dict(RECIPE, resumed=dict(type=FLOAT32)), FLOAT32),
        ("ampere", dict(resumed=dict(type=BFLOAT16)), BFLOAT16),
        ("ampere", dict(amp=True, resumed=dict(type=FLOAT16)), FLOAT16),
        ("ampere", dict(amp=True, resumed=dict(type=FLOAT32)), BFLOAT16),
        ("ampere", dict(amp=False, resumed=dict(type=BFLOAT16)), FLOAT32),
        ("turing", dict(resumed=dict(type=BFLOAT16)), FLOAT16),
        ("cpu", dict(resumed=dict(type=FLOAT16)), FLOAT32),
    ],
)
def test_configure_precision_selects_wrapper(select_wrapper, device, options, expected_type):
    wrapper, line = select_wrapper(device, **options)
    assert wrapper.type == expected_type
    dtype_name = {BFLOAT16: "mixed, bfloat16", FLOAT16: "mixed, float16", FLOAT32: "float32"}
    assert line.startswith(f"Precision: {dtype_name[expected_type]} (")


def test_configure_precision_explains_float32_on_cpu_without_bfloat16(select_wrapper):
    wrapper, line = select_wrapper("cpu", amp=True)
    assert wrapper.type == FLOAT32 and "no bfloat16 instructions" in line


def test_configure_precision_removes_amp_arguments_for_float32(select_wrapper):
    amp_wrapper = dict(type=FLOAT16, loss_scale="dynamic", dtype="float16", clip_grad=dict())
    wrapper, _ = select_wrapper("ampere", amp=False, wrapper=amp_wrapper)
    assert wrapper == dict(type=FLOAT32, optimizer={}, clip_grad={})


def test_configure_precision_rejects_amp_for_custom_wrapper(select_wrapper):
    custom = dict(type="CustomWrapper")
    assert select_wrapper("ampere", wrapper=custom, **RECIPE)[0].type == "CustomWrapper"
    with pytest.raises(InvalidArgumentError, match=r"`amp`.*CustomWrapper"):
        select_wrapper("ampere", amp=True, wrapper=custom)


@pytest.mark.parametrize("feature", ["avx2", "avx512_bf16", "amx_bf16"])
def test_has_native_cpu_bfloat16_reads_capabilities(monkeypatch, feature):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {feature: True}, raising=False)
    assert precision.has_native_cpu_bfloat16() == (feature != "avx2")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mask_rcnn_swin_t_coco", True),
        ("cls_cswin_t_in1k", True),
        ("denoise_uformer_b_sidd", True),
        ("upernet_swin_t_ade20k", False),
    ],
)
def test_recipes_use_mixed_precision_as_their_authors(name, expected):
    assert load_config(name).get("mixed_precision", False) == expected
