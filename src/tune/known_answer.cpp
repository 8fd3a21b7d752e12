#include "tune/known_answer.hpp"

namespace snug {
namespace {

using Matmuls = std::vector<KnownMatmul>;

KnownMatmul plain_matmul(const MatmulShape& shape, const Span& a, const Span& b, const Span& out) {
  return {op::Matmul<>{.shape = shape, .a = a, .b = b, .out = out}, shape, a, b, out};
}

KnownMatmul accumulating_matmul(const MatmulShape& shape, const Span& a, const Span& b, const AccumulatorOperand& sum) {
  return {op::MatmulAdd<>{.shape = shape, .a = a, .b = b, .sum = sum}, shape, a, b, sum};
}

template <class Other>
Matmuls matmuls_of(const Other&) {
  return {};
}

Matmuls matmuls_of(const op::Matmul<>& o) { return {{o, o.shape, o.a, o.b, o.out}}; }
Matmuls matmuls_of(const op::MatmulGelu<>& o) { return {{o, o.shape, o.a, o.b, o.inner}}; }
Matmuls matmuls_of(const op::MatmulGeluBackward<>& o) { return {{o, o.shape, o.a, o.b, o.d_inner, o.inner}}; }
Matmuls matmuls_of(const op::MatmulAdd<>& o) { return {{o, o.shape, o.a, o.b, o.sum}}; }
Matmuls matmuls_of(const op::Fp8Matmul<>& o) { return {{o, o.shape, o.a, o.b, o.out, {}, o.a_scale, o.b_scale}}; }
Matmuls matmuls_of(const op::Fp8MatmulAdd<>& o) { return {{o, o.shape, o.a, o.b, o.sum, {}, o.a_scale, o.b_scale}}; }

Matmuls matmuls_of(const op::MatmulLowRank<>& o) { return {{o, o.shape, o.a, o.b, o.out}}; }

Matmuls matmuls_of(const op::MatmulSwiGlu<>& o) {
  return o.inner ? Matmuls{{o, o.shape, o.a, o.b, o.inner}} : Matmuls{};
}

// The op does not store its sum, so the library's matmul runs by itself, into the first half of d_inner.
Matmuls matmuls_of(const op::MatmulSwiGluBackward<>& o) {
  if (!runs_in_steps(o.shape.kernel)) return {};
  return {plain_matmul(o.shape, o.a, o.b, o.d_inner.slice(0, o.shape.m * o.shape.n))};
}

// The shapes are those of kernels/cuda/vocab.cu.
Matmuls matmuls_of(const op::VocabGradients<>& o) {
  const VocabShape& s = o.shape;
  if (s.kernel == kSkipsRows) return {};
  const KernelVariant kernel{KernelVariant::Family::library, s.kernel.tiling};
  const MatmulShape to_hidden{.m = s.rows, .n = s.width, .k = s.padded_vocab, .kernel = kernel};
  const MatmulShape to_weight{.m = s.padded_vocab, .n = s.width, .k = s.rows, .a_transposed = true, .kernel = kernel};
  Matmuls matmuls = {o.d_hidden.dtype == DType::f32
                         ? accumulating_matmul(to_hidden, o.logits, o.weight, Span(o.d_hidden))
                         : plain_matmul(to_hidden, o.logits, o.weight, o.d_hidden)};
  if (o.d_weight) matmuls.push_back(accumulating_matmul(to_weight, o.logits, o.hidden, o.d_weight));
  return matmuls;
}

Matmuls matmuls_of(const op::VocabStatistics<>& o) {
  const VocabShape& s = o.shape;
  if (s.kernel.family != KernelVariant::Family::library) return {};
  const MatmulShape shape{.m = s.rows, .n = s.padded_vocab, .k = s.width, .b_transposed = true, .kernel = s.kernel};
  return {plain_matmul(shape, o.hidden, o.weight, o.logits)};
}

}  // namespace

std::vector<KnownMatmul> known_matmuls(const Op& op) {
  return std::visit([](const auto& one) { return matmuls_of(one); }, op);
}

}  // namespace snug
