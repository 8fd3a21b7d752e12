#include "tune/candidates.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/overloaded.hpp"
#include "runtime/cuda_device.hpp"

namespace snug {
namespace {

bool is_library(KernelVariant variant) { return variant.family == KernelVariant::Family::library; }

// What decides the speed of a matmul that snug can fuse, other than its rows.
std::string describe_fused(const Op& op) {
  return std::visit(
      []<class One>(const One& o) {
        std::string text;
        if constexpr (std::is_same_v<One, op::AdapterBackward<>>) {
          const AdapterShape& s = o.shape;
          text = fmt::format("{} of {} columns, {} of rank {}", s.adapted_columns(), s.columns, s.blocks, s.rank);
        } else if constexpr (requires { o.low_a; }) {
          text = fmt::format("{}x{} N{}, rank {}", o.shape.n, o.shape.k, o.shape.b_transposed ? 'T' : 'N', o.rank);
          if constexpr (requires { o.bias; }) text += o.bias ? ", bias" : "";
          if constexpr (requires { o.residual; }) text += o.residual ? ", residual" : "";
        }
        return text;
      },
      op);
}

// What sets one attention of a model apart from another. The numbers are left out, as shrink() changes them.
template <class One>
std::string attention_key(const One& o) {
  return fmt::format("{}{}{}", o.shape.window > 0 ? "windowed " : "", o.shape.soft_cap > 0 ? "capped " : "",
                     One::kInfo.name);
}

}  // namespace

bool is_fused_by_snug(const Op& op) {
  return std::holds_alternative<op::MatmulLowRank<>>(op) || std::holds_alternative<op::MatmulSwiGlu<>>(op) ||
         std::holds_alternative<op::MatmulSwiGluBackward<>>(op) || std::holds_alternative<op::AdapterBackward<>>(op);
}

bool has_epilogue(const Op& op) {
  if (const auto* adding = std::get_if<op::MatmulAdd<>>(&op)) return adding->a_sums || adding->b_sums;
  return std::holds_alternative<op::MatmulGelu<>>(op) || std::holds_alternative<op::MatmulGeluBackward<>>(op);
}

std::vector<KernelVariant> candidates_for(const Op& op, const Target& target) {
  std::vector<KernelVariant> variants = target.variants(op);
  std::erase_if(variants, [&](KernelVariant variant) {
    return target.scratch_bytes(with_variant(op, variant)) > scratch_of(op)->bytes;
  });
  if (kind_of(op) == OpKind::matmul && !is_fused_by_snug(op) &&
      std::none_of(variants.begin(), variants.end(), is_library))
    variants.push_back({KernelVariant::Family::library});
  if (kind_of(op) != OpKind::attention && std::any_of(variants.begin(), variants.end(), is_library)) {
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
      [](const AdapterShape& s) { return fmt::format("{}x{}, {} of rank {}", s.rows, s.columns, s.blocks, s.rank); },
      [](const VocabShape& s) { return fmt::format("{}x{}x{}", s.rows, s.vocab, s.width); },
      [](const AttentionShape& s) {
        std::string text =
            fmt::format("{}x{}, {}/{} heads of {}", s.sequences, s.length, s.heads, s.kv_heads, s.head_size);
        if (s.window > 0) text += fmt::format(", window {}", s.window);
        if (s.scale > 0) text += fmt::format(", scale {}", s.scale);
        if (s.soft_cap > 0) text += fmt::format(", soft cap {}", s.soft_cap);
        return text;
      }};
  return std::visit(
      [&]<class One>(const One& o) {
        if constexpr (has_variants(One::kInfo.kind)) return describe(o.shape);
        return std::string();
      },
      op);
}

std::string choice_key(const Op& op) {
  if (const auto* o = std::get_if<op::Attention<>>(&op)) return attention_key(*o);
  if (const auto* o = std::get_if<op::AttentionBackward<>>(&op)) return attention_key(*o);
  if (kind_of(op) != OpKind::matmul) return std::string(name_of(op));
  // All micro-batches share the choice, and so do evaluation and recompute: a kernel that fails its check runs in none.
  if (is_fused_by_snug(op)) return fmt::format("{} {}", name_of(op), describe_fused(op));
  // A bias or an addend makes it another problem for the library.
  const auto all = operands(op);
  const auto count =
      std::count_if(all.begin(), all.end(), [&](const auto& one) { return &one.span() != scratch_of(op); });
  std::string key = fmt::format("{} {}, {} operands", name_of(op), describe_shape(op), count);
  if (!is_fp8_matmul(op)) return key;
  return fmt::format("{}, {} by {}", key, name_of(all.begin()[0].span().dtype), name_of(all.begin()[1].span().dtype));
}

std::string signature_of(const Op& op) {
  std::string signature = choice_key(op) + describe_shape(op);
  for (const auto& operand : operands(op))
    signature += fmt::format(" {} {}", name_of(operand.span().dtype), operand.span().bytes);
  return signature;
}

void apply_choices(Plan& plan, const KernelChoices& choices, const Target& target) {
  for (Instruction& instruction : plan.instructions) {
    if (variant_of(instruction.op) == nullptr) continue;
    const auto ranking = choices.find(choice_key(instruction.op));
    if (ranking == choices.end()) continue;
    const std::vector<std::string>& names = ranking->second;
    auto best = names.end();
    for (const KernelVariant variant : candidates_for(instruction.op, target)) {
      if (const auto place = std::find(names.begin(), best, name_of(variant)); place != best) {
        best = place;
        *variant_of(instruction.op) = variant;
      }
    }
    if (best == names.end()) {
      run_failed(
          "none of the kernels that passed their check can run {} at {}. Set train.micro_batch to a divisor of the "
          "batch.",
          name_of(instruction.op), describe_shape(instruction.op));
    }
  }
}

std::map<std::string, std::string> variants_in(const Plan& plan) {
  std::map<std::string, std::string> variants;
  for (const Instruction& instruction : plan.instructions) {
    const Op& op = instruction.op;
    if (variant_of(op) != nullptr && kind_of(op) != OpKind::matmul)
      variants.try_emplace(choice_key(op), name_of(*variant_of(op)));
  }
  return variants;
}

}  // namespace snug
