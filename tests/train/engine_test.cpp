// What a step does with batches and weights that no config can produce.
#include "train/engine.hpp"

#include <cmath>

#include "optim/optimizers.hpp"
#include "plan/planner.hpp"
#include "runtime/cpu_device.hpp"
#include "tests/support/config_with.hpp"
#include "tests/support/cuda_for_tests.hpp"
#include "tests/support/training.hpp"
#include "tests/train/state_values.hpp"
#include "weights/starting_weights.hpp"

namespace snug::test {
namespace {

constexpr int64_t kLength = 65;

class EngineTest : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam()) {
      SNUG_NEEDS_CUDA();
    }
  }

  std::unique_ptr<Engine> start(int64_t micro_batch, const std::optional<WeightSource>& weights = {}) {
    Device& device = GetParam() ? *cuda_for_tests().device : *cpu_;
    auto engine = std::make_unique<Engine>(job_, make_plan(job_.request(device.info().target), {micro_batch}), device);
    engine->state().set_weights(weights ? *weights : starting_weights(job_).source);
    return engine;
  }

  // Sequence s has targets on its first counts[s] tokens.
  static Batch batch(const std::vector<int64_t>& counts) {
    Batch made;
    for (int64_t at = 0; at < std::ssize(counts) * kLength; ++at) {
      const auto token = static_cast<int32_t>('a' + (at / kLength + at % kLength * 7) % 26);
      made[kTokens].push_back(token);
      made[kTargets].push_back(at % kLength < counts[at / kLength] ? token + 1 : kNoTarget);
      made[kFirstVisible].push_back(0);
    }
    return made;
  }

  World world_;
  Job job_{config_with(kFixture / "run.toml", {"optimizer.weight_decay=0", "optimizer.clip=0", "debug.gradients=true"}),
           world_};
  std::unique_ptr<Device> cpu_ = open_cpu(1);
};

TEST_P(EngineTest, TheLossIsTheMeanOverAllTargetsOfTheBatch) {
  const double first = take_step(*start(1), 1, 0, batch({60, 0, 0})).loss;
  const double last = take_step(*start(1), 1, 0, batch({0, 0, 5})).loss;
  ASSERT_GT(std::abs(first - last), 0.1);

  const StepResult whole = take_step(*start(3), 1, 0, batch({60, 0, 5}));
  const StepResult accumulated = take_step(*start(1), 1, 0, batch({60, 0, 5}));
  EXPECT_NEAR(accumulated.loss, (60 * first + 5 * last) / 65, 1e-5);
  // cuBLASLt may sum another shape in another order, and so round to bf16 differently.
  EXPECT_NEAR(accumulated.grad_norm / whole.grad_norm, 1, GetParam() ? 0x1p-8 : 1e-5);
}

TEST_P(EngineTest, AnEvaluationPadsAShortBatch) {
  job_.purpose = Purpose::train_and_evaluate;
  const auto engine = start(2);
  const double first = take_step(*engine, 1, 0, batch({60, 0, 0})).loss;
  const double second = take_step(*engine, 1, 0, batch({0, 5, 0})).loss;
  const SummedLoss sum = engine->evaluate(batch({60, 5}));
  EXPECT_EQ(sum.terms, 65);
  EXPECT_NEAR(sum.loss / (60 * first + 5 * second), 1, GetParam() ? 0x1p-8 : 1e-6);
  const Batch empty = {{kTokens, {}}, {kTargets, {}}, {kFirstVisible, {}}};
  EXPECT_EQ(engine->evaluate(empty).loss, 0);
  EXPECT_THROW(engine->evaluate(batch({1, 1, 1, 1})), Error);
}

TEST_P(EngineTest, PackedRowsGiveTheLossAndGradientsOfRowsRunApart) {
  const std::vector<int64_t> lengths = {23, 2, 40};
  const auto apart = start(3);
  const double loss = take_step(*apart, 1, 0, batch(lengths)).loss;

  // The last sequence holds them all, and the others have no targets.
  const Batch rows = batch(lengths);
  Batch pack = batch({0, 0, 0});
  int32_t at = 0;
  for (int64_t row = 0; row < 3; at += static_cast<int32_t>(lengths[row++])) {
    for (const char* name : {kTokens, kTargets})
      std::copy_n(&rows.at(name)[row * kLength], lengths[row], &pack[name][2 * kLength + at]);
    std::fill_n(&pack[kFirstVisible][2 * kLength + at], lengths[row], at);
  }
  job_.packed = true;
  job_.purpose = Purpose::train_and_evaluate;
  const std::vector<float> gradients = gradients_of(*apart);
  const auto packed = start(1);
  const double rounding = GetParam() ? 0x1p-8 : 1e-6;
  EXPECT_NEAR(packed->evaluate(pack).loss / kLength / loss, 1, rounding);
  EXPECT_NEAR(take_step(*packed, 1, 0, pack).loss / loss, 1, rounding);
  EXPECT_LE(relative_error(gradients_of(*packed), gradients), GetParam() ? 0x1p-5 : 1e-5);
}

