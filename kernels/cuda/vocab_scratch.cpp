#include "kernels/cuda/hopper_checks.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/vocab_layout.hpp"
#include "ops/vocab.hpp"

namespace snug::cuda {
namespace {

bool can_skip_rows(const VocabShape& shape) { return shape.target_share < 1 && shape.width % 8 == 0; }

}  // namespace

std::vector<KernelVariant> vocab_variants(const Machine& machine, const VocabShape& shape) {
  std::vector<KernelVariant> variants;
  if (machine.architecture == 90 && shape.width % 8 == 0 && why_disabled("vocab_sm90").empty()) {
    variants = {{KernelVariant::Family::sm90, 0}, {KernelVariant::Family::sm90, 1}};
  }
  variants.push_back({KernelVariant::Family::sm80});
  variants.push_back({KernelVariant::Family::library});
  if (can_skip_rows(shape)) variants.push_back(kSkipsRows);  // last, so that it must win its timing
  return variants;
}

std::vector<KernelVariant> vocab_gradients_variants(const VocabShape& shape) {
  if (!can_skip_rows(shape)) return {};
  return {{KernelVariant::Family::library}, kSkipsRows};
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::VocabStatistics<>& args) {
  if (args.shape.kernel.family == KernelVariant::Family::library) return cublas_workspace_bytes(machine);
  return fused_statistics_bytes(args.shape);
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::VocabGradients<>& args) {
  return vocab_gradients_bytes(machine, args.shape);
}

}  // namespace snug::cuda
