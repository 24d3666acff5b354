# mypy: allow-untyped-defs
"""Matrix multiplication with a fused epilogue, which avoids reading the result back from memory."""

import triton
import triton.language as tl

GELU, GELU_BACKWARD, RESIDUAL = (tl.constexpr(mode) for mode in range(3))


@triton.jit
def _normal_cdf(x):
    return 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)


@triton.jit(do_not_specialize=["n_rows", "rows_per_sample"])
def fused_matmul_kernel(
    x_ptr,
    weight_ptr,
    bias_ptr,
    aux_ptr,
    scale_ptr,
    out_ptr,
    hidden_ptr,
    partial_sums_ptr,
    n_rows,
    rows_per_sample,
    K: tl.constexpr,
    N: tl.constexpr,
    STRIDE_K: tl.constexpr,
    STRIDE_N: tl.constexpr,
    MODE: tl.constexpr,
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
):
    """Compute one tile of `y = x @ weight + bias`, then apply the epilogue selected by `MODE`.

    Modes:
        GELU: `out = y` and `hidden = gelu(y)`.
        GELU_BACKWARD: `out = y * gelu'(aux)`, `hidden = gelu(aux)`, and the column sums of `out`.
        RESIDUAL: `out = aux + scale * y`.
    """
    # Adjacent programs read the same rows of x, which therefore hit the cache.
    pid_m, pid_n = (
        tl.program_id(0) // tl.cdiv(N, BLOCK_SIZE_N),
        tl.program_id(0) % tl.cdiv(N, BLOCK_SIZE_N),
    )
    row = pid_m.to(tl.int64) * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)[:, None]
    column = pid_n * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)[None, :]
    y = tl.zeros([BLOCK_SIZE_M, BLOCK_SIZE_N], tl.float32)
    for start in range(0, K, BLOCK_SIZE_K):
        k = start + tl.arange(0, BLOCK_SIZE_K)
        x = tl.load(x_ptr + row * K + k[None, :], (row < n_rows) & (k[None, :] < K), 0.0)
        weight_ptrs = weight_ptr + k[:, None] * STRIDE_K + column * STRIDE_N
        y = tl.dot(
            x, tl.load(weight_ptrs, (k[:, None] < K) & (column < N), 0.0), y, input_precision="ieee"
        )
    if bias_ptr is not None:
        y += tl.load(bias_ptr + column, column < N, 0.0).to(tl.float32)

    offsets, mask = row * N + column, (row < n_rows) & (column < N)
    if MODE == GELU:
        tl.store(hidden_ptr + offsets, y * _normal_cdf(y), mask)
    elif MODE == GELU_BACKWARD:
        fc1_output = tl.load(aux_ptr + offsets, mask, 0.0).to(tl.float32)
        cdf = _normal_cdf(fc1_output)
        tl.store(hidden_ptr + offsets, fc1_output * cdf, mask)
        y *= cdf + fc1_output * tl.exp(-0.5 * fc1_output * fc1_output) * 0.3989422804014327
        tl.store(
            partial_sums_ptr + pid_m.to(tl.int64) * N + column, tl.sum(y, 0)[None, :], column < N
        )
    else:
        if scale_ptr is not None:
            y *= tl.load(scale_ptr + row // rows_per_sample, row < n_rows, 0.0).to(tl.float32)
        y += tl.load(aux_ptr + offsets, mask, 0.0).to(tl.float32)
    if out_ptr is not None:
        tl.store(out_ptr + offsets, y, mask)
