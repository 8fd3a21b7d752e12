#include "train/evaluate.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "data/dataset.hpp"
#include "job/fitting.hpp"
#include "job/preferences.hpp"
#include "job/ranks.hpp"
#include "job/setup.hpp"
#include "train/references.hpp"
#include "train/shared_read.hpp"
#include "weights/starting_weights.hpp"

namespace snug {
namespace {

int64_t sequences_to_evaluate(const Config& config, const Batches& val) {
  return std::clamp<int64_t>(config.train.eval_tokens / config.data.seq_len, 1, val.sequences());
}

std::vector<Range> batches_to_evaluate(const Job& job, const BatchLayout& layout, const Batches& val) {
  if (val.has_pairs()) return validation_batches(job, val);
  const int64_t sequences = sequences_to_evaluate(job.config, val), batch_size = layout.sequences * job.rank.count;
  std::vector<Range> batches;
  for (int64_t start = 0; start < sequences; start += batch_size)
    batches.push_back({start, std::min(batch_size, sequences - start)});
  return batches;
}

// Batches of equal size need the least padding.
void prepare_to_evaluate(Job& job, const Dataset& data, int64_t examples) {
  int64_t& batch_size = job.config.train.batch_size;
  batch_size = ceil_div(examples, ceil_div(examples, batch_size));
  job.purpose = Purpose::evaluate;
  job.packed = data.is_packed();
  job.target_share = data.target_share();
  if (data.has_pairs()) use_dpo(job, data, {0, examples, batch_size});
}

// The reference's engine is gone before the evaluated model's is made.
void evaluate_reference(const Job& job, Config config, Device& device, Batches& val) {
  const auto name_of_model = [](const Config& one) { return one.model.from ? one.model.from->name : "random weights"; };
  const std::string name = name_of_model(config);
  log::info("DPO: the reference is {}", name);
  if (name == name_of_model(job.config)) {
    log::warn("the model is its own reference, so its loss is ln 2. Name the tuned one with --set model.from=FOLDER.");
  }
  config.train.batch_size = job.config.train.batch_size;
  Job reference(std::move(config), job.world, Job::Use::evaluation);
  if (reference.model->sizes().vocab != job.model->sizes().vocab) {
    bad_input("{}: the reference, {}, has another vocab. Use the config with which the model was tuned.",
              job.config.blame("model.from"), name);
  }
  reference.purpose = Purpose::evaluate;
  reference.target_share = job.target_share;
  use_dpo(reference, job.shape());
  const StartingWeights weights = starting_weights(reference);
  Engine engine(reference, fit_run(reference, device).choice.plan, device);
  engine.state().set_weights(weights.source);
  set_references(reference, engine, val);
}

}  // namespace

double Evaluation::perplexity() const { return std::exp(loss); }

Evaluation evaluate(const Job& job, Engine& engine, const Batches& val) {
  const BatchLayout& layout = engine.plan().batch;
  SummedLoss sum;
  Rewards rewards;
  for (const Range& examples : batches_to_evaluate(job, layout, val)) {
    const Range own = job.rank.share(examples.count);
    Batch batch;
    read_on_all_ranks(job.world, [&] {
      batch =
          val.has_pairs() ? own_pairs(job, layout, val, examples) : val.batch({examples.first + own.first, own.count});
    });
    const SummedLoss part = engine.evaluate(batch);
    sum = {sum.loss + part.loss, sum.terms + part.terms};
    if (part.rewards) rewards = {rewards.accuracy + part.rewards->accuracy, rewards.margin + part.rewards->margin};
  }
  if (sum.terms == 0) {
    bad_input("{}: that much of the held-out data has no token with a loss. Raise it.",
              job.config.blame("train.eval_tokens"));
  }
  const auto terms = static_cast<double>(sum.terms);
  return {sum.loss / terms, sum.terms, val.has_pairs() ? std::optional(rewards / terms) : std::nullopt};
}

Evaluation evaluate_model(Job job, const std::function<Config()>& reference_config) {
  const Config& config = job.config;
  if (!config.model.from) bad_input("{} is missing. Name the model to evaluate.", config.blame("model.from"));
  if (!config.model.reads_weights()) log::warn("{}: this is the loss of random weights", config.blame("model.init"));
  const StartingWeights weights = starting_weights(job);
  const std::unique_ptr<Device> device = open_device(job);
  Dataset data = load_dataset(config, job.tokenizer.get(), job.model->sizes().vocab, job.threads, Parts::val);
  Batches& val = data.val.value();
  require_same(job.world, {{"the held-out data", format_fingerprint(val.fingerprint())}});
  if (job.world.size() > 1) {
    require_same(job.world, {{"the weights of model.from", format_fingerprint(fingerprint_of(*job.model, weights))}});
  }

  const int64_t examples = val.has_pairs() ? pairs_to_evaluate(config, val) : sequences_to_evaluate(config, val);
  prepare_to_evaluate(job, data, examples);
  if (val.has_pairs()) evaluate_reference(job, reference_config(), *device, val);
  Engine engine(job, fit_run(job, *device).choice.plan, *device);
  log::info("data: {}", val.describe());
  if (examples < val.examples()) {
    log::info("{}: only the first {} of {} {} count", config.blame("train.eval_tokens"), format_count(examples),
              format_count(val.examples()), val.has_pairs() ? "pairs" : "sequences");
  }
  engine.state().set_weights(weights.source);

  Evaluation result{};
  job.world.in_step([&] { result = evaluate(job, engine, val); });
  if (!std::isfinite(result.loss)) {
    run_failed("the loss is {}: the model overflows in {}.", result.loss, name_of(device->info().target.dtype));
  }
  return result;
}

}  // namespace snug
