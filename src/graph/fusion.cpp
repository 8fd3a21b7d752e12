#include "graph/fusion.hpp"

#include <optional>

namespace snug {
namespace {

bool is_same_span(const Span& a, const Span& b) {
  return a.buffer == b.buffer && a.offset == b.offset && a.bytes == b.bytes;
}

std::optional<Op> fuse_gelu(const op::Matmul<>& matmul, const Op& next) {
  const auto* forward = std::get_if<op::Gelu<>>(&next);
  if (forward != nullptr && is_same_span(forward->x, matmul.out)) {
    return op::MatmulGelu<>{matmul.shape, matmul.a, matmul.b, matmul.bias, matmul.addend, matmul.out, forward->out};
  }
  // Only the layer that made a tensor reads its gradient, so no other op needs the matmul's unfused result.
  const auto* backward = std::get_if<op::GeluBackward<>>(&next);
  if (backward != nullptr && is_same_span(backward->d_out, matmul.out) && !matmul.bias) {
    return op::MatmulGeluBackward<>{matmul.shape, matmul.a, matmul.b, matmul.addend, backward->x, backward->d_x};
  }
  return std::nullopt;
}

std::optional<Op> fuse_sums(const op::ColumnSum<>& sums, op::MatmulAdd<> matmul) {
  if (!matmul.shape.a_transposed || matmul.shape.b_transposed) return std::nullopt;
  if (!is_same_span(sums.x, matmul.a) && !is_same_span(sums.x, matmul.b)) return std::nullopt;
  (is_same_span(sums.x, matmul.a) ? matmul.a_sums : matmul.b_sums) = sums.sum;
  return matmul;
}

std::optional<Op> fuse_pair(const Op& first, const Op& second) {
  if (const auto* matmul = std::get_if<op::Matmul<>>(&first)) return fuse_gelu(*matmul, second);
  const auto* sums = std::get_if<op::ColumnSum<>>(&first);
  const auto* matmul = std::get_if<op::MatmulAdd<>>(&second);
  return sums != nullptr && matmul != nullptr ? fuse_sums(*sums, *matmul) : std::nullopt;
}

}  // namespace

std::vector<Op> with_fused_matmuls(const std::vector<Op>& ops) {
  std::vector<Op> fused;
  fused.reserve(ops.size());
  for (const Op& op : ops) {
    if (const std::optional<Op> pair = fused.empty() ? std::nullopt : fuse_pair(fused.back(), op)) {
      fused.back() = *pair;
    } else {
      fused.push_back(op);
    }
  }
  return fused;
}

}  // namespace snug
