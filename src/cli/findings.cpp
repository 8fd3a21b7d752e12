#include "cli/findings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <set>

#include "base/log.hpp"
#include "base/units.hpp"
#include "data/overlap.hpp"
#include "diagnosis/measured_rates.hpp"
#include "generation/sample_text.hpp"
#include "job/machine_rates.hpp"
#include "plan/cards.hpp"
#include "runtime/cpu_device.hpp"
#include "runtime/host.hpp"
#include "tune/timing.hpp"

namespace snug {
namespace {

Json case_fields(const TunedCase& tuned, const std::vector<std::string>& ranking) {
  Json variants = Json::array();
  for (const TrialResult& result : tuned.results) {
    variants.push_back({{"name", name_of(result.variant)},
                        {"outcome", name_of(result.outcome)},
                        {"why", result.why.empty() ? Json() : Json(result.why)},
                        {"ms", result.seconds ? Json(1000 * *result.seconds) : Json()}});
  }
  return {{"op", tuned.op},
          {"shape", tuned.shape.empty() ? Json() : Json(tuned.shape)},
          {"chosen", ranking.empty() ? Json() : Json(ranking.front())},
          {"variants", variants}};
}

// Empty if nothing was tried.
std::string describe_results(const TunedCase& tuned, const std::vector<std::string>& ranking) {
  std::vector<std::string> parts;
  for (const TrialResult& result : tuned.results) {
    if (result.outcome == TrialResult::Outcome::skipped) continue;
    const std::string name = name_of(result.variant);
    std::string text(name_of(result.outcome));
    if (result.outcome != TrialResult::Outcome::passed) {
      text += " (" + result.why + ")";
    } else if (result.seconds) {
      text = fmt::format("{:.3f} ms", 1000 * *result.seconds);
    }
    parts.push_back(fmt::format("{}{} {}", !ranking.empty() && ranking.front() == name ? "*" : "", name, text));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

Findings device_findings(const CudaSearch& card) {
  Findings found{"devices", {}, Json::array()};
  const auto add = [&](const DeviceInfo& device) {
    const std::string free = device.free_bytes ? fmt::format("; {} free", format_bytes(*device.free_bytes)) : "";
    found.lines.push_back(fmt::format("{} ({}){}", device.name, device.details, free));
    found.fields.push_back({{"kind", device.is_cuda ? "cuda" : "cpu"},
                            {"name", device.name},
                            {"details", device.details},
                            {"free_bytes", device.free_bytes.value_or(host_free_bytes())}});
  };
  const auto add_problem = [&](const std::string& problem) {
    found.lines.push_back(problem);
    found.fields.push_back({{"kind", "cuda"}, {"problem", problem}});
  };
  add(open_cpu(host_threads())->info());
  card.device ? add(card.device->info()) : add_problem(card.why_not);
  // Opening the other cards would take memory from whatever runs on them.
  const std::vector<std::string> cards = card_names();
  for (size_t index = 1; index < cards.size(); ++index) {
    found.lines.push_back(fmt::format("{} (card {}, not opened)", cards[index], index));
    found.fields.push_back({{"kind", "cuda"}, {"name", cards[index]}});
  }
  return found;
}

Findings library_findings() {
  const std::string mpi = mpi_version();
  const std::optional<std::string> nccl = nccl_version();
  Findings found{"libraries",
                 {mpi, nccl ? "NCCL " + *nccl : "no NCCL, which only several GPUs need", describe_cudnn()},
                 {{"mpi", mpi}, {"nccl", nccl ? Json(*nccl) : Json()}, {"cudnn", describe_cudnn()}}};
  std::vector<std::string> problems = rejected_hopper_kernels();
  if (const auto problem = nccl_problem()) problems.push_back(*problem);
  found.lines.insert(found.lines.end(), problems.begin(), problems.end());
  found.fields["problems"] = problems;
  return found;
}

Findings limit_findings() {
  Findings found{"limits"};
  const auto add = [&](const char* key, const char* what, std::optional<int64_t> bytes) {
    found.lines.push_back(fmt::format("{}: {}", what, bytes ? format_bytes(*bytes) : "no limit known"));
    found.fields[key] = bytes ? Json(*bytes) : Json();
  };
  add("host_free_bytes", "free host memory", host_free_bytes());
  rlimit locked{};
  const bool is_limited = getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY;
  add("locked_bytes", "locked memory (ulimit -l)", is_limited ? std::optional<int64_t>(locked.rlim_cur) : std::nullopt);
  std::error_code unknown;
  const uintmax_t disk = fs::space(".", unknown).available;
  add("disk_free_bytes", "free on this folder's disk", unknown ? std::nullopt : std::optional<int64_t>(disk));
  return found;
}

Findings kernel_findings(const std::vector<TunedCase>& tuned_cases) {
  Findings found{"kernels", {}, Json::array()};
  std::set<std::string> others;
  bool has_times = false;
  for (const TunedCase& tuned : tuned_cases) {
    const std::vector<std::string> ranking = rank_variants(tuned.results, {}, tuned.prefers_library);
    found.fields.push_back(case_fields(tuned, ranking));
    for (const TrialResult& result : tuned.results) has_times |= result.seconds.has_value();
    if (tuned.shape.empty() && tuned.results.front().outcome == TrialResult::Outcome::passed) {
      others.insert(tuned.op);
    } else if (const std::string results = describe_results(tuned, ranking); !results.empty()) {
      found.lines.push_back(fmt::format("{:<24}{:<30}{}", tuned.op, tuned.shape, results));
    }
  }
  if (!others.empty()) found.lines.push_back(fmt::format("passed too: {}", fmt::join(others, ", ")));
  found.lines.emplace_back(found.lines.empty() ? "not tried: this device gives no results"
                           : has_times         ? "* is chosen"
                                               : "* is chosen; times are not measured");
  return found;
}

Findings rate_findings(Device& card) {
  const std::optional<CopyRates> rates = measure_copy_rates(card);
  if (!rates) return {"rates", {"not measured: this device gives no times"}};
  return {"rates",
          {fmt::format("bus: {:.1f} GB/s to the card and {:.1f} GB/s back, from pinned memory", rates->to_card / 1e9,
                       rates->to_host / 1e9),
           fmt::format("the card's memory: {:.0f} GB/s, read and written in one copy", rates->on_card / 1e9)},
          {{"to_card_bytes_per_s", rates->to_card},
           {"to_host_bytes_per_s", rates->to_host},
           {"on_card_bytes_per_s", rates->on_card}}};
}

void add_step_rates(Findings& found, const Job& job, Device& device) {
  const DeviceInfo& info = device.info();
  const char* name = info.is_cuda ? "card" : "CPU";
  std::optional<PerTier<Rates>> measured;
  try {
    measured = measure_rates(job, device);
  } catch (const Error& error) {
    if (error.status() != ExitStatus::does_not_fit) throw;
  }
  Json& fields = found.fields[info.is_cuda ? "cuda" : "cpu"];
  if (!measured) return found.lines.push_back(fmt::format("the {}: not measured", name));
  save_measured_rates(info, *measured);
  const auto describe = [](const Rates& rates) {
    return fmt::format("{:.3g} TFLOP/s in matmuls, {:.3g} in attention, {:.0f} GB/s of memory", rates.flops / 1e12,
                       rates.attention_flops / 1e12, rates.memory_bytes / 1e9);
  };
  const Rates& rates = measured->device;
  found.lines.push_back(fmt::format("the {}, in real steps: {}", name, describe(rates)));
  if (const Card* card = find_card(info.name))
    found.lines.push_back("plans go by this card's assumed rates: " + describe(card->rates.device));
  fields = {{"flops_per_s", rates.flops},
            {"attention_flops_per_s", rates.attention_flops},
            {"memory_bytes_per_s", rates.memory_bytes},
            {"bus_bytes_per_s", rates.bus_bytes},
            {"host_memory_bytes_per_s", measured->host.memory_bytes}};
}

std::string describe_leak(const Leak& leak) {
  return fmt::format("the output at position {} of sequence {} changed with {}", leak.position, leak.sequence,
                     leak.change);
}

Findings leak_findings(const LeakReport& report, const DeviceInfo& device) {
  Findings found{"leaks", {}, {{"device", device.name}, {"first", nullptr}}};
  if (const auto& leak = report.leak) {
    found.lines = {describe_leak(*leak)};
    found.fields["first"] = {{"sequence", leak->sequence}, {"position", leak->position}, {"change", leak->change}};
    return found;
  }
  found.lines = {fmt::format("none on {}: {} outputs kept their bits, and the {} that had to change did", device.name,
                             format_count(report.kept), format_count(report.changed)),
                 fmt::format("changed: the tokens from positions {} on, the next sequence, and {} one by one",
                             fmt::join(report.cuts, ", "), counted(report.documents, "packed document"))};
  found.fields.update(
      {{"cuts", report.cuts}, {"documents", report.documents}, {"kept", report.kept}, {"changed", report.changed}});
  return found;
}

Findings overlap_findings(const Job& job, const Dataset& data) {
  if (!data.train || !data.val) return {"overlap", {"not checked: that needs both training and held-out data"}};
  const Overlap overlap = find_overlap(*data.val, *data.train, job.config.data.seq_len);
  Findings found{"overlap",
                 {fmt::format("{} of {} held-out passages of {} tokens are also in the training data",
                              format_count(overlap.found), format_count(overlap.passages), kPassageTokens)},
                 {{"passages", overlap.passages}, {"found", overlap.found}, {"first", nullptr}}};
  if (!overlap.first) return found;
  const auto& [ids, held_out_token, training_token] = *overlap.first;
  Json text;
  if (job.tokenizer) {
    std::string bytes;
    for (const int32_t id : ids) bytes += job.tokenizer->bytes_of(id);
    text = Utf8Stream().push(bytes);
  }
  found.lines.push_back(fmt::format("the first is at held-out token {} and training token {}: {}",
                                    format_count(held_out_token), format_count(training_token),
                                    (job.tokenizer ? text : Json(ids)).dump()));
  found.fields["first"] = {
      {"held_out_token", held_out_token}, {"training_token", training_token}, {"ids", ids}, {"text", text}};
  log::warn("held-out text occurs in the training data, so the validation loss will be too low");
  return found;
}

}  // namespace snug
