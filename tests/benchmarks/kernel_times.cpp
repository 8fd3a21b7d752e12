// kernel_times cpu|cuda [tiny]: times each variant of attention, the norms, the vocab loss, the fused matmuls, Gated
// DeltaNet and the kernels of NF4, the compact state and decoding on their own, and prints a line of JSON for each.
// scripts/peer/bench_kernels.py sets them beside their peers.
#include <fmt/format.h>

#include <cstdio>

#include "base/error.hpp"
#include "base/json.hpp"
#include "graph/delta_net.hpp"
#include "kernels/cuda/cudnn_layout.hpp"
#include "objectives/next_token.hpp"
#include "tests/benchmarks/loaded_layer.hpp"
#include "tests/benchmarks/program.hpp"
#include "tune/candidates.hpp"
#include "tune/timing.hpp"

namespace snug {
namespace {

struct GatedMlp {
  int64_t rows, width, inner, lora_rank;
};

// An attention that cuDNN is not asked for.
struct OtherAttention {
  int64_t length, head_size, window;
  float soft_cap;
};

struct Sizes {
  int64_t attention_tokens, attention_width;
  std::vector<int64_t> lengths;
  std::vector<OtherAttention> other_attentions;
  int64_t rows;  // of the norms and the loss
  std::vector<std::pair<NormKind, int64_t>> norms;
  int64_t width, vocab;
  std::vector<GatedMlp> mlps;
  int64_t matrix;  // the elements of a weight that is expanded from NF4, or updated
  std::vector<DeltaShape> delta_nets;
};

// Attention as the FlashAttention papers time it; the norms of the four models in docs/performance.md; GPT-2's head;
// the MLPs of Qwen2.5 0.5B and, with LoRA, of Llama 3 8B; one matrix of the latter; and DeltaNet in Qwen3.5 0.8B and
// 9B.
const Sizes kFullSizes{
    .attention_tokens = 16384,
    .attention_width = 2048,
    .lengths = {1024, 2048, 4096},
    // Those of Mistral 7B, Gemma 2 27B, Qwen3.5, Gemma 3 and Gemma 2 9B.
    .other_attentions =
        {{8192, 128, 4096, 0}, {4096, 128, 0, 50}, {4096, 256, 0, 0}, {8192, 256, 1024, 0}, {8192, 256, 4096, 50}},
    .rows = 32768,
    .norms = {{NormKind::layer, 768}, {NormKind::layer, 1600}, {NormKind::rms, 896}, {NormKind::rms, 1536}},
    .width = 768,
    .vocab = 50257,
    .mlps = {{16384, 896, 4864, 0}, {8192, 4096, 14336, 16}},
    .matrix = int64_t{4096} * 14336,
    .delta_nets = {{8, 2048, 16, 16, 128, 128}, {1, 16384, 16, 32, 128, 128}}};
const Sizes kTinySizes{128,
                       128,
                       {128},
                       {{128, 128, 32, 50}},
                       64,
                       {{NormKind::layer, 64}, {NormKind::rms, 64}},
                       64,
                       257,
                       {{64, 128, 128, 8}},
                       4096,
                       {{1, 72, 1, 2, 16, 16}}};

void print_line(const Json& line) {
  fmt::print("{}\n", line.dump());
  std::fflush(stdout);
}

class KernelTimes {
 public:
  KernelTimes(Device& device, const Sizes& sizes) : device_(device), sizes_(sizes) {}

