#pragma once

#include <deque>
#include <optional>

#include "generation/generator.hpp"
#include "job/job.hpp"
#include "train/expert_metrics.hpp"
#include "weights/model_state.hpp"

namespace snug {

// A rank's share of a step's sequences, and under SAM its share of those that take the ascent.
struct StepBatch {
  Batch main, ascent;
};

// DPO's metrics: means over pairs, or sums where that is said.
struct Rewards {
  double accuracy = 0;  // whether the chosen reply has the higher reward
  double margin = 0;    // by how much

  Rewards operator/(double pairs) const { return {accuracy / pairs, margin / pairs}; }
};

// Under SAM, all but the gradient norm come from the ascent pass, and so cover only that pass's part of the batch.
struct StepResult {
  double loss;       // the mean over the whole batch, before the update
  double grad_norm;  // before clipping
  std::optional<ExpertMetrics> experts;
  std::optional<Rewards> rewards;

  bool is_finite() const;
};

// A sum of losses over all ranks, and how many were summed.
struct SummedLoss {
  double loss = 0;
  int64_t terms = 0;
  std::optional<Rewards> rewards;  // summed too
};

// A model in training: its weights and optimizer state, wherever the plan put them.
// Every rank makes the same calls on its own engine, in the same order.
class Engine {
 public:
  Engine(const Job& job, Plan plan, Device& device);

  const Plan& plan() const { return plan_; }

  ModelState state() { return {plan_, executor_, job_.world}; }

  // A step is load(), start() and collect(). As in the executor, the next step's calls may begin before collect(). If a
  // step is not finite, the weights have not changed, and until recover() no later step is finite or changes them.
  void load(int64_t step, double lr, const StepBatch& batch);
  void start();
  StepResult collect();
  bool is_loaded() const { return loaded_.has_value(); }
  bool is_running() const { return !started_.empty(); }
  // After a step that is not finite: drops the steps that were started or loaded after it, and allows updates again.
  void recover();
  // For a result that is not finite: throws UnreadableBatch on all ranks if frozen weights could not be read.
  void require_readable_weights();
  // Whether it pays to start the next step before this one is collected. It is the same on all ranks.
  bool can_run_ahead() const { return executor_.is_captured_whole(); }

  // Takes this rank's share of a batch. The job's purpose must include evaluation. It changes no bit of the training.
  SummedLoss evaluate(const Batch& batch);
  // For a job that generates. It changes no bit of the training either, and is of use only until the next step.
  Generator generator() {
    loaded_.reset();
    return {job_, plan_, executor_};
  }
  // One of the objective's metrics, summed over the ranks, from the latest evaluation or collected step.
  std::span<const double> metric(const char* name) const { return executor_.metric(plan_.named.at(name)); }
  void time_stalls() {
    wants_graphs_ = false;
    executor_.time_stalls();
  }
  std::optional<double> stalled_seconds() const { return executor_.stalled_seconds(); }
  const InstructionTimes& time_ops() {
    wants_graphs_ = false;
    return executor_.time_ops();
  }
  void finish() { executor_.finish(); }

 private:
  // What the sums of a batch are divided by.
  struct Divisors {
    double terms, sequences;
  };

  Divisors load_pass(const BatchLayout& layout, const Batch& batch, StepScalars scalars);
  std::optional<Rewards> summed_rewards() const;

  const Job& job_;
  Plan plan_;
  Executor executor_;
  bool wants_graphs_;  // CUDA graphs are on, and capture has not been tried yet
  bool has_stepped_ = false;
  // The divisors of the pass whose loss is reported: for the loaded step, and for each step that has started.
  std::optional<Divisors> loaded_;
  std::deque<Divisors> started_;
};

}  // namespace snug
