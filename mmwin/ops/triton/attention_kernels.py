# mypy: allow-untyped-defs
"""Window attention kernels on unpartitioned feature maps. Online softmax allows any window size."""

import triton
import triton.language as tl

from mmwin.ops.triton.addressing import (
    compute_logits,
    get_head_channels,
    get_window_size,
    load_head,
    load_qkv,
    locate_tokens,
    locate_window,
    store_head,
)

# Row layout of the partial sums that each backward program writes for its head's channels.
QKV_BIAS_ROWS, LEPE_WEIGHT_ROWS, LEPE_BIAS_ROW, PARTIAL_SUM_ROW_COUNT = (
    slice(0, 3),
    slice(3, 12),
    12,
    16,
)


@triton.jit
def _get_program_indices(H, W, SPEC: tl.constexpr):
    """Return this program's window (or window group) index, head index and block index."""
    h, w = get_window_size(H, W, SPEC)
    n_blocks = tl.cdiv(h * w, SPEC.block_size)
    program_id = tl.program_id(0)
    return (
        program_id // (SPEC.heads * n_blocks),
        program_id // n_blocks % SPEC.heads,
        program_id % n_blocks,
    )


@triton.jit(do_not_specialize=["H", "W"])
def window_attention_forward_kernel(
    qkv_ptr,
    table_ptr,
    fill_ptr,
    lepe_weight_ptr,
    lepe_bias_ptr,
    out_ptr,
    attention_out_ptr,
    lse_ptr,
    H,
    W,
    scale,
    SPEC: tl.constexpr,
    SAVE_FOR_BACKWARD: tl.constexpr,
):
    """Each program computes one block of queries, for one window and one head."""
    C: tl.constexpr = SPEC.channels
    h, w = get_window_size(H, W, SPEC)
    window_index, head, block_index = _get_program_indices(H, W, SPEC)
    window = locate_window(window_index, H, W, SPEC)
    query = block_index * SPEC.block_size + tl.arange(0, SPEC.block_size)
    token, token_mask, region = locate_tokens(query, window, SPEC)
    q = load_qkv(qkv_ptr, fill_ptr, 0, token, token_mask, head, SPEC)

    row_max = tl.full([SPEC.block_size], float("-inf"), tl.float32)
    row_sum = tl.full([SPEC.block_size], 0.0, tl.float32)
    out = tl.full([SPEC.block_size, SPEC.padded_head_dim], 0.0, tl.float32)
    for start in range(0, h * w, SPEC.block_size):
        key = start + tl.arange(0, SPEC.block_size)
        key_token, key_mask, key_region = locate_tokens(key, window, SPEC)
        k = load_qkv(qkv_ptr, fill_ptr, 1, key_token, key_mask, head, SPEC)
        v = load_qkv(qkv_ptr, fill_ptr, 2, key_token, key_mask, head, SPEC)
        logits = compute_logits(
            q, k, query, key, region, key_region, table_ptr, head, scale, window, SPEC
        )
        new_row_max = tl.maximum(row_max, tl.max(logits, 1))
        weights, rescale = tl.exp(logits - new_row_max[:, None]), tl.exp(row_max - new_row_max)
        row_sum = row_sum * rescale + tl.sum(weights, 1)
        out = out * rescale[:, None] + tl.dot(weights.to(v.dtype), v, input_precision="ieee")
        row_max = new_row_max
    out /= row_sum[:, None]

    if SAVE_FOR_BACKWARD:
        tl.store(lse_ptr + token * SPEC.heads + head, row_max + tl.log(row_sum), mask=token_mask)
    if SPEC.has_lepe:
        if SAVE_FOR_BACKWARD:
            store_head(attention_out_ptr, out, token, token_mask, head, C, SPEC)
        channel, channel_mask = get_head_channels(head, SPEC)
        if lepe_bias_ptr is not None:
            out += tl.load(lepe_bias_ptr + channel, mask=channel_mask, other=0.0)[None, :]
        for tap in tl.static_range(9):
            neighbor, neighbor_mask, _ = locate_tokens(
                query, window, SPEC, tap // 3 - 1, tap % 3 - 1
            )
            values = load_qkv(qkv_ptr, fill_ptr, 2, neighbor, neighbor_mask, head, SPEC).to(
                tl.float32
            )
            out += (
                values
                * tl.load(lepe_weight_ptr + channel * 9 + tap, mask=channel_mask, other=0.0)[
                    None, :
                ]
            )
    store_head(out_ptr, out, token, token_mask, head, C, SPEC)


