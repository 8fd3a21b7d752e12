#pragma once

#include <string>
#include <vector>

#include "plan/plan.hpp"

namespace snug {

// One stage's forward ops or backward ops, as a unit of scheduling. The last stage has a single visit for both. A stage
// with no backward ops has no backward visit.
struct Visit {
  size_t stage;
  bool forward, backward;

  std::string name(const Graph& graph) const {
    return graph.stages[stage].name + (!backward ? ", forward" : !forward ? ", backward" : "");
  }

  template <class Use>
  void for_each_op(const Graph& graph, const Use& use) const {
    for (const Op& op : forward ? graph.stages[stage].forward : kNoOps) use(op);
    for (const Op& op : backward ? graph.stages[stage].backward : kNoOps) use(op);
  }

 private:
  inline static const std::vector<Op> kNoOps;
};

// A graph, with its visits in the order that they run.
struct VisitedGraph : Graph {
  explicit VisitedGraph(Graph graph);

  // The first and the last visit that use a storage; -1 if none does.
  struct Uses {
    int first = -1, last = -1;
  };

  // The first use of a weight or a gradient in a visit.
  struct ParameterUse {
    size_t visit;
    int parameter;
    bool is_gradient;
    int64_t summed_elements;  // all of the gradient's, if this use is a matmul that adds to them all; else 0
  };

  std::vector<Visit> visits;
  std::vector<Uses> uses;                    // of each storage
  std::vector<ParameterUse> parameter_uses;  // in the order of the ops
};

}  // namespace snug
