#pragma once

#include "config/config.hpp"

namespace snug {

// The length of the warm-up in a run of `steps`.
int64_t warmup_steps(const OptimizerConfig& config, int64_t steps);

// Refuses a `wsd` schedule whose decay would begin during the warm-up, since the rate would drop in one step.
void check_schedule(const Config& config, int64_t steps);

// The rate of `step` (from 1) in a run of `steps`, as `transformers` schedules it. A warm-up starts at 0, except that
// of `wsd`, which starts at the final rate.
double learning_rate(const OptimizerConfig& config, int64_t step, int64_t steps);

}  // namespace snug
