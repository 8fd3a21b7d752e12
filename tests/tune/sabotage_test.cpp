// snug on simulated cards whose kernels are wrong, crash or hang.
#include <gmock/gmock.h>

#include "base/json.hpp"
#include "tests/support/dice.hpp"
#include "tests/support/launchers.hpp"

namespace snug::test {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kTrying = "checking and timing the kernels";
constexpr const char* kAllOnSm80 = "attention on sm80, attention_backward on sm80, vocab_statistics on sm80";
constexpr const char* kAllOnSm90 = "attention on sm90, attention_backward on sm90, vocab_statistics on sm90\n";
const Words kOneStep = {"train.steps=1"};
const Words kTwoSteps = {"optimizer.schedule=constant", "train.steps=2"};

// A kernel is tried once at a reduced shape, and then twice at each real one.
const std::string kAttention = "attention_forward_sm90", kVocab = "vocab_project_sm90";
constexpr int kAtFirstRealShape = 2, kAtSecondRealShape = 4;

Words failing(const std::string& kernel, const char* how, int launch = kAtFirstRealShape) {
  return {"--fail", kernel + ":" + std::to_string(launch) + "=" + how};
}

Words preloading(const std::string& library) {
  return {"sh", "-c", R"(LD_LIBRARY_PATH="$0:$LD_LIBRARY_PATH" LD_PRELOAD=")" + library + R"( $LD_PRELOAD" exec "$@")",
          built("tests")};
}

void resume(Training& run, const Words& settings, const Words& launcher) {
  run.outcome =
      run_snug(Words{"train", kShortRun} + set(settings + Words{"output.dir=" + run.path("").string()}), launcher);
}

struct Sabotage : ::testing::Test {
  void SetUp() override { SNUG_NEEDS_SIMULATOR(); }

  // Each test starts with no results.
  Words card(const Words& options) const {
    return Words{"env", "SNUG_CACHE=" + cache.path().string()} + simulator(options);
  }
  Words h100(const Words& options = {}) const { return card(Words{"--gpu", "h100"} + options); }

