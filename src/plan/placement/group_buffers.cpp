#include "plan/placement/group_buffers.hpp"

#include "plan/placement/mover.hpp"

namespace snug {
namespace {

Placement placement_of(const ParameterGroup& group, bool is_trained, Offload offload, const Policy& policy,
                       DType compute) {
  const Shard shard = policy.shard;
  // A group that is only read has no optimizer state to offload or shard, so only `all` moves it.
  const bool is_offloaded = is_trained ? offload != Offload::none : offload == Offload::all;
  const bool is_sharded = !group.is_split && (is_trained ? shard != Shard::none : shard == Shard::all);
  const Home state{is_offloaded ? Tier::host : Tier::device, is_sharded, DType::f32};
  Home weights = state;
  if (!is_trained || !is_offloaded || policy.keeps_rounded_weights) weights.dtype = compute;
  return {weights, state, state, offload == Offload::all || (is_sharded && shard == Shard::all)};
}

void add_buffers(PlanWriter& writer, GroupBuffers& kept, bool is_trained) {
  const Request& request = writer.request();
  const Placement& placement = kept.placement;
  const auto add = [&](const char* what, Kind kind, const Home& home, bool is_copied_by_card, bool persistent = true) {
    Buffer buffer = buffer_for(writer, kept.group, what, kind, home);
    if (home.tier == Tier::host && !is_copied_by_card) buffer.space = Space::pageable;
    buffer.persistent = persistent;
    return writer.add_buffer(std::move(buffer));
  };
  if (is_trained) kept.weights = kept.master = add("master weights", Kind::weights, placement.state, false);
  if (!is_trained || placement.weights != placement.state) {
    kept.weights =
        add("weights", Kind::weights, placement.weights, placement.weights.dtype != request.targets.host.dtype);
  }
  if (!is_trained) return;
  // The host goes on reading its gradients while the next step begins, so nothing may share their bytes.
  const bool persists = request.keep_gradients || (placement.gradient.tier == Tier::host && !writer.is_synchronous());
  kept.gradient = add("gradient", Kind::gradients, placement.gradient, true, persists);
  for (const Optimizer::State& state : request.optimizer->state(kept.group, kept.range)) {
    kept.state.push_back(writer.add_buffer({kept.group.name + " " + state.name, Kind::optimizer, placement.state.dtype,
                                            1, state.elements, writer.buffer(kept.master).space, true}));
  }
}

}  // namespace

std::vector<GroupBuffers> place_groups(PlanWriter& writer, const Policy& policy, const Graph& graph,
                                       const std::vector<ParameterGroup>& groups) {
  const Request& request = writer.request();
  const Rank& rank = request.rank;
  std::vector<GroupBuffers> placed;
  for (const ParameterGroup& group : groups) {
    const bool is_trained = request.trains() && !group.is_frozen;
    const Placement placement =
        placement_of(group, is_trained, policy.offload_of(placed.size()), policy, request.targets.device.dtype);
    GroupBuffers& kept = placed.emplace_back(GroupBuffers{group, placement, {}, {0, group.elements}});
    std::vector<int64_t>& bounds = kept.bounds;
    if (group.is_split) bounds = graph.parameters[group.members[0].parameter].split;
    for (int of = 0; placement.state.is_sharded && of <= rank.count; ++of)
      bounds.push_back(rank.share_start(group.elements, of));
    if (!bounds.empty()) kept.range = {bounds[rank.index], bounds[rank.index + 1] - bounds[rank.index]};
    add_buffers(writer, kept, is_trained);
  }
  return placed;
}

}  // namespace snug
