"""Each format reproduces the outputs of its library, which matching shapes do not guarantee."""

import re
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torchvision
from PIL import Image

from mmwin.checkpoints import load_weights
from tests.reference.cases import Case, noise, relative_error
from tests.utils import state_dicts

CASE_DIRECTORY = Path(__file__).parent / "transformers_cases"
ODD_IMAGES = noise("odd", (2, 3, 37, 50))


def convert_to_microsoft_format(state):
    """Rename timm's keys to Microsoft's. One test checks this against timm's own converter."""

    def rename_key(key):
        key = re.sub(r"(\d)\.downsample", lambda m: f"{int(m[1]) - 1}.downsample", key)
        return key.replace("head.fc", "head")

    buffers = {
        "layers.0.blocks.0.attn.relative_position_index": torch.zeros(16, 16, dtype=torch.long),
        "layers.0.blocks.1.attn_mask": torch.zeros(16, 16, 16),
    }
    return {rename_key(key): tensor for key, tensor in state.items()} | buffers


def assert_loads(state, model, reference, tmp_path, images=state_dicts.IMAGES):
    load_weights(model, state_dicts.save_checkpoint(state, tmp_path))
    state_dicts.assert_same_outputs(model, reference, images)


def test_load_weights_matches_timm(tmp_path, log_lines):
    reference, model = state_dicts.build_timm_swin(), state_dicts.build_classifier()
    path = tmp_path / "model.safetensors"
    safetensors.torch.save_file(reference.state_dict(), path)
    load_weights(model, path)
    state_dicts.assert_same_outputs(model, reference)
    assert log_lines == [
        f"Loaded {len(reference.state_dict())} tensors from {path} (Swin, timm layout)"
    ]


def test_load_weights_matches_microsoft_and_old_timm(tmp_path):
    reference = state_dicts.build_timm_swin()
    state = convert_to_microsoft_format(reference.state_dict())
    from timm.models.swin_transformer import checkpoint_filter_fn

    reference.load_state_dict(checkpoint_filter_fn(state, reference))
    assert_loads({"model": state}, state_dicts.build_classifier(), reference, tmp_path)


def test_load_weights_matches_microsoft_dense_backbone(tmp_path):
    reference = state_dicts.build_model(
        "mmdet", type="SwinTransformer", **state_dicts.MULTISCALE_SWIN_ARGUMENTS
    )
    from mmdet.models.backbones.swin import swin_converter

    state = {
        k: v
        for k, v in state_dicts.build_timm_swin().state_dict().items()
        if k[:4] not in ("norm", "head")
    }
    state |= {
        k: v
        for k, v in state_dicts.fill_parameters(state_dicts.build_swin()).state_dict().items()
        if k[:4] == "norm"
    }
    state = convert_to_microsoft_format(state)
    converted = {k.removeprefix("backbone."): v for k, v in swin_converter(state).items()}
    reference.load_state_dict(
        {k: v for k, v in converted.items() if "index" not in k}, strict=False
    )
    checkpoint = {"state_dict": {f"backbone.{k}": v for k, v in state.items()}}
    assert_loads(checkpoint, state_dicts.build_swin(), reference, tmp_path, ODD_IMAGES)


def test_load_weights_matches_torchvision(tmp_path):
    reference = torchvision.models.SwinTransformer(
        [4, 4], 8, [2, 2, 2], [1, 2, 4], [4, 4], num_classes=5
    )
    assert_loads(
        state_dicts.fill_parameters(reference).state_dict(),
        state_dicts.build_classifier(),
        reference,
        tmp_path,
    )


@pytest.mark.parametrize("scope", ["mmdet", "mmseg"])
@pytest.mark.parametrize("prefix", ["", "backbone.", "module.backbone.", "net.encoder."])
def test_load_weights_matches_mmdet_and_mmseg(tmp_path, scope, prefix):
    reference = state_dicts.fill_parameters(
        state_dicts.build_model(
            scope, type="SwinTransformer", **state_dicts.MULTISCALE_SWIN_ARGUMENTS
        )
    )
    assert_loads(
        reference.state_dict(prefix=prefix),
        state_dicts.build_swin(),
        reference,
        tmp_path,
        ODD_IMAGES,
    )


