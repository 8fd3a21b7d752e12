// launch_op OP SIZE...: runs one CUDA op once, on seeded inputs, for the simulator or a profiler to count.
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <cmath>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/units.hpp"
#include "kernels/cuda/check.hpp"
#include "kernels/cuda/cublas_lt.hpp"
#include "kernels/cuda/kernels.hpp"
#include "ops/op.hpp"

namespace snug::cuda {
namespace {

int attribute(cudaDeviceAttr which) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, 0), "reading the card's attributes");
  return value;
}

// The card, and the tensors that the op needs on it.
class Bench {
 public:
  template <class T>
  T* output(int64_t count) {
    if (count == 0) return nullptr;
    void* memory = nullptr;
    check(cudaMalloc(&memory, count * sizeof(T)), "allocating");
    tensors_.emplace_back(memory, cudaFree);
    return static_cast<T*>(memory);
  }

  // make(bits) gives each element from 64 random bits.
  template <class Make>
  auto* input(int64_t count, Make make) {
    std::vector<decltype(make(uint64_t{}))> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = make(random_bits(tensors_.size(), i));
    auto* tensor = output<decltype(make(uint64_t{}))>(count);
    check(cudaMemcpy(tensor, values.data(), count * sizeof(values[0]), cudaMemcpyHostToDevice), "copying an input");
    return tensor;
  }

  float* floats(int64_t count) { return input(count, unit); }
  Bf16* values(int64_t count) {
    return input(count, [](uint64_t bits) { return to_bf16(unit(bits) - 0.5F); });
  }
  std::byte* codes(int64_t count) {
    return input(count, [](uint64_t bits) { return static_cast<std::byte>(bits); });
  }
  // As in text, an id's frequency falls with its rank.
  int32_t* ids(int64_t count, int64_t vocab) {
    return input(count, [=](uint64_t bits) { return static_cast<int32_t>(std::pow(vocab, unit(bits))) - 1; });
  }
  StepScalars* scalars() {
    return input(1, [](uint64_t) { return StepScalars{1e-3F, 3e-4F, 0.1F, 0.05F, 0.5F, 3e-4F}; });
  }
  StepTotals* totals() {
    return input(1, [](uint64_t) { return StepTotals{1, 4}; });
  }
  template <class Op>
  std::byte* scratch(const Op& op) {
    return output<std::byte>(scratch_bytes(machine, op));
  }

  CublasLt cublas;
  Machine machine{10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor)};
  Context context{machine, attribute(cudaDevAttrMultiProcessorCount), nullptr, &cublas};

 private:
  static float unit(uint64_t bits) { return static_cast<float>(bits >> 40) * 0x1p-24F; }

  std::vector<std::unique_ptr<void, cudaError_t (*)(void*)>> tensors_;
};

using Sizes = std::vector<int64_t>;

// rows, width, 1 for a residual, 1 for RMSNorm
NormShape norm_shape(const Sizes& sizes) {
  return {sizes.at(0), sizes.at(1), 1e-5F, sizes.at(3) != 0 ? NormKind::rms : NormKind::layer};
}

void run_norm(Bench& b, const Sizes& sizes) {
  const NormShape shape = norm_shape(sizes);
  const int64_t count = shape.rows * shape.width;
  const bool residual = sizes.at(2) != 0;
  run(b.context, op::Norm<Bf16>{shape, b.values(count), residual ? b.values(count) : nullptr, b.values(shape.width),
                                shape.kind == NormKind::layer ? b.values(shape.width) : nullptr,
                                residual ? b.output<Bf16>(count) : nullptr, b.output<Bf16>(count),
                                b.output<float>(2 * shape.rows)});
}

void run_norm_backward(Bench& b, const Sizes& sizes) {
  const NormShape shape = norm_shape(sizes);
  const int64_t count = shape.rows * shape.width;
  run(b.context,
      op::NormBackward<Bf16>{shape, b.values(count), sizes.at(2) != 0 ? b.values(count) : nullptr, b.values(count),
                             b.values(shape.width), b.floats(2 * shape.rows), b.output<Bf16>(count),
                             b.floats(shape.width), shape.kind == NormKind::layer ? b.floats(shape.width) : nullptr,
                             b.scratch(op::NormBackward<>{shape})});
}

