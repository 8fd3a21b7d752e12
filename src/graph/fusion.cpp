#include "graph/fusion.hpp"

#include <optional>
#include <utility>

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

// An op whose result is a * b + low_a * low_b + bias, and nothing more.
std::optional<op::MatmulLowRank<>> as_sum(const Op& op) {
  if (const auto* o = std::get_if<op::MatmulLowRank<>>(&op); o != nullptr && !o->residual) return *o;
  const auto* o = std::get_if<op::Matmul<>>(&op);
  if (o == nullptr || o->addend || o->shape.a_transposed) return std::nullopt;
  return op::MatmulLowRank<>{.shape = o->shape, .a = o->a, .b = o->b, .bias = o->bias, .out = o->out};
}

class Fuser {
 public:
  explicit Fuser(const Graph& graph) : readers_(graph.storages.size()) {
    for (const Stage& stage : graph.stages) {
      for (const std::vector<Op>* ops : {&stage.forward, &stage.backward}) {
        for (const Op& op : *ops) {
          for (const auto& operand : operands(op)) readers_[operand.span().buffer] += operand.reads() ? 1 : 0;
        }
      }
    }
  }

  std::vector<Op> fused(const std::vector<Op>& ops) const {
    std::vector<Op> result;
    result.reserve(ops.size());
    for (const Op& op : ops) {
      if (const std::optional<Op> pair = result.empty() ? std::nullopt : fuse_pair(result.back(), op)) {
        result.back() = *pair;
      } else {
        result.push_back(op);
      }
    }
    return result;
  }

 private:
  // Whether `input` is the only use of `result`, which then need not be stored.
  bool consumes(const Span& input, const Span& result) const {
    return is_same_span(input, result) && readers_[result.buffer] == 1;
  }

  // The matmul with the smaller depth is the adapter's. It comes first in the forward pass, and last in the backward.
  std::optional<Op> fuse_low_rank(const op::MatmulLowRank<>& first, const op::Matmul<>& second) const {
    if (first.rank > 0 || first.bias || !consumes(second.addend, first.out) || second.shape.a_transposed ||
        second.shape.b_transposed != first.shape.b_transposed) {
      return std::nullopt;
    }
    op::MatmulLowRank<> both{first.shape, second.shape.k, first.a, first.b,   second.a,
                             second.b,    second.bias,    {},      second.out};
    if (both.rank >= both.shape.k) {
      std::swap(both.rank, both.shape.k);
      std::swap(both.a, both.low_a);
      std::swap(both.b, both.low_b);
    }
    return both;
  }

  std::optional<Op> fuse_into_sum(op::MatmulLowRank<> sum, const Op& next) const {
    if (const auto* matmul = std::get_if<op::Matmul<>>(&next)) return fuse_low_rank(sum, *matmul);
    if (const auto* add = std::get_if<op::Add<>>(&next);
        add != nullptr && add->y && add->factor == 1 && sum.rank > 0 && consumes(add->x, sum.out)) {
      sum.residual = add->y;
      sum.out = add->out;
      return sum;
    }
    const auto* forward = std::get_if<op::SwiGlu<>>(&next);
    if (forward != nullptr && is_same_span(forward->x, sum.out) && !forward->scales &&
        forward->function == GateFunction::silu && sum.shape.b_transposed) {
      const Span inner = consumes(forward->x, sum.out) ? Span{} : Span(sum.out);
      return op::MatmulSwiGlu<>{sum.shape, sum.rank, sum.a, sum.b, sum.low_a, sum.low_b, sum.bias, inner, forward->out};
    }
    const auto* backward = std::get_if<op::SwiGluBackward<>>(&next);
    if (backward != nullptr && consumes(backward->d_out, sum.out) && !backward->scales &&
        backward->function == GateFunction::silu && !sum.bias && !sum.shape.b_transposed) {
      return op::MatmulSwiGluBackward<>{sum.shape, sum.rank,  sum.a,       sum.b,
                                        sum.low_a, sum.low_b, backward->x, backward->d_x};
    }
    return std::nullopt;
  }

  std::optional<Op> fuse_pair(const Op& first, const Op& second) const {
    if (const auto sum = as_sum(first)) {
      if (std::optional<Op> pair = fuse_into_sum(*sum, second)) return pair;
    }
    if (const auto* matmul = std::get_if<op::Matmul<>>(&first)) return fuse_gelu(*matmul, second);
    const auto* sums = std::get_if<op::ColumnSum<>>(&first);
    const auto* matmul = std::get_if<op::MatmulAdd<>>(&second);
    return sums != nullptr && matmul != nullptr ? fuse_sums(*sums, *matmul) : std::nullopt;
  }

  std::vector<int> readers_;  // of each storage
};

}  // namespace

void fuse_matmuls(Graph& graph) {
  const Fuser fuser(graph);
  for (Stage& stage : graph.stages) {
    stage.forward = fuser.fused(stage.forward);
    stage.backward = fuser.fused(stage.backward);
  }
}

}  // namespace snug
