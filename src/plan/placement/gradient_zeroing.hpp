#pragma once

#include <map>

#include "plan/passes/visits.hpp"
#include "plan/passes/writer.hpp"

namespace snug {

// Where a parameter lies in its group.
struct ParameterPlace {
  size_t group;
  int64_t offset;  // in elements
};

// Zeroes as little of each gradient as it can. If the first op on a matrix's gradient is a matmul over all of it, that
// matmul overwrites it instead. So only vectors, embedding tables and padding are zeroed.
class GradientZeroing {
 public:
  GradientZeroing(const VisitedGraph& graph, const std::vector<ParameterPlace>& places, size_t groups);

  // An op that is repeated for several micro-batches cannot overwrite, and then all of the gradient is zeroed.
  void start(PlanWriter& writer, size_t group, const Span& gradient, bool repeats_first_op);
  int64_t overwritten_elements(size_t group) const;
  // Makes the op overwrite its accumulator, if start() skipped zeroing it.
  void before_op(Op& op, const Graph& graph);

 private:
  struct Matrix {
    int parameter;
    int64_t elements;
  };

  std::vector<std::map<int64_t, Matrix>> overwritten_;  // of each group, by their offsets in it
  std::vector<bool> awaits_overwrite_;                  // of each parameter
};

}  // namespace snug
