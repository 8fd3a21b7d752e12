#include "plan/search/candidates.hpp"

#include "base/units.hpp"
#include "plan/passes/lifetimes.hpp"
#include "plan/passes/packing.hpp"
#include "plan/passes/split_vocab.hpp"
#include "plan/planner.hpp"

namespace snug {

Candidates::Candidates(const Request& request, int64_t prefetch, Shard shard)
    : request_(request), drafted_(request), graphs_(request), prefetch_(prefetch), shard_(shard) {
  if (request.trains()) drafted_.purpose = Purpose::train;
  const Graph graph = graph_for_rank(request, 1);
  stages_ = std::ssize(graph.stages);
  for (const ParameterGroup& group : group_parameters(graph)) {
    if (graph.parameters[group.members[0].parameter].use != Parameter::Use::adapter) ++groups_;
    groups_up_to_.push_back(groups_);
  }
}

Policy Candidates::policy(const Knobs& knobs) const {
  Policy policy{.micro_batch = knobs.micro_batch,
                .offloads_activation_gradients = knobs.offloaded_stages > stages_,
                .prefetch = prefetch_,
                .shard = shard_};
  for (int64_t stage = 0; stage < stages_; ++stage) {
    policy.recompute.push_back(stage < knobs.recomputed - stages_ ? Recompute::all
                               : stage < knobs.recomputed         ? Recompute::cheap
                                                                  : Recompute::none);
    policy.offloads_activations.push_back(stage < knobs.offloaded_stages);
  }
  for (const int64_t count : groups_up_to_) {
    policy.offload.push_back(count > groups_ - knobs.offloaded_groups ? knobs.offload : Offload::none);
  }
  if (knobs.waves > 0 || shard_ == Shard::all) {
    policy.wave = ceil_div(ceil_div(request_.batch_size, knobs.micro_batch), std::max<int64_t>(1, knobs.waves));
  }
  return policy;
}

Candidates::Candidate& Candidates::candidate(Knobs knobs) {
  if (knobs.offloaded_groups == 0) knobs.offload = Offload::none;  // the same policy
  if (const auto found = candidates_.find(knobs); found != candidates_.end()) return found->second;
  const auto [estimate, plan] = cost_of(drafted_, policy(knobs), graphs_);
  const Bytes live{peak_live_bytes(plan, Space::device),
                   peak_live_bytes(plan, Space::pinned) + peak_live_bytes(plan, Space::pageable)};
  return candidates_[knobs] = {estimate, live};
}

Bytes Candidates::packed(const Knobs& knobs) {
  std::optional<Bytes>& packed = candidate(knobs).packed;
  if (!packed) {
    Plan plan = cost_of(request_, policy(knobs), graphs_).plan;
    pack_buffers(plan);
    packed = {plan.device_bytes(), plan.host_bytes()};
  }
  return *packed;
}

}  // namespace snug
