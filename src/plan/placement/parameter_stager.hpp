#pragma once

#include <functional>

#include "plan/placement/residencies.hpp"

namespace snug {

// Where a forward-backward pass takes each group's weights from, and where it leaves their gradient.
struct PassBuffers {
  std::function<Span(size_t group)> weights;  // called once for each group, just before its first use
  std::vector<Span> gradients;
};

// For a pass without SAM: each group's own weights and gradient.
PassBuffers buffers_at_home(const std::vector<GroupBuffers>& groups);

// For one forward-backward pass: brings each group's weights and gradient to the device for the visits that use them,
// and takes the gradient home again.
class ParameterStager {
 public:
  // It fetches `prefetch` visits ahead, and adds the gradient's squares to `totals`.
  ParameterStager(PlanWriter& writer, const std::vector<GroupBuffers>& groups, const VisitedGraph& graph,
                  PassBuffers buffers, size_t prefetch, const Span& totals);

  struct Wave {
    bool is_first, is_last;
    bool repeats_ops;  // for several micro-batches of the same size
  };
  void begin_wave(const Wave& wave) { wave_ = wave; }
  void before_visit(size_t visit);
  void before_op(Op& op, const Graph& graph) { zeroing_.before_op(op, graph); }
  // A weight or a gradient, as the current visit has it.
  Span bind(const Storage& storage) const;
  void after_visit(size_t visit);

 private:
  struct InUse {
    Span source;             // of the weights, from PassBuffers
    Span weights, gradient;  // whole, on the device
  };

  Span source_of(const Residency& residency);
  bool is_fetched(const Residency& residency) const;
  DType dtype_in_use(const Residency& residency) const;
  void begin(const Residency& residency, const Span& fetched);
  void end_gradient(const Residency& residency);

  PlanWriter& writer_;
  const std::vector<GroupBuffers>& groups_;
  PassBuffers buffers_;
  size_t prefetch_;
  Span totals_;
  std::vector<ParameterPlace> places_;  // of each parameter
  GradientZeroing zeroing_;
  std::vector<Residency> residencies_;                    // by their first visit
  std::vector<Span> on_the_way_;                          // to the device, of each residency
  std::vector<std::vector<Residency>> gradients_ending_;  // at each visit
  std::vector<InUse> in_use_;                             // of each group
  Wave wave_{};
};

}  // namespace snug