// count, 1 for a second term
void run_add(Bench& b, const Sizes& sizes) {
  const int64_t count = sizes.at(0);
  run(b.context,
      op::Add<Bf16>{count, b.values(count), sizes.at(1) != 0 ? b.values(count) : nullptr, b.output<Bf16>(count), 0.5F});
}

// count
void run_gelu(Bench& b, const Sizes& sizes) {
  const int64_t count = sizes.at(0);
  const Bf16* x = b.values(count);
  run(b.context, op::Gelu<Bf16>{count, x, b.output<Bf16>(count)});
  run(b.context, op::GeluBackward<Bf16>{count, b.values(count), x, b.output<Bf16>(count)});
}

// rows, columns, 1 for scales, 1 for GELU
void run_swiglu(Bench& b, const Sizes& sizes) {
  const MatrixShape shape{sizes.at(0), sizes.at(1)};
  const int64_t count = shape.rows * shape.columns;
  const Bf16* x = b.values(2 * count);
  const float* scales = sizes.at(2) != 0 ? b.floats(shape.rows) : nullptr;
  Bf16* out = b.output<Bf16>(count);
  const GateFunction function = sizes.at(3) != 0 ? GateFunction::gelu : GateFunction::silu;
  run(b.context, op::SwiGlu<Bf16>{shape, x, scales, out, nullptr, function});
  run(b.context,
      op::SwiGluBackward<Bf16>{shape, out, x, scales, b.output<Bf16>(2 * count),
                               scales != nullptr ? b.output<float>(shape.rows) : nullptr, nullptr, function});
}

// rows, columns
void run_quantize(Bench& b, const Sizes& sizes) {
  const MatrixShape shape{sizes.at(0), sizes.at(1)};
  const Bf16* x = b.values(shape.rows * shape.columns);
  auto* maximum = b.output<float>(1);
  const auto copy = [&] {
    return TypedPointer{b.output<E4m3>(padded_for_fp8(shape.rows) * shape.columns), DType::e4m3};
  };
  run(b.context, op::Maximum<Bf16>{shape, x, maximum});
  run(b.context, op::Quantize<Bf16>{shape, x, maximum, copy(), copy(), b.output<float>(1)});
}

int64_t norm_width(const RotaryShape& shape, int64_t heads) {
  return (shape.norms_all_heads ? heads : 1) * shape.qkv.head_size;
}

// tokens, heads, KV heads, head size, the pairs that turn, and 1 for a norm of each head or 2 for one of all. The
// tokens are one packed sequence.
op::Rotary<Bf16> rotary_args(Bench& b, const Sizes& sizes) {
  const AttentionShape qkv{1, sizes.at(0), sizes.at(1), sizes.at(2), sizes.at(3)};
  const RotaryShape shape{.qkv = qkv,
                          .pairs = static_cast<int32_t>(sizes.at(4)),
                          .epsilon = 1e-6F,
                          .norms_all_heads = sizes.at(5) == 2,
                          .frequencies = {1, 0.5F}};
  const int64_t count = qkv.length * (qkv.heads + 2 * qkv.kv_heads) * qkv.head_size;
  const auto weight = [&](int64_t heads) { return sizes.at(5) != 0 ? b.values(norm_width(shape, heads)) : nullptr; };
  const int32_t* first_visible = b.input(qkv.length, [](uint64_t) { return 0; });
  return {shape, b.values(count), first_visible, weight(qkv.heads), weight(qkv.kv_heads), b.output<Bf16>(count)};
}

void run_rotary(Bench& b, const Sizes& sizes) { run(b.context, rotary_args(b, sizes)); }

// With the heads' norms. Without them, the backward pass is the forward kernel.
void run_rotary_backward(Bench& b, const Sizes& sizes) {
  const auto [shape, qkv, first_visible, query_weight, key_weight, out] = rotary_args(b, sizes);
  run(b.context, op::RotaryBackward<Bf16>{shape, qkv, qkv, first_visible, query_weight, key_weight, out,
                                          b.floats(norm_width(shape, shape.qkv.heads)),
                                          b.floats(norm_width(shape, shape.qkv.kv_heads)),
                                          b.scratch(op::RotaryBackward<>{shape})});
}

