#include "plan/passes/recompute.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <utility>

#include "graph/fp8.hpp"

namespace snug {
namespace {

bool keeps_results(const Op& op, Recompute recompute) {
  if (recompute == Recompute::cheap) return matmul_flops(op) > 0;
  return recompute == Recompute::none ||
         (recompute == Recompute::all_but_attention && kind_of(op) == OpKind::attention);
}

class StageRewriter {
 public:
  StageRewriter(Graph& graph, Stage& stage, Recompute recompute, bool keeps_fp8_weights)
      : graph_(graph), stage_(stage) {
    for (Op& whole : stage.forward) {
      Op& op = recompute == Recompute::cheap ? without_matmul(whole) : whole;
      if (quantizes_a_weight(op, graph) ? keeps_fp8_weights : keeps_results(op, recompute)) continue;
      const Span* maximum = maximum_operands(op).maximum;  // four bytes, which are always kept
      for (const auto& operand : operands(op)) {
        if (operand.writes() && &operand.span() != maximum) dropped_[operand.span().buffer].producers.push_back(&op);
      }
    }
  }

  void rewrite() {
    const std::vector<Op> ops = std::exchange(stage_.backward, {});
    // The first recomputation is the longest. It goes ahead of the backward ops that need none, or their results would
    // have to stay alive throughout it.
    for (auto op = ops.begin(); op != ops.end() && !recomputes_activations(); ++op) with_recomputed_inputs(*op);
    for (const Op& op : ops) stage_.backward.push_back(with_recomputed_inputs(op));
    // Only the backward pass reads gate and up, so the forward pass need not write them if they are recomputed.
    for (Op& op : stage_.forward) {
      auto* fused = std::get_if<op::MatmulSwiGlu<>>(&op);
      if (fused != nullptr && dropped_.contains(fused->inner.buffer)) fused->inner = {};
    }
  }

 private:
  bool recomputes_activations() const {
    return !std::all_of(stage_.backward.begin(), stage_.backward.end(),
                        [&](const Op& op) { return quantizes_a_weight(op, graph_); });
  }

  // SwiGLU by itself gives the bits of the epilogue, so it can run again without its matmul. Other ops are unchanged.
  Op& without_matmul(Op& op) {
    const auto* fused = std::get_if<op::MatmulSwiGlu<>>(&op);
    if (fused == nullptr || !fused->inner) return op;
    const MatrixShape shape{fused->shape.m, fused->shape.n / 2};
    return epilogues_.emplace_back(op::SwiGlu<>{.shape = shape, .x = Span(fused->inner), .out = fused->out});
  }

  Op with_recomputed_inputs(Op op) {
    for (const auto& operand : operands(op)) {
      const auto found = dropped_.find(operand.span().buffer);
      if (!operand.reads() || found == dropped_.end()) continue;
      if (found->second.copy < 0) {
        for (const Op* producer : found->second.producers) run_again(*producer);
      }
      operand.span().buffer = found->second.copy;
    }
    return op;
  }

  void run_again(const Op& producer) {
    Op again = with_recomputed_inputs(producer);
    if (Span* maximum = maximum_operands(again).maximum) *maximum = {};
    for (const auto& operand : operands(again)) {
      if (!operand.writes()) continue;
      int32_t& storage = operand.span().buffer;
      int32_t& copy = dropped_[storage].copy;
      if (copy < 0) {
        copy = static_cast<int32_t>(graph_.storages.size());
        graph_.storages.push_back(graph_.storages[storage]);
        graph_.storages.back().name += " (recomputed)";
      }
      storage = copy;
    }
    stage_.backward.push_back(again);
  }

  struct Dropped {
    std::vector<const Op*> producers;  // each writes a part of it
    int32_t copy = -1;
  };

  Graph& graph_;
  Stage& stage_;
  std::list<Op> epilogues_;
  std::map<int32_t, Dropped> dropped_;  // by storage
};

}  // namespace

Graph with_recompute(Graph graph, const Policy& policy) {
  const bool has_fp8 = std::any_of(graph.storages.begin(), graph.storages.end(),
                                   [](const Storage& storage) { return storage.role == Role::fp8_weight; });
  // The last stage's backward pass follows its forward pass at once, so it has nothing to gain.
  for (size_t stage = 0; stage + 1 < graph.stages.size(); ++stage) {
    const Recompute recompute = policy.recompute_of(stage);
    if (recompute != Recompute::none || has_fp8)
      StageRewriter(graph, graph.stages[stage], recompute, policy.keeps_fp8_weights).rewrite();
  }
  if (has_fp8) drop_unread_fp8_copies(graph);
  return graph;
}

}  // namespace snug
