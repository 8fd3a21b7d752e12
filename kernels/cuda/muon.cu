// Muon's three ops. The momentum and the update are grid-stride loops over the flat buffers, bound by memory: 14 and 12
// bytes a parameter.
//
// Newton-Schulz is bound by its matmuls. Each iteration is three calls of cuBLASLt, which round to bf16 where torch's
// do:
//   G = X X^T;  P = b G + c G G;  X = a X + P X
// Before them, one kernel leaves each block's sum of squares, and in a second every block adds those up in the same
// order and divides by the norm.
#include <utility>

#include "kernels/cuda/clipping.cuh"
#include "kernels/cuda/cublas_lt.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/muon_layout.hpp"
#include "kernels/cuda/reduce.cuh"

namespace snug::cuda {
namespace {

constexpr int kInFlight = 4;

template <int N>
struct Moment {
  Floats<N> gradient, momentum;
};

__global__ void __launch_bounds__(kBlockThreads) muon_momentum_kernel(op::MuonMomentum<Bf16> args) {
  __shared__ float shared_clip;
  __shared__ int64_t shared_end;
  if (threadIdx.x == 0) {
    const StepTotals totals = *args.totals;
    shared_clip = clip_factor(totals, args.clip);
    shared_end = is_finite(totals) ? args.in_matrices : 0;
  }
  __syncthreads();
  const float clip = shared_clip;
  const int64_t end = shared_end;

  const auto fetch = [&]<int N>(Span<N> at) { return Moment<N>{load(args.gradient, at), load(args.momentum, at)}; };
  for_each_span<kFloatPack, kInFlight>(whole_grid(), args.count, fetch, [&]<int N>(Span<N> at, Moment<N> p) {
    Floats<N> direction{};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (at.first + i >= end) continue;
      const float gradient = p.gradient[i] * clip;
      p.momentum[i] += static_cast<float>(1 - kMuonMomentum) * (gradient - p.momentum[i]);
      direction[i] = gradient + static_cast<float>(kMuonMomentum) * (p.momentum[i] - gradient);
    }
    store(args.momentum, at, p.momentum);
    store(static_cast<Bf16*>(args.direction.data), at, direction);
  });
}

__global__ void __launch_bounds__(kBlockThreads) muon_squares_kernel(const Bf16* x, int64_t count, float* parts) {
  float sum = 0;
  const auto fetch = [&](auto at) { return load(x, at); };
  for_each_span<kBf16Pack, kInFlight>(whole_grid(), count, fetch, [&]<int N>(Span<N>, const Bf16s<N>& pack) {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) squares += pack[i] * pack[i];
    sum += squares;
  });
  sum = sum_team(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

// Its grid is that of muon_squares_kernel.
__global__ void __launch_bounds__(kBlockThreads)
    muon_normalize_kernel(const Bf16* x, int64_t count, const float* parts, Bf16* out) {
  float sum = 0;
  for (unsigned part = threadIdx.x; part < gridDim.x; part += kBlockThreads) sum += parts[part];
  const float factor = 1 / fmaxf(sqrtf(sum_team(sum)), NewtonSchulzShape::kLeastNorm);
  const auto fetch = [&](auto at) { return load(x, at); };
  for_each_span<kBf16Pack, kInFlight>(whole_grid(), count, fetch, [&]<int N>(Span<N> at, const Bf16s<N>& pack) {
    store(out, at, map(at, [&](int i) { return pack[i] * factor; }));
  });
}

template <int N>
struct Change {
  Floats<N> master;
  Bf16s<N> direction;
};

__global__ void __launch_bounds__(kBlockThreads) muon_apply_kernel(op::MuonApply<Bf16> args) {
  __shared__ bool is_skipped;
  __shared__ float shared_lr, shared_shrink;
  if (threadIdx.x == 0) {
    is_skipped = !is_finite(*args.totals);
    shared_lr = args.scalars->lr;
    shared_shrink = static_cast<float>(1 - shared_lr * args.weight_decay);
  }
  __syncthreads();
  if (is_skipped) return;
  const float lr = shared_lr, shrink = shared_shrink;

  const auto* direction = static_cast<const Bf16*>(args.direction.data);
  const auto fetch = [&]<int N>(Span<N> at) { return Change<N>{load(args.master, at), load(direction, at)}; };
  for_each_span<kFloatPack, kInFlight>(whole_grid(), args.count, fetch, [&]<int N>(Span<N> at, Change<N> p) {
#pragma unroll
    for (int i = 0; i < N; ++i) p.master[i] = p.master[i] * shrink - lr * p.direction[i];
    store(args.master, at, p.master);
    if (args.rounded != nullptr) store(args.rounded, at, p.master);
  });
}

void orthogonalize(const Context& context, const NewtonSchulzShape& shape, Bf16* matrix, std::byte* scratch) {
  const NewtonSchulzScratch at(shape);
  auto *gram = reinterpret_cast<Bf16*>(scratch + at.gram),
       *polynomial = reinterpret_cast<Bf16*>(scratch + at.polynomial);
  auto* parts = reinterpret_cast<float*>(scratch + at.parts);
  // out = scale * a * b + addend_scale * addend
  const auto multiply = [&](MatmulShape of, float scale, const Bf16* a, const Bf16* b, float addend_scale,
                            const Bf16* addend, Bf16* out) {
    // The tuner does not try these shapes, so they take the algorithm that needs no such check.
    of.kernel.tiling = CublasLt::kUnsplit;
    CublasLt::Matmul matmul{of, a, b, nullptr, DType::bf16, addend, out, scratch + at.workspace};
    matmul.scale = scale;
    matmul.addend_scale = addend_scale;
    context.cublas->multiply(context, matmul);
  };

  static_assert(NewtonSchulzShape::kIterations % 2 == 1, "X starts in the scratch, and must end in the matrix");
  Bf16 *x = reinterpret_cast<Bf16*>(scratch), *next = matrix;
  const int64_t count = shape.elements();
  const unsigned blocks = grid_size(count, kBf16Pack * kInFlight, NewtonSchulzScratch::kMostParts);
  launch(context, "summing a matrix's squares", muon_squares_kernel, blocks, kBlockThreads, matrix, count, parts);
  launch(context, "normalizing a matrix", muon_normalize_kernel, blocks, kBlockThreads, matrix, count, parts, x);

  for (int left = NewtonSchulzShape::kIterations; left > 0; --left) {
    const float scale = left == 1 ? shape.scale() : 1;
    multiply(shape.gram(), 1, x, x, 0, nullptr, gram);
    multiply(shape.square(), NewtonSchulzShape::kC, gram, gram, NewtonSchulzShape::kB, gram, polynomial);
    multiply(shape.next(), scale, shape.is_tall() ? x : polynomial, shape.is_tall() ? polynomial : x,
             scale * NewtonSchulzShape::kA, x, next);
    std::swap(x, next);
  }
}

unsigned update_blocks(const Context& context, int64_t count) {
  return grid_size(count, kFloatPack * kInFlight, 12 * context.multiprocessors);
}

}  // namespace

template <>
void run(Context& context, const op::MuonMomentum<Bf16>& args) {
  launch(context, "launching Muon's momentum", muon_momentum_kernel, update_blocks(context, args.count), kBlockThreads,
         args);
}

template <>
void run(Context& context, const op::NewtonSchulz<Bf16>& args) {
  for (int64_t index = 0; index < args.shape.matrices; ++index)
    orthogonalize(context, args.shape, args.x + index * args.shape.elements(), args.scratch);
}

template <>
void run(Context& context, const op::MuonApply<Bf16>& args) {
  launch(context, "launching Muon's update", muon_apply_kernel, update_blocks(context, args.count), kBlockThreads,
         args);
}

}  // namespace snug::cuda
