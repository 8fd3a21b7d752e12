#include "train/train.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <utility>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "job/disk_space.hpp"
#include "job/explanation.hpp"
#include "job/fitting.hpp"
#include "job/preferences.hpp"
#include "job/ranks.hpp"
#include "job/setup.hpp"
#include "optim/schedule.hpp"
#include "store/checkpoint.hpp"
#include "train/new_tokens.hpp"
#include "train/references.hpp"
#include "train/training_loop.hpp"
#include "weights/starting_weights.hpp"

namespace snug {
namespace {

void check_required(const Config& config) {
  if (config.data.train.empty()) bad_input("{}: name the files to train on.", config.blame("data.train"));
  if (!config.train.steps && !config.train.epochs && !expects_pairs(config, true)) {
    bad_input("{} is missing. Give it, or train.epochs.", config.blame("train.steps"));
  }
  if (config.model.lora_rank > 0 && !config.model.reads_weights()) {
    bad_input(
        "{}: LoRA freezes the model, and this one's weights are random. Start from the weights of a model.from, or set "
        "the rank to 0.",
        config.blame("model.lora_rank"));
  }
}

RunLength length_of(const TrainConfig& config, const Batches& batches, const RunRecord& start) {
  if (config.steps) return {*config.steps};
  const int64_t sequences = examples_in(config.epochs.value(), batches);
  return {start.step + ceil_div(std::max<int64_t>(0, sequences - start.sequences), config.batch_size), sequences};
}

// They include the steps that a checkpoint has taken, so that a resume gets the same shape and the same references.
PairSteps pair_steps(int64_t batch_size, const RunLength& length, const RunRecord& start) {
  const int64_t end = length.sequences.value_or(start.sequences + (length.steps - start.step) * batch_size);
  return {start.sequences == end ? 0 : start.sequences % batch_size, end, batch_size};
}

void describe_training(const Job& job, const Dataset& data, const RunLength& length) {
  const auto sequences = static_cast<double>(length.sequences.value_or(length.steps * job.config.train.batch_size));
  const std::string epochs = fmt::format("{:.3g}", sequences / data.train->examples());
  log::info("data: {}; {} epoch{} by step {}", data.train->describe(), epochs, epochs == "1" ? "" : "s",
            format_count(length.steps));
  if (data.val) log::info("held out: {}", data.val->describe());
  if (const int64_t rank = job.config.model.lora_rank; rank > 0) {
    log::info("LoRA: {} in adapters of rank {} are trained, and the model is frozen",
              counted(job.record(DType::f32, 1).trained_count(), "parameter"), rank);
  }
  if (const std::vector<std::string> dropout = job.model->dropout_settings(); !dropout.empty()) {
    log::warn("the model's config asks for dropout ({}), and snug applies none", fmt::join(dropout, ", "));
  }
  if (warmup_steps(job.config.optimizer, length.steps) >= length.steps) {
    log::warn("{}: the run ends before the warm-up does, so the rate never reaches optimizer.lr",
              job.config.blame(job.config.optimizer.warmup_fraction ? "optimizer.warmup_fraction"
                                                                    : "optimizer.warmup_steps"));
  }
}

RunSettings agree_on_maths(const Job& job, const Dataset& data, uint64_t of_weights) {
  require_same(job.world, {{"the size of data.train", data.train->describe()},
                           {"the content of data.train", format_fingerprint(data.train->fingerprint())},
                           {"the content of data.val", data.val ? format_fingerprint(data.val->fingerprint()) : ""},
                           {"the weights of model.from", format_fingerprint(of_weights)}});
  return maths_settings(job, data.train->fingerprint(), of_weights);
}

// Lets a record from an earlier release be compared with this run's.
void bring_up_to_date(RunRecord& record, const Config& config, const Batches& train) {
  fill_in_defaults(record, config);
  // Older checkpoints know a large text only by a sample of its tokens. From here on, all of them count.
  const std::string whole = format_fingerprint(train.fingerprint());
  std::string& setting = record.maths[kDataSetting];
  if (setting != whole && setting == format_fingerprint(train.sampled_fingerprint())) setting = whole;
}

// Refuses to resume if model.from has other weights now. Resuming would leave them unused, so no flag allows it.
void require_the_same_start(const Config& config, const RunRecord& saved, const RunSettings& maths,
                            const fs::path& source) {
  const auto value = [](const RunSettings& settings, const char* key) {
    return settings.contains(key) ? settings.at(key) : "";
  };
  if (value(saved.maths, kWeightsSetting) == value(maths, kWeightsSetting)) return;
  if (value(saved.maths, kShapesSetting) != value(maths, kShapesSetting)) return;  // that has a message of its own
  bad_input(
      "{}: the weights of model.from are not those from which {} was trained. To start from them, choose another "
      "output.dir. To go on, name the earlier weights again, or that checkpoint itself with --allow-changes.",
      config.blame("model.from"), source.string());
}

// Keeping the checkpoint's thread count, and below its policy, gives the same bits again, though more cores or memory
// may be free today.
void choose_threads(Job& job, RunRecord& record, bool same_placement) {
  if (same_placement && record.threads < job.threads) {
    log::info("the checkpoint ran on {} of these {} threads, and so does this. Set train.threads to use more.",
              record.threads, job.threads);
    job.threads = record.threads;
  }
  record.threads = job.threads;
}

Fit choose_fit(const Job& job, Device& device, RunRecord& record, bool same_placement) {
  const std::string name = job.world.all_gather(device.info().name)[0];
  Fit fit = fit_run(job, device, same_placement && name == record.device ? &record.policy : nullptr, record.kernels);
  record.device = name;
  record.policy = fit.choice.policy;
  record.kernels = fit.kernels;
  return fit;
}

}  // namespace

std::optional<fs::path> train(Job& job, bool allows_changes, const Stopwatch& since_start) {
  const Config& config = job.config;
  check_required(config);
  if (job.model->is_wrapped() && !config.model.reads_weights()) {
    bad_input(
        "{}: snug trains only the language model of {}, so the other parts would have no weights. Start from a "
        "model for text alone.",
        config.blame("model.init"), job.model->family());
  }
  RunFolder folder(job);
  const StartingWeights weights = starting_weights(job);
  Dataset data = load_dataset(config, job.tokenizer.get(), job.model->sizes().vocab, job.threads, Parts::both);
  if (data.has_pairs()) use_dpo_defaults(job.config);
  job.packed = data.is_packed();
  job.target_share = data.target_share();
  job.ends_of_replies = data.train->ends_of_replies();
  const SamplePrompts prompts(job);
  const uint64_t of_weights = config.model.reads_weights() ? fingerprint_of(*job.model, weights) : 0;
  const RunSettings maths = agree_on_maths(job, data, of_weights);

  const DType final_dtype = config.output.dtype.value_or(weights.dtype);
  std::optional<RunRecord> finished = folder.finished_run(final_dtype);
  if (finished) bring_up_to_date(*finished, config, *data.train);
  if (finished && finished->maths == maths) {
    log::info("this run has already finished, at step {}", format_count(finished->step));
    return folder.final_path();
  }
  RunRecord record = folder.newest_checkpoint().value_or(RunRecord{.maths = maths});
  const fs::path checkpoint = checkpoint_path(folder.path(), record.step);
  bring_up_to_date(record, config, *data.train);
  if (!folder.starts_from(record.step)) require_the_same_start(config, record, maths, checkpoint);
  resume_with(record, maths, allows_changes, checkpoint);
  const RunLength length = length_of(config.train, *data.train, record);
  if (length.sequences ? *length.sequences < record.sequences : length.steps < record.step) {
    bad_input("{}: {} is already past that. Raise it, or choose another output.dir.",
              config.blame(length.sequences ? "train.epochs" : "train.steps"), checkpoint.string());
  }
  check_schedule(config, length.steps);
  const PairSteps steps = pair_steps(config.train.batch_size, length, record);
  if (data.has_pairs()) use_dpo(job, data, steps);

  choose_token_rows(job, *data.train, weights, record.step > 0 ? std::optional(checkpoint) : std::nullopt);
  const RunRecord resumed = record;
  record.final_dtype = final_dtype;
  const RunSettings placement = placement_settings(job);
  const bool same_placement = std::exchange(record.placement, placement) == placement;
  choose_threads(job, record, same_placement);
  const std::unique_ptr<Device> device = open_device(job);
  Fit fit = choose_fit(job, *device, record, same_placement);
  RunReport report(config, length.steps, explain_fit(job, device->info(), fit));
  Plan plan = std::move(fit.choice.plan);
  folder.keep_what_is_wanted();
  if (job.world.is_first()) {
    int64_t carried = 0;
    for (const auto& [name, tensor] : weights.others) carried += tensor.bytes();
    if (const auto shortfall = disk_shortfall(job, plan, final_dtype, length.steps, carried))
      does_not_fit("{}", *shortfall);
  }

  Engine engine(job, std::move(plan), *device);
  describe_training(job, data, length);
  if (!config.train.steps && length.steps > 0 && total(traffic_of(engine.plan()).to_disk) > 0)
    log::info("disk: the run's {}", describe_wear(engine.plan(), length.steps));
  bool has_references = true;
  job.world.guard([&] {
    const auto load_start = [&] { engine.state().set_weights(weights.source); };
    const auto is_out_of_time = [&] {
      const std::optional<int64_t> limit = config.train.time_limit;
      return job.world.sum(limit && since_start.seconds() >= static_cast<double>(*limit) ? 1 : 0) > 0;
    };
    if (data.has_pairs()) has_references = set_references(job, engine, data, steps, record, load_start, is_out_of_time);
    if (!has_references) return;
    const ModelFiles files(job, weights, of_weights);
    const bool is_on_a_card = device->info().is_cuda;
    const bool ends_on_a_card = resumed.step == length.steps ? resumed.ran_on_a_card() : is_on_a_card;
    const WeightFormat format{final_dtype, rounding_after(ends_on_a_card, config.model.lora_rank > 0)};
    Exports exports(job, data, engine, folder, files, weights, format, is_on_a_card);
    exports.begin(record.step > 0);
    if (record.step > 0) {
      log::info("resuming from {}", checkpoint.string());
      folder.restore(engine.state(), record);
    }
    folder.begin();
    take_steps({job, data, length, since_start, engine, folder, files, exports, prompts,
                job.world.is_first() ? &report : nullptr},
               record);
    if (record.step == length.steps) exports.save_final(record);
  });
  return has_references && record.step == length.steps ? std::optional(folder.final_path()) : std::nullopt;
}

}  // namespace snug
