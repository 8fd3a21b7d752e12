"""The ops that are measured, at GPT-2's shapes unless another model is named, and what the maths of each needs."""

from dataclasses import dataclass

FP8, BF16, FP32 = 1, 2, 4
TOKENS, LENGTH, WIDTH, XL_WIDTH, VOCAB = 16384, 1024, 768, 1600, 50257
BLOCK_PARAMETERS = 12 * WIDTH * WIDTH + 13 * WIDTH


@dataclass(frozen=True)
class Op:
    """Kernels whose counts are added up. All must have run, and the first is the hot one."""

    title: str
    kernels: tuple[str, ...]
    needed_bytes: int | None = None
    needed_flops: int | None = None


@dataclass(frozen=True)
class Workload:
    """One run of launch_op, and the ops that it launches."""

    name: str
    sizes: tuple[int, ...]
    ops: tuple[Op, ...]


def norm(width: int, *, residual: bool, rms: bool = False) -> list[Workload]:
    sizes = (TOKENS, width, int(residual), int(rms))
    name, weights = ("RMSNorm", 1) if rms else ("LayerNorm", 2)
    shape = f"{TOKENS} x {width}" + (" + residual" if residual else "")
    tensor, statistics = TOKENS * width * BF16, TOKENS * 2 * FP32
    forward_bytes = (4 if residual else 2) * tensor + statistics + weights * width * BF16
    backward_bytes = (4 if residual else 3) * tensor + statistics + width * (BF16 + 2 * weights * FP32)
    forward = Op(f"{name} {shape}", ("norm_kernel",), forward_bytes)
    backward = Op(f"{name} backward {shape}", ("norm_backward_kernel", "add_partial_sums_kernel"), backward_bytes)
    return [Workload("norm", sizes, (forward,)), Workload("norm_backward", sizes, (backward,))]


