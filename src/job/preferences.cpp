#include "job/preferences.hpp"

#include <cmath>

#include "base/error.hpp"
#include "base/log.hpp"
#include "job/ranks.hpp"
#include "objectives/dpo.hpp"
#include "store/hub_datasets.hpp"

namespace snug {

void use_dpo(Job& job, const StepShape& shape) {
  job.objective = std::make_unique<Dpo>(job.config.train.batch_size, job.config.train.dpo_beta);
  job.pair_shape = shape;
  job.packed = true;
  // The reference's log-probabilities come from evaluating the starting weights.
  if (job.purpose == Purpose::train) job.purpose = Purpose::train_and_evaluate;
}

bool expects_pairs(const Config& config, bool may_download) {
  if (config.train.objective) return config.train.objective == ObjectiveName::dpo;
  if (config.data.train.empty() || (!may_download && is_hub_address(config.data.train[0].string()))) return false;
  try {
    const Columns columns(config);
    const FoundFiles found = find_data(config.data.train[0], Split::train, "", config.settings->file());
    return FileInspector(columns).inspect(found.files[0]).holds == DataFile::Holds::pairs;
  } catch (const Error&) {
    return false;
  }
}

void use_dpo_defaults(Config& config) {
  config.train.objective = ObjectiveName::dpo;
  if (!config.train.steps && !config.train.epochs) {
    config.train.epochs = 1;
    config.settings->set_default("train.epochs", kind::Real{}.print(1));
  }
  if (config.settings->is_given("optimizer.lr")) return;
  // TRL's rates. Adafactor's is relative to the weights, which are near 0.02.
  const bool has_adapters = config.model.lora_rank > 0;
  config.optimizer.lr =
      config.optimizer.name == OptimizerName::adafactor ? (has_adapters ? 5e-4 : 5e-5) : (has_adapters ? 1e-5 : 1e-6);
  config.settings->set_default("optimizer.lr", kind::Real{}.print(config.optimizer.lr));
}

int64_t examples_in(double epochs, const Batches& data) {
  return std::max<int64_t>(1, std::llround(epochs * static_cast<double>(data.examples())));
}

PairSteps steps_of_run(const Config& config, const Batches& train) {
  const int64_t batch_size = config.train.batch_size;
  return {0,
          config.train.steps ? *config.train.steps * batch_size : examples_in(config.train.epochs.value_or(1), train),
          batch_size};
}

void use_dpo(Job& job, const Dataset& data, const PairSteps& steps) {
  const Batches& packed = data.train ? *data.train : data.val.value();
  const StepShape shape =
      choose_shape(packed, {.steps = steps,
                            .ascent_pairs = data.train ? job.ascent_examples() : 0,
                            .ranks = job.rank.count,
                            .largest_pair = std::max(largest_pair(packed), data.val ? largest_pair(*data.val) : 0),
                            .longest = 2 * job.config.data.seq_len});
  use_dpo(job, shape);
  job.target_share = data.target_share();
  log::info("DPO: a step's pairs are packed into {} of {} tokens, which are {:.1f}% full",
            counted(shape.sequences, "sequence"), format_count(shape.length), 100 * fullness(packed, steps, shape));
}

void size_for_pairs(Job& job) {
  Config& config = job.config;
  if (!expects_pairs(config, false)) return;
  try {
    if (config.data.train.empty()) bad_input("{} is missing.", config.blame("data.train"));
    list_data_files(config, true, true);  // before the tokenizer is downloaded for nothing
    const World alone;
    const Job reader(config, alone, Job::Use::data_only);
    const Dataset data =
        load_dataset(config, reader.tokenizer.get(), reader.model->sizes().vocab, job.threads, Parts::both);
    use_dpo(job, data, steps_of_run(config, data.train.value()));
  } catch (const Error& error) {
    log::warn("{}\n  So this is for pairs of the greatest length. A run on shorter ones takes less time.",
              error.what());
    use_dpo(job, StepShape{2 * config.data.seq_len, config.train.batch_size, job.ascent_examples()});
  }
  use_dpo_defaults(config);
  require_same(job.world, {{"the sequences for a step's pairs",
                            fmt::format("{} x {}", job.shape().sequences, job.shape().length)}});
}

}  // namespace snug
