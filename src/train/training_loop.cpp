#include "train/training_loop.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "optim/schedule.hpp"
#include "store/checkpoint.hpp"
#include "train/evaluate.hpp"
#include "train/metrics_log.hpp"
#include "train/progress.hpp"
#include "train/references.hpp"
#include "train/shared_read.hpp"
#include "train/stop_request.hpp"

namespace snug {
namespace {

class Loop {
 public:
  Loop(const Training& training, RunRecord& record)
      : training_(training),
        config_(training.job.config),
        world_(training.job.world),
        record_(record),
        progress_(training.length.steps, record.step + 1),
        saved_step_(record.step) {
    if (world_.is_first()) metrics_.emplace(training.folder.path(), record.step);
  }

  void run() {
    note_stop_signals();
    if (record_.step == 0) world_.in_step([&] { answer_prompts(); });
    write_report();
    for (Pause pause; record_.step < training_.length.steps && !pause.stops;) {
      world_.in_step([&] {
        since_step_.lap();
        do pause = take_step();
        while (!pause.is_due() && !failure_);
        log_running_step();
        training_.engine.finish();
      });
      write_report();  // first, since a save may fail
      if (failure_) save_and_fail(*failure_);
      // Outside in_step(), so that the watchdog does not take a slow save for a hang.
      if (pause.saves_best) save_best();
      if (pause.saves) save();
    }
  }

 private:
  // What is to be done after a step. All ranks agree on it.
  struct Pause {
    bool saves = false, stops = false, saves_best = false, has_validated = false;
    bool is_due() const { return saves || has_validated; }
  };

  struct Running {
    StepMetrics metrics;
    int64_t sequences, tokens;
  };

  // Starts a step. Unless a pause is due, it may leave the step running, for the next call to log.
  Pause take_step() {
    Engine& engine = training_.engine;
    StepMetrics metrics{.step = record_.step + 1};
    if (metrics.step == 1) metrics.initial_val_loss = training_.exports.initial_loss();
    metrics.lr = rate_of(metrics.step);
    if (!engine.is_loaded()) load_next();
    if (failure_) return {};
    engine.start();
    log_running_step();
    if (!engine.is_running()) return {};  // the step before was not finite, so this one has to start again

    running_ = {metrics, sequences_in_step(), tokens_in_step()};
    record_.sequences += sequences_in_step();
    ++record_.step;
    ++record_.updates;

    const bool is_last = record_.step == training_.length.steps;
    const bool is_due = is_last || record_.step % config_.train.eval_every == 0;
    const bool validates = is_due && training_.data.val, answers = is_due && !training_.prompts.is_empty();
    const bool must_wait = is_last || validates || answers || is_a_step_to_save();
    if (!must_wait) load_next();
    std::optional<double> val_loss;
    if (must_wait || !runs_ahead()) val_loss = log_running_step(validates);
    if (answers && !failure_) answer_prompts();

    Pause pause = agree_on_pause();
    pause.saves |= is_last;
    pause.has_validated = val_loss || answers;
    pause.saves_best = val_loss && training_.exports.offer(record_.step, *val_loss);
    return pause;
  }

  double rate_of(int64_t step) const { return learning_rate(config_.optimizer, step, training_.length.steps); }

  void load_next() {
    try {
      StepBatch batch;
      read_on_all_ranks(world_, [&] { world_.off_the_clock([&] { batch = read_step(); }); });
      training_.engine.load(record_.updates + 1, rate_of(record_.step + 1), batch);
    } catch (const UnreadableBatch& error) {
      failure_ = error.what();
    }
  }

  // Whether to start the next step before this one is collected. That delays a stop by a step, and gains next to
  // nothing when steps are long.
  bool runs_ahead() const {
    constexpr double kLongStepSeconds = 5;
    return training_.engine.can_run_ahead() && world_.least(step_seconds_ < kLongStepSeconds ? 1 : 0) == 1;
  }