def rotary(
    heads: int, kv_heads: int, head_size: int, *, norms: bool, pairs: int | None = None, all_heads: bool = False
) -> list[Workload]:
    tokens = 4096
    sizes = (tokens, heads, kv_heads, head_size, pairs or head_size // 2, int(norms) + int(all_heads))
    shape = f"{tokens} tokens, head {head_size}" + (f", {pairs} pairs" if pairs else "")
    shape += " + norms of all heads" if all_heads else " + norms" if norms else ""
    turned, values = (tokens * count * head_size * BF16 for count in (heads + kv_heads, kv_heads))
    forward = Workload("rotary", sizes, (Op(f"rotary {shape}", ("rotary_kernel",), 2 * (turned + values)),))
    kernels = ("rotary_backward_kernel", "add_partial_sums_kernel")
    backward = Workload("rotary_backward", sizes, (Op(f"rotary backward {shape}", kernels, 3 * turned + 2 * values),))
    return [forward, backward] if norms else [forward]


def swiglu(columns: int, *, scales: bool, gelu: bool = False) -> Workload:
    rows = 256
    shape = f"{rows} x {columns}" + (" + scales" if scales else "") + (", GELU" if gelu else "")
    tensor, scale = rows * columns * BF16, rows * FP32 if scales else 0
    ops = (
        Op(f"swiglu {shape}", ("swiglu_kernel",), 3 * tensor + scale),
        Op(f"swiglu backward {shape}", ("swiglu_backward_kernel",), 5 * tensor + 2 * scale),
    )
    return Workload("swiglu", (rows, columns, int(scales), int(gelu)), ops)


def gates(heads: int, head_size: int, rest: int) -> Workload:
    rows = 256
    tensor, whole = (rows * columns * BF16 for columns in (heads * head_size, 2 * heads * head_size + rest))
    shape = f"{rows} x {heads} x {head_size}"
    ops = (
        Op(f"deinterleave {shape}", ("deinterleave_kernel",), 2 * whole),
        Op(f"interleave {shape}", ("interleave_kernel",), 2 * whole),
        Op(f"gate {shape}", ("gate_kernel",), 3 * tensor),
        Op(f"gate backward {shape}", ("gate_backward_kernel",), 5 * tensor),
    )
    return Workload("gates", (rows, heads, head_size, rest), ops)


def cached_attention(heads: int, kv_heads: int, head_size: int) -> Workload:
    tokens = 4096
    title = f"decode attention, {tokens} cached, {heads}/{kv_heads} heads of {head_size}"
    op = Op(
        title, ("cached_attention", "append_to_cache", "join_cached_parts"), 2 * kv_heads * tokens * head_size * BF16
    )
    return Workload("cached_attention", (tokens, heads, kv_heads, head_size), (op,))


def nf4_matvec(rows: int, columns: int) -> Workload:
    count, multiprocessors = rows * columns, 132
    needed = count // 2 + count // 64 + multiprocessors * columns * BF16
    op = Op(f"NF4 matvec {rows} x {columns}, with x for each SM", ("nf4_matvec_kernel",), needed)
    return Workload("nf4_matvec", (rows, columns), (op,))


def causal_conv(channels: int) -> Workload:
    tokens = 4096
    tensor, backward = tokens * channels * BF16, ("causal_conv_backward_kernel", "add_partial_sums_kernel")
    ops = (
        Op(f"causal conv {tokens} x {channels}", ("causal_conv_kernel",), 2 * tensor),
        Op(f"causal conv backward {tokens} x {channels}", backward, 3 * tensor),
    )
    return Workload("causal_conv", (tokens, channels), ops)


def delta_rule(group: int) -> list[Workload]:
    """The matmuls of its chunks, with only half of each triangle. As in attention, backward counts its recompute."""
    chunk, size, tokens = 64, 128, 1024
    whole, triangle = 2 * tokens * size * size, tokens * (chunk + 1) * size
    shape = f"{tokens} tokens, {group} value heads a key head"
    kernels = (
        "delta_gradients",
        "delta_prepare",
        "delta_scan_states",
        "delta_scan_backward",
        "add_partial_sums_kernel",
    )
    forward_flops = 2 * triangle + group * (3 * whole + 2 * triangle)
    backward_flops = 2 * triangle + group * (8 * whole + 9 * triangle)
    forward = Op(f"delta rule {shape}", ("delta_scan", "delta_prepare"), needed_flops=forward_flops)
    backward = Op(f"delta rule backward {shape}", kernels, needed_flops=backward_flops)
    return [Workload("delta_rule", (tokens, 1, group, index), (op,)) for index, op in enumerate((forward, backward))]


def quantize(columns: int) -> Workload:
    rows = 1024
    ops = (
        Op(f"maximum {rows} x {columns}", ("maximum_kernel",), rows * columns * BF16),
        Op(f"quantize and transpose {rows} x {columns}", ("quantize_kernel",), rows * columns * (BF16 + 2 * FP8)),
    )
    return Workload("quantize", (rows, columns), ops)


def attention(
    head_size: int, *, sm90: bool, heads: int = 2, length: int = LENGTH, window: int = 0, cap: int = 0
) -> Workload:
    shape = f"{length} tokens, head {head_size}" + (f", window {window}" if window else "")
    shape += (f", soft cap {cap}" if cap else "") + (", sm90" if sm90 else "")
    suffix = "_sm90" if sm90 else ""
    pairs = (length**2 - (length - window) ** 2 if window else length**2) // 2  # the causal half, within the window
    matmul = heads * 2 * pairs * head_size
    main = ("attention_backward_main_256" if head_size > 128 else "attention_backward_main") + suffix
    backward = (main, "attention_backward_prepare", "attention_backward_gather")
    ops = (
        Op(f"attention {shape}", (f"attention_forward{suffix}",), needed_flops=2 * matmul),
        Op(f"attention backward {shape}", backward, needed_flops=5 * matmul),
    )
    return Workload("attention", (1, length, heads, head_size, int(sm90), window, cap), ops)


def vocab(ids: int, *, cap: int = 0) -> list[Workload]:
    rows = 128
    shape = f"{ids}, capped" if cap else f"{ids}"
    flops = 2 * rows * WIDTH * ids
    logits = rows * ids * BF16
    fused = Op(f"vocab fused {rows} x {WIDTH} x {shape}", ("vocab_project", "vocab_join_tiles"), needed_flops=flops)
    hopper = [
        Op(f"{fused.title}, sm90/{tiling}", ("vocab_project_sm90", "vocab_join_tiles"), needed_flops=flops)
        for tiling in (0, 1)
    ]
    library = (
        Op(f"logit statistics {rows} x {shape}", ("logit_statistics_kernel",), logits),
        Op(f"logit gradients {rows} x {shape}", ("logit_gradients_kernel",), 2 * logits),
    )
    # On the library path only cuBLASLt sees the width, and a small one spares the simulator those matmuls.
    return [
        Workload("vocab_fused", (rows, WIDTH, ids, cap), (fused,)),
        *(Workload("vocab_sm90", (rows, WIDTH, ids, cap, tiling), (op,)) for tiling, op in enumerate(hopper)),
        Workload("vocab_library", (rows, 8, ids, cap), library),
    ]


def vocab_skipping(*, cap: int = 0) -> Workload:
    # Half of the rows have a target, and only those count as needed. A small vocab spares the simulator.
    rows, width, ids = 256, 256, 4096
    shape = f"{rows // 2} of {rows} x {width} x {ids}" + (", capped" if cap else "")
    flops = rows * width * ids
    projection = ("project_listed_rows", "list_rows_kernel", "vocab_join_tiles")
    ops = (
        Op(f"vocab skipping {shape}", projection, needed_flops=flops),
        Op(f"logit gradients {shape}", ("logit_gradients_kernel",), rows * ids * BF16),
        Op(f"head gradient {shape}", ("grouped_matmul_add_kernel", "gather_listed_rows"), needed_flops=flops),
        Op(f"hidden gradient {shape}", ("hidden_gradient_parts", "hidden_gradient_sums"), needed_flops=flops),
    )
    return Workload("vocab_skipping", (rows, width, ids, cap), ops)


def grouped() -> Workload:
    # Neither the columns nor the depth change the ratios, and few spare the simulator.
    tokens, n, k, experts, top_k = 4096, 128, 256, 8, 2
    shape = f"{tokens * top_k} x {n} x {k}, {experts} experts"
    flops = 2 * (2 * tokens * top_k * n * k)  # of both forms
    ops = (
        Op(f"grouped {shape}", ("grouped_matmul_kernel",), needed_flops=flops),
        Op(f"grouped add {shape}", ("grouped_matmul_add_kernel",), needed_flops=flops),
    )
    return Workload("grouped", (tokens, n, k, experts, top_k), ops)


def fused_matmul(*, sm90: bool) -> list[Workload]:
    # One tile reads each operand once, so its bytes are those that `snug bench --profile` counts.
    m, n, k, rank = 128, 256 if sm90 else 128, 896, 16  # the depth of Qwen2.5 0.5B
    kernel = "fused_matmul_kernel_sm90" if sm90 else "fused_matmul_kernel"
    shape = f"{m} x {n} x {k}, rank {rank}" + (", sm90" if sm90 else "")
    operands, flops = (m + n) * (k + rank) * BF16, 2 * m * n * (k + rank)
    columns_moved = {"matmul low rank": 2 * n, "matmul swiglu": n + n // 2, "matmul swiglu backward": 4 * n}
    return [
        Workload(
            "fused_matmul",
            (m, n, k, rank, int(sm90), epilogue),
            (Op(f"{name} {shape}", (kernel,), operands + m * columns * BF16, flops),),
        )
        for epilogue, (name, columns) in enumerate(columns_moved.items())
    ]


def adapter_backward() -> Workload:
    # One slab of four strips. The partial sums are written and read, and `snug bench --profile` counts them too.
    rows, columns, rank, strips = 256, 4096, 16, 4
    tensors = (rows * columns + 2 * rows * rank + columns * rank) * BF16 + 2 * columns * rank * FP32
    partial_sums = 2 * (strips * rows + columns) * rank * FP32
    title = f"adapter backward {rows} x {columns}, rank {rank}, with its partial sums"
    op = Op(
        title, ("adapter_backward_kernel", "adapter_sums_kernel"), tensors + partial_sums, 4 * rows * columns * rank
    )
    return Workload("adapter_backward", (rows, columns, rank), (op,))


def routing() -> Workload:
    sequences, width, experts, top_k = 2, 1024, 8, 2
    tokens = sequences * LENGTH
    kernels = ("combine_kernel", "choose_experts_kernel", "scan_counts_kernel", "place_rows_kernel", "tally_kernel")
    # A token's expert rows and its residual are read, and its result is written.
    needed = tokens * (top_k + 2) * width * BF16
    op = Op(f"route and combine {tokens} x {width}, {top_k} of {experts}", kernels, needed)
    return Workload("routing", (sequences, LENGTH, width, experts, top_k), (op,))


def embedding() -> Workload:
    sequences = 8
    shape = f"{sequences * LENGTH} x {WIDTH}"
    backward = ("add_runs_kernel", "add_carries_kernel", "make_keys_kernel", "merge_keys_kernel")
    ops = (Op(f"embedding {shape}", ("embedding_kernel",)), Op(f"embedding backward {shape}", backward))
    return Workload("embedding", (sequences, LENGTH, WIDTH, VOCAB), ops)


def add() -> Workload:
    count = TOKENS * WIDTH
    return Workload("add", (count, 1), (Op(f"add {count}", ("add_kernel",), 3 * count * BF16),))


def scale() -> Workload:
    count = LENGTH * WIDTH
    return Workload("add", (count, 0), (Op(f"add {count}, without y", ("add_kernel",), 2 * count * BF16),))


def gelu() -> Workload:
    count = LENGTH * 4 * WIDTH
    ops = (
        Op(f"gelu {count}", ("gelu_kernel",), 2 * count * BF16),
        Op(f"gelu backward {count}", ("gelu_backward_kernel",), 3 * count * BF16),
    )
    return Workload("gelu", (count,), ops)


def column_sum() -> Workload:
    needed = TOKENS * WIDTH * BF16 + 2 * WIDTH * FP32
    op = Op(f"column sum {TOKENS} x {WIDTH}", ("column_sum_kernel", "add_partial_sums_kernel"), needed)
    return Workload("column_sum", (TOKENS, WIDTH), (op,))


def optimizer() -> list[Workload]:
    count = BLOCK_PARAMETERS
    norm = Op(f"square sum {count}", ("square_sum_kernel",), count * FP32)
    update = Op(f"adamw {count}", ("adamw_kernel",), count * (7 * FP32 + BF16))
    return [Workload("square_sum", (count, 0), (norm,)), Workload("adamw", (count,), (update,))]


def compact_optimizer() -> list[Workload]:
    count = BLOCK_PARAMETERS
    norm = Op(f"square sum {count}, bf16", ("square_sum_kernel",), count * BF16)
    rounding = Op(f"round gradient {count}", ("round_gradient_kernel",), count * (FP32 + BF16))
    update = Op(f"compact adamw {count}", ("compact_adamw_kernel",), count * (3 * BF16 + 4))
    return [Workload("square_sum", (count, 1), (norm,)), Workload("compact", (count,), (rounding, update))]


def dequantize(matrices: int, rows: int, columns: int, *, nested: bool) -> Workload:
    count = matrices * rows * columns
    blocks = count // 64
    scales = blocks + blocks // 256 * FP32 if nested else blocks * FP32
    title = f"dequantize {matrices} x {rows} x {columns}" + ("" if nested else ", fp32 scales")
    op = Op(title, ("dequantize_kernel",), count // 2 + scales + count * BF16)
    return Workload("dequantize", (matrices, rows * columns, int(nested)), (op,))


def adafactor(rows: int, columns: int) -> Workload:
    shape = f"{rows} x {columns}"
    tensor, statistics = rows * columns * FP32, (rows + columns) * FP32
    averages = ("adafactor_squares_kernel", "adafactor_averages_kernel", "adafactor_add_squares_kernel")
    ops = (
        Op(f"adafactor sums {shape}", ("adafactor_sums_kernel", "adafactor_add_sums_kernel"), 2 * tensor + statistics),
        Op(f"adafactor averages {shape}", averages, tensor + 3 * statistics),
        Op(f"adafactor apply {shape}", ("adafactor_apply_kernel",), 3 * tensor + rows * columns * BF16 + statistics),
    )
    return Workload("adafactor", (rows, columns), ops)


def muon(rows: int, columns: int) -> Workload:
    count = rows * columns
    ops = (
        Op(f"muon momentum {count}", ("muon_momentum_kernel",), count * (3 * FP32 + BF16)),
        Op(f"muon norm {rows} x {columns}", ("muon_normalize_kernel", "muon_squares_kernel"), 3 * count * BF16),
        Op(f"muon apply {count}", ("muon_apply_kernel",), count * (2 * FP32 + 2 * BF16)),
    )
    return Workload("muon", (rows, columns), ops)


def dpo() -> Workload:
    """No bytes are stated: each pair's block reads all rows' reply numbers, which are a few pages in L2."""
    pairs = 32
    op = Op(f"DPO loss, {pairs} pairs in {TOKENS} rows", ("pair_margins_kernel", "row_weights_kernel"))
    return Workload("dpo", (TOKENS, pairs), (op,))


WORKLOADS = (
    *(attention(head_size, sm90=sm90) for sm90 in (False, True) for head_size in (64, 128)),
    *(attention(64, sm90=sm90, heads=1, length=8192, window=1024) for sm90 in (False, True)),
    *(attention(128, sm90=sm90, heads=1, cap=50) for sm90 in (False, True)),
    attention(256, sm90=False, heads=1, length=512),
    *(attention(256, sm90=True, heads=1, cap=cap) for cap in (0, 50)),
    *vocab(VOCAB),
    *vocab(8192, cap=30),  # the cap of Gemma 2
    vocab_skipping(),
    vocab_skipping(cap=30),
    dpo(),
    grouped(),
    *fused_matmul(sm90=False),
    *fused_matmul(sm90=True),
    adapter_backward(),
    routing(),
    *norm(WIDTH, residual=False),
    *norm(WIDTH, residual=True),
    *norm(XL_WIDTH, residual=False),
    *norm(896, residual=True, rms=True),  # Qwen2.5 0.5B
    *rotary(9, 3, 64, norms=False),  # SmolLM2 135M
    *rotary(16, 8, 128, norms=True),  # Qwen3 0.6B
    *rotary(3, 1, 128, norms=False, pairs=48),  # one KV group of Phi-4-mini
    *rotary(4, 1, 256, norms=True, pairs=32),  # one KV group of Qwen3.5
    *rotary(16, 16, 128, norms=True, all_heads=True),  # OLMo 2 1B
    swiglu(14336, scales=False),  # Llama 3 8B
    swiglu(768, scales=True),  # an expert of Qwen3 30B
    swiglu(6912, scales=False, gelu=True),  # Gemma 3 1B
    cached_attention(32, 8, 128),  # Llama 3 8B
    cached_attention(16, 4, 256),  # Qwen3.5 9B
    nf4_matvec(14336, 4096),  # Llama 3 8B
    gates(16, 256, 2048),  # Qwen3.5 9B
    causal_conv(8192),  # the same
    *delta_rule(1),  # Qwen3.5 0.8B
    *delta_rule(3),  # Qwen3.5 27B
    quantize(896),  # Qwen2.5 0.5B
    embedding(),
    add(),
    scale(),
    gelu(),
    column_sum(),
    *optimizer(),
    *compact_optimizer(),
    dequantize(2, 1024, 4096, nested=True),  # the keys' and the values' matrices of Llama 3 8B
    dequantize(1, 4096, 4096, nested=False),
    muon(WIDTH, WIDTH),
    adafactor(WIDTH, 4 * WIDTH),
    adafactor(VOCAB // 16, XL_WIDTH),  # a part of the token table, with its odd number of rows
)
