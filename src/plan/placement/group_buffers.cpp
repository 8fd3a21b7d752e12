#include "plan/placement/group_buffers.hpp"

#include "plan/placement/mover.hpp"

namespace snug {
namespace {

Placement placement_of(const ParameterGroup& group, bool is_trained, Offload offload, const Policy& policy,
                       const Request& request) {
  const Shard shard = policy.shard;
  // A group that is only read has no optimizer state to offload or shard, so only `all` moves it.
  const bool is_offloaded = is_trained ? offload != Offload::none : offload >= Offload::all;
  const bool is_sharded = !group.is_split && (is_trained ? shard != Shard::none : shard == Shard::all);
  Home state{is_offloaded ? Tier::host : Tier::device, is_sharded,
             is_trained ? request.optimizer->dtype() : DType::f32};
  if (offload == Offload::disk) state.tier = request.can_stay_in_files(group) ? Tier::files : Tier::disk;
  // The fp32 gradient of a compact state exists only while a stage adds to it, or there would be nothing to gain.
  if (state.dtype == DType::bf16) return {state, state, state, true};
  Home weights = state;
  if (!is_trained || state.tier != Tier::host || policy.keeps_rounded_weights)
    weights.dtype = group.dtype_on(request.targets.device.dtype);
  return {weights, state, state, offload >= Offload::all || (is_sharded && shard == Shard::all)};
}

void add_buffers(PlanWriter& writer, GroupBuffers& kept, bool is_trained) {
  const Request& request = writer.request();
  const Placement& placement = kept.placement;
  const auto buffer_at = [&](const Home& home, const char* what, Kind kind, bool is_copied_by_card) {
    Buffer buffer = buffer_for(writer, kept.group, what, kind, home);
    if (home.tier == Tier::host && !is_copied_by_card) buffer.space = Space::pageable;
    buffer.persistent = true;
    return buffer;
  };
  const auto add_weights = [&](const Home& home, const char* what) {
    return writer.add_buffer(buffer_at(home, what, Kind::weights, home.dtype != request.targets.host.dtype));
  };
  if (is_trained) kept.weights = kept.master = add_weights(placement.state, "master weights");
  if (!is_trained || placement.weights != placement.state) kept.weights = add_weights(placement.weights, "weights");
  if (!is_trained) return;
  Buffer gradient = buffer_at(placement.gradient, "gradient", Kind::gradients, true);
  // The host goes on reading its gradients while the next step begins, so nothing may share their bytes.
  gradient.persistent = request.keep_gradients || (placement.gradient.tier != Tier::device && !writer.is_synchronous());
  kept.gradient = writer.add_buffer(std::move(gradient));
  const Space space = buffer_at(placement.state, "", Kind::optimizer, false).space;
  for (const Optimizer::State& state : request.optimizer->state(kept.group, kept.range)) {
    kept.state.push_back(writer.add_buffer(
        {kept.group.name + " " + state.name, Kind::optimizer, state.dtype, 1, state.elements, space, true}));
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
    const Placement placement = placement_of(group, is_trained, policy.offload_of(placed.size()), policy, request);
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
