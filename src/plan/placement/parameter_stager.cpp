#include "plan/placement/parameter_stager.hpp"

#include "plan/placement/mover.hpp"

namespace snug {

PassBuffers buffers_at_home(const std::vector<GroupBuffers>& groups) {
  PassBuffers buffers{[&groups](size_t group) { return groups[group].weights; }};
  for (const GroupBuffers& kept : groups) buffers.gradients.push_back(kept.gradient);
  return buffers;
}

ParameterStager::ParameterStager(PlanWriter& writer, const std::vector<GroupBuffers>& groups, const VisitedGraph& graph,
                                 PassBuffers buffers, size_t prefetch, const Span& totals)
    : writer_(writer),
      groups_(groups),
      buffers_(std::move(buffers)),
      prefetch_(prefetch),
      totals_(totals),
      places_(places_in(groups, graph.parameters.size())),
      zeroing_(graph, places_, groups.size()),
      residencies_(find_residencies(graph, places_, [&](size_t group) { return groups[group].placement.is_streamed; })),
      on_the_way_(residencies_.size()),
      gradients_ending_(graph.visits.size()),
      in_use_(groups.size()) {
  for (const Residency& residency : residencies_) {
    if (residency.is_gradient) gradients_ending_[residency.last].push_back(residency);
  }
}

Span ParameterStager::source_of(const Residency& residency) {
  if (residency.is_gradient) return buffers_.gradients[residency.group];
  Span& source = in_use_[residency.group].source;
  if (!source) source = buffers_.weights(residency.group);
  return source;
}

// Weights that are not streamed are fetched once, for all waves. A gradient starts on the device, so it is fetched only
// if it was sent home before it was complete.
bool ParameterStager::is_fetched(const Residency& residency) const {
  const bool is_streamed = groups_[residency.group].placement.is_streamed;
  if (residency.is_gradient) return is_streamed && !(wave_.is_first && residency.is_first);
  return is_streamed || wave_.is_first;
}

void ParameterStager::before_visit(size_t visit) {
  const auto has_begun = [&](const Residency& residency) { return residency.first < visit; };
  size_t index = std::partition_point(residencies_.begin(), residencies_.end(), has_begun) - residencies_.begin();
  for (; index < residencies_.size() && residencies_[index].first <= visit + prefetch_ + 1; ++index) {
    const Residency& residency = residencies_[index];
    Span& span = on_the_way_[index];
    const auto is_due = [&](size_t lead) {
      return is_fetched(residency) && visit == std::max(residency.earliest + lead, residency.first) - lead;
    };
    const GroupBuffers& kept = groups_[residency.group];
    const Home& home = residency.is_gradient ? kept.placement.gradient : kept.placement.weights;
    // It travels in the narrower of its two dtypes, and is widened only when its turn has come.
    const DType dtype =
        std::min(home.dtype, dtype_in_use(residency), [](DType a, DType b) { return size_of(a) < size_of(b); });
    // The host converts, or reads from disk, one stage further ahead, so that the upload need not wait for it.
    if (is_due(prefetch_ > 0 ? prefetch_ + 1 : 0)) {
      const Tier tier = writer_.request().disk_reaches_device() ? home.tier : std::min(home.tier, Tier::host);
      span = move_to(writer_, kept.group, source_of(residency), {tier, home.is_sharded, dtype});
    }
    if (is_due(prefetch_)) span = move_to(writer_, kept.group, span, {.dtype = dtype});
    if (residency.first == visit) begin(residency, span);
  }
}

DType ParameterStager::dtype_in_use(const Residency& residency) const {
  return residency.is_gradient ? DType::f32
                               : groups_[residency.group].group.dtype_on(writer_.request().targets.device.dtype);
}

void ParameterStager::begin(const Residency& residency, const Span& fetched) {
  const GroupBuffers& kept = groups_[residency.group];
  const Home in_use{.dtype = dtype_in_use(residency)};
  Span& current = residency.is_gradient ? in_use_[residency.group].gradient : in_use_[residency.group].weights;
  if (is_fetched(residency)) {
    current = move_to(writer_, kept.group, fetched, in_use);
  } else if (residency.is_gradient && wave_.is_first) {
    current = kept.placement.gradient == in_use
                  ? source_of(residency)
                  : writer_.add_buffer(buffer_for(writer_, kept.group, "gradient", Kind::gradients, in_use));
    zeroing_.start(writer_, residency.group, current, wave_.repeats_ops);
  }
}

Span ParameterStager::bind(const Storage& storage) const {
  const ParameterPlace& place = places_[storage.parameter];
  const Span& whole = storage.role == Role::gradient ? in_use_[place.group].gradient : in_use_[place.group].weights;
  return whole.slice(place.offset, storage.rows * storage.columns);
}

void ParameterStager::after_visit(size_t visit) {
  for (const Residency& residency : gradients_ending_[visit]) end_gradient(residency);
}

void ParameterStager::end_gradient(const Residency& residency) {
  const GroupBuffers& kept = groups_[residency.group];
  const bool is_complete = wave_.is_last && residency.is_last;
  if (!is_complete && !kept.placement.is_streamed) return;

  const Rank& rank = writer_.request().rank;
  const Home& home = kept.placement.gradient;
  const Home on_device{Tier::device, home.is_sharded, home.dtype};
  const Span destination = source_of(residency);
  const Span gradient = move_to(writer_, kept.group, in_use_[residency.group].gradient, on_device,
                                home == on_device ? destination : Span{});
  if (is_complete) {
    const bool is_replicated = kept.bounds.empty() && rank.has_collectives;
    if (is_replicated) writer_.emit(op::AllReduce<>{gradient});
    // The squares for the norm are summed after the collective, on its stream, so that the backward pass waits for
    // neither. Each rank sums a part, and the parts are all-reduced together with the loss.
    const Span part = is_replicated ? own_part(gradient, rank) : gradient;
    writer_.emit(op::SquareSum<>{part.elements(), part, totals_},
                 rank.has_collectives ? Stream::network : Stream::compute);
  }
  move_to(writer_, kept.group, gradient, home, destination);
}

}  // namespace snug
