#include "train/progress.hpp"

#include <algorithm>
#include <cmath>

#include "base/log.hpp"
#include "base/units.hpp"

namespace snug {

Progress::~Progress() { log::keep_progress(); }

void Progress::show(const StepMetrics& metrics, double step_seconds) {
  // A moving average. The first step is slow, as it loads kernels and touches memory, so the second step replaces it.
  const double weight = std::max(0.05, 1.0 / static_cast<double>(std::max<int64_t>(1, metrics.step - first_step_)));
  usual_seconds_ += weight * (step_seconds - usual_seconds_);
  if (metrics.val_loss) val_loss_ = metrics.val_loss;
  if (metrics.val_rewards) val_accuracy_ = metrics.val_rewards->accuracy;

  const bool is_last = metrics.step == steps_;
  const bool is_due = since_shown_.seconds() >= log::progress_period();
  if (!is_due && !is_last && metrics.step != first_step_ && !metrics.val_loss) return;
  since_shown_.lap();

  log::ProgressLine line{.label = fmt::format("step {}/{}", metrics.step, steps_),
                         .fraction = static_cast<double>(metrics.step) / static_cast<double>(steps_),
                         .details = {{fmt::format("loss {:.4f}", metrics.result.loss), 4}}};
  if (val_loss_) line.details.push_back({fmt::format("val {:.4f}", *val_loss_), 3});
  if (val_accuracy_) line.details.push_back({fmt::format("val accuracy {:.1f}%", 100 * *val_accuracy_), 3});
  line.details.push_back({fmt::format("lr {:.2e}", metrics.lr), 0});
  line.details.push_back(
      {format_count(std::llround(metrics.tokens_per_s * step_seconds / usual_seconds_)) + " tokens/s", 1});
  line.details.push_back({format_duration(usual_seconds_ * static_cast<double>(steps_ - metrics.step)) + " left", 2});
  log::progress(line);
  if (is_last) log::keep_progress();
}

}  // namespace snug
