// The settings that a checkpoint records of its job, to be compared on a resume.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/fingerprint.hpp"
#include "runtime/host.hpp"
#include "train/run_record.hpp"
#include "weights/adapters.hpp"

namespace snug {
namespace {

constexpr std::array kMathsOptions = {"data.seq_len",       "data.shuffle", "data.mix",          "data.val_fraction",
                                      "train.steps",        "train.epochs", "train.batch_size",  "train.seed",
                                      "train.matmul_dtype", "optimizer.",   "model.frozen_dtype"};
constexpr std::array kPlacementOptions = {
    "data.seq_len",       "train.batch_size", "train.micro_batch", "train.threads",  "optimizer.name",
    "optimizer.sam_",     "memory.",          "parallel.shard",    "parallel.vocab", "debug.collectives",
    "train.matmul_dtype", "optimizer.state",  "model.frozen_dtype"};

// The value, or the default, of each option that has one and whose key starts with one of the prefixes.
RunSettings options_under(const Config& config, std::span<const char* const> prefixes,
                          std::string Option::*which = &Option::value) {
  RunSettings settings;
  for (const Option& option : config.options()) {
    const auto matches = [&](std::string_view prefix) { return option.key.starts_with(prefix); };
    if (!(option.*which).empty() && std::any_of(prefixes.begin(), prefixes.end(), matches))
      settings[option.key] = option.*which;
  }
  return settings;
}

}  // namespace

void fill_in_defaults(RunRecord& saved, const Config& config) {
  saved.maths.merge(options_under(config, kMathsOptions, &Option::default_value));
  saved.placement.merge(options_under(config, kPlacementOptions, &Option::default_value));
}

RunSettings maths_settings(const Job& job, uint64_t data, uint64_t weights) {
  RunSettings settings = options_under(job.config, kMathsOptions);
  std::string shapes;
  for (const Parameter& parameter : job.record(DType::f32, 1).parameters) {
    if (!parameter.tokens.empty()) continue;  // a resume takes those rows from its checkpoint
    shapes += fmt::format("{} {};", parameter.name, fmt::join(parameter.shape, " "));
  }
  const ModelSizes& sizes = job.model->sizes();
  settings[kShapesSetting] = fmt::format("{} layers of width {}, vocab {}, context {} ({})", sizes.layers, sizes.width,
                                         sizes.vocab, sizes.context, format_fingerprint(fingerprint(shapes)));
  if (const ModelConfig& model = job.config.model; model.lora_rank > 0) {
    // The checkpoint does not hold the frozen weights, so others would make it another model.
    settings[kShapesSetting] +=
        fmt::format(" with adapters of rank {} on the weights {}", model.lora_rank, format_fingerprint(weights));
    settings["model.lora_alpha"] = fmt::format("{}", model.lora_alpha.value_or(model.lora_rank));
  }
  if (job.config.train.objective == ObjectiveName::dpo)
    settings[kBetaSetting] = fmt::format("{}", job.config.train.dpo_beta);
  settings["the model's config.json"] = format_fingerprint(fingerprint(job.model->config_json(DType::f32, {})));
  settings[kDataSetting] = format_fingerprint(data);
  if (job.start_adapters) {
    weights = fingerprint(&weights, sizeof weights, check_adapters(*job.model, job.folder.value().path()));
  }
  if (job.config.model.reads_weights()) settings[kWeightsSetting] = format_fingerprint(weights);
  return settings;
}

RunSettings placement_settings(const Job& job) {
  RunSettings settings = options_under(job.config, kPlacementOptions);
  settings.erase("memory.disk");  // a scheduler may give each start another folder
  settings["cpu"] = job.world.all_gather(host_cpu_name())[0];
  settings["ranks"] = std::to_string(job.rank.count);
  return settings;
}

}  // namespace snug
