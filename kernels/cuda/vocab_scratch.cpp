#include "base/units.hpp"
#include "kernels/cuda/hopper_checks.hpp"
#include "kernels/cuda/kernels.hpp"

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

int64_t vocab_statistics_scratch(const Machine& machine, const VocabShape& shape) {
  if (shape.kernel.family == KernelVariant::Family::library) return matmul_scratch(machine, {});
  // A maximum and a sum for each row and each tile of the vocab.
  return ceil_div(shape.vocab, kVocabMultiple) * shape.rows * 2 * size_of(DType::f32);
}

int64_t vocab_gradients_scratch(const Machine& machine, const VocabShape&) { return matmul_scratch(machine, {}); }

}  // namespace snug::cuda