  void time_attention(int64_t length, int64_t head_size) {
    const int64_t sequences = sizes_.attention_tokens / length, heads = sizes_.attention_width / head_size;
    LoadedLayer layer(device_, {dtype(), sequences, length}, [&](Recorder& r) {
      const Tensor qkv = r.activation("qkv", r.tokens().rows, 3 * heads * head_size);
      return std::vector{qkv, r.first_gradient(attention(Scope(r, "layer"), qkv, {heads}))};
    });
    for (const Op& op : layer.ops()) {
      const auto time = [&](const std::string& name, KernelVariant variant) {
        print(layer, {with_variant(op, variant)},
              {{"op", name_of(op)},
               {"variant", name},
               {"sequences", sequences},
               {"length", length},
               {"heads", heads},
               {"head_size", head_size},
               {"flops", matmul_flops(op)}});
      };
      for (const KernelVariant variant : variants_of(op)) {
        time(name(variant), variant);
        if (variant.family != KernelVariant::Family::library) continue;
        time("cuDNN deterministic", {variant.family, static_cast<uint8_t>(cuda::CudnnMode::whole)});
        time("cuDNN default", {variant.family, static_cast<uint8_t>(cuda::CudnnMode::unordered)});
      }
    }
  }

  void time_other_attention(const OtherAttention& kind) {
    const int64_t heads = sizes_.attention_width / kind.head_size;
    LoadedLayer layer(device_, {dtype(), sizes_.attention_tokens / kind.length, kind.length}, [&](Recorder& r) {
      const Tensor qkv = r.activation("qkv", r.tokens().rows, 3 * heads * kind.head_size);
      const AttentionOptions options{.heads = heads, .window = kind.window, .soft_cap = kind.soft_cap};
      return std::vector{qkv, r.first_gradient(attention(Scope(r, "layer"), qkv, options))};
    });
    for (const Op& op : layer.ops()) {
      for (const KernelVariant variant : variants_of(op)) {
        print(layer, {with_variant(op, variant)},
              {{"op", fmt::format("other_{}", name_of(op))},
               {"variant", name(variant)},
               {"shape", describe_shape(op)},
               {"flops", matmul_flops(op)}});
      }
    }
  }

  void time_delta_net(const DeltaShape& shape) {
    LoadedLayer layer(device_, {dtype(), shape.sequences, shape.length}, [&](Recorder& r) {
      const Scope scope(r, "layer");
      const auto input = [&](int64_t columns) { return r.activation("input", r.tokens().rows, columns); };
      const Tensor x = input(shape.qkv_columns()), a = input(shape.value_heads), b = input(shape.value_heads);
      const Tensor z = input(shape.value_heads * shape.value_size);
      const Tensor out = delta_rule(scope, {causal_conv(scope, x, {kMostConvTaps}), a, b},
                                    {shape.key_heads, shape.value_heads, shape.key_size, shape.value_size});
      return std::vector{x, a, b, z, r.first_gradient(gated(scope, out, z, OutputGate::silu))};
    });
    for (const Op& op : layer.ops()) {
      print(layer, {op},
            {{"op", "delta_net"},
             {"part", name_of(op)},
             {"shape", {shape.sequences, shape.length, shape.key_heads, shape.value_heads, shape.key_size}},
             {"bytes", moved_bytes(op)}});
    }
  }

  // One token of a block that is as wide as the MLP's input, with a full cache.
  void time_decoding(const GatedMlp& mlp) {
    const int64_t capacity = sizes_.lengths.back(), heads = mlp.width / 128, kv_heads = ceil_div(heads, 4);
    const Nf4Layout layout{mlp.inner * mlp.width, true};
    Tensor past;
    LoadedLayer layer(device_, {.dtype = dtype()}, [&](Recorder& r) {
      const Tensor qkv = r.activation("qkv", 1, (heads + 2 * kv_heads) * 128), out = r.activation("out", 1, mlp.width);
      const Tensor cache = r.activation("cache", 2 * kv_heads * capacity, 128);
      past = r.tensor("past", Role::activation, DType::i32, 1, 1);
      r.record(op::CachedAttention<>{{1, 1, heads, kv_heads, 128}, capacity, qkv, past, cache, out});
      const Tensor packed = r.tensor("packed", Role::activation, DType::bytes, 1, layout.bytes());
      r.record(
          op::Nf4MatVec<>{{mlp.inner, mlp.width}, layout, out, packed, {}, {}, r.activation("inner", 1, mlp.inner)});
      return std::vector{qkv, cache};
    });
    layer.set(past, static_cast<int32_t>(1 - capacity));
    for (const Op& op : layer.ops()) {
      const int64_t elements =
          std::holds_alternative<op::Nf4MatVec<>>(op) ? layout.elements : 2 * kv_heads * capacity * 128;
      print(layer, {op}, {{"op", name_of(op)}, {"elements", elements}, {"bytes", moved_bytes(op)}});
    }
  }

