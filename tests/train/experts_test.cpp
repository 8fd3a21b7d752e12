// The balancing loss and the experts' load of a whole step, on batches with padding.
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "plan/planner.hpp"
#include "runtime/cpu_device.hpp"
#include "tests/support/config_with.hpp"
#include "tests/support/training.hpp"
#include "tests/train/state_values.hpp"
#include "train/engine.hpp"
#include "weights/starting_weights.hpp"

namespace snug::test {
namespace {

const std::filesystem::path kExpertsConfig = "tests/train/experts.toml";

class Experts : public ::testing::Test {
 protected:
  struct Taken {
    ExpertMetrics metrics;
    std::vector<float> gradients;
  };

  // Sequence s has targets on its first lengths[s] tokens.
  Taken take_step(const Policy& policy, const std::vector<int64_t>& lengths, bool zero_weights = false) {
    Engine engine(job_, make_plan(job_.request(cpu_->info().target), policy), *cpu_);
    if (!zero_weights) engine.state().set_weights(starting_weights(job_).source);
    const int64_t length = job_.config.data.seq_len;
    Batch batch;
    for (int64_t at = 0; at < std::ssize(lengths) * length; ++at) {
      const int32_t token = batch[kTokens].emplace_back((31 * (at / length) + 7 * (at % length)) % 256);
      batch[kTargets].push_back(at % length < lengths[at / length] ? token + 1 : kNoTarget);
      batch[kFirstVisible].push_back(0);
    }
    test::take_step(engine, 1, 0, batch);  // whose counts must not be left over
    return {test::take_step(engine, 2, 0, batch).experts.value(), gradients_of(engine)};
  }

  World world_;
  Job job_{config_with(kExpertsConfig, {}), world_};
  std::unique_ptr<Device> cpu_ = open_cpu(1);
};

TEST_F(Experts, AnIndifferentRouterSendsAllToTheFirstTwo) {
  const ExpertMetrics metrics = take_step({2}, {12, 0, 5, 1, 0}, true).metrics;
  EXPECT_NEAR(metrics.aux_loss, 2, 1e-6);
  EXPECT_EQ(metrics.load, (std::vector{0.5, 0.5, 0.0, 0.0, 0.0}));
  EXPECT_EQ(metrics.max_load, 2.5);
}

TEST_F(Experts, TheBalancingLossIsTheMeanOverTheSequencesWithATarget) {
  const Taken first = take_step({5}, {9, 0, 0, 0, 0});
  const Taken last = take_step({5}, {0, 0, 0, 0, 9});
  ASSERT_GT(std::abs(first.metrics.aux_loss - last.metrics.aux_loss), 1e-3);

  const Taken both = take_step({5}, {9, 0, 0, 0, 9});
  EXPECT_NEAR(both.metrics.aux_loss, (first.metrics.aux_loss + last.metrics.aux_loss) / 2, 1e-9);
  std::vector<float> mean(both.gradients.size());
  std::transform(first.gradients.begin(), first.gradients.end(), last.gradients.begin(), mean.begin(),
                 [](float a, float b) { return (a + b) / 2; });
  EXPECT_LE(relative_error(both.gradients, mean), 1e-6);
}

TEST_F(Experts, NoPolicyChangesTheBalance) {
  const std::vector<int64_t> lengths = {12, 3, 0, 0, 7};
  const Taken plain = take_step({5}, lengths);
  const std::vector recomputed(5, Recompute::all);
  const std::vector offloaded(8, Offload::all);
  for (const Policy& policy : {Policy{1}, Policy{2, std::vector(5, Recompute::cheap)}, Policy{2, recomputed, offloaded},
                               Policy{1, recomputed, offloaded, 3, std::vector(5, true), true}}) {
    const Taken taken = take_step(policy, lengths);
    EXPECT_NEAR(taken.metrics.aux_loss, plain.metrics.aux_loss, 1e-6);
    EXPECT_EQ(taken.metrics.load, plain.metrics.load);
    EXPECT_EQ(taken.metrics.max_load, plain.metrics.max_load);
    EXPECT_LE(relative_error(taken.gradients, plain.gradients), 1e-6);
  }
}

TEST(ExpertLoad, IsPooledOverTheLayersButItsLargestIsNot) {
  const ExpertMetrics metrics(0, std::vector<double>{2, 2, 4, 0, 7, 0, 0, 1}, 4);
  EXPECT_EQ(metrics.load, (std::vector{9 / 16.0, 2 / 16.0, 4 / 16.0, 1 / 16.0}));
  EXPECT_EQ(metrics.max_load, 3.5);
}

TEST(ExpertLoad, IsLogged) {
  const Training run({}, {}, kExpertsConfig);
  std::ifstream file(run.path("metrics.jsonl"));
  nlohmann::json line;
  file >> line;
  const auto load = line.at("expert_load").get<std::vector<double>>();
  ASSERT_EQ(load.size(), 5);
  EXPECT_NEAR(std::accumulate(load.begin(), load.end(), 0.0), 1, 1e-12);
  EXPECT_GT(line.at("max_expert_load").get<double>(), 5 * *std::max_element(load.begin(), load.end()));
  // A model that knows nothing yet: the router is close to even, and `loss` holds none of the balancing loss.
  EXPECT_NEAR(line.at("aux_loss").get<double>(), 2, 0.1);
  EXPECT_NEAR(line.at("loss").get<double>(), std::log(257), 0.1);
}

}  // namespace
}  // namespace snug::test
