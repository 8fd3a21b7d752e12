#pragma once

#include <optional>

#include "train/engine.hpp"

namespace snug {

struct StepMetrics {
  int64_t step;
  StepResult result;
  double lr;
  double tokens_per_s;
  std::optional<double> val_loss;          // after the update
  std::optional<double> initial_val_loss;  // before the first update
  std::optional<Rewards> val_rewards;
};

}  // namespace snug
