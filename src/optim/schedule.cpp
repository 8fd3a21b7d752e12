#include "optim/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.hpp"

namespace snug {
namespace {

int64_t part_of(int64_t steps, double fraction) {
  return static_cast<int64_t>(std::ceil(static_cast<double>(steps) * fraction));
}

}  // namespace

int64_t warmup_steps(const OptimizerConfig& config, int64_t steps) {
  return config.warmup_fraction ? part_of(steps, *config.warmup_fraction) : config.warmup_steps;
}

void check_schedule(const Config& config, int64_t steps) {
  const OptimizerConfig& optimizer = config.optimizer;
  if (optimizer.schedule != ScheduleName::wsd) return;
  const int64_t warmup = warmup_steps(optimizer, steps), decay = part_of(steps, optimizer.decay_fraction);
  // Fractions that fit may share a step once both are rounded up. That is the decay's first, which has the full rate.
  // A run that ends within its warmup_steps, as a short trial may, never comes to the decay.
  const bool overlaps = optimizer.warmup_fraction ? *optimizer.warmup_fraction + optimizer.decay_fraction > 1
                                                  : warmup < steps && warmup + decay > steps;
  if (!overlaps) return;
  bad_input("{}: the warm-up overlaps the decay ({}). They take {} and {} of the run's {} steps. Shorten one of them.",
            config.blame(optimizer.warmup_fraction ? "optimizer.warmup_fraction" : "optimizer.warmup_steps"),
            config.blame("optimizer.decay_fraction"), warmup, decay, steps);
}

double learning_rate(const OptimizerConfig& config, int64_t step, int64_t steps) {
  const auto done = static_cast<double>(step - 1);
  const auto warmup = static_cast<double>(warmup_steps(config, steps));
  const auto above_the_end = [&](double share) {
    return config.lr * (config.final_lr_fraction + (1 - config.final_lr_fraction) * share);
  };
  const bool is_wsd = config.schedule == ScheduleName::wsd;
  if (done < warmup) return is_wsd ? above_the_end(done / warmup) : config.lr * done / warmup;

  const double decay_start = is_wsd ? static_cast<double>(steps - part_of(steps, config.decay_fraction)) : warmup;
  if (config.schedule == ScheduleName::constant || done < decay_start) return config.lr;
  const double progress = (done - decay_start) / std::max(1.0, static_cast<double>(steps) - decay_start);
  return above_the_end(config.schedule == ScheduleName::linear ? 1 - progress
                                                               : 0.5 * (1 + std::cos(std::numbers::pi * progress)));
}

}  // namespace snug
