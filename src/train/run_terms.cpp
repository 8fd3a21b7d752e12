// The terms of a run, as its job sets them.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/fingerprint.hpp"
#include "runtime/host.hpp"
#include "train/run_record.hpp"
#include "weights/adapters.hpp"

namespace snug {
namespace {

Terms options_under(const Config& config, std::initializer_list<std::string_view> prefixes) {
  Terms terms;
  for (const Option& option : config.options()) {
    const auto matches = [&](std::string_view prefix) { return option.key.starts_with(prefix); };
    if (!option.value.empty() && std::any_of(prefixes.begin(), prefixes.end(), matches))
      terms[option.key] = option.value;
  }
  // As in the checkpoints from before it existed.
  if (config.optimizer.sam_rho == 0) {
    std::erase_if(terms, [](const auto& term) { return term.first.starts_with("optimizer.sam_"); });
  }
  return terms;
}

}  // namespace

Terms maths_terms(const Job& job, uint64_t data, uint64_t weights) {
  Terms terms =
      options_under(job.config, {"data.seq_len", "data.shuffle", "data.mix", "data.val_fraction", "train.steps",
                                 "train.epochs", "train.batch_size", "train.seed", "optimizer."});
  std::string shapes;
  for (const Parameter& parameter : job.record(DType::f32, 1).parameters) {
    if (!parameter.tokens.empty()) continue;  // a resume takes those rows from its checkpoint
    shapes += fmt::format("{} {};", parameter.name, fmt::join(parameter.shape, " "));
  }
  const ModelSizes& sizes = job.model->sizes();
  terms[kShapesTerm] = fmt::format("{} layers of width {}, vocab {}, context {} ({})", sizes.layers, sizes.width,
                                   sizes.vocab, sizes.context, format_fingerprint(fingerprint(shapes)));
  if (const ModelConfig& model = job.config.model; model.lora_rank > 0) {
    // The checkpoint does not hold the frozen weights, so others would make it another model.
    terms[kShapesTerm] +=
        fmt::format(" with adapters of rank {} on the weights {}", model.lora_rank, format_fingerprint(weights));
    terms["model.lora_alpha"] = fmt::format("{}", model.lora_alpha.value_or(model.lora_rank));
  }
  terms["the model's config.json"] = format_fingerprint(fingerprint(job.model->config_json(DType::f32, {})));
  terms[kDataTerm] = format_fingerprint(data);
  if (job.start_adapters) {
    weights = fingerprint(&weights, sizeof weights, check_adapters(*job.model, job.folder.value().path()));
  }
  if (job.config.model.reads_weights()) terms[kWeightsTerm] = format_fingerprint(weights);
  return terms;
}

Terms placement_terms(const Job& job) {
  Terms terms = options_under(
      job.config, {"data.seq_len", "train.batch_size", "train.micro_batch", "train.threads", "optimizer.name",
                   "optimizer.sam_", "memory.", "parallel.shard", "parallel.vocab", "debug.collectives"});
  terms["cpu"] = job.world.all_gather(host_cpu_name())[0];
  terms["ranks"] = std::to_string(job.rank.count);
  return terms;
}

}  // namespace snug
