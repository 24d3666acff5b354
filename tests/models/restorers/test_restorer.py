import numpy as np
import pytest
import torch
from mmengine.structures import BaseDataElement

from mmwin.errors import MmwinError
from mmwin.models.restorers.restorer import Restorer

UFORMER = dict(type="mmwin.Uformer", embed_dims=4, depths=(0, 0, 0, 1, 1, 1, 0, 0, 0))


@pytest.fixture(autouse=True)
def set_seeds():
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.mark.parametrize("size", [(1, 1), (17, 23), (321, 481), (128, 720)])
def test_restore_keeps_the_size_with_and_without_tiles(size):
    images = torch.rand(1, 3, *size)
    for options in ({}, dict(max_side=16, tile_size=320)):
        output = Restorer(UFORMER, **options).eval().restore(images)
        assert output.shape == images.shape
        assert 0 <= output.min() <= output.max() <= 1


@pytest.mark.parametrize(
    ("options", "max_width", "sizes"),
    [
        ({}, 999, [(40, 100)]),
        (dict(padding="square"), 999, [(128, 128)]),
        (dict(max_side=99), 999, [(40, 64), (40, 44)]),
        ({}, 64, [(40, 100), (40, 64), (40, 44)]),
    ],
)
def test_restore_uses_tiles_above_max_side_or_on_out_of_memory(options, max_width, sizes):
    def record_input_size(module, inputs):
        input_sizes.append(inputs[0].shape[-2:])
        if input_sizes[-1][1] > max_width:
            raise torch.cuda.OutOfMemoryError

    input_sizes, images = [], torch.rand(1, 3, 40, 100)
    model = Restorer(dict(type=torch.nn.Identity), tile_size=64, tile_overlap=8, **options)
    model.backbone.register_forward_pre_hook(record_input_size)
    torch.testing.assert_close(model.restore(images), images)
    assert input_sizes == sizes


@pytest.mark.parametrize("options", [dict(padding="reflect"), dict(tile_size=100)])
def test_restorer_rejects_invalid_arguments(options):
    with pytest.raises(MmwinError, match=next(iter(options))):
        Restorer(UFORMER, **options)


@pytest.mark.parametrize("mode", ["loss", "predict"])
def test_restorer_rejects_a_gray_target_for_an_rgb_output(mode):
    sample = BaseDataElement(target=torch.rand(1, 8, 8), metainfo=dict(name="scan"))
    with pytest.raises(MmwinError, match="out_channels=1"):
        Restorer(dict(UFORMER, in_channels=1))([torch.rand(1, 8, 8)], [sample], mode)
