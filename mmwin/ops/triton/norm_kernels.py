# mypy: allow-untyped-defs
"""LayerNorm kernels for `(n_rows, N_COLS)` tensors, fused with the adjacent operations of a block.

A tile has `BLOCK_ROWS` rows. Each backward program processes `tiles_per_program` tiles and writes
one partial sum per parameter.
"""

import triton
import triton.language as tl


@triton.jit
def _get_tile_offsets(
    tile_index, n_rows, N_COLS: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_SIZE: tl.constexpr
):
    row = tile_index.to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    column = tl.arange(0, BLOCK_SIZE)[None, :]
    return row * N_COLS + column, (row < n_rows) & (column < N_COLS)


@triton.jit
def _load_vector(base_ptr, N_COLS: tl.constexpr, BLOCK_SIZE: tl.constexpr):
    column = tl.arange(0, BLOCK_SIZE)[None, :]
    return tl.load(base_ptr + column, column < N_COLS, 0.0).to(tl.float32)


@triton.jit
def _store_column_sums(base_ptr, values, N_COLS: tl.constexpr, BLOCK_SIZE: tl.constexpr):
    column = tl.arange(0, BLOCK_SIZE)
    tl.store(base_ptr + column, tl.sum(values, 0), column < N_COLS)


@triton.jit
def _standardize(x_ptr, offsets, mask, eps, N_COLS: tl.constexpr):
    x = tl.load(x_ptr + offsets, mask, 0.0).to(tl.float32)
    x = tl.where(mask, x - tl.sum(x, 1)[:, None] / N_COLS, 0.0)
    rstd = 1 / tl.sqrt(tl.sum(x * x, 1)[:, None] / N_COLS + eps)
    return x * rstd, rstd


@triton.jit(do_not_specialize=["n_rows"])
def layer_norm_forward_kernel(
    x_ptr,
    weight_ptr,
    bias_ptr,
    out_ptr,
    eps,
    n_rows,
    N_COLS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    """Compute LayerNorm, and store it in the dtype of the following matrix multiplication."""
    offsets, mask = _get_tile_offsets(tl.program_id(0), n_rows, N_COLS, BLOCK_ROWS, BLOCK_SIZE)
    x, _ = _standardize(x_ptr, offsets, mask, eps, N_COLS)
    tl.store(
        out_ptr + offsets,
        x * _load_vector(weight_ptr, N_COLS, BLOCK_SIZE)
        + _load_vector(bias_ptr, N_COLS, BLOCK_SIZE),
        mask,
    )


@triton.jit(do_not_specialize=["tiles_per_program", "rows_per_sample", "n_rows"])
def layer_norm_backward_kernel(
    x_ptr,
    weight_ptr,
    bias_ptr,
    grad_ptr,
    grad_residual_ptr,
    scale_ptr,
    grad_x_ptr,
    eps,
    partial_sums_ptr,
    tiles_per_program,
    rows_per_sample,
    n_rows,
    N_COLS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    """Compute LayerNorm's gradients, and add the residual gradient to that of `x`.

    `grad_ptr` is overwritten with the norm's output. The third partial sum, of the scaled residual
    gradient, is the gradient of the bias of `fc2`.
    """
    program_id = tl.program_id(0)
    weight, bias = (
        _load_vector(weight_ptr, N_COLS, BLOCK_SIZE),
        _load_vector(bias_ptr, N_COLS, BLOCK_SIZE),
    )
    grad_weight = tl.zeros([BLOCK_ROWS, BLOCK_SIZE], tl.float32)
    grad_bias, grad_fc2_bias = grad_weight, grad_weight
    for step in range(tiles_per_program):
        offsets, mask = _get_tile_offsets(
            program_id * tiles_per_program + step, n_rows, N_COLS, BLOCK_ROWS, BLOCK_SIZE
        )
        x, rstd = _standardize(x_ptr, offsets, mask, eps, N_COLS)
        grad = tl.load(grad_ptr + offsets, mask, 0.0).to(tl.float32)
        grad_residual = tl.load(grad_residual_ptr + offsets, mask, 0.0).to(tl.float32)
        grad_weight += grad * x
        grad_bias += grad
        grad *= weight
        grad -= (tl.sum(grad, 1)[:, None] + x * tl.sum(grad * x, 1)[:, None]) / N_COLS
        tl.store(grad_x_ptr + offsets, grad * rstd + grad_residual, mask)
        tl.debug_barrier()  # All threads must read grad_ptr before it is overwritten.
        tl.store(grad_ptr + offsets, x * weight + bias, mask)
        if scale_ptr is not None:
            row = (program_id * tiles_per_program + step).to(tl.int64) * BLOCK_ROWS + tl.arange(
                0, BLOCK_ROWS
            )[:, None]
            grad_residual *= tl.load(scale_ptr + row // rows_per_sample, row < n_rows, 0.0).to(
                tl.float32
            )
        grad_fc2_bias += grad_residual
    _store_column_sums(partial_sums_ptr + program_id * 3 * N_COLS, grad_weight, N_COLS, BLOCK_SIZE)
    _store_column_sums(
        partial_sums_ptr + program_id * 3 * N_COLS + N_COLS, grad_bias, N_COLS, BLOCK_SIZE
    )
    _store_column_sums(
        partial_sums_ptr + program_id * 3 * N_COLS + 2 * N_COLS, grad_fc2_bias, N_COLS, BLOCK_SIZE
    )
