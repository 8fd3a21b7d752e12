// The ops of ops/fused_matmul.hpp, one step after the other. An adapter's thin matmul writes the result first, with the
// bias and the residual, and the main matmul adds to it in place. A sum that the op does not return lies in scratch,
// ahead of the matmuls' own.
#include "ops/fused_matmul.hpp"

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/elementwise.hpp"

namespace snug::cpu {
namespace {

int64_t sum_bytes(const MatmulShape& shape) { return round_up(shape.m * shape.n, kLineFloats) * size_of(DType::f32); }

int64_t matmul_scratch(const Machine& machine, const MatmulShape& shape, int64_t rank) {
  return std::max(scratch_bytes(machine, op::Matmul<>{shape}),
                  scratch_bytes(machine, op::Matmul<>{low_rank_shape(shape, rank)}));
}

// The rank may be 0 here.
void multiply(Context& context, const op::MatmulLowRank<float>& o) {
  if (o.rank == 0) return run(context, op::Matmul<float>{o.shape, o.a, o.b, o.bias, o.residual, o.out, o.scratch});
  run(context,
      op::Matmul<float>{low_rank_shape(o.shape, o.rank), o.low_a, o.low_b, o.bias, o.residual, o.out, o.scratch});
  run(context, op::Matmul<float>{o.shape, o.a, o.b, nullptr, o.out, o.out, o.scratch});
}

}  // namespace

template <>
int64_t scratch_bytes(const Machine& machine, const op::MatmulLowRank<>& args) {
  return matmul_scratch(machine, args.shape, args.rank);
}

template <>
void run(Context& context, const op::MatmulLowRank<float>& args) {
  multiply(context, args);
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::MatmulSwiGlu<>& args) {
  return (args.inner ? 0 : sum_bytes(args.shape)) + matmul_scratch(machine, args.shape, args.rank);
}

template <>
void run(Context& context, const op::MatmulSwiGlu<float>& args) {
  const MatmulShape& shape = args.shape;
  float* inner = args.inner != nullptr ? args.inner : reinterpret_cast<float*>(args.scratch);
  std::byte* rest = args.inner != nullptr ? args.scratch : args.scratch + sum_bytes(shape);
  multiply(context, {shape, args.rank, args.a, args.b, args.low_a, args.low_b, args.bias, nullptr, inner, rest});
  run(context, op::SwiGlu<float>{{shape.m, shape.n / 2}, inner, nullptr, args.out});
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::MatmulSwiGluBackward<>& args) {
  return sum_bytes(args.shape) + matmul_scratch(machine, args.shape, args.rank);
}

template <>
void run(Context& context, const op::MatmulSwiGluBackward<float>& args) {
  const MatmulShape& shape = args.shape;
  auto* d_out = reinterpret_cast<float*>(args.scratch);
  multiply(context, {shape, args.rank, args.a, args.b, args.low_a, args.low_b, nullptr, nullptr, d_out,
                     args.scratch + sum_bytes(shape)});
  run(context, op::SwiGluBackward<float>{{shape.m, shape.n}, d_out, args.inner, nullptr, args.d_inner, nullptr});
}

}  // namespace snug::cpu
