#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdio>

#include "base/json.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "cli/findings.hpp"
#include "config/assignments.hpp"
#include "data/dataset.hpp"
#include "data/overlap.hpp"
#include "job/fitting.hpp"
#include "job/kernel_choice.hpp"
#include "job/setup.hpp"
#include "runtime/cpu_device.hpp"
#include "runtime/cuda_device.hpp"
#include "runtime/host.hpp"
#include "runtime/mpi_version.hpp"
#include "train/leak_check.hpp"
#include "train/sample_text.hpp"

namespace snug {
namespace {

void print_findings(const std::vector<Findings>& sections, bool json) {
  Json all;
  for (const Findings& section : sections) {
    all[section.key] = section.fields;
    if (!json) fmt::print("{:<11}{}\n", section.key, fmt::join(section.lines, "\n           "));
  }
  if (json) fmt::print("{}\n", all.dump(-1, ' ', false, Json::error_handler_t::replace));
  std::fflush(stdout);
}

// One that cannot be used is no error here.
CudaSearch find_first_card() {
  try {
    return find_cuda();
  } catch (const Error& unusable) {
    return {.why_not = unusable.what()};
  }
}

Findings find_devices(const CudaSearch& card) {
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

Findings find_libraries() {
  const std::string mpi = mpi_version();
  const std::optional<std::string> nccl = nccl_version();
  return {"libraries",
          {mpi, nccl ? "NCCL " + *nccl : "no NCCL, which only several GPUs need", describe_cudnn()},
          {{"mpi", mpi}, {"nccl", nccl ? Json(*nccl) : Json()}, {"cudnn", describe_cudnn()}}};
}

Findings find_limits() {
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

// The kernels of a job's training plan, tried afresh.
class KernelReport {
 public:
  KernelReport(const Job& job, DeviceInfo device) : device_(std::move(device)) {
    if (!device_.is_cuda) return;
    std::optional<Fit> fit;
    try {
      fit = fit_job(job, device_);
    } catch (const Error& error) {
      if (error.status() != ExitStatus::does_not_fit) throw;
    }
    if (!fit || !fit->shortfalls.empty()) {
      findings_.lines = {"not tried: training does not fit this machine"};
    } else if (job.world.is_first()) {
      standings_ = try_kernels(job, device_, fit->choice.plan, Verdicts::fresh);
      findings_ = kernel_findings(standings_);
    }
  }

  const Findings& findings() const { return findings_; }
  bool has_a_dead_end() const {
    return std::any_of(standings_.begin(), standings_.end(),
                       [](const Standing& one) { return rank_variants(one.verdicts).empty(); });
  }
  // Warns and fails as a run would.
  void complain() const { choose_variants(standings_, device_); }

 private:
  DeviceInfo device_;
  std::vector<Standing> standings_;
  Findings findings_{"kernels", {"not tried: the CPU's are the reference"}};
};

Config gpt2_124m() {
  std::vector<Assignment> assignments;
  for (const char* setting : {"model.family=gpt2", "model.layers=12", "model.width=768", "model.heads=12",
                              "model.vocab=50257", "data.seq_len=1024", "train.batch_size=32"}) {
    assignments.push_back(parse_override(setting));
  }
  return {std::make_shared<Settings>("gpt2-124m.toml", std::move(assignments))};
}

void check_machine(bool json) {
  const CudaSearch card = find_first_card();
  std::vector<Findings> sections = {find_devices(card), find_libraries(), find_limits()};
  if (!card.device) return print_findings(sections, json);
  sections.push_back(rate_findings(*card.device));
  const World alone;
  const KernelReport kernels(Job(gpt2_124m(), alone, Job::Use::sizes_only), card.device->info());
  sections.push_back(kernels.findings());
  print_findings(sections, json);
  kernels.complain();
}

void check_config(const World& world, Config config, bool json) {
  config.model.init = ModelInit::random;  // so that no weights are downloaded
  config.data.shuffle = false;
  Job job(std::move(config), world);
  const std::unique_ptr<Device> device = open_device(job);
  Dataset data;
  if (!job.config.data.train.empty()) {
    data = load_dataset(job.config, job.tokenizer.get(), job.model->sizes().vocab, job.threads, Parts::both);
  }
  job.packed = data.is_packed();
  const KernelReport kernels(job, device->info());
  // The leak check could not run then.
  if (kernels.has_a_dead_end()) print_findings({kernels.findings()}, json);
  world.guard([&] { kernels.complain(); });
  const LeakReport report = check_for_leaks(job, *device);
  if (world.is_first())
    print_findings({kernels.findings(), leak_findings(report, device->info()), overlap_findings(job, data)}, json);
  world.sum(0);  // an error on any rank would end the first before it has printed
  if (report.leak) {
    run_failed(
        "the model leaks: {}, which it must not see. Its loss would mean nothing. This is a bug in snug or a "
        "fault of the device; please report it.",
        describe_leak(*report.leak));
  }
}

}  // namespace

void doctor_command(const World& world, const ConfigArguments& config, bool json) {
  if (!config.file.empty()) return check_config(world, config.load(), json);
  if (!config.overrides.empty()) bad_input("--set changes a config, and none is named. Name one, or leave it out.");
  if (world.is_first()) check_machine(json);
}

}  // namespace snug
