// out = a * b + bias + addend and sum += a * b, by cuBLASLt: the bias is its epilogue, the addend its beta * C.
// GELU, its derivative and an operand's column sums are epilogues too, or separate kernels where cuBLASLt lacks them.
//
// Without a bias epilogue, an elementwise kernel adds the bias. The order matters, because a small bias added to a bf16
// number alone is rounded away every time. So the bias is written out first, as the matmul's C; or, with an addend,
// both are added to the matmul's result at once.
#include "kernels/cuda/column_sum.hpp"
#include "kernels/cuda/cublas_lt.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/packs.cuh"
#include "ops/elementwise.hpp"
#include "ops/fp8.hpp"
#include "ops/matmul.hpp"

namespace snug::cuda {
namespace {

// out = bias; or, with an addend, out += bias + addend
template <int N>
__global__ void __launch_bounds__(kBlockThreads) bias_kernel(op::Matmul<Bf16> args) {
  const auto fetch = [&](auto at) {
    auto sum = to_float(load(args.bias, decltype(at){at.first % args.shape.n}));
    if (args.addend != nullptr) {
      sum += to_float(load(args.out, at));
      sum += to_float(load(args.addend, at));
    }
    return sum;
  };
  for_each_span<N, 1>(whole_grid(), args.shape.m * args.shape.n, fetch,
                      [&](auto at, const auto& sum) { store(args.out, at, sum); });
}

void apply_bias(const Context& context, const op::Matmul<Bf16>& args) {
  launch(context, "adding a bias", args.shape.n % kBf16Pack == 0 ? bias_kernel<kBf16Pack> : bias_kernel<1>,
         grid_size(args.shape.m * args.shape.n, kBf16Pack), kBlockThreads, args);
}

// `a` and `b` stand in for those of `args`.
void multiply(Context& context, const op::Matmul<Bf16>& args, const CublasLt::Input& a, const CublasLt::Input& b) {
  CublasLt& cublas = *context.cublas;
  const auto matmul_with = [&](const Bf16* bias, const Bf16* addend) {
    return CublasLt::Matmul{args.shape, a, b, bias, DType::bf16, addend, args.out, args.scratch};
  };
  if (args.bias == nullptr) return cublas.multiply(context, matmul_with(nullptr, args.addend));
  if (cublas.try_multiply(context, matmul_with(args.bias, args.addend))) return;

  if (args.addend == nullptr) {
    apply_bias(context, args);
    cublas.multiply(context, matmul_with(nullptr, args.out));
  } else {
    cublas.multiply(context, matmul_with(nullptr, nullptr));
    apply_bias(context, args);
  }
}

// The zeros that pad the rows of FP8 matrices add nothing to the sum.
MatmulShape with_padded_k(MatmulShape shape) {
  shape.k = padded_for_fp8(shape.k);
  return shape;
}

}  // namespace

template <>
void run(Context& context, const op::Matmul<Bf16>& args) {
  multiply(context, args, args.a, args.b);
}

template <>
void run(Context& context, const op::Fp8Matmul<Bf16>& args) {
  multiply(context,
           {.shape = with_padded_k(args.shape),
            .bias = args.bias,
            .addend = args.addend,
            .out = args.out,
            .scratch = args.scratch},
           {args.a, args.a_scale}, {args.b, args.b_scale});
}

template <>
void run(Context& context, const op::Fp8MatmulAdd<Bf16>& args) {
  context.cublas->multiply(context, {with_padded_k(args.shape),
                                     {args.a, args.a_scale},
                                     {args.b, args.b_scale},
                                     nullptr,
                                     DType::f32,
                                     args.sum.overwrites ? nullptr : args.sum.data,
                                     args.sum.data,
                                     args.scratch});
}

template <>
void run(Context& context, const op::MatmulGelu<Bf16>& args) {
  const op::Matmul<Bf16> inner{args.shape, args.a, args.b, args.bias, args.addend, args.inner, args.scratch};
  if (context.cublas->try_multiply(context, {inner.shape, inner.a, inner.b, inner.bias, DType::bf16, inner.addend,
                                             args.out, inner.scratch, CublasLt::Epilogue::gelu, inner.out})) {
    return;
  }
  run(context, inner);
  run(context, op::Gelu<Bf16>{inner.shape.m * inner.shape.n, inner.out, args.out});
}

template <>
void run(Context& context, const op::MatmulGeluBackward<Bf16>& args) {
  if (context.cublas->try_multiply(
          context, {args.shape, args.a, args.b, nullptr, DType::bf16, args.addend, args.d_inner, args.scratch,
                    CublasLt::Epilogue::gelu_backward, args.inner})) {
    return;
  }
  run(context, op::Matmul<Bf16>{args.shape, args.a, args.b, nullptr, args.addend, args.d_inner, args.scratch});
  run(context,
      op::GeluBackward<Bf16>{args.shape.m * args.shape.n, args.d_inner, args.inner, args.d_inner});  // safe in place
}

template <>
void run(Context& context, const op::MatmulAdd<Bf16>& args) {
  const CublasLt::Matmul plain{args.shape,    args.a,      args.b,
                               nullptr,       DType::f32,  args.sum.overwrites ? nullptr : args.sum.data,
                               args.sum.data, args.scratch};
  const bool of_a = args.a_sums != nullptr;
  if (float* sums = of_a ? args.a_sums : args.b_sums) {
    const int64_t columns = of_a ? args.shape.m : args.shape.n;
    // The library stores its sums, and these must add up over the micro-batches.
    const auto* stored = reinterpret_cast<float*>(args.scratch + cublas_workspace_bytes(context.machine));
    CublasLt::Matmul fused = plain;
    fused.epilogue = of_a ? CublasLt::Epilogue::a_sums : CublasLt::Epilogue::b_sums;
    fused.side = stored;
    if (context.cublas->try_multiply(context, fused)) return add_partial_sums(context, {{1, columns}, stored, sums});
    run(context, op::ColumnSum<Bf16>{{args.shape.k, columns}, of_a ? args.a : args.b, sums, args.scratch});
  }
  context.cublas->multiply(context, plain);
}

}  // namespace snug::cuda
