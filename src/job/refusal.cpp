#include "job/refusal.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/units.hpp"
#include "job/explanation.hpp"
#include "optim/optimizers.hpp"
#include "plan/passes/packing.hpp"
#include "plan/planner.hpp"

namespace snug {
namespace {

using Limit = int64_t Limits::*;

// In the form that a config takes.
std::string rounded_up(int64_t bytes) {
  if (bytes >= 10 * kGiB) return fmt::format("{:.1f}GiB", static_cast<double>(ceil_div(10 * bytes, kGiB)) / 10);
  return bytes >= 100 * kMiB ? fmt::format("{}MiB", ceil_div(bytes, kMiB))
                             : fmt::format("{}KiB", ceil_div(bytes, kKiB));
}

// A host budget is for a whole node, so one rank's bytes are multiplied by the ranks on it.
std::string as_budget(const FailedSearch& search, Limit limit, int64_t bytes) {
  return rounded_up(limit == &Limits::device ? bytes : bytes * search.ranks_per_node);
}

std::string complaint(const FailedSearch& search, const Limits& limits, Limit limit) {
  const bool is_device = limit == &Limits::device;
  const char* key = is_device ? "memory.budget" : limit == &Limits::disk ? "memory.disk_budget" : "memory.host_budget";
  if (search.given.*limit != Limits::kNone) return search.job.config.blame(key) + ": the run does not fit.";
  if (limit == &Limits::disk) {
    return fmt::format("{}: the run does not fit the {} that this disk can spare.",
                       search.job.config.blame("memory.disk"), format_bytes(limits.disk * search.ranks_per_node));
  }
  return fmt::format("the run does not fit the {} of memory that {} can spare.",
                     format_bytes(limits.*limit * (is_device ? 1 : search.ranks_per_node)),
                     is_device ? search.device.name : "this machine");
}

std::string remedy(const FailedSearch& search, const Plan& plan, Limit limit, int64_t least) {
  if (limit == &Limits::together)
    return fmt::format("The least memory that would do is {}.", as_budget(search, limit, least));
  const bool is_device = limit == &Limits::device;
  if (limit == &Limits::disk) {
    return fmt::format("The least disk budget that would do is {}, with {} on the host.",
                       as_budget(search, limit, least), format_bytes(plan.host_bytes()));
  }
  return fmt::format("The least {} that would do is {}, with {} on the {}.", is_device ? "budget" : "host budget",
                     as_budget(search, limit, least), format_bytes(is_device ? plan.host_bytes() : plan.device_bytes()),
                     is_device ? "host" : "device");
}

// If the suggested plan needs more host memory than there is, names the device budget that would fit without that.
std::string other_budget(const FailedSearch& search, const Limits& limits, Limit limit, const Plan& least_plan) {
  const int64_t host = limits.host == Limits::kNone && search.device.is_cuda ? search.host_spare : limits.host;
  if (!search.job.config.memory.budget || limit == &Limits::together || least_plan.host_bytes() <= host) return "";
  const std::optional<int64_t> least = search.finder.least_limit(search.fixed, {.host = host}, &Limits::device);
  if (!least) return "";
  return fmt::format("\n  With the {} of host memory that you have, memory.budget must be {} or more.",
                     format_bytes(host * search.ranks_per_node), as_budget(search, &Limits::device, *least));
}

std::string way_out(const FailedSearch& search, const Limits& limits, Limit limit, int64_t least) {
  std::vector<std::string> keys;
  if (search.fixed.micro_batch) keys.emplace_back("train.micro_batch");
  if (search.fixed.recompute) keys.emplace_back("memory.recompute");
  if (search.fixed.offload) keys.emplace_back("memory.offload");
  if (search.fixed.mlp_tiles) keys.emplace_back("memory.mlp_tiles");
  if (search.fixed.shard && search.finder.request().rank.has_collectives) keys.emplace_back("parallel.shard");
  if (!keys.empty()) {
    const std::optional<int64_t> free = search.finder.least_limit({.prefetch = search.fixed.prefetch}, limits, limit);
    if (free && *free < least) {
      return fmt::format("\n  With {} set to \"auto\", {} would do.", fmt::join(keys, " and "),
                         *free <= limits.*limit ? "what you have" : as_budget(search, limit, *free));
    }
  }
  if (search.job.purpose == Purpose::generate)
    return "\n  For a smaller KV cache, shorten the prompt or lower --tokens; in a conversation, lower data.seq_len.";
  if (limit == &Limits::device) {
    return fmt::format("\n  To need less, lower {}{}{}data.seq_len.",
                       search.finder.request().prefill_length > 0 ? "train.sample_tokens or " : "",
                       search.fixed.prefetch > 0 ? "memory.prefetch or " : "",
                       search.job.config.kernels.vocab_rows ? "kernels.vocab_rows or " : "");
  }
  const OptimizerName optimizer = search.job.config.optimizer.name;
  if (optimizer == OptimizerName::adafactor || search.finder.request().is_compact()) return "";
  return fmt::format("\n  optimizer.name = \"adafactor\" saves {} bytes a parameter.",
                     optimizer == OptimizerName::muon ? "about 4" : "nearly 8");
}

// A frugal plan within the limits, once one of them has been raised to `value`.
Plan plan_within(PolicyFinder& finder, const Fixed& fixed, Limits limits, Limit limit, int64_t value) {
  limits.*limit = value;
  Plan plan = draft_plan(finder.request(), finder.any_that_fits(fixed, limits).value());
  pack_buffers(plan);
  return plan;
}

// What the run would need with other settings: within the limits if it can, and else with one of them raised.
std::string needs_with(const FailedSearch& search, const std::string& settings, Request request, Limits limits,
                       Limit limit) {
  request.targets = search.finder.request().targets;
  request.rank = search.finder.request().rank;
  PolicyFinder finder(std::move(request));
  const bool fits = finder.any_that_fits(search.fixed, limits).has_value();
  std::optional<int64_t> least = fits ? limits.*limit : finder.least_limit(search.fixed, limits, limit);
  if (!least) least = finder.least_limit(search.fixed, limits = {}, limit = &Limits::device);
  const Plan plan = plan_within(finder, search.fixed, limits, limit, least.value());
  const int64_t on_disk = plan.bytes_in(Space::disk) * search.ranks_per_node;
  const bool is_in_vain = on_disk == 0 && finder.request().has_disk && !search.finder.request().has_disk;
  return fmt::format("\n    {}: {} on the device, {} on the host{}{}", settings, format_bytes(plan.device_bytes()),
                     format_bytes(plan.host_bytes() * search.ranks_per_node),
                     on_disk > 0 ? fmt::format(", {} on disk", format_bytes(on_disk)) : "",
                     fits         ? ". That fits."
                     : is_in_vain ? ". That gains nothing."
                                  : "");
}

// Fewer bits and writing to disk are for the user to choose, so `auto` can only name them.
std::string other_settings(const FailedSearch& search, const Limits& limits, Limit limit) {
  constexpr int64_t kUsualRank = 16;
  const Job& job = search.job;
  const Request& request = search.finder.request();
  std::string text;
  OptimizerConfig rule = job.config.optimizer;
  if (request.trains() && !request.is_compact() && rule.name == OptimizerName::adamw && !request.ascent) {
    rule.state = OptimizerState::compact;
    const std::unique_ptr<Optimizer> compact = make_optimizer(rule, 0);
    Request changed = request;
    changed.optimizer = compact.get();
    text += needs_with(search, "optimizer.state = \"compact\"", std::move(changed), limits, limit);
  }
  // Weights in NF4 cannot stay in the model's files.
  const bool lacks_disk = search.fixed.offload == Offload::disk && !request.has_disk;
  if (!job.nf4 && job.config.model.reads_weights() && !job.model->is_merged_into_nf4 && !job.trains_in_fp8() &&
      !lacks_disk) {
    const bool needs_lora = request.trains() && job.lora.rank == 0;
    const auto change = [needs_lora](RecordSettings& settings) {
      settings.nf4.emplace();
      if (needs_lora) settings.lora.rank = kUsualRank;
    };
    text += needs_with(
        search, "model.frozen_dtype = \"nf4\"" + (needs_lora ? fmt::format(" with lora_rank = {}", kUsualRank) : ""),
        job.request(search.device.target, change), limits, limit);
  }
  if (!request.has_disk) {
    Request changed = request;
    changed.has_disk = true;
    text += needs_with(search, "memory.disk = \"FOLDER\"", std::move(changed), limits, limit);
  }
  return text.empty() ? "" : "\n  What it would need with other settings:" + text;
}

// Nothing if no value of that limit would do.
std::optional<std::string> blame(const FailedSearch& search, const Limits& limits, Limit limit) {
  const std::optional<int64_t> least = search.finder.least_limit(search.fixed, limits, limit);
  if (!least) return std::nullopt;
  const Plan plan = plan_within(search.finder, search.fixed, limits, limit, *least);
  const bool is_hosts =
      limit == &Limits::host || (limit == &Limits::together && plan.host_bytes() > plan.device_bytes());
  const Tier tier = limit == &Limits::disk ? Tier::disk : is_hosts ? Tier::host : Tier::device;
  return fmt::format("{}\n  {}{}{}{}{}", complaint(search, limits, limit), remedy(search, plan, limit, *least),
                     explain_peak(plan, tier), other_budget(search, limits, limit, plan),
                     way_out(search, limits, limit, *least), other_settings(search, limits, limit));
}

}  // namespace

std::string why_nothing_fits(const FailedSearch& search, Limits limits) {
  if (limits.disk != Limits::kNone) {
    if (std::optional<std::string> why = blame(search, limits, &Limits::disk)) return *why;
    limits.disk = Limits::kNone;
  }
  if (limits.together != Limits::kNone) return blame(search, limits, &Limits::together).value();
  if (search.finder.any_that_fits(search.fixed, {limits.device})) return blame(search, limits, &Limits::host).value();
  if (std::optional<std::string> why = blame(search, {limits.device, search.given.host}, &Limits::device)) return *why;
  return blame(search, {limits.device}, &Limits::device).value() + "\n  memory.host_budget is too small as well.";
}

}  // namespace snug