  TempFolder cache;
};

TEST_F(Sabotage, HopperKernelsThatAreWrongCrashOrHangGiveWayAndTheRunIsRight) {
  const Training run({"debug.gradients=true", "kernels.tune_timeout_s=8"},
                     h100({"--hang", "attention_forward_sm90", "--crash", "attention_backward_main_sm90", "--spoil",
                           "vocab_project_sm90"}));
  EXPECT_TRUE(ended(run.outcome, 0, {kAllOnSm80}));
  for (const char* warning :
       {"warning: the sm90 kernel of attention [(][^\n]*[)] hung[^\n]*the next run tries it again",
        "warning: the sm90 kernel of attention_backward [(][^\n]*[)] crashed",
        "warning: the sm90 kernel of vocab_statistics [(][^\n]*[)] is wrong"}) {
    EXPECT_THAT(run.outcome.err, ::testing::ContainsRegex(warning));
  }
  expect_pytorch_in_bf16(run);
}

TEST_F(Sabotage, ASoundH100TakesTheHopperKernelsAndTriesThemOnce) {
  const Training first(kOneStep, h100(), kShortRun);
  ASSERT_TRUE(ended(first.outcome, 0, {kTrying, kAllOnSm90}));
  EXPECT_THAT(first.outcome.err, Not(HasSubstr("passed over")));
  const Training second(kOneStep, h100(), kShortRun);
  EXPECT_THAT(second.outcome.err, Not(HasSubstr(kTrying)));
  EXPECT_TRUE(same_bits(first, second));
}

TEST_F(Sabotage, TheFastestVariantsRunAndAreRight) {
  const Training run({"debug.gradients=true"}, card({}) + preloading("libracing_clock.so"));
  EXPECT_TRUE(ended(run.outcome, 0, {"vocab_statistics on library/4"}));
  EXPECT_THAT(run.outcome.err, Not(HasSubstr("warning")));
  expect_pytorch_in_bf16(run);
}

TEST_F(Sabotage, AResumeKeepsTheChoiceOnACardThatCouldDoBetter) {
  if (!runs_in_full()) GTEST_SKIP() << "it needs SNUG_FULL_TESTS";
  const Words spoiled = h100({"--spoil", "_sm90"});
  const Training unbroken(kTwoSteps, spoiled, kShortRun);
  for (const char* tune : {"kernels.tune=true", "kernels.tune=false"}) {
    Training resumed(kTwoSteps + kOneStep, spoiled, kShortRun);
    resume(resumed, kTwoSteps + Words{tune}, h100());
    EXPECT_TRUE(ended(resumed.outcome, 0, {"resuming", kAllOnSm80})) << tune;
    EXPECT_TRUE(same_bits(unbroken, resumed)) << tune;
  }
}

TEST_F(Sabotage, AResumeWithoutTuningWarnsOfAKernelThatItCannotKeep) {
  Training run(kTwoSteps + kOneStep + Words{"kernels.vocab=library", "kernels.tune=false"}, card({}), kShortRun);
  resume(run, kTwoSteps + Words{"kernels.tune=false"}, card({}));
  EXPECT_TRUE(ended(run.outcome, 0, {"the checkpoint ran vocab_statistics on library and this runs it on sm80"}));
}

TEST_F(Sabotage, ACrashIsBelievedOnlyWhenItComesTwice) {
  const Words crashing_vocab = failing(kVocab, "sticky");
  EXPECT_TRUE(ended(Training(kOneStep, h100(failing(kAttention, "sticky") + crashing_vocab), kShortRun).outcome, 0,
                    {"the next run tries it again", "attention on sm80", "vocab_statistics on sm90/1"}));
  const Training second(kOneStep, h100(crashing_vocab), kShortRun), third(kOneStep, h100(), kShortRun);
  for (const Training* run : {&second, &third})
    EXPECT_TRUE(ended(run->outcome, 0, {"Please report", "attention on sm90", "vocab_statistics on sm90/1"}));
  EXPECT_THAT(third.outcome.err, Not(HasSubstr(kTrying)));
}

TEST_F(Sabotage, AKillOrALackOfMemoryIsNeverHeldAgainstAKernel) {
  if (!runs_in_full()) GTEST_SKIP() << "it needs SNUG_FULL_TESTS";
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_TRUE(
        ended(Training(kOneStep, h100(failing(kAttention, "kill") + failing(kVocab, "error")), kShortRun).outcome, 0,
              {"not all kernels were checked", "Killed", "cudaErrorMemoryAllocation"}));
  }
  EXPECT_TRUE(ended(Training(kOneStep, h100(), kShortRun).outcome, 0, {kAllOnSm90}));
}

TEST_F(Sabotage, AKernelThatFailsOnlyOnTheShorterLastMicroBatchGivesWay) {
  if (!runs_in_full()) GTEST_SKIP() << "it needs SNUG_FULL_TESTS";
  const Words crashes =
      failing(kAttention, "sticky", kAtSecondRealShape) + failing(kVocab, "sticky", kAtSecondRealShape);
  EXPECT_TRUE(ended(Training(kOneStep + Words{"train.micro_batch=4"}, h100(crashes), kShortRun).outcome, 0,
                    {"crashed", "attention on sm80", "vocab_statistics on sm90/1"}));
}

TEST_F(Sabotage, TheFirstRankDecidesAndItsTrialsAreNoStall) {
  // The second rank would go wrong on the kernel that only the first has tried.
  const Words hangs_on_first = after_shell("[ $rank != 0 ] || export GPUSIM_HANG=vocab_project");
  const Words spoiled_on_second = after_shell("[ $rank != 1 ] || export GPUSIM_SPOIL=vocab_project");
  const Training run(kOneStep + Words{"kernels.tune_timeout_s=5", "parallel.timeout_s=4"},
                     mpirun(2) + hangs_on_first + spoiled_on_second + card({}), kShortRun);
  EXPECT_TRUE(ended(run.outcome, 0, {"hung", "vocab_statistics on library"}));
  EXPECT_TRUE(same_bits(
      run, Training(kOneStep + Words{"kernels.vocab=library", "kernels.tune=false"}, mpirun(2) + card({}), kShortRun)));
}