  // Waits for the running step, if there is one, and logs it. Returns its validation loss.
  std::optional<double> log_running_step(bool validates = false) {
    if (!running_) return std::nullopt;
    StepMetrics metrics = running_->metrics;
    const int64_t sequences = running_->sequences, tokens = running_->tokens;
    running_.reset();
    metrics.result = training_.engine.collect();
    if (metrics.step == 1 && config_.debug.gradients)
      world_.off_the_clock([&] { training_.folder.save_gradients(training_.engine.state()); });
    if (metrics.result.is_finite()) {
      record_.skipped = 0;
      has_unsaved_updates_ = true;
    } else if (!skip_or_take_back(metrics, sequences)) {
      return std::nullopt;
    }
    step_seconds_ = since_step_.lap();
    metrics.tokens_per_s = static_cast<double>(tokens) / step_seconds_;
    if (validates) validate(metrics);
    world_.off_the_clock([&] {
      if (metrics_) metrics_->append(metrics);
      progress_.show(metrics, step_seconds_);
    });
    return metrics.val_loss;
  }

  // For a step that is not finite: takes its update out of the record, and returns whether its batch may be skipped. If
  // not, the step and its sequences are taken out too, and the run ends.
  bool skip_or_take_back(const StepMetrics& metrics, int64_t sequences) {
    training_.engine.recover();
    --record_.updates;
    const std::string fault = fmt::format("step {} is not finite (loss {}, gradient norm {})", metrics.step,
                                          metrics.result.loss, metrics.result.grad_norm);
    try {
      training_.engine.require_readable_weights();
    } catch (const UnreadableBatch& error) {
      failure_ = error.what();
    }
    if (!failure_ && record_.skipped < config_.train.skip_non_finite) {
      ++record_.skipped;
      if (world_.is_first()) world_.off_the_clock([&] { log::warn("{}, so its batch is skipped", fault); });
      return true;
    }
    --record_.step;
    record_.sequences -= sequences;
    if (failure_) return false;
    failure_ = fmt::format(
        "{}, so it was not applied.\n"
        "  To skip {}, run the same command with --set train.skip_non_finite={} or more. If the loss had been rising, "
        "start from before that with a lower optimizer.lr or a longer warm-up.",
        fault, record_.skipped == 0 ? "the batch" : fmt::format("it as well as the {} before it", record_.skipped),
        record_.skipped + 1);
    return false;
  }

  int64_t sequences_in_step() const {
    const std::optional<int64_t> end = training_.length.sequences;
    return end ? std::min(config_.train.batch_size, *end - record_.sequences) : config_.train.batch_size;
  }

  // The padding between pairs does not count.
  int64_t tokens_in_step() const {
    const Batches& train = training_.data.train.value();
    return train.has_pairs() ? places_of(train, {record_.sequences, sequences_in_step()})
                             : sequences_in_step() * config_.data.seq_len;
  }

  StepBatch read_step() const {
    const Job& job = training_.job;
    if (!job.pair_shape) return {read(config_.train.batch_size), read(job.ascent_examples())};
    const Plan& plan = training_.engine.plan();
    const auto read_pairs = [&](const BatchLayout& layout, int64_t pairs) {
      return own_pairs(job, layout, training_.data.train.value(),
                       {record_.sequences, std::min(pairs, sequences_in_step())});
    };
    return {read_pairs(plan.batch, config_.train.batch_size),
            plan.ascent_batch ? read_pairs(*plan.ascent_batch, job.ascent_examples()) : Batch{}};
  }

  // This rank's share of the next step's first `sequences`.
  Batch read(int64_t sequences) const {
    const auto [first, count] = training_.job.rank.share(sequences);
    Batch batch = training_.data.train->batch({record_.sequences + first, count});
    // The last step of a run of whole epochs must not learn from the start of one more.
    const int64_t used = std::clamp<int64_t>(sequences_in_step() - first, 0, count);
    std::fill(batch[kTargets].begin() + used * config_.data.seq_len, batch[kTargets].end(), kNoTarget);
    return batch;
  }

