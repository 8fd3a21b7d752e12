#include <algorithm>

#include "kernels/cuda/fused_variants.hpp"
#include "kernels/cuda/hopper_checks.hpp"

namespace snug::cuda {
namespace {

// A narrower matrix would leave most of a tile empty.
constexpr int64_t kLeastSide = 128;

bool holds_whole_chunks(int64_t columns) { return columns % 8 == 0; }

// With a bias, the adapter's term needs a temporary too; see multiply_in_steps.
int64_t steps_scratch(const Machine& machine, const MatmulShape& shape, bool stores_sum, bool has_bias_and_adapter) {
  if (!runs_in_steps(shape.kernel)) return 0;
  return cublas_workspace_bytes(machine) +
         ((stores_sum ? 1 : 0) + (has_bias_and_adapter ? 1 : 0)) * temporary_bytes(shape);
}

}  // namespace

std::vector<KernelVariant> fused_matmul_variants(const Machine& machine, const MatmulShape& shape, int64_t rank) {
  std::vector<KernelVariant> variants;
  if (std::min(shape.n, shape.k) >= kLeastSide && holds_whole_chunks(shape.n) && holds_whole_chunks(shape.k) &&
      holds_whole_chunks(rank)) {
    if (machine.architecture == 90 && why_disabled("fused_matmul_sm90").empty())
      variants.push_back({KernelVariant::Family::sm90});
    variants.push_back({KernelVariant::Family::sm80});
  }
  variants.push_back({KernelVariant::Family::library});
  return variants;
}

std::vector<KernelVariant> adapter_backward_variants(const AdapterShape& shape) {
  std::vector<KernelVariant> variants;
  if (shape.columns >= kLeastSide && holds_whole_chunks(shape.columns) && shape.rank <= AdapterTiles::kMostRank &&
      holds_whole_chunks(shape.rank) && std::ranges::all_of(shape.first, holds_whole_chunks) &&
      std::ranges::all_of(shape.count, holds_whole_chunks)) {
    variants.push_back({KernelVariant::Family::sm80});
  }
  variants.push_back({KernelVariant::Family::library});
  return variants;
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::MatmulLowRank<>& args) {
  return steps_scratch(machine, args.shape, false, static_cast<bool>(args.bias));
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::MatmulSwiGlu<>& args) {
  return steps_scratch(machine, args.shape, !args.inner, args.bias && args.rank > 0);
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::MatmulSwiGluBackward<>& args) {
  return steps_scratch(machine, args.shape, true, false);
}

// The library has the whole block-diagonal matrix and its gradient behind its workspace. snug's own kernel takes one
// adapter at a time.
template <>
int64_t scratch_bytes(const Machine& machine, const op::AdapterBackward<>& args) {
  const AdapterShape& shape = args.shape;
  const int64_t row_bytes = shape.rank * size_of(DType::f32);
  if (runs_in_steps(shape.kernel)) {
    return cublas_workspace_bytes(machine) + temporary_bytes({shape.columns, shape.blocks * shape.rank}) +
           shape.columns * shape.blocks * row_bytes;
  }
  int64_t rows = 0;
  for (int64_t block = 0; block < shape.blocks; ++block)
    rows = std::max(rows, AdapterTiles(shape.rows, shape.count[block]).partial_rows);
  return rows * row_bytes;
}

}  // namespace snug::cuda