@pytest.mark.parametrize("final_norm", ["norm2", "norm"])
def test_load_weights_matches_mmpretrain(tmp_path, final_norm):
    reference = state_dicts.fill_parameters(state_dicts.build_upstream_classifier())
    state = {
        key.replace("backbone.norm2", f"backbone.{final_norm}"): tensor
        for key, tensor in reference.state_dict().items()
    }
    assert_loads({"state_dict": state}, state_dicts.build_classifier(), reference, tmp_path)


@pytest.mark.parametrize("form", ["saved", "state_dict"])
@pytest.mark.parametrize("model_type", ["classifier", "backbone"])
def test_load_weights_matches_transformers(tmp_path, model_type, form):
    case = Case.load(CASE_DIRECTORY / f"{model_type}_{form}.npz")
    sizes = dict(depths=(2, 2), num_heads=(1, 2), strides=(4, 2))
    if model_type == "classifier":
        model = state_dicts.build_classifier(**sizes, out_indices=(1,))
    else:
        model = state_dicts.build_swin(**sizes, out_indices=(0, 1))
    load_weights(model, state_dicts.save_checkpoint(case.state_dict, tmp_path))
    outputs = [model(case.image)] if model_type == "classifier" else model(case.image)
    for output, expected_output in zip(outputs, case.outputs, strict=True):
        assert relative_error(output, expected_output) < 2e-5


def test_load_weights_loads_cswin_upernet_with_heads(tmp_path):
    case = Case.load(Path(__file__).parents[1] / "reference" / "cswin-t_dense_1x33x47.npz")
    head = dict(in_channels=[64, 128, 256, 512], in_index=[0, 1, 2, 3], channels=4, num_classes=3)
    upstream_head = state_dicts.fill_parameters(
        state_dicts.build_model("mmseg", type="UPerHead", **head)
    )
    model = state_dicts.build_model(
        "mmseg",
        type="EncoderDecoder",
        backbone=dict(type="mmwin.CSWinTransformer", arch="tiny"),
        decode_head=dict(type="mmwin.UPerHead", **head),
    )
    state = {f"backbone.{k.removeprefix('backbone.')}": v for k, v in case.state_dict.items()}
    checkpoint = {"state_dict": state | upstream_head.state_dict(prefix="decode_head.")}
    assert_loads(
        checkpoint, model, lambda x: upstream_head(model.backbone(x)), tmp_path, case.image
    )
    assert relative_error(model.backbone(case.image)[-1], case.outputs[-1]) < 2e-5


@pytest.mark.slow
@torch.no_grad()
@pytest.mark.parametrize(
    ("name", "depth", "other_repositories"),
    [
        ("swin_tiny_patch4_window7_224.ms_in1k", 6, ["microsoft/swin-tiny-patch4-window7-224"]),
        ("swin_small_patch4_window7_224.ms_in22k_ft_in1k", 18, []),
    ],
    ids=["Swin-T", "Swin-S"],
)
def test_load_weights_matches_timm_on_real_weights(sample_data, name, depth, other_repositories):
    timm = pytest.importorskip("timm")
    reference = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(reference))
    paths = sorted(p for p in (sample_data / "imagenet-sample").iterdir() if p.suffix != ".txt")
    batches = torch.stack([transform(Image.open(path).convert("RGB")) for path in paths]).split(5)
    expected = torch.cat([reference(batch) for batch in batches])

    sizes = dict(embed_dims=96, depths=(2, 2, depth, 2), num_heads=(3, 6, 12, 24), window_size=7)
    for source in (f"hf://{repository}" for repository in (f"timm/{name}", *other_repositories)):
        model = state_dicts.build_classifier(1000, **sizes, strides=(4, 2, 2, 2), out_indices=(3,))
        load_weights(model, source)
        error = (torch.cat([model(batch) for batch in batches]) - expected).abs().max()
        print(f"{source}: {error:.1e} on {len(paths)} images")
        assert error < 1e-4