// rows, heads, head size, the columns after them
void run_gates(Bench& b, const Sizes& sizes) {
  const InterleavedShape shape{sizes.at(0), sizes.at(1), sizes.at(2), sizes.at(3)};
  const int64_t count = shape.rows * shape.second_columns(), others = shape.rows * shape.first_columns();
  Bf16 *whole = b.values(count + others), *first = b.output<Bf16>(others), *gate = b.output<Bf16>(count);
  Bf16 *out = b.output<Bf16>(count), *d_gate = b.output<Bf16>(count);
  run(b.context, op::Deinterleave<Bf16>{shape, whole, first, gate});
  run(b.context, op::Gate<Bf16>{count, OutputGate::sigmoid, first, gate, out});
  run(b.context, op::GateBackward<Bf16>{count, OutputGate::sigmoid, out, first, gate, b.output<Bf16>(count), d_gate});
  run(b.context, op::Interleave<Bf16>{shape, first, d_gate, whole});
}

// cached tokens, heads, KV heads, head size
void run_cached_attention(Bench& b, const Sizes& sizes) {
  const int64_t capacity = sizes.at(0);
  const AttentionShape shape{1, 1, sizes.at(1), sizes.at(2), sizes.at(3)};
  const int32_t* past = b.input(1, [&](uint64_t) { return static_cast<int32_t>(1 - capacity); });
  run(b.context, op::CachedAttention<Bf16>{
                     shape, capacity, b.values((shape.heads + 2 * shape.kv_heads) * shape.head_size), past,
                     b.values(2 * shape.kv_heads * capacity * shape.head_size),
                     b.output<Bf16>(shape.heads * shape.head_size), b.scratch(op::CachedAttention<>{shape, capacity})});
}

// rows, columns
void run_nf4_matvec(Bench& b, const Sizes& sizes) {
  const MatrixShape shape{sizes.at(0), sizes.at(1)};
  const Nf4Layout layout{shape.rows * shape.columns, true};
  run(b.context, op::Nf4MatVec<Bf16>{shape, layout, b.values(shape.columns), b.codes(layout.bytes()), nullptr, nullptr,
                                     b.output<Bf16>(shape.rows)});
}

// tokens, channels
void run_causal_conv(Bench& b, const Sizes& sizes) {
  const ConvShape shape{1, sizes.at(0), sizes.at(1), kMostConvTaps};
  const int64_t count = shape.length * shape.channels, weights = shape.channels * shape.taps;
  const Bf16 *x = b.values(count), *weight = b.values(weights);
  Bf16* out = b.output<Bf16>(count);
  run(b.context, op::CausalConv<Bf16>{shape, x, weight, nullptr, out});
  run(b.context, op::CausalConvBackward<Bf16>{shape, out, x, weight, nullptr, b.output<Bf16>(count), b.floats(weights),
                                              b.scratch(op::CausalConvBackward<>{shape})});
}

// tokens, key heads, value heads, 1 for the backward op
void run_delta_rule(Bench& b, const Sizes& sizes) {
  const DeltaShape shape{1, sizes.at(0), sizes.at(1), sizes.at(2), kLargestDeltaHead, kLargestDeltaHead};
  const int64_t heads = shape.value_heads, gates = shape.length * heads, count = shape.length * shape.qkv_columns();
  const Bf16 *qkv = b.values(count), *gate = b.values(gates), *weight = b.values(heads);
  Bf16* out = b.values(gates * shape.value_size);
  if (sizes.at(3) == 0) {
    return run(b.context, op::DeltaRule<Bf16>{shape, qkv, gate, gate, weight, weight, nullptr, out, nullptr,
                                              b.scratch(op::DeltaRule<>{shape})});
  }
  run(b.context,
      op::DeltaRuleBackward<Bf16>{shape, qkv, gate, gate, weight, weight, nullptr, out, b.output<Bf16>(count),
                                  b.output<Bf16>(gates), b.output<Bf16>(gates), b.floats(heads), b.floats(heads),
                                  b.scratch(op::DeltaRuleBackward<>{shape})});
}

