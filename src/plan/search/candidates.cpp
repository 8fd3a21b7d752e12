#include "plan/search/candidates.hpp"

#include <bit>

#include "plan/passes/lifetimes.hpp"
#include "plan/passes/packing.hpp"
#include "plan/planner.hpp"
#include "plan/timeline.hpp"

namespace snug {
namespace {

// For each of `count` groups, its turn to go to disk, from 1. The turns are spread evenly over the model, so that the
// disk can read one group while the device computes with those around it.
std::vector<int64_t> spread_turns(int64_t count) {
  std::vector<int64_t> turns(count);
  int64_t turn = 0;
  for (auto stride = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count))); stride > 0; stride /= 2) {
    for (int64_t group = stride - 1; group < count; group += 2 * stride) turns[group] = ++turn;
  }
  return turns;
}

}  // namespace

Candidates::Candidates(const Request& request)
    : request_(request), drafted_(request), graphs_(request), bounds_(request) {
  if (request.trains()) drafted_.purpose = Purpose::train, drafted_.prefill_length = 0;
  for (const Storage& storage : bounds_.graph().storages) has_fp8_weights_ |= storage.role == Role::fp8_weight;
  const std::vector<ParameterGroup>& all = bounds_.groups();
  const auto is_adapter = [&](const ParameterGroup& group) {
    return bounds_.graph().parameters[group.members[0].parameter].use == Parameter::Use::adapter;
  };
  int64_t count = 0;
  for (size_t index = 0; index < all.size(); ++index) {
    if (!is_adapter(all[index]) && (index == 0 || !all[index - 1].has_own_dtype())) ++count;
    groups_up_to_.push_back(count);
  }
  const std::vector<int64_t> turns = spread_turns(count);
  for (size_t index = 0; index < all.size(); ++index) {
    const bool can_go = request.has_disk || request.can_stay_in_files(all[index]);
    on_disk_from_.push_back(!can_go ? INT64_MAX : is_adapter(all[index]) ? count + 1 : turns[groups_up_to_[index] - 1]);
  }
}

int64_t Candidates::parameters_on_disk() const {
  return std::ranges::min(on_disk_from_) == INT64_MAX ? 0 : groups() + 1;
}

double Candidates::attention_share() const {
  const Rates& rates = request_.targets.device.rates;
  double attention = 0, others = 0;
  for (const Stage& stage : bounds_.graph().stages) {
    for (const Op& op : stage.forward) (kind_of(op) == OpKind::attention ? attention : others) += matmul_flops(op);
  }
  attention /= rates.attention_flops;
  return attention / (attention + others / rates.flops);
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
                .stages_on_disk = std::max<int64_t>(0, knobs.on_disk - groups() - 1),
                .prefetch = knobs.prefetch,
                .shard = knobs.shard,
                .vocab_rows = knobs.vocab_rows,
                .mlp_tiles = knobs.mlp_tiles,
                .keeps_rounded_weights = knobs.keeps_rounded_weights,
                .keeps_fp8_weights = knobs.keeps_fp8_weights};
  int64_t recomputed = knobs.recomputed;
  for (const Recompute level : {Recompute::cheap, Recompute::all_but_attention, Recompute::all}) {
    if (level == Recompute::all_but_attention && !knobs.may_keep_attention) continue;
    std::fill_n(policy.recompute.begin(), std::clamp<int64_t>(recomputed, 0, stages()), level);
    recomputed -= stages();
  }
  std::fill_n(policy.offloads_activations.begin(), std::min(knobs.offloaded_stages, stages()), true);
  const auto first_offloaded =
      std::upper_bound(groups_up_to_.begin(), groups_up_to_.end(), groups() - knobs.offloaded_groups);
  std::fill_n(policy.offload.begin(), first_offloaded - groups_up_to_.begin(), Offload::none);
  for (size_t group = 0; group < policy.offload.size(); ++group) {
    if (policy.offload[group] == Offload::all && knobs.on_disk >= on_disk_from_[group])
      policy.offload[group] = Offload::disk;
  }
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
              peak_live_bytes(plan, Space::pinned) + peak_live_bytes(plan, Space::pageable),
              peak_live_bytes(plan, Space::disk)}};
  }
  return *needs;
}

Bytes Candidates::packed(const Knobs& knobs) {
  std::optional<Bytes>& packed = candidates_[knobs].packed;
  if (!packed) {
    Plan plan = cost_of(request_, policy(knobs), graphs_).plan;
    pack_buffers(plan);
    packed = {plan.device_bytes(), plan.host_bytes(), plan.bytes_in(Space::disk)};
  }
  return *packed;
}

}  // namespace snug
