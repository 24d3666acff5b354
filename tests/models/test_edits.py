"""After any modification of a block, the default path gives the same results as its modules."""

import copy
import logging
import pickle
from dataclasses import replace

import pytest
import torch
from mmcv.cnn import get_model_complexity_info
from mmdet.models.backbones import SwinTransformer as MMDetSwin
from torch import nn
from torch.nn.utils import parametrize

from mmwin import SwinTransformer, choices
from mmwin.errors import InvalidArgumentError
from mmwin.models.layers.attention import CrossShapedAttention, WindowAttention
from mmwin.models.layers.block import MLP, Block
from mmwin.ops import Geometry, use_backend
from mmwin.ops.fused import block_spec, dispatch, guards
from tests.utils.backbones import (
    build_small_backbone,
    create_images,
    get_used_backends,
    parametrize_backbones,
    run_reference,
)
from tests.utils.block_comparison import (
    assert_results_close,
    compute_relative_error,
    run_forward_backward,
)

pytestmark = pytest.mark.usefixtures("small_chunks")
BLOCK_PATHS = {  # one block on each side of SAVE_ACTIVATIONS_MIN_CHANNELS
    "swin": ("stages.0.blocks.1", "stages.1.blocks.1"),
    "cswin": ("stages.0.blocks.1", "stages.1.blocks.1"),
    "uformer": ("decoders.3.1", "decoders.2.0"),
}
MAP_SHAPES = (2, 3, 5), (2, 9, 13)  # one chunk with short stripes, and several with long ones
FUSED_BACKENDS = ["auto", "banded", "sdpa", "triton"]


class Halve(nn.Module):
    def forward(self, x):
        return x / 2


def subclass_module(block, name, module):
    class Halved(type(module)):
        def forward(self, *inputs):
            return super().forward(*inputs) / 2

    module.__class__ = Halved


def wrap_module(block, name, module):
    parent, _, child_name = name.rpartition(".")
    if not name or isinstance(module, nn.ModuleList):
        return False
    setattr(block.get_submodule(parent), child_name, nn.Sequential(module, Halve()))


def append_layer(block, name, module):
    return isinstance(module, nn.Sequential) and module.append(Halve())


def patch_instance(block, name, module):
    forward = module.forward
    module.forward = lambda *inputs: forward(*inputs) / 2


def hook_output(block, name, module):
    module.register_forward_hook(lambda _, __, out: out / 2)


def hook_input(block, name, module):
    module.register_forward_pre_hook(lambda _, inputs: inputs[0].tanh())


def hook_gradient(block, name, module):
    module.register_full_backward_hook(lambda _, grads, __: (grads[0] / 2,))


def parametrize_weight(block, name, module):
    named_parameter = next(module.named_parameters(recurse=False), None)
    return bool(named_parameter) and parametrize.register_parametrization(
        module, named_parameter[0], Halve()
    )


def reconfigure_module(block, name, module):
    settings = {
        "LayerNorm": dict(eps=0.5),
        "Conv2d": dict(dilation=(2, 2), padding=(2, 2)),
        "GELU": dict(approximate="tanh"),
        "Softmax": dict(dim=-2),
        "Dropout": dict(p=0.5),
        "DropPath": dict(drop_prob=0.5),
    }.get(type(module).__name__, {})
    if hasattr(module, "geometry"):
        settings = dict(geometry=replace(module.geometry, shift=1))
    elif hasattr(module, "geometries"):
        settings = dict(geometries=module.geometries[::-1])
    vars(module).update(settings)
    return bool(settings)


EDITS = (
    subclass_module,
    wrap_module,
    append_layer,
    patch_instance,
    hook_output,
    hook_input,
    hook_gradient,
)
EDITS += parametrize_weight, reconfigure_module