// rows, columns
void run_column_sum(Bench& b, const Sizes& sizes) {
  const MatrixShape shape{sizes.at(0), sizes.at(1)};
  run(b.context, op::ColumnSum<Bf16>{shape, b.values(shape.rows * shape.columns), b.floats(shape.columns),
                                     b.scratch(op::ColumnSum<>{shape})});
}

// sequences, length, width, vocab
void run_embedding(Bench& b, const Sizes& sizes) {
  const EmbeddingShape shape{sizes.at(0), sizes.at(1), sizes.at(2), sizes.at(3)};
  const int64_t count = shape.sequences * shape.length;
  const int32_t* tokens = b.ids(count, shape.vocab);
  Bf16* out = b.output<Bf16>(count * shape.width);
  run(b.context, op::Embedding<Bf16>{shape,
                                     tokens,
                                     nullptr,
                                     {b.values(shape.vocab * shape.width), DType::bf16},
                                     b.values(shape.length * shape.width),
                                     out});
  run(b.context,
      op::EmbeddingBackward<Bf16>{shape, tokens, nullptr, out, b.floats(shape.vocab * shape.width),
                                  b.floats(shape.length * shape.width), b.scratch(op::EmbeddingBackward<>{shape})});
}

// sequences, length, heads, head size, 1 for Hopper's kernels, window, soft cap
void run_attention(Bench& b, const Sizes& sizes) {
  const KernelVariant kernel{sizes.at(4) != 0 ? KernelVariant::Family::sm90 : KernelVariant::Family::sm80};
  AttentionShape shape{sizes.at(0), sizes.at(1), sizes.at(2), sizes.at(2), sizes.at(3), kernel};
  shape.window = static_cast<int32_t>(sizes.at(5));
  shape.soft_cap = static_cast<float>(sizes.at(6));
  const int64_t queries = shape.sequences * shape.length * shape.heads;
  const int64_t count = queries * shape.head_size;
  const Bf16* qkv = b.values(3 * count);
  Bf16* out = b.output<Bf16>(count);
  auto* log_sum_exp = b.output<float>(queries);
  run(b.context, op::Attention<Bf16>{shape, qkv, nullptr, out, log_sum_exp, b.scratch(op::Attention<>{shape})});
  run(b.context, op::AttentionBackward<Bf16>{shape, qkv, nullptr, out, b.values(count), log_sum_exp,
                                             b.output<Bf16>(3 * count), b.scratch(op::AttentionBackward<>{shape})});
}

// rows, width, vocab, soft cap. For the kernels that skip, every other run of 32 rows has no target.
op::VocabStatistics<Bf16> run_vocab_statistics(Bench& b, const Sizes& sizes, KernelVariant kernel) {
  const VocabShape shape{sizes.at(0),
                         sizes.at(1),
                         sizes.at(2),
                         round_up(sizes.at(2), kVocabMultiple),
                         kernel,
                         1,
                         static_cast<float>(sizes.at(3))};
  const auto masked_target = [&, row = 0](uint64_t bits) mutable {
    return row++ / 32 % 2 == 0 ? kNoTarget : static_cast<int32_t>(bits % shape.vocab);
  };
  const op::VocabStatistics<Bf16> args{
      shape,
      b.values(shape.rows * shape.width),
      b.values(shape.padded_vocab * shape.width),
      kernel == kSkipsRows ? b.input(shape.rows, masked_target) : b.ids(shape.rows, shape.vocab),
      b.output<Bf16>(shape.rows * shape.padded_vocab),
      b.output<float>(shape.rows),
      b.output<float>(shape.rows),
      b.scratch(op::VocabStatistics<>{shape})};
  run(b.context, args);
  return args;
}

void run_vocab_fused(Bench& b, const Sizes& sizes) { run_vocab_statistics(b, sizes, {KernelVariant::Family::sm80}); }

// and the tiling
void run_vocab_sm90(Bench& b, const Sizes& sizes) {
  run_vocab_statistics(b, sizes, {KernelVariant::Family::sm90, static_cast<uint8_t>(sizes.at(4))});
}

