#include "train/evaluate.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "data/dataset.hpp"
#include "job/fitting.hpp"
#include "job/ranks.hpp"
#include "job/setup.hpp"
#include "train/shared_read.hpp"
#include "weights/starting_weights.hpp"

namespace snug {
namespace {

int64_t sequences_to_evaluate(const Config& config, const Batches& val) {
  return std::clamp<int64_t>(config.train.eval_tokens / config.data.seq_len, 1, val.sequences());
}

}  // namespace

double Evaluation::perplexity() const { return std::exp(loss); }

Evaluation evaluate(const Job& job, Engine& engine, const Batches& val) {
  const int64_t sequences = sequences_to_evaluate(job.config, val);
  const int64_t batch_size = engine.plan().batch.sequences * job.rank.count;
  SummedLoss sum;
  for (int64_t start = 0; start < sequences; start += batch_size) {
    const Range own = job.rank.share(std::min(batch_size, sequences - start));
    Batch batch;
    read_on_all_ranks(job.world, [&] { batch = val.batch({start + own.first, own.count}); });
    const SummedLoss part = engine.evaluate(batch);
    sum = {sum.loss + part.loss, sum.terms + part.terms};
  }
  if (sum.terms == 0) {
    bad_input("{}: that much of the held-out data has no token with a loss. Raise it.",
              job.config.blame("train.eval_tokens"));
  }
  return {sum.loss / static_cast<double>(sum.terms), sum.terms};
}

Evaluation evaluate_model(Job job) {
  Config& config = job.config;
  if (!config.model.from) bad_input("{} is missing. Name the model to evaluate.", config.blame("model.from"));
  if (!config.model.reads_weights()) log::warn("{}: this is the loss of random weights", config.blame("model.init"));
  const StartingWeights weights = starting_weights(job);
  const std::unique_ptr<Device> device = open_device(job);
  const Dataset data = load_dataset(config, job.tokenizer.get(), job.model->sizes().vocab, job.threads, Parts::val);
  const Batches& val = data.val.value();
  require_same(job.world, {{"the held-out data", format_fingerprint(val.fingerprint())}});
  if (job.world.size() > 1) {
    require_same(job.world, {{"the weights of model.from", format_fingerprint(fingerprint_of(*job.model, weights))}});
  }

  // Batches of equal size need the least padding.
  const int64_t sequences = sequences_to_evaluate(config, val);
  config.train.batch_size = ceil_div(sequences, ceil_div(sequences, config.train.batch_size));
  job.purpose = Purpose::evaluate;
  job.packed = data.is_packed();
  job.target_share = data.target_share();
  Engine engine(job, fit_run(job, *device).choice.plan, *device);
  log::info("data: {}", val.describe());
  if (sequences < val.sequences()) {
    log::info("{}: only the first {} of {} sequences count", config.blame("train.eval_tokens"), format_count(sequences),
              format_count(val.sequences()));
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
