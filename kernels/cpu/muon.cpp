// Muon's three ops. The momentum and the update are one pass each in even shares, bound by memory bandwidth.
// Newton-Schulz is bound by its matmuls, which take 20 m^2 n + 10 m^3 operations for sides m <= n. An iteration is
// X = P X with P = a I + b G + c G^2, so that all three are plain matmuls.
#include "ops/muon.hpp"

#include <numeric>
#include <utility>

#include "kernels/cpu/clipping.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/optimizer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/muon.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

void momentum_range(const op::MuonMomentum<float>& args, Share share) {
  const int64_t end = is_finite(*args.totals) ? std::clamp(args.in_matrices, share.begin, share.end) : share.begin;
  const Vector clip = splat(clip_factor(*args.totals, args.clip));
  args.direction.visit([&](auto* direction) HWY_ATTR {
    for_each_slot(share.begin, end, [&, args](Slot slot) HWY_ATTR {
      const Vector gradient = load(args.gradient, slot) * clip;
      const Vector before = load(args.momentum, slot);
      const Vector momentum = hn::MulAdd(splat(1 - kMuonMomentum), gradient - before, before);
      store(momentum, args.momentum, slot);
      store(hn::MulAdd(splat(kMuonMomentum), momentum - gradient, gradient), direction, slot);
    });
    for_each_slot(end, share.end, [=](Slot slot) HWY_ATTR { store(splat(0), direction, slot); });
  });
}

void apply_range(const op::MuonApply<float>& args, Share share) {
  const Vector lr = splat(args.scalars->lr);
  const Vector kept = splat(1 - args.scalars->lr * args.weight_decay);
  args.direction.visit([&](const auto* direction) HWY_ATTR {
    for_each_slot(share.begin, share.end, [&, args](Slot slot) HWY_ATTR {
      const Vector weight = hn::NegMulAdd(lr, load(direction, slot), load(args.master, slot) * kept);
      store(weight, args.master, slot);
      if (args.rounded != nullptr) store(weight, args.rounded, slot);
    });
  });
}

void scale_range(const float* x, float factor, float* out, Share share) {
  for_each_slot(share.begin, share.end, [=](Slot slot) HWY_ATTR { store(load(x, slot) * splat(factor), out, slot); });
}

// Turns these rows of G^2 into those of scale * (a I + b G + c G^2).
void polynomial_rows(const float* gram, float* square, int64_t side, float scale, Share rows) {
  const Vector b = splat(scale * NewtonSchulzShape::kB), c = splat(scale * NewtonSchulzShape::kC);
  for_each_slot(rows.begin * side, rows.end * side, [&, gram, square](Slot slot) HWY_ATTR {
    store(hn::MulAdd(c, load(square, slot), b * load(gram, slot)), square, slot);
  });
  for (int64_t row = rows.begin; row < rows.end; ++row) square[row * side + row] += scale * NewtonSchulzShape::kA;
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(momentum_range);
HWY_EXPORT(apply_range);
HWY_EXPORT(scale_range);
HWY_EXPORT(polynomial_rows);

namespace {

// Where each part of the scratch begins, in floats. A second X comes first.
struct NewtonSchulzScratch {
  explicit NewtonSchulzScratch(const NewtonSchulzShape& shape)
      : gram(round_up(shape.elements(), kLineFloats)),
        polynomial(gram + round_up(shape.shorter() * shape.shorter(), kLineFloats)),
        for_ops(2 * polynomial - gram) {}

  int64_t gram, polynomial, for_ops;
};

void orthogonalize(Context& context, const NewtonSchulzShape& shape, float* matrix, float* scratch) {
  const int threads = context.machine.threads;
  const int64_t side = shape.shorter();
  const NewtonSchulzScratch at(shape);
  float *gram = scratch + at.gram, *polynomial = scratch + at.polynomial;
  auto* for_ops = reinterpret_cast<std::byte*>(scratch + at.for_ops);
  const auto multiply = [&](const MatmulShape& of, const float* a, const float* b, float* out) {
    run(context, op::Matmul<float>{of, a, b, nullptr, nullptr, out, for_ops});
  };

  static_assert(NewtonSchulzShape::kIterations % 2 == 1, "X starts in the scratch, and must end in the matrix");
  float *x = scratch, *next = matrix;
  StepTotals sum{};
  run(context, op::SquareSum<float>{shape.elements(), {matrix, DType::f32}, &sum, for_ops});
  const float norm = std::max(static_cast<float>(std::sqrt(sum.grad_squares)), NewtonSchulzShape::kLeastNorm);
  for_each_share(split_elements(threads, shape.elements()), [&](Share share) {
    HWY_DYNAMIC_DISPATCH(scale_range)(matrix, 1 / norm, x, share);
  });

  for (int left = NewtonSchulzShape::kIterations; left > 0; --left) {
    multiply(shape.gram(), x, x, gram);
    multiply(shape.square(), gram, gram, polynomial);
    for_each_share(split_rows(threads, side, side), [&](Share rows) {
      HWY_DYNAMIC_DISPATCH(polynomial_rows)(gram, polynomial, side, left == 1 ? shape.scale() : 1, rows);
    });
    shape.is_tall() ? multiply(shape.next(), x, polynomial, next) : multiply(shape.next(), polynomial, x, next);
    std::swap(x, next);
  }
}

}  // namespace

template <>
void run(Context& context, const op::MuonMomentum<float>& args) {
  for_each_share(split_elements(context.machine.threads, args.count), [&](Share share) {
    HWY_DYNAMIC_DISPATCH(momentum_range)(args, share);
  });
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::NewtonSchulz<>& args) {
  const NewtonSchulzShape& shape = args.shape;
  int64_t for_ops = scratch_bytes(machine, op::SquareSum<>{shape.elements()});
  for (const MatmulShape& matmul : {shape.gram(), shape.square(), shape.next()})
    for_ops = std::max(for_ops, scratch_bytes(machine, op::Matmul<>{matmul}));
  return NewtonSchulzScratch(shape).for_ops * size_of(DType::f32) + for_ops;
}

template <>
void run(Context& context, const op::NewtonSchulz<float>& args) {
  for (int64_t index = 0; index < args.shape.matrices; ++index)
    orthogonalize(context, args.shape, args.x + index * args.shape.elements(), reinterpret_cast<float*>(args.scratch));
}

template <>
void run(Context& context, const op::MuonApply<float>& args) {
  if (!is_finite(*args.totals)) return;
  for_each_share(split_elements(context.machine.threads, args.count), [&](Share share) {
    HWY_DYNAMIC_DISPATCH(apply_range)(args, share);
  });
}

}  // namespace snug::cpu
#endif