  void validate(StepMetrics& metrics) {
    try {
      const Evaluation result = evaluate(training_.job, training_.engine, training_.data.val.value());
      validation_seconds_ = since_step_.lap();
      metrics.val_loss = result.loss;
      metrics.val_rewards = result.rewards;
    } catch (const UnreadableBatch& error) {
      failure_ = error.what();
    }
  }

  void answer_prompts() {
    if (training_.prompts.is_empty()) return;
    const std::vector<Answer> samples = training_.prompts.answer(training_.engine);
    world_.off_the_clock([&] {
      if (metrics_) metrics_->append(record_.step, samples);
    });
    answering_seconds_ = since_step_.lap();
  }

  bool is_a_step_to_save() const {
    const int64_t every = config_.output.save_every.steps;
    return every > 0 && record_.step % every == 0;
  }

  // The ranks decide together, since a signal may reach only one of them and their clocks differ.
  Pause agree_on_pause() const {
    const std::optional<int64_t> limit = config_.train.time_limit;
    const Interval& every = config_.output.save_every;
    // The next step may be validated, and then saved twice: as the best and as a checkpoint.
    const double needed = (running_ ? 2 : 1) * step_seconds_ + validation_seconds_ + answering_seconds_ +
                          save_seconds_ + (training_.data.val ? std::max(save_seconds_, best_seconds_) : 0);
    const bool stops =
        is_stop_requested() || (limit && training_.since_start.seconds() + needed >= static_cast<double>(*limit));
    const bool saves =
        every.steps > 0 ? is_a_step_to_save() : since_save_.seconds() >= static_cast<double>(every.seconds);
    const int64_t urgency = -world_.least(stops ? -2 : saves ? -1 : 0);
    return {.saves = urgency >= 1, .stops = urgency == 2};
  }

  void write_report() const {
    if (training_.report) training_.report->write();
  }

  void save_best() {
    const Stopwatch stopwatch;
    try {
      training_.exports.save_best();
    } catch (const SharedFailure& error) {
      save_and_fail(error.what());
    }
    best_seconds_ = stopwatch.seconds();
  }

  void save() {
    since_save_.lap();
    if (metrics_) metrics_->sync();
    training_.folder.save_checkpoint(training_.files, training_.engine.state(), record_);
    saved_step_ = record_.step;
    has_unsaved_updates_ = false;
    save_seconds_ = since_save_.lap();
    if (record_.step == training_.length.steps) return;
    log::info("saved {} in {}", checkpoint_path(training_.folder.path(), record_.step).string(),
              format_duration(save_seconds_));
  }

  // A second checkpoint of the same weights would only push an older one out of output.keep.
  [[noreturn]] void save_and_fail(const std::string& failure) {
    if (has_unsaved_updates_) {
      // These weights may have diverged already, so they must not replace the only checkpoint.
      if (config_.output.keep == 1 && saved_step_ > 0) training_.folder.keep(saved_step_, "The run failed after it.");
      save();
    }
    if (saved_step_ == 0) run_failed("{}\n  No step had changed the weights, so there was nothing to save.", failure);
    run_failed("{}\n  The last good state is in {}.", failure,
               checkpoint_path(training_.folder.path(), saved_step_).string());
  }

  const Training& training_;
  const Config& config_;
  const World& world_;
  RunRecord& record_;
  Progress progress_;
  int64_t saved_step_;  // of the newest checkpoint, or 0
  bool has_unsaved_updates_ = false;
  std::optional<std::string> failure_;  // why the run must end, with its weights still good. All ranks have the same
  std::optional<MetricsLog> metrics_;
  Stopwatch since_step_, since_save_;
  std::optional<Running> running_;  // a step that has started and is not yet logged; the record counts it
  double step_seconds_ = 0, save_seconds_ = 0, best_seconds_ = 0, validation_seconds_ = 0,
         answering_seconds_ = 0;  // the latest of each
};

}  // namespace

void take_steps(const Training& training, RunRecord& record) { Loop(training, record).run(); }

}  // namespace snug
