#include "plan/search/group_costs.hpp"

#include "plan/passes/update.hpp"
#include "plan/placement/group_buffers.hpp"
#include "plan/summary.hpp"

namespace snug {
namespace {

std::vector<Span> buffers_of(const GroupBuffers& kept) {
  std::vector<Span> spans = kept.state;
  spans.insert(spans.end(), {kept.master, kept.weight_copy(), kept.gradient});
  std::erase_if(spans, [](const Span& span) { return !span; });
  return spans;
}

Transfer transfer_of(const Request& request, int64_t elements, DType in_use, const Home& home) {
  const auto [rates, host] = request.rates();
  const int64_t size = std::min(size_of(in_use), size_of(home.dtype));
  const int64_t at_home = home.is_sharded ? elements / request.rank.count : elements;
  Transfer transfer{.bytes = static_cast<double>(elements * size_of(in_use))};
  if (home.tier == Tier::host || (is_on_disk(home.tier) && !request.disk_reaches_device()))
    transfer.bus_seconds = rates.op_seconds + static_cast<double>(at_home * size) / rates.bus_bytes;
  if (home.is_sharded) transfer.network_seconds = collective_seconds((elements - at_home) * size, rates);
  if (is_on_disk(home.tier)) {
    const DType stored = home.tier == Tier::files ? request.file_dtype.value() : home.dtype;
    transfer.disk_seconds = static_cast<double>(at_home * size_of(stored)) / host.disk_bytes;
  }
  if (size < size_of(in_use))
    transfer.converting_seconds =
        rates.op_seconds + (transfer.bytes + static_cast<double>(elements * size)) / rates.memory_bytes;
  return transfer;
}

GroupCosts costs_of(const Request& request, const Plan& plan, const GroupBuffers& kept, int64_t overwritten) {
  const auto [device, host] = request.rates();
  const DType dtype = kept.group.dtype_on(request.targets.device.dtype);
  const int64_t elements = kept.group.elements;
  GroupCosts costs{.placement = kept.placement,
                   .weights = transfer_of(request, elements, dtype, kept.placement.weights)};
  for (const Span& span : buffers_of(kept)) {
    const Buffer& buffer = plan.buffers[span.buffer];
    const auto bytes = static_cast<double>(buffer.footprint());
    if (buffer.space == Space::device) {
      (buffer.persistent ? costs.persistent_bytes.device : costs.gradient_home_bytes) += bytes;
    } else if (buffer.persistent && buffer.space != Space::files) {
      (buffer.space == Space::disk ? costs.persistent_bytes.disk : costs.persistent_bytes.host) += bytes;
    }
  }
  if (!kept.master) return costs;

  costs.gradient = transfer_of(request, elements, DType::f32, kept.placement.gradient);
  if (kept.placement.state.tier == Tier::host) {
    const auto rounding_bytes = static_cast<double>(kept.master.bytes + kept.master.elements() * size_of(dtype));
    if (size_of(kept.placement.weights.dtype) > size_of(dtype))
      costs.rounding_seconds = rounding_bytes / host.memory_bytes;
    costs.ascent_seconds = (rounding_bytes + static_cast<double>(kept.gradient.bytes)) / host.memory_bytes;
  }
  costs.zeroing_seconds = costs.gradient.bytes / device.memory_bytes;
  costs.overwriting_saves = static_cast<double>(2 * overwritten * size_of(DType::f32)) / device.memory_bytes;
  const int ranks = request.rank.count;
  if (!request.rank.has_collectives) {
    costs.square_sum_seconds = device.op_seconds + static_cast<double>(kept.gradient.bytes) / device.memory_bytes;
  } else if (kept.bounds.empty()) {
    costs.all_reduce_seconds = collective_seconds(2 * kept.gradient.bytes * (ranks - 1) / ranks, device);
  }
  return costs;
}

}  // namespace

PlacementCosts placement_costs(const Request& request, const VisitedGraph& graph,
                               const std::vector<ParameterGroup>& groups, const Policy& policy) {
  // A plan of the groups' buffers and their update alone.
  Plan plan;
  PlanWriter writer(plan, request, policy.prefetch == 0);
  const std::vector<GroupBuffers> placed = place_groups(writer, policy, graph, groups);
  const Span scalars = writer.add_buffer({"", Kind::scratch, kDTypeOf<StepScalars>, 1, 1});
  const Span totals = writer.add_buffer({"", Kind::scratch, kDTypeOf<StepTotals>, 1, 1});
  write_update(writer, placed, {scalars, scalars}, {totals, totals});

  const std::vector<ParameterPlace> places = places_in(placed, graph.parameters.size());
  const GradientZeroing zeroing(graph, places, placed.size());
  PlacementCosts costs{.residencies = find_residencies(graph, places, [](size_t) { return true; })};
  std::vector<int> group_of(plan.buffers.size(), -1);
  for (size_t group = 0; group < placed.size(); ++group) {
    costs.groups.push_back(costs_of(request, plan, placed[group], zeroing.overwritten_elements(group)));
    for (const Span& span : buffers_of(placed[group])) group_of[span.buffer] = static_cast<int>(group);
  }
  for (const Instruction& instruction : plan.instructions) {
    if (const std::optional<DiskCopy> disk = disk_copy(plan, instruction.op)) {
      const int group = std::max(group_of[disk->copy->from.buffer], group_of[disk->copy->to.buffer]);
      costs.groups[group].disk_update_seconds +=
          static_cast<double>(disk->bytes) / request.targets.host.rates.disk_bytes;
    }
    if (kind_of(instruction.op) == OpKind::collective || kind_of(instruction.op) == OpKind::runtime) continue;
    const double seconds = op_seconds(instruction.op, request.targets[tier_of(instruction.stream)].rates);
    if (instruction.stream == Stream::compute) costs.update_seconds += seconds;
    int group = -1;
    bool needs_totals = false;
    for (const auto& operand : operands(instruction.op)) {
      group = std::max(group, group_of[operand.span().buffer]);
      needs_totals |= operand.span().buffer == totals.buffer;
    }
    if (tier_of(instruction.stream) != Tier::host || group < 0) continue;
    GroupCosts& own = costs.groups[group];
    if (!needs_totals && own.early_seconds == own.update_seconds) own.early_seconds += seconds;
    own.update_seconds += seconds;
  }
  std::vector<int64_t> largest(graph.visits.size());
  for (const Residency& one : costs.residencies)
    largest[one.last] = std::max(largest[one.last], groups[one.group].elements);
  for (const Residency& one : costs.residencies) {
    const ParameterGroup& group = groups[one.group];
    costs.groups[one.group].is_main |= !one.is_gradient && !group.is_nf4 && group.elements == largest[one.last];
  }
  return costs;
}

}  // namespace snug
