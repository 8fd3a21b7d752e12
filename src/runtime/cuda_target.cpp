#include "base/overloaded.hpp"
#include "kernels/cuda/attention_layout.hpp"
#include "kernels/cuda/cublas_lt.hpp"
#include "kernels/cuda/fused_variants.hpp"
#include "kernels/cuda/hopper_checks.hpp"
#include "kernels/cuda/kernels.hpp"
#include "runtime/cuda_device.hpp"
#include "runtime/dispatch.hpp"

namespace snug {
namespace {

void check_limits(const Op& op) {
  const auto* attention = std::get_if<op::Attention<>>(&op);
  if (attention == nullptr || cuda::has_kernel_for(attention->shape)) return;
  bad_input(
      "the model's attention heads have size {}, and the CUDA kernels take up to {}. Above 128, or with a soft cap, "
      "the size must be a multiple of 8. Use another number of heads, or set train.device = \"cpu\".",
      attention->shape.head_size, kLargestHead);
}

std::vector<KernelVariant> variants_on(const cuda::Machine& m, const Op& op) {
  // cuDNN takes no packed rows.
  const auto for_rows = [&](const Span& first_visible) { return first_visible ? cuda::Machine{m.architecture} : m; };
  return std::visit(
      Overloaded{
          [&](const op::Attention<>& o) { return attention_variants(for_rows(o.first_visible), o.shape); },
          [&](const op::AttentionBackward<>& o) {
            return attention_backward_variants(for_rows(o.first_visible), o.shape);
          },
          [&](const op::VocabStatistics<>& o) { return vocab_variants(m, o.shape); },
          [](const op::VocabGradients<>& o) { return cuda::vocab_gradients_variants(o.shape); },
          [&](const op::MatmulLowRank<>& o) { return fused_matmul_variants(m, o.shape, o.rank); },
          [&](const op::MatmulSwiGlu<>& o) { return fused_matmul_variants(m, o.shape, o.rank); },
          [&](const op::MatmulSwiGluBackward<>& o) { return fused_matmul_variants(m, o.shape, o.rank); },
          [](const op::AdapterBackward<>& o) { return cuda::adapter_backward_variants(o.shape); },
          [](const auto&) { return std::vector<KernelVariant>(); },
      },
      op);
}

}  // namespace

uint8_t cuda_unsplit_algorithm() { return cuda::CublasLt::kUnsplit; }

std::optional<KernelVariant> cuda_variant_for_small_check(const Op& op) {
  const auto* attention = std::get_if<op::AttentionBackward<>>(&op);
  if (attention == nullptr || attention->shape.kernel.family == KernelVariant::Family::library) return std::nullopt;
  const cuda::AttentionBackwardLayout layout(attention->shape);
  if (layout.launches().size() == 1) return std::nullopt;
  const int lines = std::min({layout.subset_lines, 2 * layout.group, UINT8_MAX});
  return KernelVariant{attention->shape.kernel.family, static_cast<uint8_t>(lines)};
}

std::vector<std::string> rejected_hopper_kernels() {
  std::vector<std::string> sentences;
  for (const cuda::HopperCheck& check : cuda::hopper_checks()) {
    const std::string_view reason = cuda::why_disabled(check.file);
    if (!reason.empty()) sentences.push_back(fmt::format("{} will not run: {}", check.file, reason));
  }
  return sentences;
}

Target cuda_target(int architecture, int cudnn_version) {
  const cuda::Machine machine{architecture, cudnn_version};
  return {.dtype = DType::bf16,
          .rates = kCudaRates,
          .scratch_bytes =
              [machine](const Op& op) {
                check_limits(op);
                return scratch_bytes_on(machine, op);
              },
          .variants = [machine](const Op& op) { return variants_on(machine, op); },
          .has_fp8 = architecture >= kOldestArchitectureWithFp8};
}

}  // namespace snug