  // With the residual add, as in a block.
  void time_norm(NormKind kind, int64_t width) {
    LoadedLayer layer(device_, {dtype(), 1, sizes_.rows}, [&](Recorder& r) {
      const Tensor x = r.activation("x", sizes_.rows, width), residual = r.activation("residual", sizes_.rows, width);
      const auto [sum, normed] = add_norm(Scope(r, "layer"), x, residual, {1e-5F, kind});
      return std::vector{x, residual, r.first_gradient(sum), r.first_gradient(normed)};
    });
    for (const Op& op : layer.ops()) {
      print(layer, {op},
            {{"op", name_of(op)},
             {"kind", kind == NormKind::rms ? "RMSNorm" : "LayerNorm"},
             {"rows", sizes_.rows},
             {"width", width},
             {"bytes", moved_bytes(op)}});
    }
  }

  // The loss and both gradients. Its memory is what it needs beyond those and its inputs: one chunk's.
  void time_vocab(float target_share) {
    const RecordSettings settings{
        .dtype = dtype(), .sequences = 1, .length = sizes_.rows, .target_share = target_share};
    LoadedLayer layer(device_, settings, [&](Recorder& r) {
      const Scope scope(r, "head");
      const Tensor hidden = r.activation("hidden", sizes_.rows, sizes_.width);
      NextToken().record(lm_head(scope, hidden, vocab_table(scope, sizes_.vocab, sizes_.width, normal(0.02F))));
      return std::vector{hidden};
    });
    const auto& first = std::get<op::VocabStatistics<>>(layer.ops().front());
    for (const KernelVariant variant : variants_of(first)) {
      std::vector<Op> ops = layer.ops();
      int64_t scratch = 0;
      for (Op& op : ops) {
        if (std::holds_alternative<op::VocabStatistics<>>(op)) op = with_variant(op, variant);
        if (std::holds_alternative<op::VocabGradients<>>(op) && variant == kSkipsRows) op = with_variant(op, variant);
        scratch = std::max(scratch, device_.info().target.scratch_bytes(op));
      }
      print(layer, ops,
            {{"op", target_share < 1 ? "masked_vocab" : "vocab"},
             {"variant", name(variant)},
             {"rows", sizes_.rows},
             {"width", sizes_.width},
             {"vocab", first.shape.padded_vocab},
             {"memory", scratch + first.logits.bytes + first.log_sum_exp.bytes + first.target_logit.bytes}});
    }
  }

  void time_fused_matmuls(const GatedMlp& mlp) {
    LoadedLayer layer(device_, {.dtype = dtype(), .length = mlp.rows, .lora = {mlp.lora_rank}}, [&](Recorder& r) {
      const Scope scope(r, "mlp");
      const Tensor x = r.activation("x", mlp.rows, mlp.width), residual = r.activation("residual", mlp.rows, mlp.width);
      const Tensor inner = joined_linear(scope, x, {{"gate", mlp.inner}, {"up", mlp.inner}}, {.bias = false});
      const Tensor out =
          linear(scope / "down", swiglu(scope / "act", inner), mlp.width, {.bias = false, .residual = residual});
      return std::vector{x, residual, r.first_gradient(out)};
    });
    for (const Op& op : layer.ops()) {
      layer.enqueue(op);  // the later ops read its results
      if (!is_fused_by_snug(op)) continue;
      for (const KernelVariant variant : variants_of(op)) {
        print(layer, {with_variant(op, variant)},
              {{"op", name_of(op)},
               {"variant", name(variant)},
               {"shape", describe_shape(op)},
               {"flops", matmul_flops(op)}});
      }
    }
  }