void run_vocab_gradients(Bench& b, const op::VocabStatistics<Bf16>& forward) {
  const VocabShape& shape = forward.shape;
  run(b.context, op::VocabGradients<Bf16>{shape,
                                          forward.hidden,
                                          forward.weight,
                                          forward.targets,
                                          forward.log_sum_exp,
                                          b.scalars(),
                                          forward.logits,
                                          {b.output<Bf16>(shape.rows * shape.width), DType::bf16},
                                          {b.floats(shape.padded_vocab * shape.width)},
                                          b.scratch(op::VocabGradients<>{shape})});
}

void run_vocab_library(Bench& b, const Sizes& sizes) {
  run_vocab_gradients(b, run_vocab_statistics(b, sizes, {KernelVariant::Family::library}));
}

void run_vocab_skipping(Bench& b, const Sizes& sizes) {
  run_vocab_gradients(b, run_vocab_statistics(b, sizes, kSkipsRows));
}

// tokens, n, k, experts, top k. Each op runs in both of its forms, and the experts' shares are uneven.
void run_grouped(Bench& b, const Sizes& sizes) {
  const int64_t tokens = sizes.at(0);
  GroupedShape shape{tokens * sizes.at(4), sizes.at(1), sizes.at(2), sizes.at(3)};
  const int32_t* sources = b.input(shape.rows, [=](uint64_t bits) { return static_cast<int32_t>(bits % tokens); });
  const int32_t* offsets = b.input(shape.experts + 1, [&, expert = int64_t{0}](uint64_t bits) mutable {
    const bool is_inner = expert > 0 && expert < shape.experts;
    return static_cast<int32_t>(expert++ * shape.rows / shape.experts + (is_inner ? bits % 128 : 0));
  });
  const Bf16 *x = b.values(tokens * shape.k), *weights = b.values(shape.experts * shape.n * shape.k);
  Bf16* out = b.output<Bf16>(shape.rows * shape.n);
  for (const bool transposed : {false, true}) {
    shape.b_transposed = transposed;
    run(b.context, op::GroupedMatmul<Bf16>{shape, x, weights, sources, offsets, out, nullptr});
  }
  float* sum = b.floats(shape.experts * shape.n * shape.k);
  run(b.context, op::GroupedMatmulAdd<Bf16>{shape, out, x, nullptr, sources, offsets, {sum}, nullptr});
  std::swap(shape.n, shape.k);
  run(b.context, op::GroupedMatmulAdd<Bf16>{shape, x, out, sources, nullptr, offsets, {sum}, nullptr});
}

// sequences, length, width, experts, top k. All of a layer's forward pass but its matmuls and SwiGLU.
void run_routing(Bench& b, const Sizes& sizes) {
  const RoutingShape shape{sizes.at(0), sizes.at(1), sizes.at(3), sizes.at(4), true};
  const int64_t tokens = shape.sequences * shape.length, width = sizes.at(2), rows = tokens * shape.top_k;
  const int64_t sums = shape.sequences * 2 * shape.experts;
  auto* probabilities = b.output<float>(tokens * shape.experts);
  auto *choices = b.output<int32_t>(rows), *places = b.output<int32_t>(rows);
  run(b.context,
      op::Route<Bf16>{shape, b.values(tokens * shape.experts), probabilities, choices, places, b.output<int32_t>(rows),
                      b.output<float>(rows), b.output<int32_t>(shape.experts + 1), b.scratch(op::Route<>{shape})});
  run(b.context, op::RouterStats<Bf16>{shape, probabilities, choices, b.ids(tokens, 256), b.floats(sums),
                                       b.output<float>(sums), b.output<int32_t>(shape.sequences)});
  run(b.context, op::Combine<Bf16>{{tokens, width, shape.top_k},
                                   b.values(rows * width),
                                   places,
                                   b.values(tokens * width),
                                   b.output<Bf16>(tokens * width)});
}

