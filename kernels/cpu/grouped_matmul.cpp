// out[row] = a[sources[row]] * b[the row's expert], and sum[expert] += transpose(a) * b over the expert's rows.
// A task is a block of one expert's result, computed by the blocked matmul, so the bits do not depend on the thread.
// Bound by the FMA units, at 2 * rows * n * k operations.
#include <atomic>

#include "kernels/cpu/blocked_matmul.hpp"
#include "kernels/cpu/kernels.hpp"
#include "ops/experts.hpp"

namespace snug::cpu {
namespace {

constexpr int64_t kTaskRows = blocked::kLeftLines;
constexpr int64_t kTaskColumns = 2 * blocked::kRightLines;

// Enough scratch for grouped_matmul and for grouped_matmul_add.
int64_t floats_per_thread(const GroupedShape& shape) {
  return blocked::packed_floats(std::max(shape.rows, shape.n), std::max(shape.n, shape.k));
}

// Runs matmul_of(expert) for each expert. Their sizes differ, so a thread takes the next block whenever it is free.
template <class MatmulOf>
void multiply_experts(const Machine& machine, const GroupedShape& shape, std::byte* scratch, MatmulOf matmul_of) {
  std::atomic<int64_t> next_task = 0;
  for_each_share(split_rows(machine.threads, shape.rows * shape.n, shape.k), [&](Share thread) {
    float* packed = reinterpret_cast<float*>(scratch) + thread.index * floats_per_thread(shape);
    int64_t task = 0;
    int64_t taken = next_task++;
    for (int64_t expert = 0; expert < shape.experts; ++expert) {
      const blocked::Matmul matmul = matmul_of(expert);
      for (int64_t row = 0; row < matmul.out.rows; row += kTaskRows) {
        for (int64_t column = 0; column < matmul.out.columns; column += kTaskColumns) {
          if (task++ != taken) continue;
          blocked::multiply(matmul.part(row, column, kTaskRows, kTaskColumns), packed);
          taken = next_task++;
        }
      }
    }
  });
}

}  // namespace

template <>
int64_t scratch_bytes(const Machine& machine, const op::GroupedMatmul<>& args) {
  return machine.threads * floats_per_thread(args.shape) * size_of(DType::f32);
}

template <>
void run(Context& context, const op::GroupedMatmul<float>& args) {
  const int64_t n = args.shape.n;
  const int64_t k = args.shape.k;
  const bool transposed = args.shape.b_transposed;
  multiply_experts(context.machine, args.shape, args.scratch, [&](int64_t expert) {
    const int64_t first = args.offsets[expert];
    return blocked::Matmul{.left = blocked::Operand{args.a, k, args.sources, true}.from(first, 0),
                           .right = {args.b + expert * n * k, transposed ? k : n, nullptr, transposed},
                           .depth = k,
                           .out = {args.out + first * n, n, args.offsets[expert + 1] - first, n}};
  });
}

template <>
void run(Context& context, const op::GroupedMatmulAdd<float>& args) {
  const int64_t n = args.shape.n;
  const int64_t k = args.shape.k;
  multiply_experts(context.machine, args.shape, args.scratch, [&](int64_t expert) {
    const int64_t first = args.offsets[expert];
    float* sum = args.sum.data + expert * n * k;
    return blocked::Matmul{.left = blocked::Operand{args.a, n, args.a_sources, false}.from(0, first),
                           .right = blocked::Operand{args.b, k, args.b_sources, false}.from(0, first),
                           .depth = args.offsets[expert + 1] - first,
                           .out = {sum, k, n, k, args.sum.overwrites ? nullptr : sum, k}};
  });
}

}  // namespace snug::cpu
