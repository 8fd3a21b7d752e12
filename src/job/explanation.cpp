#include "job/explanation.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/units.hpp"
#include "job/fp8.hpp"
#include "plan/planner.hpp"

namespace snug {
namespace {

constexpr size_t kLargestBuffersShown = 5;

// The first and the last stage have nothing to recompute.
int64_t blocks_with(const Policy& policy, Recompute recompute) {
  return std::count(policy.recompute.begin() + 1, policy.recompute.end() - 1, recompute);
}

int64_t groups_with(const Policy& policy, Offload offload) {
  return std::count_if(policy.offload.begin(), policy.offload.end(),
                       [&](Offload one) { return std::min(one, Offload::all) == offload; });
}

std::string of_budget(int64_t bytes, int64_t budget) {
  return format_bytes(bytes) + (budget == Limits::kNone ? "" : " of " + format_bytes(budget));
}

const char* origin(bool is_given) { return is_given ? " (as set)" : ""; }

std::string describe_batch(const Job& job, const Plan& plan) {
  const TrainConfig& train = job.config.train;
  const bool has_chunks = plan.vocab_rows < plan.batch.micro_batch * plan.batch.length;
  const std::string tiles = plan.mlp_tiles > 1 ? fmt::format("; each MLP in {} tiles{}", plan.mlp_tiles,
                                                             origin(job.config.memory.mlp_tiles.has_value()))
                                               : "";
  return fmt::format(
      "{}{} x {} tokens{}; micro-batch {}{}{}{}", job.pair_shape ? counted(train.batch_size, "pair") + " in " : "",
      job.shape().sequences, plan.batch.length,
      plan.ascent_batch ? fmt::format(", after an ascent on {}", counted(job.ascent_sequences(), "sequence")) : "",
      plan.batch.micro_batch, origin(train.micro_batch.has_value()), tiles,
      has_chunks ? fmt::format("; the loss in chunks of {} rows{}", format_count(plan.vocab_rows),
                               origin(job.config.kernels.vocab_rows.has_value()))
                 : "");
}

std::string describe_ranks(const Job& job, const Policy& policy, const BatchLayout& batch) {
  const int64_t fewest = job.shape().sequences / job.rank.count;
  return fmt::format("{}, with {}{} sequence{} each; shard {}{}{}", job.rank.count,
                     fewest < batch.sequences ? fmt::format("{} or ", fewest) : "", batch.sequences,
                     batch.sequences == 1 ? "" : "s", name_of(policy.shard),
                     origin(job.config.parallel.shard.has_value()),
                     job.config.parallel.vocab ? "; the vocab is split" : "");
}

std::vector<std::string> describe_placement(const MemoryConfig& config, const Policy& policy, const Plan& plan) {
  std::vector<std::string> parts = {describe_offload(policy) + origin(config.offload.has_value())};
  if ((groups_with(policy, Offload::all) > 0 || policy.shard == Shard::all) && plan.batch.micro_batches() > 1) {
    const int64_t waves = ceil_div(plan.batch.micro_batches(), policy.wave);
    parts.push_back(
        fmt::format("{} micro-batches in {} wave{}", plan.batch.micro_batches(), waves, waves == 1 ? "" : "s"));
  }
  if (policy.keeps_rounded_weights) parts.emplace_back("the host keeps a bf16 copy");
  if (const int64_t stages = stages_with_offloaded_activations(policy); stages > 0) {
    const int64_t on_disk = std::min(stages, policy.stages_on_disk);
    parts.push_back(fmt::format("the activations of {} stage{} wait on the host{}", stages, stages == 1 ? "" : "s",
                                on_disk > 0 ? fmt::format(" or, for {} of them, on disk", on_disk) : ""));
  }
  return parts;
}

// Empty if it uses none.
std::string describe_disk(const Job& job, const Plan& plan) {
  const Traffic traffic = traffic_of(plan);
  const int64_t read = total(traffic.from_disk), written = total(traffic.to_disk);
  if (read == 0) return "";
  std::vector<std::string> parts;
  if (const int64_t bytes = plan.bytes_in(Space::disk); bytes > 0)
    parts.push_back(
        fmt::format("{} in {}", format_bytes(bytes), job.config.memory.disk.value().lexically_normal().string()));
  const auto stays_in_files = [](const GroupBuffers& kept) { return kept.placement.weights.tier == Tier::files; };
  if (const int64_t groups = std::count_if(plan.groups.begin(), plan.groups.end(), stays_in_files); groups > 0)
    parts.push_back(fmt::format("the model's own files hold {} of weights", counted(groups, "group")));
  parts.push_back(fmt::format("a step reads {} and writes {}", format_bytes(read),
                              written > 0 ? format_bytes(written) : "nothing"));
  if (const std::optional<int64_t> steps = job.config.train.steps; written > 0)
    parts.push_back((steps ? "" : "each ") + describe_wear(plan, steps.value_or(1000)));
  return fmt::format("{}{}", fmt::join(parts, "; "), job.rank.count > 1 ? ", for each rank" : "");
}

std::string describe_reason(const Job& job, const DeviceInfo& device, const Fit& fit) {
  const Policy& policy = fit.choice.policy;
  const Config& config = job.config;
  if (fit.is_earlier) return "the checkpoint ran so, and it still fits";
  if (config.train.micro_batch && config.memory.recompute && config.memory.offload) return "the config says so";
  if (fit.device_budget == Limits::kNone) return "nothing fits this machine, so the plan is for a device with no limit";
  const int64_t batch = fit.choice.plan.batch.sequences;
  const int64_t enough = ceil_div(device.target.rates.enough_tokens, job.shape().length);
  const Policy plain{std::min(batch, config.train.micro_batch.value_or(ceil_div(batch, ceil_div(batch, enough))))};
  if (policy.micro_batch >= plain.micro_batch && policy.mlp_tiles == 1 &&
      stages_with_offloaded_activations(policy) == 0 && describe_recompute(policy) == "none" &&
      describe_offload(policy) == "none") {
    return "it fits with nothing recomputed or offloaded";
  }
  const int64_t bytes = total(peak_of(draft_plan(job.request(device.target), plain), Tier::device).bytes);
  return fmt::format("the least estimated step time that fits{}; micro-batch {} with no recompute{} takes {}",
                     config.memory.recompute || config.memory.offload ? " as set" : "", plain.micro_batch,
                     job.rank.count > 1 ? ", offload or sharding" : " or offload", format_bytes(bytes));
}

}  // namespace

std::string describe_wear(const Plan& plan, int64_t steps) {
  const int64_t each = total(traffic_of(plan).to_disk);
  return fmt::format("{} write{} {}", counted(steps, "step"), steps == 1 ? "s" : "",
                     format_bytes(each > INT64_MAX / steps ? INT64_MAX : steps * each));
}

std::string describe_recompute(const Policy& policy) {
  const int64_t all = blocks_with(policy, Recompute::all);
  const int64_t cheap = blocks_with(policy, Recompute::cheap);
  const int64_t blocks = std::ssize(policy.recompute) - 2;
  if (all == blocks) return "all";
  const int64_t but_attention = blocks_with(policy, Recompute::all_but_attention);
  if (but_attention == blocks) return "all but attention";
  if (all > 0) {
    return fmt::format("all in {} of {} blocks, {} in the rest", all, blocks,
                       but_attention > 0 ? "all but attention" : "norms and activations");
  }
  if (but_attention > 0)
    return fmt::format("all but attention in {} of {} blocks, norms and activations in the rest", but_attention,
                       blocks);
  return cheap > 0 ? fmt::format("norms and activations in {} of {} blocks", cheap, blocks) : "none";
}

std::string describe_offload(const Policy& policy) {
  if (!policy.offload.empty() && std::ranges::min(policy.offload) == Offload::disk) return "disk";
  for (const auto& [offload, name] : {std::pair{Offload::all, "all"}, {Offload::optimizer, "optimizer"}}) {
    const int64_t groups = groups_with(policy, offload);
    if (groups == std::ssize(policy.offload)) return name;
    if (groups > 0)
      return fmt::format("{} for the last {} of {} groups of weights", name, groups, policy.offload.size());
  }
  return "none";
}

// The last stage has no output activations to offload.
int64_t stages_with_offloaded_activations(const Policy& policy) {
  return std::count(policy.offloads_activations.begin(), policy.offloads_activations.end() - 1, true);
}

std::vector<std::string> explain_fit(const Job& job, const DeviceInfo& device, const Fit& fit) {
  const ModelSizes& sizes = job.model->sizes();
  const Plan& plan = fit.choice.plan;
  const Policy& policy = fit.choice.policy;
  std::vector<std::string> lines = {
      fmt::format("model: {}, {} parameters ({}, width {}, {}, vocab {})", job.model->family(),
                  format_count(job.parameter_count()), counted(sizes.layers, "layer"), sizes.width,
                  counted(sizes.heads, "head"), format_count(sizes.vocab)),
      fmt::format("device: {} ({}), in {}", device.name, device.details, name_of(device.target.dtype)),
      "step: " + describe_batch(job, plan),
      "recompute: " + describe_recompute(policy) + origin(job.config.memory.recompute.has_value()),
      fmt::format("offload: {}", fmt::join(describe_placement(job.config.memory, policy, plan), "; ")),
      fmt::format("memory: {} on the device, {} on the host{}", of_budget(plan.device_bytes(), fit.device_budget),
                  of_budget(plan.host_bytes(), fit.host_budget), job.rank.count > 1 ? ", for each rank" : ""),
      "why: " + describe_reason(job, device, fit)};
  if (const std::string disk = describe_disk(job, plan); !disk.empty()) lines.insert(lines.end() - 1, "disk: " + disk);
  if (job.purpose == Purpose::generate) {
    // Only the model, the device, the offload and the memory say anything.
    std::erase_if(lines, [](const std::string& line) {
      return line.starts_with("step") || line.starts_with("recompute") || line.starts_with("why") ||
             line == "offload: none";
    });
  }
  if (job.request(device.target).is_compact())
    lines.insert(lines.begin() + 3, "state: compact, with bf16 weights and gradients, and 8-bit moments");
  if (job.nf4) lines.insert(lines.begin() + 3, "frozen: the blocks' matrices are in NF4");
  if (job.trains_in_fp8()) lines.insert(lines.begin() + 3, "fp8: " + describe_fp8(job));
  if (job.rank.has_collectives) lines.insert(lines.begin() + 3, "ranks: " + describe_ranks(job, policy, plan.batch));
  return lines;
}

std::string describe_rates(const DeviceInfo& device, const std::optional<MachineRates>& rates) {
  if (rates) return rates->is_measured ? "at the rates that `snug doctor` measured" : "at this card's assumed rates";
  if (!device.is_cuda) return "`snug doctor` has not measured this CPU with that many threads";
  return device.free_bytes ? "`snug doctor` has not measured this card" : "name a card with --gpu";
}

std::string describe_limit(const Timeline& timeline) {
  constexpr std::array<const char*, kResources> kLimits = {"the matmuls", "the device's memory bandwidth", "the bus",
                                                           "the network", "the host's memory bandwidth",   "the disk"};
  const auto percent = [&](double seconds) { return fmt::format("{:.0f}%", 100 * seconds / timeline.seconds); };
  return fmt::format("{}; the device spends {} of a step on FLOPs, {} on its memory and {} waiting",
                     kLimits.at(static_cast<size_t>(timeline.limit)), percent(timeline.matmul_seconds),
                     percent(timeline.memory_seconds), percent(timeline.waiting_seconds()));
}

std::vector<const Buffer*> largest_buffers(const Plan& plan, const Peak& peak) {
  std::vector<const Buffer*> largest(std::min(kLargestBuffersShown, peak.buffers.size()));
  for (size_t rank = 0; rank < largest.size(); ++rank) largest[rank] = &plan.buffers[peak.buffers[rank]];
  return largest;
}

std::string list_largest_buffers(const Plan& plan, const Peak& peak) {
  std::string text;
  for (const Buffer* buffer : largest_buffers(plan, peak)) {
    text += fmt::format("\n    {:>9}  {}: {}", format_bytes(buffer->bytes()), buffer->name, describe_shape(*buffer));
  }
  return text;
}

std::string explain_peak(const Plan& plan, Tier tier) {
  const Peak peak = peak_of(plan, tier);
  std::vector<std::string> kinds;
  for (size_t kind = 0; kind < kKinds; ++kind) {
    if (peak.bytes[kind] == 0) continue;
    kinds.push_back(fmt::format("{} {}", name_of(static_cast<Kind>(kind)), format_bytes(peak.bytes[kind])));
  }
  return fmt::format("\n  At its peak ({}) the {} then holds {}.\n  The largest buffers there:{}",
                     describe_instruction(plan, peak.instruction),
                     std::array{"device", "host", "disk"}.at(static_cast<size_t>(tier)), fmt::join(kinds, ", "),
                     list_largest_buffers(plan, peak));
}

}  // namespace snug
