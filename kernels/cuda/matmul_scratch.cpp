#include <algorithm>

#include "base/units.hpp"
#include "kernels/cuda/kernels.hpp"

namespace snug::cuda {

// The workspace that NVIDIA advises. Its size decides which algorithms are open to cuBLASLt, and so the bits.
int64_t matmul_scratch(const Machine& machine, const MatmulShape&) {
  return machine.architecture >= 90 ? 32 * kMiB : 4 * kMiB;
}

// The epilogue writes its sums after the workspace. Without that epilogue, column_sum uses the whole scratch.
int64_t matmul_add_sums_scratch(const Machine& machine, const MatmulShape& shape) {
  const int64_t columns = std::max(shape.m, shape.n);
  return std::max(matmul_scratch(machine, shape) + columns * size_of(DType::f32),
                  column_sum_scratch(machine, {shape.k, columns}));
}

int64_t grouped_matmul_scratch(const Machine&, const GroupedShape&) { return 0; }

int64_t grouped_matmul_add_scratch(const Machine&, const GroupedShape&) { return 0; }

}  // namespace snug::cuda
