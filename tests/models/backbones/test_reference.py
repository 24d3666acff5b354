"""Compare outputs and input gradients with the official code, using official-format weights."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from mmwin import CSWinTransformer, SwinTransformer, Uformer
from mmwin.ops import use_backend
from tests.reference.cases import Case, loss, relative_error
from tests.utils.backbones import get_used_backends

CASE_DIRECTORY = Path(__file__).parents[2] / "reference"
LAST_STAGE = dict(out_indices=(3,))
SWIN_CLASSIFIER = dict(pad_small_map=False, **LAST_STAGE)
CASES = {
    "cswin-t_dense_1x33x47": (CSWinTransformer, {}),
    "cswin-t_dense_2x250x333": (CSWinTransformer, {}),
    "cswin-b_dense_1x160x200": (CSWinTransformer, dict(arch="base")),
    "cswin-t_cls_1x224x224": (CSWinTransformer, LAST_STAGE),
    "cswin-b_cls_1x384x384": (
        CSWinTransformer,
        dict(arch="base", stripe_widths=(1, 2, 12, 12), **LAST_STAGE),
    ),
    "cswin-l_cls_1x224x224": (CSWinTransformer, dict(arch="large", **LAST_STAGE)),
    "swin-t_cls_1x224x224": (SwinTransformer, SWIN_CLASSIFIER),
    "swin-b_cls_1x384x384": (SwinTransformer, dict(arch="base", window_size=12, **SWIN_CLASSIFIER)),
    "uformer-t_1x256x256": (Uformer, dict(modulator=True, shift_bottleneck=True)),
    "uformer-b_1x128x128": (Uformer, dict(arch="base")),
    "uformer-t-cross_1x128x128": (Uformer, dict(skip="cross")),
    "uformer-t-concat-cross_1x128x128": (Uformer, dict(skip="concat_cross")),
}


DEVICES_AND_BACKENDS = [("cpu", "banded")]
if torch.cuda.is_available():
    DEVICES_AND_BACKENDS += [
        ("cuda", "sdpa"),
        pytest.param("cuda", "triton", marks=pytest.mark.slow),
    ]


@pytest.mark.parametrize(("device", "backend"), DEVICES_AND_BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_backbone_matches_official_implementation(name, device, backend, tmp_path):
    case, path = Case.load(CASE_DIRECTORY / f"{name}.npz"), tmp_path / "official.pth"
    torch.save({"state_dict": case.state_dict}, path)
    backbone_class, arguments = CASES[name]
    model = backbone_class(**arguments, init_cfg=dict(type="Pretrained", checkpoint=str(path)))
    model.init_weights()
    path.unlink()

    image = case.image.requires_grad_()
    with use_backend(backend):
        outputs = model.eval().requires_grad_(False).to(device)(image.to(device))
    assert get_used_backends(model) == {backend}
    outputs = [output.cpu() for output in ([outputs] if backbone_class is Uformer else outputs)]
    if "_cls_" in name:
        head = case.state_dict["head.weight"], case.state_dict["head.bias"]
        outputs = [F.linear(outputs[0].mean((2, 3)), *head)]
    loss(outputs).backward()

    assert [output.shape for output in outputs] == case.output_shapes
    for actual, expected in zip(
        [*outputs, image.grad], [*case.outputs, case.image_grad], strict=True
    ):
        assert relative_error(actual, expected) < 2e-5
