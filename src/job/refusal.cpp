#include "job/refusal.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/units.hpp"
#include "job/explanation.hpp"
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
  if (search.given.*limit != Limits::kNone) {
    return search.config.blame(is_device ? "memory.budget" : "memory.host_budget") + ": the run does not fit.";
  }
  return fmt::format("the run does not fit the {} of memory that {} can spare.",
                     format_bytes(limits.*limit * (is_device ? 1 : search.ranks_per_node)),
                     is_device ? search.device.name : "this machine");
}

std::string remedy(const FailedSearch& search, const Plan& plan, Limit limit, int64_t least) {
  if (limit == &Limits::together)
    return fmt::format("The least memory that would do is {}.", as_budget(search, limit, least));
  const bool is_device = limit == &Limits::device;
  return fmt::format("The least {} that would do is {}, with {} on the {}.", is_device ? "budget" : "host budget",
                     as_budget(search, limit, least), format_bytes(is_device ? plan.host_bytes() : plan.device_bytes()),
                     is_device ? "host" : "device");
}

// If the suggested plan needs more host memory than there is, names the device budget that would fit without that.
std::string other_budget(const FailedSearch& search, const Limits& limits, Limit limit, const Plan& least_plan) {
  const int64_t host = limits.host == Limits::kNone && search.device.is_cuda ? search.host_spare : limits.host;
  if (!search.config.memory.budget || limit == &Limits::together || least_plan.host_bytes() <= host) return "";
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
  if (search.fixed.shard && search.finder.request().rank.has_collectives) keys.emplace_back("parallel.shard");
  if (!keys.empty()) {
    const std::optional<int64_t> free = search.finder.least_limit({.prefetch = search.fixed.prefetch}, limits, limit);
    if (free && *free < least) {
      return fmt::format("\n  With {} set to \"auto\", {} would do.", fmt::join(keys, " and "),
                         *free <= limits.*limit ? "what you have" : as_budget(search, limit, *free));
    }
  }
  if (limit == &Limits::device) {
    return fmt::format("\n  To need less, lower {}{}data.seq_len.",
                       search.fixed.prefetch > 0 ? "memory.prefetch or " : "",
                       search.config.kernels.vocab_rows ? "kernels.vocab_rows or " : "");
  }
  const OptimizerName optimizer = search.config.optimizer.name;
  if (optimizer == OptimizerName::adafactor) return "";
  return fmt::format("\n  optimizer.name = \"adafactor\" saves {} bytes a parameter.",
                     optimizer == OptimizerName::muon ? "about 4" : "nearly 8");
}

// Nothing if no value of that limit would do.
std::optional<std::string> blame(const FailedSearch& search, const Limits& limits, Limit limit) {
  const std::optional<int64_t> least = search.finder.least_limit(search.fixed, limits, limit);
  if (!least) return std::nullopt;
  Limits raised = limits;
  raised.*limit = *least;
  Plan plan = draft_plan(search.finder.request(), search.finder.any_that_fits(search.fixed, raised).value());
  pack_buffers(plan);
  const bool is_hosts =
      limit == &Limits::host || (limit == &Limits::together && plan.host_bytes() > plan.device_bytes());
  return fmt::format("{}\n  {}{}{}{}", complaint(search, limits, limit), remedy(search, plan, limit, *least),
                     explain_peak(plan, is_hosts ? Tier::host : Tier::device),
                     other_budget(search, limits, limit, plan), way_out(search, limits, limit, *least));
}

}  // namespace

std::string why_nothing_fits(const FailedSearch& search, const Limits& limits) {
  if (limits.together != Limits::kNone) return blame(search, limits, &Limits::together).value();
  if (search.finder.any_that_fits(search.fixed, {limits.device})) return blame(search, limits, &Limits::host).value();
  if (std::optional<std::string> why = blame(search, {limits.device, search.given.host}, &Limits::device)) return *why;
  return blame(search, {limits.device}, &Limits::device).value() + "\n  memory.host_budget is too small as well.";
}

}  // namespace snug