@parametrize_backbones
@pytest.mark.parametrize("edit", EDITS)
def test_dispatch_falls_back_after_any_module_edit(name, edit):
    backbone, edit_count = build_small_backbone(name), 0
    for original, shape in zip(
        map(backbone.get_submodule, BLOCK_PATHS[name]), MAP_SHAPES, strict=True
    ):
        x = create_images(*shape, original.norm1.normalized_shape[0])
        before = run_reference(original, x)
        for path, _ in original.named_modules():
            block = copy.deepcopy(original)
            module = block.get_submodule(path)
            if isinstance(module, nn.ModuleList) or edit(block, path, module) is False:
                continue
            expected, edit_count = run_reference(block, x), edit_count + 1
            # reconfigured drop path may drop no sample
            if path != "drop_path" or edit is not reconfigure_module:
                assert (
                    max(
                        compute_relative_error(expected[k], before[k])
                        for k in ("output 0", "image")
                    )
                    > 1e-5
                )
            for backend in FUSED_BACKENDS:
                with use_backend(backend):
                    assert_results_close(run_forward_backward(block, x), expected)
                assert get_used_backends(block) == {"reference"}, path
    assert edit_count or edit is append_layer


@parametrize_backbones
@pytest.mark.parametrize("shape", MAP_SHAPES)
def test_dispatch_fuses_copies_and_equivalent_replacements(name, shape):
    for block in map(
        pickle.loads(pickle.dumps(build_small_backbone(name))).get_submodule, BLOCK_PATHS[name]
    ):
        block.norm1 = nn.LayerNorm(block.norm1.normalized_shape)
        block.ffn.register_forward_hook(print).remove()
        x = create_images(*shape, block.norm1.normalized_shape[0])
        actual = run_forward_backward(block, x)
        assert get_used_backends(block) == {"banded"}
        assert_results_close(actual, run_reference(block, x))


@pytest.mark.parametrize("cls", [nn.Linear, MLP, Block])
def test_dispatch_respects_patched_class(cls, monkeypatch):
    model, forward = build_small_backbone("swin", with_cp=True), cls.forward
    before = model(create_images())[0]
    monkeypatch.setattr(cls, "forward", lambda self, x: forward(self, x) / 2 + 1)
    actual = run_forward_backward(model, create_images())
    assert compute_relative_error(actual["output 0"], before) > 1e-4
    assert_results_close(actual, run_reference(model, create_images()))


def test_dispatch_respects_patched_function(monkeypatch):
    monkeypatch.setattr("mmwin.models.layers.attention.build_window_mask", lambda *_: None)
    assert_results_close(
        run_forward_backward(model := build_small_backbone("swin"), create_images()),
        run_reference(model, create_images()),
    )


def test_dispatch_respects_method_patched_before_first_call(monkeypatch, request):
    request.addfinalizer(guards._get_original_methods.cache_clear)
    guards._get_original_methods.cache_clear()
    monkeypatch.setattr(WindowAttention, "get_bias_and_mask", lambda self, x: (None, None))
    model = build_small_backbone("swin", relative_position_bias=False)
    assert_results_close(
        run_forward_backward(model, create_images()), run_reference(model, create_images())
    )


@pytest.mark.parametrize(
    "edit",
    [
        lambda attn, mlp: attn.lepe.__setitem__(0, nn.Conv2d(8, 8, 3, 1, 2, 2, groups=8)),
        lambda attn, mlp: mlp.layers[0].__setitem__(2, nn.LayerNorm(16)),
        lambda attn, mlp: setattr(attn, "forward", torch.sin) or attn.requires_grad_(False),
        lambda attn, mlp: setattr(attn, "softmax", nn.Softmax(-2)),
        lambda attn, mlp: setattr(attn, "geometries", (Geometry(None, 4, shift=2),)),
    ],
)
def test_dispatch_respects_edit_before_block_construction(edit):
    attn, mlp = CrossShapedAttention(8, 2, [Geometry(None, 4)]), MLP(8, 16, nn.GELU())
    edit(attn, mlp)
    block, x = Block(8, attn, mlp), create_images(2, 5, 9, 8)
    block.norm1.requires_grad_("forward" not in vars(attn))
    assert_results_close(run_forward_backward(block, x), run_reference(block, x))


def test_dispatch_falls_back_under_function_mode():
    class SquaredSoftmaxMode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            out = func(*args, **kwargs or {})
            return out.square() if func is nn.functional.softmax else out

    model = build_small_backbone("swin")
    with SquaredSoftmaxMode():
        assert_results_close(
            run_forward_backward(model, create_images()), run_reference(model, create_images())
        )