// m, n, k, rank, 1 for sm90, and the epilogue: 0 for a residual, 1 for SwiGLU, 2 for its gradient
void run_fused_matmul(Bench& bench, const Sizes& sizes) {
  const int64_t m = sizes.at(0), n = sizes.at(1), k = sizes.at(2), rank = sizes.at(3), epilogue = sizes.at(5);
  const MatmulShape shape{
      m, n, k, false, epilogue != 2, {sizes.at(4) != 0 ? KernelVariant::Family::sm90 : KernelVariant::Family::sm80}};
  const Bf16 *a = bench.values(m * k), *b = bench.values(k * n);
  const Bf16 *low_a = bench.values(m * rank), *low_b = bench.values(rank * n);
  if (epilogue == 0) {
    run(bench.context, op::MatmulLowRank<Bf16>{shape, rank, a, b, low_a, low_b, nullptr, bench.values(m * n),
                                               bench.output<Bf16>(m * n)});
  } else if (epilogue == 1) {
    run(bench.context, op::MatmulSwiGlu<Bf16>{shape, rank, a, b, low_a, low_b, nullptr, bench.output<Bf16>(m * n),
                                              bench.output<Bf16>(m * n / 2)});
  } else {
    run(bench.context, op::MatmulSwiGluBackward<Bf16>{shape, rank, a, b, low_a, low_b, bench.values(2 * m * n),
                                                      bench.output<Bf16>(2 * m * n)});
  }
}

// rows, columns, rank
void run_adapter_backward(Bench& b, const Sizes& sizes) {
  const int64_t rows = sizes.at(0), columns = sizes.at(1), rank = sizes.at(2);
  const AdapterShape shape{rows, columns, rank, 1, {0}, {columns}, 2, {KernelVariant::Family::sm80}};
  run(b.context, op::AdapterBackward<Bf16>{shape, b.values(rows * columns), b.values(columns * rank),
                                           b.values(rows * rank), b.output<Bf16>(rows * rank), b.floats(columns * rank),
                                           b.scratch(op::AdapterBackward<>{shape})});
}

// count, 1 for bf16
void run_square_sum(Bench& b, const Sizes& sizes) {
  const int64_t count = sizes.at(0);
  const TypedPointer x =
      sizes.at(1) != 0 ? TypedPointer{b.values(count), DType::bf16} : TypedPointer{b.floats(count), DType::f32};
  run(b.context, op::SquareSum<Bf16>{count, x, b.totals(), b.scratch(op::SquareSum<>{count})});
}

// count
void run_compact(Bench& b, const Sizes& sizes) {
  const int64_t count = sizes.at(0);
  const AdamWSettings settings{.beta1 = 0.9, .beta2 = 0.95, .epsilon = 1e-8, .weight_decay = 0.1, .clip = 1};
  Bf16* gradient = b.output<Bf16>(count);
  run(b.context, op::RoundGradient<Bf16>{count, b.floats(count), gradient});
  run(b.context, op::CompactAdamW<Bf16>{settings, count, count, 0, b.scalars(), b.totals(), gradient, b.values(count),
                                        b.codes(count), b.codes(count)});
}

// matrices, the elements of each, 1 for nested scales. No access depends on a value, so the tables are random too.
void run_dequantize(Bench& b, const Sizes& sizes) {
  const int64_t matrices = sizes.at(0);
  const Nf4Layout layout{sizes.at(1), sizes.at(2) != 0};
  run(b.context, op::Dequantize<Bf16>{matrices, layout, b.codes(matrices * layout.bytes()),
                                      b.output<Bf16>(matrices * layout.elements)});
}

// count
void run_adamw(Bench& b, const Sizes& sizes) {
  const int64_t count = sizes.at(0);
  const AdamWSettings settings{.beta1 = 0.9, .beta2 = 0.95, .epsilon = 1e-8, .weight_decay = 0.1, .clip = 1};
  run(b.context, op::AdamW<Bf16>{settings, count, count, b.scalars(), b.totals(), b.floats(count), b.floats(count),
                                 b.floats(count), b.floats(count), b.output<Bf16>(count)});
}

