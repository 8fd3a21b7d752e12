#include "job/nf4.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "store/stored_nf4.hpp"

namespace snug {
namespace {

// The config's list of skipped modules can hold patterns, and leaves out the experts, which `transformers` does not
// quantise. So where the weights are at hand, they say what is skipped.
std::optional<Nf4Settings> nf4_as_stored(const Job& job, const fs::path& path) {
  std::optional<Nf4Settings> settings = job.model->stored_nf4;
  if (!settings || !has_weight_files(path)) return settings;
  const StoredTensors stored = ModelFolder(path).open_weights();
  std::set<std::string> skipped;
  for (const Parameter& parameter : parameters_of(*job.model, {}, Nf4Settings())) {
    const auto is_quantized = [&](const std::string& name) { return StoredNf4::is_among(name, stored); };
    if (!parameter.nf4 || std::ranges::any_of(job.model->stored_names(parameter.name), is_quantized)) continue;
    const size_t experts = parameter.name.find(".experts.");
    skipped.insert(experts == std::string::npos ? parameter.layer() : parameter.name.substr(0, experts) + ".experts");
  }
  settings->skipped.assign(skipped.begin(), skipped.end());
  return settings;
}

// Adapters that are merged into their base leave a model that is no longer in NF4. The folder decides even for
// random weights, with which the doctor checks the kernels of a run.
std::optional<Nf4Settings> nf4_of_start(const Job& job, Wanted wanted) {
  if (!job.folder) return std::nullopt;
  if (!job.start_adapters) return job.folder->holds_adapters() ? std::nullopt : nf4_as_stored(job, job.folder->path());
  std::optional<Nf4Settings> trained_on = nf4_of_base(job.folder->path());
  if (trained_on || !job.model->stored_nf4) return trained_on;
  return nf4_as_stored(job, find_base(job.folder->path(), wanted).path);
}

}  // namespace

void choose_nf4(Job& job, Job::Use use) {
  const Config& config = job.config;
  const bool evaluates = use == Job::Use::evaluation;
  if (job.lora.rank == 0 && !evaluates) {
    if (!config.model.frozen_dtype) return;
    bad_input("{}: nothing is frozen ({}). Give a rank, or remove it, as with --unset model.frozen_dtype.",
              config.blame("model.frozen_dtype"), config.blame("model.lora_rank"));
  }
  job.nf4 =
      nf4_of_start(job, use == Job::Use::sizes_only || !config.model.reads_weights() ? Wanted::config : Wanted::model);
  if (!job.nf4 && config.model.frozen_dtype) {
    if (job.model->is_merged_into_nf4 && evaluates) {
      log::info(
          "this model has adapters merged into NF4 weights, so it runs as it is. Its run's final/adapter runs in NF4");
      return;
    }
    if (job.model->is_merged_into_nf4) {
      bad_input(
          "{}: this model has adapters merged into NF4 weights ({}), and quantising it again would round most of them "
          "away. Go on from its run's final/adapter, or train without NF4, as with --unset model.frozen_dtype.",
          config.blame("model.frozen_dtype"), config.blame("model.from"));
    }
    job.nf4.emplace();
  }
  if (!job.nf4) return;
  config.settings->set_default("model.frozen_dtype", "\"nf4\"");
  if (config.train.matmul_dtype && !evaluates) {
    bad_input("{}: the frozen weights are in NF4, and FP8 would round them a second time. Set it to \"auto\".",
              config.blame("train.matmul_dtype"));
  }
}

}  // namespace snug
