"""Properties of all backbones, on every backend."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mmwin import Uformer
from mmwin.errors import InvalidArgumentError
from mmwin.models.layers.block import Block
from mmwin.ops import autotune, use_backend
from mmwin.ops.cpu import matmul
from tests.utils import reference_models
from tests.utils.backbones import (
    BACKBONES,
    build_small_backbone,
    create_images,
    get_used_backends,
    parametrize_backbones,
    run_reference,
)
from tests.utils.block_comparison import (
    assert_results_close,
    compute_relative_error,
    randomize_parameters,
    run_forward_backward,
)

pytestmark = pytest.mark.usefixtures("small_chunks")


@given(batch=st.integers(1, 2), height=st.integers(3, 120), width=st.integers(3, 120))
def test_cswin_matches_reference_model_at_any_size(batch, height, width):
    model, image = build_small_backbone("cswin"), create_images(batch, 3, height, width)
    assert_results_close(
        run_forward_backward(model, image),
        run_forward_backward(reference_models.CSWin(model), image, owner=model),
    )


@pytest.mark.parametrize("size", [(16, 48), (48, 32)])
def test_uformer_matches_reference_model(size):
    model, image = build_small_backbone("uformer"), create_images(2, 3, *size)
    assert_results_close(
        run_forward_backward(model, image),
        run_forward_backward(reference_models.Uformer(model), image, owner=model),
    )


@parametrize_backbones
@pytest.mark.parametrize("backend", ["banded", "sdpa"])
@pytest.mark.parametrize(
    "arguments", [dict(drop_path_rate=0.7), dict(drop_path_rate=0.3, with_cp=True)], ids=str
)
def test_fused_path_matches_reference_path(name, backend, arguments):
    model = build_small_backbone(name, **arguments)
    with use_backend(backend):
        actual = run_forward_backward(model, create_images())
    assert get_used_backends(model) == {backend}
    assert_results_close(actual, run_reference(model, create_images()))


@parametrize_backbones
@pytest.mark.skipif(not matmul.has_onednn(), reason="needs oneDNN")
@pytest.mark.parametrize("library", ["mkl", "onednn"])
def test_matmul_library_computes_in_float32(name, library, monkeypatch):
    monkeypatch.setitem(autotune._selections, "matmul", library)
    model, precision = build_small_backbone(name), torch.get_float32_matmul_precision()
    assert_results_close(
        run_forward_backward(model, create_images()), run_reference(model, create_images())
    )
    assert torch.get_float32_matmul_precision() == precision


@pytest.mark.parametrize("name", ["swin", "cswin"])
@pytest.mark.parametrize("offset", [-400, 400])
def test_attention_handles_logits_beyond_exp_range(name, offset):
    model = build_small_backbone(name).double()
    for layer_name, layer in model.named_modules():
        if layer_name.endswith("qkv"):
            q, k, _ = layer.bias.data.chunk(3)
            q.fill_(1), k.fill_(offset)
    assert_results_close(
        run_forward_backward(model, create_images().double()),
        run_reference(model, create_images().double()),
    )


def test_dropout_is_applied_and_replayed_by_checkpointing():
    drop_rates = dict(drop_rate=0.2, attn_drop_rate=0.2, drop_path_rate=0.2)
    model = build_small_backbone("swin", **drop_rates)
    expected = run_reference(model, create_images())
    assert_results_close(run_forward_backward(model, create_images()), expected)
    assert_results_close(
        run_forward_backward(
            build_small_backbone("swin", **drop_rates, with_cp=True), create_images()
        ),
        expected,
    )
    for rate_name in ("drop_rate", "attn_drop_rate"):
        model = build_small_backbone("swin", **{rate_name: 0.2})
        assert (
            compute_relative_error(model(create_images())[0], model.eval()(create_images())[0])
            > 0.05
        )


@parametrize_backbones
@pytest.mark.parametrize("backend", ["banded", "sdpa"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_error_is_comparable_to_reference_path(name, backend, dtype):
    if dtype == torch.float16 and torch.__version__ < "2.5":
        pytest.skip("this PyTorch has no float16 autocast on the CPU")
    model, image = build_small_backbone(name), create_images(1, 3, 16, 24)

    def compute_median_error(backend):
        with use_backend(backend):
            autocast_results = run_forward_backward(
                torch.autocast("cpu", dtype)(model.forward), image, owner=model
            )
        assert get_used_backends(model) == {backend}
        assert all(torch.isfinite(value).all() for value in autocast_results.values())
        return torch.tensor(
            [
                compute_relative_error(autocast_results[key], float32_results[key])
                for key in float32_results
            ]
        ).median()

    float32_results = run_forward_backward(model, image)
    assert 0 < compute_median_error(backend) < 2 * compute_median_error("reference")


@parametrize_backbones
def test_no_grad_output_matches_grad_output(name):
    model, image = build_small_backbone(name).eval(), create_images(2, 3, 64, 80)
    with torch.no_grad():
        outs = model(image)
    assert all(
        compute_relative_error(*pair) < 2e-5 for pair in zip(outs, model(image), strict=True)
    )


@parametrize_backbones
def test_in_place_weight_update_takes_effect(name):
    model, other_model, image = (
        build_small_backbone(name).eval(),
        randomize_parameters(build_small_backbone(name), seed=5),
        create_images(),
    )
    with torch.inference_mode():
        model(image)
    for parameter, other_parameter in zip(
        model.parameters(), other_model.parameters(), strict=True
    ):
        parameter.data.copy_(
            other_parameter.data
        )  # like an EMA swap, which bypasses version counters
    assert_results_close(
        run_forward_backward(model, image), run_forward_backward(other_model, image)
    )


@parametrize_backbones
def test_forward_hooks_fire_once_with_stable_outputs(name):
    model, captured = build_small_backbone(name).eval(), []
    blocks = [layer for layer in model.modules() if isinstance(layer, Block)]
    for layer in [*blocks, blocks[0].norm1, blocks[1].ffn]:
        layer.register_forward_hook(lambda _, __, out: captured.append((out, out.clone())))
    with torch.no_grad():
        model(create_images())
    assert len(captured) == len(blocks) + 2
    assert all(torch.equal(*pair) for pair in captured)


def test_wrapped_layer_is_supported():
    model = build_small_backbone("swin")
    expected = run_forward_backward(model, create_images())["image"]
    for stage in model.stages:
        attention = stage.blocks[0].attn.w_msa
        attention.qkv = nn.Sequential(attention.qkv, nn.Identity())
    assert (
        compute_relative_error(run_forward_backward(model, create_images())["image"], expected)
        < 2e-5
    )


@parametrize_backbones
def test_init_weights_matches_papers(name):
    model = BACKBONES[name][0](**BACKBONES[name][1])
    model.init_weights()
    weights = [
        module.weight.flatten() for module in model.modules() if isinstance(module, nn.Linear)
    ]
    assert torch.cat(weights).std().item() == pytest.approx(0.02, rel=0.02)
    assert not any(
        module.bias.any()
        for module in model.modules()
        if isinstance(module, nn.Linear) and module.bias is not None
    )
    for key, tensor in model.state_dict().items():
        if key.endswith(("table", "modulator")):
            assert tensor.std().item() == pytest.approx(0.02 if "table" in key else 1, rel=0.25)


@pytest.mark.parametrize("name", ["swin", "cswin"])
@pytest.mark.parametrize("frozen", [-1, 0, 2])
def test_only_trainable_parameters_get_gradients(name, frozen):
    model = build_small_backbone(
        name, frozen_stages=frozen, out_indices=(1, 2), in_channels=4, with_cp=True
    )
    trainable = {key for key, parameter in model.named_parameters() if parameter.requires_grad}
    outs = model(create_images(1, 4, 64, 96))
    assert [out.shape[1:] for out in outs] == [(32, 8, 12), (64, 4, 6)]
    assert model.out_channels == [32, 64] and all(out.is_contiguous() for out in outs)
    sum(out.sum() for out in outs).backward()
    assert trainable == {
        key for key, parameter in model.named_parameters() if parameter.grad is not None
    }
    assert ("patch_embed.norm.bias" in trainable) == (frozen < 0)
    assert ("norm1.bias" in trainable) == (frozen < 2) and "norm2.bias" in trainable


@pytest.mark.parametrize("skip", ["cross", "concat_cross"])
def test_cross_block_applies_drop_path_per_window(skip):
    block = build_small_backbone("uformer", skip=skip).decoders[3][0].train()
    block.drop_path.drop_prob = 0.5
    nn.init.zeros_(block.ffn.fc2.weight), nn.init.zeros_(block.ffn.fc2.bias)
    x = create_images(1, 40, 40, 8)
    torch.manual_seed(0)
    unchanged = (block(x, x.flip(1)) == x).view(5, 8, 5, 8, 8).float().mean((1, 3, 4))
    assert set(unchanged.flatten().tolist()) == {0, 1}


@pytest.mark.parametrize(
    ("name", "tenths"),
    [
        ("swin", [0, 1, 2, 3, 4, 5, 6]),
        ("cswin", [0, 1, 2, 3, 4, 5, 6]),
        ("uformer", [0, 1.5, 3, 4.5, 6, 6, 6, 4.5, 3, 1.5, 0]),
    ],
)
def test_drop_path_rate_increases_with_depth(name, tenths):
    blocks = build_small_backbone(name, drop_path_rate=0.6).get_block_strides()
    assert [10 * block.drop_path.drop_prob for block in blocks] == pytest.approx(tenths, abs=1e-5)


@pytest.mark.parametrize(
    "arguments",
    [
        dict(sequential=True),
        dict(regions=("vertical", "horizontal", "window", "global")),
        dict(stripe_widths=(2, 2, 2, 2)),
        dict(position="none"),
        dict(position="absolute"),
        dict(position="conditional"),
    ],
    ids=str,
)
def test_cswin_ablation_trains_and_differs_from_default(arguments):
    model = build_small_backbone("cswin", **arguments)
    actual = run_forward_backward(model, create_images())
    assert_results_close(actual, run_reference(model, create_images()))
    default = build_small_backbone("cswin")  # shares all weights of equal name and shape
    shapes = {key: value.shape for key, value in default.state_dict().items()}
    shared = {k: v for k, v in model.state_dict().items() if shapes.get(k) == v.shape}
    default.load_state_dict(shared, strict=False)
    assert compute_relative_error(actual["output 2"], default(create_images())[2]) > 0.01


@pytest.mark.parametrize("skip", ["concat", "cross", "concat_cross"])
@pytest.mark.parametrize("size", [(1, 1), (17, 23)])
def test_uformer_preserves_image_size(skip, size):
    results = run_forward_backward(
        build_small_backbone("uformer", skip=skip), create_images(1, 3, *size)
    )
    assert results["output 0"].shape == (1, 3, *size)
    assert all(value is not None for value in results.values())


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        (dict(arch="tiny"), 5_230_413),
        (dict(arch="tiny", modulator=True), 5_291_853),
        (dict(arch="small"), 20_628_317),
        (dict(arch="small", modulator=True), 20_751_197),
        (dict(arch="base"), 50_880_946),
        (dict(arch="base", modulator=False), 50_467_250),
        (dict(arch="small", skip="cross"), 14_841_661),
        (dict(arch="small", skip="concat_cross"), 14_482_911),
        (dict(embed_dims=44, skip="cross"), 27_949_501),
        (dict(embed_dims=44, skip="concat_cross"), 27_279_231),
    ],
    ids=str,
)
def test_uformer_parameter_count_matches_official(arguments, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in Uformer(**arguments).parameters()) == count


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("swin", dict(arch="huge"), "tiny, small, base, large"),
        ("swin", dict(out_indices=(4,)), "0 to 3"),
        ("swin", dict(num_heads=(3, 4, 4, 8)), "16 channels cannot have 3 heads"),
        ("cswin", dict(regions=("diagonal",)), "vertical, horizontal"),
        ("cswin", dict(in_channels=1), "set `in_channels`"),
        ("uformer", dict(skip="sum"), "concat, cross, concat_cross"),
    ],
)
def test_backbone_rejects_invalid_arguments(name, arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        build_small_backbone(name, **arguments)(create_images())
