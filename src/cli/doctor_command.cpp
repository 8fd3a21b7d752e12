#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.hpp"
#include "cli/commands.hpp"
#include "cli/findings.hpp"
#include "config/assignments.hpp"
#include "data/dataset.hpp"
#include "diagnosis/leak_check.hpp"
#include "job/fitting.hpp"
#include "job/kernel_choice.hpp"
#include "job/preferences.hpp"
#include "job/setup.hpp"
#include "runtime/cpu_device.hpp"
#include "runtime/cuda_device.hpp"

namespace snug {
namespace {

void print_findings(const std::vector<Findings>& sections, bool json) {
  Json all;
  for (const Findings& section : sections) {
    all[section.key] = section.fields;
    if (!json) fmt::print("{:<11}{}\n", section.key, fmt::join(section.lines, "\n           "));
  }
  if (json) fmt::print("{}\n", all.dump(-1, ' ', false, Json::error_handler_t::replace));
  flush_results();
}

// A card that cannot be used is a finding here, not an error.
CudaSearch find_first_card() {
  try {
    return find_cuda();
  } catch (const Error& unusable) {
    return {.why_not = unusable.what()};
  }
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
      tuned_cases_ = try_kernels(job, device_, fit->choice.plan, CacheUse::fresh);
      findings_ = kernel_findings(tuned_cases_);
    }
  }

  const Findings& findings() const { return findings_; }
  bool lacks_a_kernel() const {
    return std::any_of(tuned_cases_.begin(), tuned_cases_.end(),
                       [](const TunedCase& one) { return rank_variants(one.results).empty(); });
  }
  bool can_train() const { return !tuned_cases_.empty() && !lacks_a_kernel(); }
  // Warns and fails as a run would.
  void warn_or_fail() const { choose_variants(tuned_cases_, device_); }

 private:
  DeviceInfo device_;
  std::vector<TunedCase> tuned_cases_;
  Findings findings_{"kernels", {"not tried: the CPU's are the reference"}};
};

Job job_with(const char* name, std::initializer_list<const char*> settings, const World& world) {
  std::vector<Assignment> assignments;
  for (const char* setting : settings) assignments.push_back(parse_override(setting));
  return {Config{std::make_shared<Settings>(name, std::move(assignments))}, world, Job::Use::sizes_only};
}

void check_machine(bool json) {
  const World alone;
  const CudaSearch card = find_first_card();
  std::vector<Findings> sections = {device_findings(card), library_findings(), limit_findings()};
  Findings speed{"speed"};
  // A step takes a fraction of a second on one core, and its tensors outgrow the caches.
  const Job small = job_with(
      "small.toml",
      {"model.family=llama", "model.layers=2", "model.width=512", "model.heads=8", "model.vocab=4096",
       "data.seq_len=128", "train.batch_size=5", "train.micro_batch=4", "memory.offload=all", "memory.prefetch=0"},
      alone);
  add_step_rates(speed, small, *open_cpu(small.threads));
  if (!card.device) {
    sections.push_back(speed);
    return print_findings(sections, json);
  }
  sections.push_back(rate_findings(*card.device));
  const Job gpt2 = job_with("gpt2-124m.toml",
                            {"model.family=gpt2", "model.layers=12", "model.width=768", "model.heads=12",
                             "model.vocab=50257", "data.seq_len=1024", "train.batch_size=32"},
                            alone);
  const KernelReport kernels(gpt2, card.device->info());
  std::exception_ptr failure;  // a faulty card must not cost the findings so far
  try {
    if (kernels.can_train()) add_step_rates(speed, gpt2, *card.device);
  } catch (const Error&) {
    failure = std::current_exception();
  }
  sections.insert(sections.end(), {speed, kernels.findings()});
  print_findings(sections, json);
  kernels.warn_or_fail();
  if (failure) std::rethrow_exception(failure);
}

void check_config(const World& world, Config config, bool json) {
  config.model.init = ModelInit::random;  // so that no weights are downloaded
  Job job(std::move(config), world);
  const std::unique_ptr<Device> device = open_device(job);
  Dataset data;
  if (!job.config.data.train.empty()) {
    data = load_dataset(job.config, job.tokenizer.get(), job.model->sizes().vocab, job.threads, Parts::both);
  }
  job.packed = data.is_packed();
  job.target_share = data.target_share();
  if (data.has_pairs()) use_dpo(job, data, steps_of_run(job.config, data.train.value()));
  const KernelReport kernels(job, device->info());
  // Without a working kernel for every op the leak check cannot run, so print what is known before failing.
  if (kernels.lacks_a_kernel()) print_findings({kernels.findings()}, json);
  world.guard([&] { kernels.warn_or_fail(); });
  const LeakReport report = check_for_leaks(job, *device);
  if (world.is_first())
    print_findings({kernels.findings(), leak_findings(report, device->info()), overlap_findings(job, data)}, json);
  world.sum(0);  // an error on any rank would end the first rank before it has printed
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
  if (!config.overrides.empty()) {
    bad_input("{} changes a config, and none is named. Name one, or leave it out.",
              config.overrides.front().unsets ? "--unset" : "--set");
  }
  if (world.is_first()) check_machine(json);
}

}  // namespace snug