TEST_F(Sabotage, AKernelWithNoAlternativeStopsTheRunBeforeItWrites) {
  const Training run({}, card({"--spoil", "adamw"}), kShortRun);
  EXPECT_TRUE(ended(run.outcome, 4, {"no kernel for adamw works", "off the CPU's"}));
  EXPECT_FALSE(fs::exists(run.path("metrics.jsonl")));
  EXPECT_TRUE(ended(Training({"kernels.vocab=fused"}, card({"--crash", "vocab_project"}), kShortRun).outcome, 4,
                    {"no kernel for vocab_statistics works", "crashed"}));
}

TEST_F(Sabotage, WithoutTuningNothingIsChecked) {
  const Training run(kOneStep + Words{"kernels.tune=false"}, card({"--crash", "vocab_project"}), kShortRun);
  EXPECT_TRUE(ended(run.outcome, 4, {kAllOnSm80}));
  EXPECT_THAT(run.outcome.err, Not(HasSubstr(kTrying)));
  EXPECT_TRUE(
      ended(Training({"kernels.attention=library"}, card({}), kShortRun).outcome, 2, {"kernels.attention", "cuDNN"}));
}

TEST_F(Sabotage, ADamagedOrUnwritableCacheCostsOnlyTime) {
  ASSERT_TRUE(ended(Training(kOneStep, card({}), kShortRun).outcome, 0));
  const fs::path file = fs::directory_iterator(cache / "kernels")->path();
  std::string text = content_of(file);
  text.replace(text.find("\"outcome\":0"), 11, "\"outcome\":1");
  cache.write(file, text);
  EXPECT_TRUE(ended(Training(kOneStep, card({}), kShortRun).outcome, 0, {kTrying}));
  fs::remove_all(cache / "kernels");
  cache.write("kernels", "no folder");
  EXPECT_TRUE(ended(Training(kOneStep, card({}), kShortRun).outcome, 0, {kTrying, "were not saved"}));
}

TEST_F(Sabotage, TheKernelsOfNf4AndOfTheCompactStateAreChecked) {
  const Words job = set({"model.from=tests/fixtures/nf4/llama/model", "model.lora_rank=2", "optimizer.state=compact"});
  const auto outcomes = [&](const Words& options, int status) {
    fs::remove_all(cache / "kernels");
    const Outcome outcome = run_snug(Words{"doctor", kShortRun, "--json"} + job, card(options));
    EXPECT_TRUE(ended(outcome, status));
    const Json report = Json::parse(outcome.out);
    std::map<std::string, std::string> by_op;
    for (const Json& row : report.at("kernels")) by_op[row.at("op")] = row.at("variants").at(0).at("outcome");
    return by_op;
  };
  auto sound = outcomes({}, 0), spoiled = outcomes({"--spoil", "dequantize|compact_adamw|round_gradient"}, 4);
  for (const char* op : {"dequantize", "compact_adamw", "round_gradient"}) {
    EXPECT_EQ(sound[op], "passed") << op;
    EXPECT_EQ(spoiled[op], "wrong") << op;
  }
}

TEST_F(Sabotage, TheDoctorShowsTheTable) {
  const Outcome outcome = run_snug({"doctor", kShortRun, "--json"}, card({"--spoil", "vocab_project|embedding|gelu"}));
  ASSERT_TRUE(ended(outcome, 4, {"no kernel for embedding works"}));
  std::map<std::string, Json> rows;
  const Json report = Json::parse(outcome.out);
  for (const Json& row : report.at("kernels")) rows[row.at("op")] = row;
  EXPECT_EQ(rows["vocab_statistics"]["chosen"], "library");
  EXPECT_EQ(rows["vocab_statistics"]["variants"][0]["outcome"], "wrong");
  EXPECT_EQ(rows["embedding"]["chosen"], Json());
  EXPECT_EQ(rows["matmul_gelu"]["variants"][0]["outcome"], "passed");
  EXPECT_EQ(rows["matmul_gelu"]["variants"].back()["outcome"], "wrong");
  EXPECT_EQ(rows["norm_backward"]["chosen"], "sm80");
  EXPECT_EQ(rows["attention"]["variants"][0].at("ms"), Json());
}

}  // namespace
}  // namespace snug::test