@triton.jit
def _compute_block_gradients(
    qkv_ptr,
    table_ptr,
    fill_ptr,
    attention_out_ptr,
    lse_ptr,
    grad_out_ptr,
    window,
    query,
    key,
    head,
    scale,
    SPEC: tl.constexpr,
):
    """Return q, k, the output gradient, the weights and the logit gradient of a query-key block."""
    C: tl.constexpr = SPEC.channels
    token, token_mask, region = locate_tokens(query, window, SPEC)
    key_token, key_mask, key_region = locate_tokens(key, window, SPEC)
    q = load_qkv(qkv_ptr, fill_ptr, 0, token, token_mask, head, SPEC)
    k = load_qkv(qkv_ptr, fill_ptr, 1, key_token, key_mask, head, SPEC)
    v = load_qkv(qkv_ptr, fill_ptr, 2, key_token, key_mask, head, SPEC)
    grad = load_head(grad_out_ptr, token, token_mask, head, C, SPEC)

    logits = compute_logits(
        q, k, query, key, region, key_region, table_ptr, head, scale, window, SPEC
    )
    lse = tl.load(lse_ptr + token * SPEC.heads + head, mask=token_mask, other=float("inf"))
    weights = tl.exp(logits - lse[:, None])
    grad_weights = tl.dot(grad, tl.trans(v), input_precision="ieee")
    if SPEC.is_single_block:
        mean = tl.sum(weights * grad_weights, 1)
    else:
        mean = tl.sum(
            load_head(attention_out_ptr, token, token_mask, head, C, SPEC).to(tl.float32) * grad, 1
        )
    return q, k, grad, weights, weights * (grad_weights - mean[:, None])


@triton.jit
def _accumulate_row(partial_sums, ROW: tl.constexpr, values):
    """Add the column sums of `values` to row `ROW` of `partial_sums`."""
    row_mask = tl.arange(0, partial_sums.shape[0])[:, None] == ROW
    return partial_sums + tl.where(row_mask, tl.sum(values.to(tl.float32), 0)[None, :], 0.0)