def test_global_hook_is_called_for_every_layer():
    model, called_layers = build_small_backbone("cswin"), set()
    with nn.modules.module.register_module_forward_hook(lambda layer, *_: called_layers.add(layer)):
        model(create_images())
    assert called_layers >= {
        layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)
    }


def test_source_digest_is_current_and_mismatch_disables_fusion(monkeypatch):
    assert block_spec.compute_source_digest() == block_spec.SOURCE_DIGEST, (
        "Apply the same edit to mmwin/ops/fused, then update SOURCE_DIGEST."
    )
    monkeypatch.setattr(block_spec, "compute_source_digest", lambda: "edited")
    model = build_small_backbone("swin")
    model(create_images())
    assert all("has been edited" in choice.reason for choice in choices(model).values())
    assert get_used_backends(model) == {"reference"}


DIGEST_SOURCE = """
def scale(x):
    if x:
        x = x * 2
        x = x + 1
    return x
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x * 2", "x * 2  # a comment"),
        ("def scale(x):", 'def scale(x):\n    """A function docstring."""'),
        ("def scale", '"""A module docstring."""\ndef scale'),
        ("x * 2", "(\n x*2\n)"),
    ],
    ids=["comment", "function docstring", "module docstring", "formatting"],
)
def test_hash_code_ignores_comments_docstrings_and_formatting(old, new):
    edited = DIGEST_SOURCE.replace(old, new)
    assert edited != DIGEST_SOURCE
    assert block_spec.hash_code(edited) == block_spec.hash_code(DIGEST_SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [("x * 2", "x * 3"), ("x * 2", "x / 2"), ("        x = x + 1", "    x = x + 1")],
    ids=["constant", "operator", "dedent"],
)
def test_hash_code_changes_after_code_edit(old, new):
    edited = DIGEST_SOURCE.replace(old, new)
    assert block_spec.hash_code(edited) != block_spec.hash_code(DIGEST_SOURCE)


def test_backend_selection_is_logged_once_and_reported(caplog, monkeypatch):
    dispatch._log_selection.cache_clear()
    monkeypatch.setattr(logging.getLogger("mmwin"), "propagate", True)
    model = build_small_backbone("swin")
    model.stages[1].blocks[0].norm2.register_forward_hook(lambda *_: None)
    with caplog.at_level(logging.INFO, "mmwin"):
        model(create_images()), model(create_images())
    assert [record.message for record in caplog.records if record.name == "mmwin"] == [
        "Blocks run fused (banded): this is the default on a CPU.",
        "Blocks call their modules: norm2 has a hook.",
    ]
    assert choices(model)["stages.1.blocks.0"] == ("reference", "norm2 has a hook")
    assert choices(model)["stages.1.blocks.1"].backend == "banded"


def test_use_backend_rejects_unknown_name():
    with pytest.raises(InvalidArgumentError, match="auto, reference, banded"), use_backend("flash"):
        pass


def test_swin_flop_counts_and_quantization_match_mmdet():
    thop = pytest.importorskip("thop")
    architecture = dict(embed_dims=32, depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 8))
    x, counts = create_images(1, 3, 200, 224), []
    for backbone_class in (SwinTransformer, MMDetSwin):
        model = backbone_class(**architecture)
        model.eval()
        for layer in model.modules():  # These tools skip the Linear subclass in mmdet's MLP.
            layer.__class__ = nn.Linear if isinstance(layer, nn.Linear) else type(layer)
        quantized = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
        with torch.no_grad():
            assert 0 < compute_relative_error(quantized(x)[0], model(x)[0]) < 0.1
        options = dict(print_per_layer_stat=False, as_strings=False)
        counts.append([
            get_model_complexity_info(copy.deepcopy(model), tuple(x.shape[1:]), **options)[0],
            thop.profile(model, (x,), verbose=False)[0],
            sum("quantized.dynamic" in type(m).__module__ for m in quantized.modules()),
        ])  # fmt: skip
    assert counts[0][:2] == pytest.approx(counts[1][:2], rel=0.05)
    assert counts[0][2] == counts[1][2] == 35
