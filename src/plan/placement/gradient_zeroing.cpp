#include "plan/placement/gradient_zeroing.hpp"

namespace snug {

GradientZeroing::GradientZeroing(const VisitedGraph& graph, const std::vector<ParameterPlace>& places, size_t groups)
    : overwritten_(groups), awaits_overwrite_(places.size()) {
  std::vector<bool> is_touched(places.size());
  for (const VisitedGraph::ParameterUse& use : graph.parameter_uses) {
    if (!use.is_gradient || is_touched[use.parameter]) continue;
    is_touched[use.parameter] = true;
    const ParameterPlace& place = places[use.parameter];
    if (use.summed_elements > 0) overwritten_[place.group][place.offset] = {use.parameter, use.summed_elements};
  }
}

void GradientZeroing::start(PlanWriter& writer, size_t group, const Span& gradient, bool repeats_first_op) {
  int64_t done = 0;
  const auto zero_up_to = [&](int64_t end) {
    if (end > done) writer.emit(op::Fill<>{std::byte{0}, gradient.slice(done, end - done)});
  };
  if (repeats_first_op) return zero_up_to(gradient.elements());
  for (const auto& [first, matrix] : overwritten_[group]) {
    zero_up_to(first);
    done = first + matrix.elements;
    awaits_overwrite_[matrix.parameter] = true;
  }
  zero_up_to(gradient.elements());
}

int64_t GradientZeroing::overwritten_elements(size_t group) const {
  int64_t elements = 0;
  for (const auto& [first, matrix] : overwritten_[group]) elements += matrix.elements;
  return elements;
}

void GradientZeroing::before_op(Op& op, const Graph& graph) {
  AccumulatorOperand* sum = accumulator_of(op);
  const int parameter = sum == nullptr ? -1 : graph.storages[sum->buffer].parameter;
  if (parameter < 0 || !awaits_overwrite_[parameter]) return;
  awaits_overwrite_[parameter] = false;
  sum->overwrites = true;
}

}  // namespace snug