@triton.jit(do_not_specialize=["H", "W", "n_windows", "windows_per_program"])
def window_attention_backward_kernel(
    qkv_ptr,
    table_ptr,
    fill_ptr,
    lepe_weight_ptr,
    attention_out_ptr,
    lse_ptr,
    grad_out_ptr,
    grad_qkv_ptr,
    grad_logits_ptr,
    partial_sums_ptr,
    H,
    W,
    n_windows,
    windows_per_program,
    scale,
    SPEC: tl.constexpr,
):
    """Each program computes one block of slots and one head, for `windows_per_program` windows.

    It is the only writer of those gradients and of its partial sums for the parameters. There are
    no atomic operations, so the result is deterministic.
    """
    C: tl.constexpr = SPEC.channels
    h, w = get_window_size(H, W, SPEC)
    group_index, head, block_index = _get_program_indices(H, W, SPEC)
    offsets = tl.arange(0, SPEC.block_size)
    slots = block_index * SPEC.block_size + offsets
    channel, channel_mask = get_head_channels(head, SPEC)
    padded_slots = tl.cdiv(h * w, SPEC.block_size) * SPEC.block_size
    if SPEC.has_bias_table:
        grad_logits_ptr += (
            (group_index * SPEC.heads + head).to(tl.int64) * padded_slots * padded_slots
        )
    grad_logits_sum = tl.full([SPEC.block_size, SPEC.block_size], 0.0, tl.float32)
    partial_sums = tl.full([16, SPEC.padded_head_dim], 0.0, tl.float32)

    for step in range(
        tl.minimum(windows_per_program, n_windows - group_index * windows_per_program)
    ):
        window = locate_window(group_index * windows_per_program + step, H, W, SPEC)
        grad_q = tl.full([SPEC.block_size, SPEC.padded_head_dim], 0.0, tl.float32)
        grad_k, grad_v = grad_q, grad_q
        for start in range(0, h * w, SPEC.block_size):
            other_slots = start + offsets
            q, k, grad, weights, grad_logits = _compute_block_gradients(
                qkv_ptr,
                table_ptr,
                fill_ptr,
                attention_out_ptr,
                lse_ptr,
                grad_out_ptr,
                window,
                other_slots,
                slots,
                head,
                scale,
                SPEC,
            )
            grad_v += tl.dot(tl.trans(weights.to(q.dtype)), grad, input_precision="ieee")
            grad_k += tl.dot(tl.trans(grad_logits.to(q.dtype)), q, input_precision="ieee")
            if SPEC.has_bias_table and SPEC.is_single_block:
                grad_logits_sum += grad_logits
            elif SPEC.has_bias_table:
                grad_logits_ptrs = (
                    grad_logits_ptr + other_slots[:, None] * padded_slots + slots[None, :]
                )
                tl.store(grad_logits_ptrs, tl.load(grad_logits_ptrs) + grad_logits)
                tl.debug_barrier()  # another thread may load this element for the next window
            if not SPEC.is_single_block:
                q, k, grad, weights, grad_logits = _compute_block_gradients(
                    qkv_ptr,
                    table_ptr,
                    fill_ptr,
                    attention_out_ptr,
                    lse_ptr,
                    grad_out_ptr,
                    window,
                    slots,
                    other_slots,
                    head,
                    scale,
                    SPEC,
                )
            grad_q += tl.dot(grad_logits.to(k.dtype), k, input_precision="ieee")
        grad_q *= scale
        grad_k *= scale

        token, token_mask, _ = locate_tokens(slots, window, SPEC)
        if SPEC.has_lepe:
            v = load_qkv(qkv_ptr, fill_ptr, 2, token, token_mask, head, SPEC).to(tl.float32)
            partial_sums = _accumulate_row(
                partial_sums, 12, load_head(grad_out_ptr, token, token_mask, head, C, SPEC)
            )
            for tap in tl.static_range(9):
                neighbor, neighbor_mask, _ = locate_tokens(
                    slots, window, SPEC, 1 - tap // 3, 1 - tap % 3
                )
                neighbor_grad = load_head(grad_out_ptr, neighbor, neighbor_mask, head, C, SPEC).to(
                    tl.float32
                )
                weight = tl.load(lepe_weight_ptr + channel * 9 + tap, mask=channel_mask, other=0.0)
                grad_v += neighbor_grad * weight[None, :]
                partial_sums = _accumulate_row(partial_sums, 3 + tap, neighbor_grad * v)
        # The qkv bias receives the gradient of every slot that contains it.
        has_bias = (token_mask | SPEC.has_padding_fill)[:, None]
        partial_sums = _accumulate_row(partial_sums, 0, tl.where(has_bias, grad_q, 0.0))
        partial_sums = _accumulate_row(partial_sums, 1, tl.where(has_bias, grad_k, 0.0))
        partial_sums = _accumulate_row(partial_sums, 2, tl.where(has_bias, grad_v, 0.0))
        store_head(grad_qkv_ptr, grad_q, token, token_mask, head, 3 * C, SPEC)
        store_head(grad_qkv_ptr + C, grad_k, token, token_mask, head, 3 * C, SPEC)
        store_head(grad_qkv_ptr + 2 * C, grad_v, token, token_mask, head, 3 * C, SPEC)

    if SPEC.has_bias_table and SPEC.is_single_block:
        tl.store(
            grad_logits_ptr + offsets[:, None] * padded_slots + offsets[None, :], grad_logits_sum
        )
    rows = (group_index * (padded_slots // SPEC.block_size) + block_index) * 16 + tl.arange(0, 16)
    tl.store(
        partial_sums_ptr + rows[:, None] * (SPEC.heads * SPEC.head_dim) + channel[None, :],
        partial_sums,
        channel_mask[None, :],
    )


@triton.jit
def position_bias_backward_kernel(
    grad_logits_ptr,
    grad_table_ptr,
    SPEC: tl.constexpr,
    PADDED_SLOTS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    """Each program sums the logit gradients of one head that share one row of the bias table."""
    row, head = tl.program_id(0), tl.program_id(1)
    query = tl.arange(0, BLOCK_SIZE)
    y = query // SPEC.width - (row // (2 * SPEC.width - 1) - (SPEC.height - 1))
    x = query % SPEC.width - (row % (2 * SPEC.width - 1) - (SPEC.width - 1))
    pair_mask = (
        (query < SPEC.height * SPEC.width)
        & (y >= 0)
        & (y < SPEC.height)
        & (x >= 0)
        & (x < SPEC.width)
    )
    values = tl.load(
        grad_logits_ptr + (head * PADDED_SLOTS + query) * PADDED_SLOTS + y * SPEC.width + x,
        pair_mask,
        0.0,
    )
    tl.store(grad_table_ptr + row * SPEC.heads + head, tl.sum(values))
