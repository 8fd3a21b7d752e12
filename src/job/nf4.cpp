#include "job/nf4.hpp"

#include "base/error.hpp"
#include "base/log.hpp"

namespace snug {
namespace {

// Adapters that are merged into their base leave a model that is no longer in NF4. The folder decides even for
// random weights, with which the doctor checks the kernels of a run.
std::optional<Nf4Settings> nf4_of_start(const Job& job) {
  if (!job.folder) return std::nullopt;
  if (!job.start_adapters) return job.folder->holds_adapters() ? std::nullopt : job.model->stored_nf4;
  const std::optional<Nf4Settings> trained_on = nf4_of_base(job.folder->path());
  return trained_on ? trained_on : job.model->stored_nf4;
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
  job.nf4 = nf4_of_start(job);
  if (!job.nf4 && config.model.frozen_dtype) {
    // So a run's own config measures its final/ as the run did.
    if (evaluates && job.folder && nf4_of_base(job.folder->path() / "adapter")) {
      log::info("{} has its adapters merged into NF4 weights, so it is not quantised again",
                job.folder->path().string());
      return;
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
