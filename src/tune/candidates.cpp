#include "tune/candidates.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/overloaded.hpp"
#include "graph/variants.hpp"
#include "runtime/cuda_device.hpp"

namespace snug {
namespace {

bool is_library(KernelVariant variant) { return variant.family == KernelVariant::Family::library; }

bool is_attention(const Op& op) {
  return std::holds_alternative<op::Attention>(op) || std::holds_alternative<op::AttentionBackward>(op);
}

}  // namespace

std::vector<KernelVariant> allowed_variants(const Op& op, const Config& config, const Target& target) {
  std::vector<KernelVariant> variants = target.variants(op);
  if (variants.empty()) return variants;
  std::optional<KernelChoice> asked = is_attention(op) ? config.kernels.attention : config.kernels.vocab;
  if (!asked && config.kernels.tune) return variants;
  std::erase_if(variants,
                [&](KernelVariant variant) { return is_library(variant) != (asked == KernelChoice::library); });
  if (variants.empty()) {
    bad_input(
        "{}: cuDNN cannot run this attention. It takes rows that are not packed, heads whose size is a multiple of 8, "
        "and 2 tokens or more (before 9.16, a multiple of 128). Its backward pass needs 9.18 on sm_100, and does not "
        "repeat its bits on sm_120. This machine has {}. Set it to \"auto\" or \"fused\".",
        config.blame("kernels.attention"), describe_cudnn());
  }
  return variants;
}

Graph with_first_variants(Graph graph, const Config& config, const Target& target) {
  for (Stage& stage : graph.stages) {
    for (std::vector<Op>* ops : {&stage.forward, &stage.backward}) {
      for (Op& op : *ops) {
        const std::vector<KernelVariant> variants = allowed_variants(op, config, target);
        if (!variants.empty()) *variant_of(op) = variants.front();
      }
    }
  }
  return graph;
}

Target with_room_for_variants(const Target& target, const Config& config, Room room) {
  Target roomy = target;
  roomy.scratch_bytes = [target, &config, room](const Op& op) {
    int64_t bytes = target.scratch_bytes(op);
    for (const KernelVariant variant : allowed_variants(op, config, target)) {
      if (room == Room::without_cudnn && is_attention(op) && is_library(variant)) continue;
      bytes = std::max(bytes, target.scratch_bytes(with_variant(op, variant)));
    }
    return bytes;
  };
  return roomy;
}

bool is_library_product(const Op& op) {
  const auto is_plain = [](const auto& o) {
    return requires { o.shape.a_transposed; };
  };
  return std::holds_alternative<op::VocabGradients>(op) || std::visit(is_plain, op);
}

bool has_epilogue(const Op& op) {
  if (const auto* adding = std::get_if<op::MatmulAdd>(&op)) return adding->a_sums || adding->b_sums;
  return std::holds_alternative<op::MatmulGelu>(op) || std::holds_alternative<op::MatmulGeluBackward>(op);
}

std::vector<KernelVariant> candidates_for(const Op& op, const Config& config, const Target& target) {
  std::vector<KernelVariant> variants = allowed_variants(op, config, target);
  std::erase_if(variants, [&](KernelVariant variant) {
    return target.scratch_bytes(with_variant(op, variant)) > scratch_of(op)->bytes;
  });
  if (is_library_product(op)) variants.push_back({KernelVariant::Family::library});
  if (!is_attention(op) && std::any_of(variants.begin(), variants.end(), is_library)) {
    for (uint8_t algorithm = 1; algorithm <= cuda_unsplit_algorithm(); ++algorithm)
      variants.push_back({KernelVariant::Family::library, algorithm});
  }
  if (has_epilogue(op)) variants.push_back({KernelVariant::Family::sm80});
  return variants;
}

std::string describe_shape(const Op& op) {
  const Overloaded describe{
      [](const MatmulShape& s) {
        return fmt::format("{}x{}x{} {}{}", s.m, s.n, s.k, s.a_transposed ? 'T' : 'N', s.b_transposed ? 'T' : 'N');
      },
      [](const VocabShape& s) { return fmt::format("{}x{}x{}", s.rows, s.vocab, s.width); },
      [](const AttentionShape& s) {
        return fmt::format("{}x{}, {}/{} heads of {}", s.sequences, s.length, s.heads, s.kv_heads, s.head_size);
      }};
  return std::visit(
      [&](const auto& o) {
        if constexpr (requires { o.shape.kernel; }) return describe(o.shape);
        return std::string();
      },
      op);
}

std::string choice_key(const Op& op) {
  if (!is_library_product(op)) return std::string(name_of(op));
  // A bias or an addend makes it another problem for the library.
  const auto all = operands(op);
  const auto count =
      std::count_if(all.begin(), all.end(), [&](const auto& one) { return &one.span() != scratch_of(op); });
  return fmt::format("{} {}, {} operands", name_of(op), describe_shape(op), count);
}

void apply_choices(Plan& plan, const KernelChoices& choices, const Config& config, const Target& target) {
  for (Step& step : plan.steps) {
    if (variant_of(step.op) == nullptr) continue;
    const auto ranking = choices.find(choice_key(step.op));
    if (ranking == choices.end()) continue;
    const std::vector<std::string>& names = ranking->second;
    auto best = names.end();
    for (const KernelVariant variant : candidates_for(step.op, config, target)) {
      if (const auto place = std::find(names.begin(), best, name_of(variant)); place != best) {
        best = place;
        *variant_of(step.op) = variant;
      }
    }
    if (best == names.end()) {
      run_failed(
          "none of the kernels that passed their check can run {} at {}. Set train.micro_batch to a divisor of the "
          "batch.",
          name_of(step.op), describe_shape(step.op));
    }
  }
}

std::map<std::string, std::string> variants_in(const Plan& plan) {
  std::map<std::string, std::string> variants;
  for (const Step& step : plan.steps) {
    Op op = step.op;
    if (variant_of(op) != nullptr && !is_library_product(op))
      variants.try_emplace(choice_key(op), name_of(*variant_of(op)));
  }
  return variants;
}

}  // namespace snug
