import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmwin.utils.tiling import TileGrid, run_padded_to_square

sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))
overlaps = st.tuples(st.integers(0, 8), st.integers(0, 6))


def assemble_blocks(blocks, shape):
    array = np.zeros(shape)
    for window, values in blocks:
        array[(..., *window)] += values
    return array


@given(sizes, overlaps, st.booleans())
def test_blend_outputs_equals_untiled_pointwise_function(size, overlap, truncate_last):
    def square(window):
        tile = image[(..., *window)]
        assert truncate_last or tile.shape[1:] == tuple(np.minimum(size, (16, 12)))
        assert tile.shape[1] <= 16 and tile.shape[2] <= 12
        return tile**2

    image = np.random.default_rng(0).random((3, *size))
    blocks = TileGrid(size, (16, 12), overlap, truncate_last).blend_outputs(square)
    np.testing.assert_allclose(assemble_blocks(blocks, image.shape), image**2, rtol=1e-6)


@given(sizes, overlaps)
def test_tile_grid_cores_partition_image(size, overlap):
    cores = [((row.core, column.core), 1) for row, column in TileGrid(size, (16, 12), overlap)]
    assert (assemble_blocks(cores, size) == 1).all()


def test_blend_outputs_is_smooth_between_different_tiles():
    levels = iter([0.0, 1.0] * 5)
    tiles = TileGrid((1200, 1200), (512, 512), (64, 64))
    output = assemble_blocks(
        tiles.blend_outputs(lambda _: np.full((512, 512), next(levels))), (1200, 1200)
    )
    assert (output.min(), output.max()) == (0, pytest.approx(1))
    assert max(abs(np.diff(output, axis=axis)).max() for axis in (0, 1)) < 2 / 64


def test_run_padded_to_square_centers_image_in_zeros():
    model_inputs, images = [], np.random.default_rng(0).random((1, 3, 101, 130))
    output = run_padded_to_square(lambda square: model_inputs.append(square) or square, images)
    np.testing.assert_array_equal(output, images)
    np.testing.assert_array_equal(
        model_inputs[0], np.pad(images, [(0, 0), (0, 0), (77, 78), (63, 63)])
    )
