#include <algorithm>

#include "base/units.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/partials.hpp"
#include "ops/experts.hpp"
#include "ops/fp8.hpp"
#include "ops/matmul.hpp"

namespace snug::cuda {

// The workspace that NVIDIA advises. Its size decides which algorithms are open to cuBLASLt, and so the bits.
int64_t cublas_workspace_bytes(const Machine& machine) { return machine.architecture >= 90 ? 32 * kMiB : 4 * kMiB; }

template <>
int64_t scratch_bytes(const Machine& machine, const op::Matmul<>&) {
  return cublas_workspace_bytes(machine);
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::Fp8Matmul<>&) {
  return cublas_workspace_bytes(machine);
}

template <>
int64_t scratch_bytes(const Machine&, const op::ColumnSum<>& args) {
  return column_sum_parts(args.shape.rows) * args.shape.columns * size_of(DType::f32);
}

// The epilogue leaves its column sums behind the workspace. Where there is no epilogue, ColumnSum has all the scratch.
template <>
int64_t scratch_bytes(const Machine& machine, const op::MatmulAdd<>& args) {
  if (!args.a_sums && !args.b_sums) return cublas_workspace_bytes(machine);
  const int64_t columns = std::max(args.shape.m, args.shape.n);
  return std::max(cublas_workspace_bytes(machine) + columns * size_of(DType::f32),
                  scratch_bytes(machine, op::ColumnSum<>{{args.shape.k, columns}}));
}

template <>
int64_t scratch_bytes(const Machine&, const op::GroupedMatmul<>&) {
  return 0;
}

}  // namespace snug::cuda
