// The first three sequences of the fixture are the batch of PyTorch's first step.
#include <cmath>

#include "base/json.hpp"
#include "tests/support/launchers.hpp"

namespace snug::test {
namespace {

constexpr int kTokens = 3 * 65;
constexpr double kFp32 = 1e-6;
constexpr double kBf16 = 0x1p-8;

const std::string kHeldOut = "data.val=" + std::filesystem::absolute(kFixture / "tokens.bin").string();

Outcome eval(const Words& settings, const Words& launcher = {}, const Words& flags = {"--json"}) {
  const Words base = {kHeldOut, "train.eval_tokens=200", "train.device=cpu"};
  return run_snug(Words{"eval", kFixture / "run.toml"} + set(base + settings) + flags, launcher);
}

void expect_pytorch(const Words& settings, const Words& launcher, double error) {
  SCOPED_TRACE(::testing::PrintToString(settings));
  const Outcome outcome = eval(Words{"debug.poison=true"} + settings, launcher);
  ASSERT_TRUE(ended(outcome, 0));
  const Json result = Json::parse(outcome.out);
  const double loss = Json::parse(content_of(kFixture / "expected.json"))["steps"][0]["loss"];
  EXPECT_NEAR(result["loss"].get<double>() / loss, 1, error);
  EXPECT_NEAR(std::log(result["perplexity"].get<double>()) / loss, 1, error);
  EXPECT_EQ(result["tokens"], kTokens);
}

TEST(Eval, GivesPyTorchsLossOnTheCpu) {
  expect_pytorch({}, {}, kFp32);
  expect_pytorch({"memory.offload=optimizer", "train.batch_size=2"}, {}, kFp32);
  expect_pytorch({"memory.offload=all", "memory.recompute=all", "train.micro_batch=2"}, {}, kFp32);
}

TEST(Eval, GivesPyTorchsLossOnTwoRanks) {
  expect_pytorch({"parallel.shard=none", "train.batch_size=1"}, mpirun(2), kFp32);
  expect_pytorch({"parallel.shard=optimizer", "parallel.vocab=true", "memory.offload=all"}, mpirun(2), kFp32);
  expect_pytorch({"parallel.shard=all", "train.micro_batch=1"}, mpirun(2), kFp32);
}

TEST(Eval, GivesPyTorchsLossOnTheSimulator) {
  SNUG_NEEDS_SIMULATOR();
  expect_pytorch({"train.device=cuda"}, simulator(), kBf16);
  expect_pytorch({"train.device=cuda", "memory.offload=all", "kernels.vocab=library"}, simulator(), kBf16);
  expect_pytorch({"train.device=cuda", "parallel.shard=all", "parallel.vocab=true"}, mpirun(2) + simulator(), kBf16);
}

TEST(Eval, TakesAtLeastOneSequenceAndWritesNoFolder) {
  const TempFolder folder;
  const Outcome outcome = eval({"train.eval_tokens=1", "output.dir=" + (folder / "run").string()}, {}, {});
  ASSERT_TRUE(ended(outcome, 0, {"train.eval_tokens", "only the first 1 of"}));
  EXPECT_TRUE(outcome.out.starts_with("loss ")) << outcome.out;
  EXPECT_TRUE(outcome.out.ends_with("tokens      65\n")) << outcome.out;
  EXPECT_FALSE(std::filesystem::exists(folder / "run"));
}

TEST(Eval, TakesSizesBesideTheModelOnlyIfTheyAreItsOwn) {
  const Words sizes = {"model.layers=2", "model.width=48", "model.heads=2", "model.vocab=257", "model.context=80"};
  expect_pytorch(sizes, {}, kFp32);
  for (const std::string& size : sizes) {
    const std::string wrong = size + "0", actual = size.substr(size.find('=') + 1);
    EXPECT_TRUE(ended(eval({wrong}), 2, {wrong, "has " + actual + " ("}));
  }
}

TEST(Eval, NeedsHeldOutData) { EXPECT_TRUE(ended(run_snug({"eval", kFixture / "run.toml"}), 2, {"data.val"})); }

}  // namespace
}  // namespace snug::test
