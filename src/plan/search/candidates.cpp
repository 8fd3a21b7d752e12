#include "plan/search/candidates.hpp"

#include "plan/passes/lifetimes.hpp"
#include "plan/passes/packing.hpp"
#include "plan/planner.hpp"
#include "plan/timeline.hpp"

namespace snug {

Candidates::Candidates(const Request& request)
    : request_(request), drafted_(request), graphs_(request), bounds_(request) {
  if (request.trains()) drafted_.purpose = Purpose::train;
  for (const Storage& storage : bounds_.graph().storages) has_fp8_weights_ |= storage.role == Role::fp8_weight;
  int64_t count = 0;
  for (const ParameterGroup& group : bounds_.groups()) {
    if (bounds_.graph().parameters[group.members[0].parameter].use != Parameter::Use::adapter) ++count;
    groups_up_to_.push_back(count);
  }
}

bool Candidates::has_frozen_groups() const {
  const std::vector<ParameterGroup>& all = bounds_.groups();
  return std::any_of(all.begin(), all.end(), [](const ParameterGroup& group) { return group.is_frozen; });
}

Policy Candidates::policy(const Knobs& knobs) const {
  Policy policy{.micro_batch = knobs.micro_batch,
                .recompute = std::vector(stages(), Recompute::none),
                .offload = std::vector(groups_up_to_.size(), knobs.offload),
                .wave = knobs.wave,
                .offloads_activations = std::vector(stages(), false),
                .offloads_activation_gradients = knobs.offloaded_stages > stages(),
                .prefetch = knobs.prefetch,
                .shard = knobs.shard,
                .vocab_rows = knobs.vocab_rows,
                .keeps_rounded_weights = knobs.keeps_rounded_weights,
                .keeps_fp8_weights = knobs.keeps_fp8_weights};
  std::fill_n(policy.recompute.begin(), std::min(knobs.recomputed, stages()), Recompute::cheap);
  std::fill_n(policy.recompute.begin(), std::max<int64_t>(0, knobs.recomputed - stages()), Recompute::all);
  std::fill_n(policy.offloads_activations.begin(), std::min(knobs.offloaded_stages, stages()), true);
  const auto first_offloaded =
      std::upper_bound(groups_up_to_.begin(), groups_up_to_.end(), groups() - knobs.offloaded_groups);
  std::fill_n(policy.offload.begin(), first_offloaded - groups_up_to_.begin(), Offload::none);
  return policy;
}

Bytes Candidates::least_bytes(const Knobs& knobs) {
  std::optional<Bytes>& bytes = candidates_[knobs].least_bytes;
  if (!bytes) bytes = bounds_.least_bytes(policy(knobs));
  return *bytes;
}

double Candidates::least_seconds(const Knobs& knobs) {
  std::optional<double>& seconds = candidates_[knobs].least_seconds;
  if (!seconds)
    seconds = with_price_of_offload(bounds_.least_seconds(policy(knobs)), least_bytes(knobs).host,
                                    request_.targets.device.rates);
  return *seconds;
}

const Needs& Candidates::scheduled(const Knobs& knobs) {
  std::optional<Needs>& needs = candidates_[knobs].scheduled;
  if (!needs) {
    const auto [seconds, plan] = cost_of(drafted_, policy(knobs), graphs_);
    needs = {seconds,
             {peak_live_bytes(plan, Space::device),
              peak_live_bytes(plan, Space::pinned) + peak_live_bytes(plan, Space::pageable)}};
  }
  return *needs;
}

Bytes Candidates::packed(const Knobs& knobs) {
  std::optional<Bytes>& packed = candidates_[knobs].packed;
  if (!packed) {
    Plan plan = cost_of(request_, policy(knobs), graphs_).plan;
    pack_buffers(plan);
    packed = {plan.device_bytes(), plan.host_bytes()};
  }
  return *packed;
}

}  // namespace snug