  // What these kernels do depends on no value, so the codes and NF4's tables stay zeros.
  void time_fewer_bits() {
    const int64_t count = sizes_.matrix;
    LoadedLayer layer(device_, {.dtype = dtype()}, [&](Recorder& r) {
      const auto array = [&](DType type, int64_t elements) {
        return r.tensor("", Role::activation, type, 1, elements);
      };
      const Nf4Layout layout{count, true};
      const Tensor sum = array(DType::f32, count), gradient = array(DType::bf16, count);
      const Tensor weights = array(DType::bf16, count);
      r.record(op::Dequantize<>{1, layout, array(DType::bytes, layout.bytes()), array(dtype(), count)});
      r.record(op::RoundGradient<>{count, sum, gradient});
      r.record(op::SquareSum<>{count, gradient, r.totals()});
      r.record(op::CompactAdamW<>{{0.9, 0.95, 1e-8, 0.1, 1},
                                  count,
                                  count,
                                  0,
                                  r.scalars(),
                                  r.totals(),
                                  gradient,
                                  weights,
                                  array(DType::bytes, count),
                                  array(DType::bytes, count)});
      return std::vector{sum, weights};
    });
    for (const Op& op : layer.ops())
      print(layer, {op}, {{"op", name_of(op)}, {"elements", count}, {"bytes", moved_bytes(op)}});
  }

 private:
  DType dtype() const { return device_.info().target.dtype; }
  std::string name(KernelVariant variant) const { return device_.info().is_cuda ? name_of(variant) : "cpu"; }

  std::vector<KernelVariant> variants_of(const Op& op) const {
    return device_.info().is_cuda ? device_.info().target.variants(op) : std::vector<KernelVariant>(1);
  }

  // A variant that refuses its shape has no time, and the others go on.
  void print(LoadedLayer& layer, const std::vector<Op>& ops, Json line) {
    const auto enqueue = [&] {
      for (const Op& op : ops) layer.enqueue(op);
    };
    line["seconds"] = nullptr;
    try {
      enqueue();  // sets up what is set up on first use
      if (gives_times(device_)) line["seconds"] = best_seconds(device_, enqueue);
    } catch (const Error& error) {
      line["error"] = error.what();
    }
    device_.synchronize();
    print_line(line);
  }

  Device& device_;
  const Sizes& sizes_;
};

void run(const std::vector<std::string>& words) {
  if (words.empty() || words.size() > 2 || (words.size() == 2 && words[1] != "tiny")) bad_input("unknown arguments");
  const std::unique_ptr<Device> device = open_named_device(words[0]);
  const Sizes& sizes = words.size() == 2 ? kTinySizes : kFullSizes;
  const std::optional<CopyRates> copies = measure_copy_rates(*device);
  print_line({{"device", device->info().name},
              {"details", device->info().details},
              {"copy_bytes_per_s", copies ? Json(copies->on_card) : Json()}});

  KernelTimes times(*device, sizes);
  for (const auto& [kind, width] : sizes.norms) times.time_norm(kind, width);
  times.time_fewer_bits();
  times.time_decoding(sizes.mlps.back());
  for (const float target_share : {1.0F, 0.5F}) times.time_vocab(target_share);
  for (const int64_t head_size : {64, 128}) {
    for (const int64_t length : sizes.lengths) times.time_attention(length, head_size);
  }
  for (const OtherAttention& kind : sizes.other_attentions) times.time_other_attention(kind);
  for (const DeltaShape& shape : sizes.delta_nets) times.time_delta_net(shape);
  for (const GatedMlp& mlp : sizes.mlps) times.time_fused_matmuls(mlp);
}

}  // namespace
}  // namespace snug

int main(int argc, char** argv) { return snug::run_program("kernel_times", "cpu|cuda [tiny]", argc, argv, snug::run); }