// rows, columns
void run_adafactor(Bench& b, const Sizes& sizes) {
  const AdafactorShape shape{sizes.at(0), sizes.at(1), 0, sizes.at(0) * sizes.at(1)};
  const AdafactorSettings settings{.weight_decay = 0.1, .clip = 1};
  float *gradient = b.floats(shape.count), *master = b.floats(shape.count), *averages = b.floats(shape.statistics());
  float *sums = b.output<float>(shape.statistics()), *squares = b.output<float>(1);
  run(b.context, op::AdafactorSums<Bf16>{shape, gradient, master, sums, b.scratch(op::AdafactorSums<>{shape})});
  run(b.context, op::AdafactorAverages<Bf16>{shape, settings, b.scalars(), b.totals(), gradient, sums, averages,
                                             squares, b.scratch(op::AdafactorAverages<>{shape})});
  run(b.context, op::AdafactorApply<Bf16>{shape, settings, b.scalars(), b.totals(), gradient, sums, averages, squares,
                                          master, b.output<Bf16>(shape.count)});
}

// rows, columns
void run_muon(Bench& b, const Sizes& sizes) {
  const NewtonSchulzShape shape{1, sizes.at(0), sizes.at(1)};
  const int64_t count = shape.elements();
  Bf16* direction = b.output<Bf16>(count);
  run(b.context,
      op::MuonMomentum<Bf16>{count, count, 1, b.totals(), b.floats(count), b.floats(count), {direction, DType::bf16}});
  run(b.context, op::NewtonSchulz<Bf16>{shape, direction, b.scratch(op::NewtonSchulz<>{shape})});
  run(b.context,
      op::MuonApply<Bf16>{
          count, 0.1, b.scalars(), b.totals(), {direction, DType::bf16}, b.floats(count), b.output<Bf16>(count)});
}

// rows, pairs. The replies are of one length, and fill the rows.
void run_dpo(Bench& b, const Sizes& sizes) {
  const DpoShape shape{sizes.at(0), sizes.at(1), 0.1F};
  int64_t row = 0;
  const auto next_reply = [&](uint64_t) { return static_cast<int32_t>(row++ * 2 * shape.pairs / shape.rows); };
  const auto zero = [](uint64_t) { return 0.0; };
  run(b.context,
      op::DpoLoss<Bf16>{shape, b.input(shape.rows, next_reply), b.ids(shape.rows, 2), b.floats(shape.rows),
                        b.floats(shape.rows), b.output<float>(shape.pairs), b.output<float>(shape.pairs),
                        b.input(shape.pairs, zero), b.input(2, zero), b.totals(), b.output<float>(shape.rows)});
}

void run_named(const std::vector<std::string>& words) {
  const std::map<std::string, void (*)(Bench&, const Sizes&)> ops{
      {"norm", run_norm},
      {"norm_backward", run_norm_backward},
      {"add", run_add},
      {"gelu", run_gelu},
      {"swiglu", run_swiglu},
      {"quantize", run_quantize},
      {"rotary", run_rotary},
      {"rotary_backward", run_rotary_backward},
      {"cached_attention", run_cached_attention},
      {"nf4_matvec", run_nf4_matvec},
      {"gates", run_gates},
      {"causal_conv", run_causal_conv},
      {"delta_rule", run_delta_rule},
      {"column_sum", run_column_sum},
      {"embedding", run_embedding},
      {"attention", run_attention},
      {"vocab_fused", run_vocab_fused},
      {"vocab_sm90", run_vocab_sm90},
      {"vocab_library", run_vocab_library},
      {"vocab_skipping", run_vocab_skipping},
      {"dpo", run_dpo},
      {"grouped", run_grouped},
      {"fused_matmul", run_fused_matmul},
      {"adapter_backward", run_adapter_backward},
      {"routing", run_routing},
      {"square_sum", run_square_sum},
      {"adamw", run_adamw},
      {"compact", run_compact},
      {"dequantize", run_dequantize},
      {"adafactor", run_adafactor},
      {"muon", run_muon},
  };
  const auto op = words.empty() ? ops.end() : ops.find(words[0]);
  if (op == ops.end()) bad_input("usage: launch_op OP SIZE..., as in tests/kernel_targets/workloads.py");
  Sizes sizes;
  for (size_t i = 1; i < words.size(); ++i) sizes.push_back(std::stoll(words[i]));

  Bench bench;
  op->second(bench, sizes);
  check(cudaDeviceSynchronize(), "running the op");
}

}  // namespace
}  // namespace snug::cuda

int main(int argc, char** argv) {
  try {
    snug::cuda::run_named({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "launch_op: {}\n", error.what());
    return 1;
  }
}
