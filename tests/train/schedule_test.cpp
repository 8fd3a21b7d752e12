#include "optim/schedule.hpp"

#include <gmock/gmock.h>

namespace snug::test {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

void expect_rates(ScheduleName schedule, int64_t warmup, double floor, const std::vector<double>& expected,
                  OptimizerConfig config = Config().optimizer) {
  config.lr = 1;
  config.schedule = schedule;
  config.warmup_steps = warmup;
  config.final_lr_fraction = floor;
  std::vector<double> rates;
  for (int64_t step = 1; step <= std::ssize(expected); ++step) {
    rates.push_back(learning_rate(config, step, std::ssize(expected)));
  }
  EXPECT_THAT(rates, Pointwise(DoubleNear(1e-3), expected));
}

TEST(Schedule, FollowsTransformers) {
  expect_rates(ScheduleName::cosine, 2, 0, {0, 0.5, 1, 0.854, 0.5, 0.146});
  expect_rates(ScheduleName::linear, 2, 0, {0, 0.5, 1, 0.75, 0.5, 0.25});
  expect_rates(ScheduleName::constant, 2, 0, {0, 0.5, 1, 1});
  expect_rates(ScheduleName::linear, 0, 0.2, {1, 0.8, 0.6, 0.4});
}

// The rates are those of get_wsd_schedule with its default types of warm-up and decay.
TEST(Schedule, WsdFollowsTransformers) {
  expect_rates(ScheduleName::wsd, 2, 0, {0, 0.5, 1, 1, 1, 1, 1, 1, 1, 0.75, 0.25});
  OptimizerConfig config = Config().optimizer;
  config.decay_fraction = 0.5;
  expect_rates(ScheduleName::wsd, 2, 0.2, {0.2, 0.6, 1, 1, 1, 0.883, 0.6, 0.317}, config);
  config.decay_fraction = 0;
  expect_rates(ScheduleName::wsd, 0, 0, {1, 1, 1}, config);
}

TEST(Schedule, AWarmupFractionIsRoundedUp) {
  OptimizerConfig config = Config().optimizer;
  config.warmup_fraction = 0.2;
  expect_rates(ScheduleName::linear, 0, 0, {0, 0.5, 1, 0.75, 0.5, 0.25}, config);
}

}  // namespace
}  // namespace snug::test
