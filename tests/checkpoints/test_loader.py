"""Resizing, logging and rejection of mismatched checkpoints in `load_weights`."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mmwin.checkpoints import load_weights
from mmwin.errors import MmwinError
from tests.reference.cases import noise
from tests.utils import state_dicts


def make_init_cfg(path, **options):
    return dict(type="Pretrained", checkpoint=path, **options)


def build_pretrained_swin(path, **changes):
    model = state_dicts.build_swin(init_cfg=make_init_cfg(path), **changes)
    model.init_weights()
    return model


@pytest.fixture
def saved_swin(tmp_path):
    """A multiscale Swin and the path of its checkpoint."""
    model = state_dicts.fill_parameters(state_dicts.build_swin())
    return model, state_dicts.save_checkpoint(model.state_dict(prefix="backbone."), tmp_path)


def test_load_weights_resizes_bias_tables_like_mmdet(saved_swin, log_lines):
    from mmengine import ConfigDict

    options = dict(
        state_dicts.MULTISCALE_SWIN_ARGUMENTS,
        window_size=6,
        init_cfg=ConfigDict(make_init_cfg(saved_swin[1])),
    )
    reference = state_dicts.build_model("mmdet", type="SwinTransformer", **options)
    reference.init_weights()
    state_dicts.assert_same_outputs(build_pretrained_swin(saved_swin[1], window_size=6), reference)
    assert log_lines[0].endswith("; adapted: bias tables from window 4 to 6")


@pytest.mark.parametrize("dense", [False, True])
def test_load_weights_resizes_absolute_embedding_bicubically(
    saved_swin, tmp_path, log_lines, dense
):
    image = noise("embedding", (1, 8, 16, 16))
    state = saved_swin[0].state_dict() | {
        "absolute_pos_embed": image if dense else image.flatten(2).mT
    }
    model = build_pretrained_swin(
        state_dicts.save_checkpoint(state, tmp_path),
        use_abs_pos_embed=True,
        pretrain_img_size=(32, 48),
    )
    expected = F.interpolate(image, (8, 12), mode="bicubic").permute(0, 2, 3, 1)
    torch.testing.assert_close(model.absolute_pos_embed.view(1, 8, 12, 8), expected)
    assert "absolute embedding from 16×16 to 8×12" in log_lines[0]


@pytest.mark.parametrize("channel_indices", [[0], [0, 0], [0, 1, 2, 0], [0, 1, 2, 0, 1, 2, 0]])
def test_load_weights_preserves_stem_output_for_copied_channels(
    saved_swin, log_lines, channel_indices
):
    model = build_pretrained_swin(saved_swin[1], in_channels=len(channel_indices))
    images = state_dicts.IMAGES if len(channel_indices) > 3 else state_dicts.IMAGES[:, [0, 0, 0]]
    state_dicts.assert_same_outputs(lambda x: model(x[:, channel_indices]), saved_swin[0], images)
    assert f"stem from 3 to {len(channel_indices)} channels" in log_lines[0]


def test_load_weights_converts_color_uformer_to_gray(tmp_path):
    color_model, gray_model = (
        state_dicts.build_model(
            "mmwin",
            type="mmwin.Uformer",
            embed_dims=8,
            depths=[1] * 9,
            in_channels=count,
            out_channels=count,
        )
        for count in (3, 1)
    )
    load_weights(
        gray_model,
        state_dicts.save_checkpoint(
            state_dicts.fill_parameters(color_model).state_dict(), tmp_path
        ),
    )
    image = state_dicts.IMAGES[:1, :1]
    with torch.no_grad():
        expected = color_model(image.repeat(1, 3, 1, 1)).mean(1, keepdim=True)
        torch.testing.assert_close(gray_model(image), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "source",
    [
        state_dicts.build_timm_swin,
        lambda: state_dicts.fill_parameters(state_dicts.build_classifier()),
    ],
)
def test_load_weights_uses_final_norm_only_for_single_output(tmp_path, log_lines, source):
    state = source().state_dict()
    final_norm_weight = state.get("norm.weight", state.get("backbone.norm2.weight"))
    path = state_dicts.save_checkpoint(state, tmp_path)
    assert build_pretrained_swin(path, out_indices=(2,)).norm2.weight.equal(final_norm_weight)
    assert build_pretrained_swin(path).norm2.weight.eq(1).all()
    assert log_lines[1].endswith(
        "left at initial values: norm0, norm1, norm2; not used: norm, head"
    )


def test_load_weights_round_trips_classifier_on_earlier_stage(tmp_path):
    trained, model = (
        state_dicts.fill_parameters(state_dicts.build_classifier(out_indices=(1,))),
        state_dicts.build_classifier(out_indices=(1,)),
    )
    load_weights(model, state_dicts.save_checkpoint(trained.state_dict(), tmp_path))
    state_dicts.assert_same_outputs(model, trained)


def test_load_weights_keeps_custom_head_keys(tmp_path):
    trained, model = (
        nn.ModuleDict(dict(body=state_dicts.build_swin(), head=nn.Linear(3, 3))) for _ in "ab"
    )
    load_weights(model, state_dicts.save_checkpoint(trained.state_dict(), tmp_path))
    torch.testing.assert_close(model.state_dict(), trained.state_dict())


def test_load_weights_accepts_model_with_fewer_stages(saved_swin):
    model = build_pretrained_swin(
        saved_swin[1], depths=(2, 2), num_heads=(1, 2), strides=(4, 2), out_indices=(0, 1)
    )
    state_dicts.assert_same_outputs(model, lambda x: saved_swin[0](x)[:2])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(embed_dims=16), "file has embed_dims=8, .* model has embed_dims=16"),
        (dict(depths=(2, 2, 4)), r"file lacks stages.2.blocks.2.*depths=\[2, 2, 4\]"),
        (dict(depths=(2, 1, 2)), "model lacks stages.1.blocks.1"),
        (dict(num_heads=(2, 2, 4)), r"bias_table is \[49, 1\] in the file, \[49, 2\]"),
        (dict(qkv_bias=False), "model lacks stages.0.blocks.0.attn.w_msa.qkv.bias"),
        (
            dict(depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 8), strides=(4, 2, 2, 2)),
            "file lacks stages.2.downsample, stages.3",
        ),
    ],
)
def test_load_weights_reports_size_mismatch(saved_swin, changes, cause):
    with pytest.raises(MmwinError, match=rf"weights\.pth does not match .*{cause}"):
        build_pretrained_swin(saved_swin[1], **changes)


def test_load_weights_reports_family_mismatch(saved_swin, tmp_path):
    cswin = state_dicts.build_model(
        "mmwin", type="mmwin.CSWinTransformer", embed_dims=16, depths=(1, 1, 1, 1)
    )
    with pytest.raises(MmwinError, match=r"holds no CSWin.*\(Swin, OpenMMLab layout\)"):
        load_weights(cswin, saved_swin[1])
    with pytest.raises(MmwinError, match=r"holds no Swin.* only conv1, fc"):
        build_pretrained_swin(
            state_dicts.save_checkpoint(
                {"conv1.weight": torch.ones(1), "fc.bias": torch.ones(1)}, tmp_path
            )
        )


def test_load_weights_rejects_swin_v2(tmp_path):
    timm = pytest.importorskip("timm")
    v2 = timm.models.SwinTransformerV2(
        64, embed_dim=8, depths=(2, 2, 2), num_heads=(1, 2, 4), window_size=4
    )
    with pytest.raises(MmwinError, match="holds no Swin"):
        build_pretrained_swin(state_dicts.save_checkpoint(v2.state_dict(), tmp_path))


def test_load_weights_selects_backbone_by_prefix(saved_swin, tmp_path):
    state = state_dicts.build_swin().state_dict(prefix="student.") | saved_swin[0].state_dict(
        prefix="teacher."
    )
    path = state_dicts.save_checkpoint(state, tmp_path)
    with pytest.raises(MmwinError, match=r"several Swin.*'student\.', 'teacher\.'"):
        build_pretrained_swin(path)
    with pytest.raises(MmwinError, match=r"no keys that start with 'backbone\.'"):
        load_weights(state_dicts.build_swin(), path, prefix="backbone")
    model = state_dicts.build_swin(init_cfg=make_init_cfg(path, prefix="teacher"))
    model.init_weights()
    state_dicts.assert_same_outputs(model, saved_swin[0])


def test_init_weights_rejects_misspelled_init_cfg(saved_swin):
    with pytest.raises(MmwinError, match="init_cfg"):
        state_dicts.build_swin(
            init_cfg=dict(type="Pretrained", check_point=saved_swin[1])
        ).init_weights()
