#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "job/job.hpp"
#include "train/expert_metrics.hpp"
#include "weights/model_state.hpp"

namespace snug {

// With an ascent, all but the norm are of the first pass, and so of its part of the batch.
struct StepResult {
  double loss;       // the mean over all targets of the batch, before the update
  double grad_norm;  // before clipping
  std::optional<ExpertMetrics> experts;

  bool is_finite() const;
};

// Over all ranks.
struct SummedLoss {
  double loss = 0;
  int64_t targets = 0;
};

// A batch could not be read on some rank. All ranks throw it at the same point, and their engines stay usable.
struct UnreadableBatch : SharedFailure {
  using SharedFailure::SharedFailure;
};

// A model in training: its weights and optimizer state, wherever the plan put them.
// Every rank makes the same calls on its own engine, in the same order.
class Engine {
 public:
  // Writes the ids of `count` sequences of the whole batch, from the `first`. `first_visible` starts as zeros.
  // An Error that it throws comes back as an UnreadableBatch.
  using BatchSource =
      std::function<void(int64_t first, int64_t count, int32_t* tokens, int32_t* targets, int32_t* first_visible)>;

  Engine(const Job& job, Plan plan, Device& device);

  const Plan& plan() const { return plan_; }

  ModelState state() { return {plan_, executor_, job_.world}; }

  // If the result is not finite, the weights have not changed, and until recover() no later step is finite or
  // changes them.
  StepResult step(int64_t step, double lr, const BatchSource& source);
  // The same in three parts, which may overlap those of the next step as the executor's do.
  void load(int64_t step, double lr, const BatchSource& source);
  void start();
  StepResult collect();
  bool is_loaded() const { return loaded_.has_value(); }
  bool is_running() const { return !started_.empty(); }
  // After a step that is not finite: drops the steps that were started or loaded behind it, and lets new ones count.
  void recover();
  // Whether it pays to start the next step before this one is collected. It is the same on all ranks.
  bool can_run_ahead() const { return executor_.is_captured_whole(); }

  // Any number of sequences, a batch at a time. The job's purpose must include it. It changes no bit of the training.
  SummedLoss evaluate(int64_t sequences, const BatchSource& source);
  void time_stalls() {
    wants_graphs_ = false;
    executor_.time_stalls();
  }
  const StepTimes& time_ops() {
    wants_graphs_ = false;
    return executor_.time_ops();
  }
  void finish() { executor_.finish(); }

 private:
  // What the sums of a batch are divided by.
  struct Divisors {
    double targets, sequences;
  };

  int64_t feed(std::byte* batch, const BatchLayout& layout, int64_t first, int64_t count, const BatchSource& source);
  Divisors feed_sweep(std::byte* batch, const BatchLayout& layout, int64_t count, StepScalars scalars,
                      const BatchSource& source);
  void throw_if_any_source_failed();

  const Job& job_;
  Plan plan_;
  Executor executor_;
  bool wants_graphs_;  // and has not yet tried
  bool has_stepped_ = false;
  // Of the sweep that is reported: in the step that is loaded, and in those that have started.
  std::optional<Divisors> loaded_;
  std::deque<Divisors> started_;
  std::string source_failure_;  // on this rank, which the others have yet to hear of
};

}  // namespace snug
