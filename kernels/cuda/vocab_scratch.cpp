#include "base/units.hpp"
#include "kernels/cuda/hopper_checks.hpp"
#include "kernels/cuda/kernels.hpp"
#include "ops/vocab.hpp"

namespace snug::cuda {

std::vector<KernelVariant> vocab_variants(const Machine& machine, const VocabShape& shape) {
  std::vector<KernelVariant> variants;
  if (machine.architecture == 90 && shape.width % 8 == 0 && why_disabled("vocab_sm90").empty()) {
    variants = {{KernelVariant::Family::sm90, 0}, {KernelVariant::Family::sm90, 1}};
  }
  variants.push_back({KernelVariant::Family::sm80});
  variants.push_back({KernelVariant::Family::library});
  return variants;
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::VocabStatistics<>& args) {
  if (args.shape.kernel.family == KernelVariant::Family::library) return cublas_workspace_bytes(machine);
  // A maximum and a sum for each row and each tile of the vocab.
  return ceil_div(args.shape.vocab, kVocabMultiple) * args.shape.rows * 2 * size_of(DType::f32);
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::VocabGradients<>&) {
  return cublas_workspace_bytes(machine);
}

}  // namespace snug::cuda
