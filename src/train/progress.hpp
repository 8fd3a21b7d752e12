#pragma once

#include <optional>

#include "base/stopwatch.hpp"
#include "train/step_metrics.hpp"

namespace snug {

// The line with loss, speed and time left: redrawn often on a terminal, and added now and then to a log.
class Progress {
 public:
  // `first_step` is the first step that this process takes: 1, or the one after a checkpoint's.
  Progress(int64_t steps, int64_t first_step) : steps_(steps), first_step_(first_step) {}
  Progress(Progress&&) = delete;
  ~Progress();

  void show(const StepMetrics& metrics, double step_seconds);

 private:
  int64_t steps_, first_step_;
  double usual_seconds_ = 0;                       // of a step, smoothed
  std::optional<double> val_loss_, val_accuracy_;  // the latest
  Stopwatch since_shown_;
};

}  // namespace snug