TEST_P(EngineTest, AStepThatIsNotFiniteLeavesTheWeights) {
  const auto engine = start(3, [&](const Parameter& parameter, int64_t first, std::span<float> values) {
    initial_values(parameter, 1, first, values);
    if (parameter.name == "transformer.ln_f.weight") std::fill(values.begin(), values.end(), 3e38f);
  });
  const std::vector<float> before = weights_of(*engine);
  EXPECT_FALSE(take_step(*engine, 1, 1e-3, batch({65, 65, 65})).is_finite());
  EXPECT_TRUE(weights_of(*engine) == before);
}

TEST_P(EngineTest, StepsThatOverlapGiveTheSameBits) {
  const auto one_by_one = start(2);
  const auto overlapping = start(2);
  std::vector<double> expected, losses;
  for (int64_t step = 1; step <= 4; ++step) {
    expected.push_back(take_step(*one_by_one, step, 1e-3 * step, batch({step, 9, 9})).loss);
    overlapping->load(step, 1e-3 * step, {batch({step, 9, 9})});
    overlapping->start();
    if (step > 1) losses.push_back(overlapping->collect().loss);
  }
  losses.push_back(overlapping->collect().loss);
  EXPECT_EQ(overlapping->can_run_ahead(), GetParam());
  EXPECT_EQ(losses, expected);
  EXPECT_TRUE(weights_of(*overlapping) == weights_of(*one_by_one));
}

// A batch without targets is finite however large the logits are, and its step would decay the weights.
TEST_P(EngineTest, AStepBehindOneThatIsNotFiniteLeavesTheWeights) {
  job_.config.optimizer.weight_decay = 0.1;
  job_.optimizer = make_optimizer(job_.config.optimizer, 1);
  const auto engine = start(3, [&](const Parameter& parameter, int64_t first, std::span<float> values) {
    initial_values(parameter, 1, first, values);
    if (parameter.name == "transformer.ln_f.weight") std::fill(values.begin(), values.end(), 1e25f);
  });
  ASSERT_TRUE(take_step(*engine, 1, 1e-3, batch({0, 0, 0})).is_finite());
  const std::vector<float> before = weights_of(*engine);
  for (const int64_t targets : {65, 0}) {
    engine->load(2, 1e-3, {batch({targets, 0, 0})});
    engine->start();
  }
  EXPECT_FALSE(engine->collect().is_finite());
  EXPECT_FALSE(engine->collect().is_finite());
  EXPECT_TRUE(weights_of(*engine) == before);
}

TEST_P(EngineTest, TheWeightsComeBackFromAnAscentExactly) {
  job_.purpose = Purpose::train_and_evaluate;
  job_.config.optimizer.sam_rho = 2;
  // With the second gain, the loss is finite and the squares of its gradient are not.
  for (const float gain : {1.0f, 1e25f}) {
    const auto engine = start(2, [&](const Parameter& parameter, int64_t first, std::span<float> values) {
      initial_values(parameter, 1, first, values);
      const float factor = parameter.name == "transformer.ln_f.weight"  ? gain
                           : parameter.name == "transformer.wte.weight" ? 1 / gain
                                                                        : 1;
      for (float& value : values) value *= factor;
    });
    const std::vector<float> weights = weights_of(*engine);
    const double loss = engine->evaluate(batch({9, 9, 9})).loss;
    const StepResult result = take_step(*engine, 1, gain == 1 ? 0 : 1e-3, batch({9, 9, 9}));
    EXPECT_EQ(result.loss, loss / 27);
    EXPECT_EQ(std::isnan(result.grad_norm), gain != 1);
    EXPECT_TRUE(weights_of(*engine) == weights);
    EXPECT_EQ(engine->evaluate(batch({9, 9, 9})).loss, loss);
  }
}

// A gain of 1.0 cannot move by less than 2^-8 in bf16.
TEST_P(EngineTest, TinyUpdatesAddUp) {
  const auto engine = start(3, random_weights(job_).source);
  for (int step = 1; step <= 3; ++step) take_step(*engine, step, 1e-5, batch({65, 65, 65}));
  const std::vector<float> weights = weights_of(*engine);
  const float last_gain = weights[weights.size() - 1 - job_.model->sizes().width];
  EXPECT_NEAR(std::abs(last_gain - 1), 3e-5, 3e-6);
}

INSTANTIATE_TEST_SUITE_P(, EngineTest, ::testing::Bool(), [](const auto& row) { return row.param ? "Cuda" : "Cpu"; });

}  // namespace
}  // namespace snug::test
