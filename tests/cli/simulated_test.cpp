// snug on machines that the simulator plays.
#include "tests/support/training.hpp"

namespace snug::test {
namespace {

struct Simulated : ::testing::Test {
  void SetUp() override {
    if (!has_simulator()) GTEST_SKIP() << "built without CUDA";
  }
};

TEST_F(Simulated, TrainsOnRealTextWithTheSameBitsInAnyOrder) {
  const Words settings = {"model.layers=2",     "model.width=64",      "model.heads=1", "data.seq_len=72",
                          "train.batch_size=3", "train.micro_batch=2", "train.steps=6", "optimizer.warmup_steps=0"};
  const auto train = [&](const Words& options) {
    return Training(settings, simulator(options), "tests/cli/small_gpt2.toml");
  };
  const Training first = train({"--seed", "1"});
  ASSERT_TRUE(ended(first.outcome, 0, {"device: gpusim", "bf16"}));
  EXPECT_LT(first.metrics().back().loss, first.metrics().front().loss - 0.5);
  EXPECT_TRUE(same_bits(first, train({"--seed", "2"})));
  EXPECT_TRUE(same_bits(first, train({"--seed", "3", "--gpu", "rtx3060"})));
}

TEST_F(Simulated, Gpt2AtFullSizePassesADryRun) {
  for (const char* card : {"a100", "rtx3060", "h100"}) {
    const Words command = {"bench", "configs/gpt2-124m.toml", "--steps", "1"};
    EXPECT_TRUE(ended(run_snug(command, simulator({"--gpu", card, "--dry"})), 0, {"124,439,808 parameters"})) << card;
  }
}

TEST_F(Simulated, WithoutACardItSaysSoOnceAndUsesTheCpu) {
  const Training on_cpu({"train.device=cpu"});
  for (const Words& machine : {Words{"--driver", "none"}, Words{"--gpu", "none"}}) {
    const Training run({}, simulator(machine));
    EXPECT_TRUE(same_bits(run, on_cpu));
    const std::string notice = "runs on the CPU";
    EXPECT_NE(run.outcome.err.find(notice), std::string::npos);
    EXPECT_EQ(run.outcome.err.find(notice), run.outcome.err.rfind(notice));
    EXPECT_TRUE(ended(Training({"train.device=cuda"}, simulator(machine)).outcome, 2, {"train.device=cuda"}));
  }
}

TEST_F(Simulated, ACardThatCannotBeUsedIsAnError) {
  EXPECT_TRUE(ended(Training({}, simulator({"--gpu", "t4"})).outcome, 2, {"too old", "sm_75", "train.device"}));
  EXPECT_TRUE(ended(Training({}, simulator({"--driver", "11.8"})).outcome, 2, {"driver is too old", "11.8"}));
  EXPECT_TRUE(ended(Training({"train.device=cpu"}, simulator({"--gpu", "t4"})).outcome, 0));
}

TEST_F(Simulated, RefusesHeadsThatTheKernelsCannotTake) {
  const Training run({"model.width=264", "model.heads=1", "train.steps=1"}, simulator(), "tests/cli/small_gpt2.toml");
  EXPECT_TRUE(ended(run.outcome, 2, {"264", "256"}));
}

TEST_F(Simulated, AModelThatDoesNotFitSaysSoBeforeItAllocates) {
  const Words command = {"bench", "configs/gpt2-124m.toml"};
  EXPECT_TRUE(ended(run_snug(command, simulator({"--memory", "64MiB", "--dry"})), 3));
}

}  // namespace
}  // namespace snug::test
