// What real cards, drivers and libraries are known or suspected to refuse, or to get wrong.
#include <gmock/gmock.h>

#include "base/json.hpp"
#include "base/units.hpp"
#include "tests/support/launchers.hpp"

namespace snug::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

const Words kUntuned = {"train.steps=2", "kernels.tune=false"};
// With 16 sequences it takes several GiB, unless memory is short.
const Words kLargeBench = Words{"bench", "tests/faults/tiny.toml", "--steps", "1", "--json"} +
                          set({"model.layers=2", "model.width=512", "model.heads=8", "data.seq_len=1024",
                               "train.batch_size=128", "kernels.tune=false"});

struct Refusals : ::testing::Test {
  void SetUp() override { SNUG_NEEDS_SIMULATOR(); }

  Words card(const Words& options = {}) const {
    return Words{"env", "SNUG_CACHE=" + folder.path().string()} +
           simulator(options + Words{"--counts", folder / "counts"});
  }
  Json counts() const { return Json::parse(content_of(folder / "counts")); }

  TempFolder folder;
};

TEST_F(Refusals, ACapOnPinnedMemoryKeepsWhatPinsAndChangesNoBit) {
  const Words offloaded = kUntuned + Words{"memory.offload=all"};
  const Training free(offloaded, card(), kShortRun);
  const int64_t whole = counts().at("peak_pinned_bytes");
  ASSERT_GT(whole, 16 * kKiB);

  const Training in_pieces(offloaded, card({"--pinned-at-once", "4KiB"}), kShortRun);
  EXPECT_TRUE(same_bits(in_pieces, free));
  EXPECT_THAT(in_pieces.outcome.err, Not(HasSubstr("warning")));
  EXPECT_EQ(counts().at("peak_pinned_bytes"), whole);

  const Training capped(offloaded, card({"--pinned-memory", "16KiB"}), kShortRun);
  EXPECT_TRUE(same_bits(capped, free));
  EXPECT_THAT(capped.outcome.err, HasSubstr("could not pin"));
  EXPECT_THAT(capped.outcome.err, Not(HasSubstr("without CUDA graphs")));
  EXPECT_GE(counts().at("peak_pinned_bytes"), 8 * kKiB);
}

TEST_F(Refusals, RanksAndWholeGraphsNeedNoPinnedMemory) {
  const Words sharded = kUntuned + Words{"parallel.shard=all"};
  const Training run(sharded, mpirun(2) + card({"--pinned-memory", "1B"}), kShortRun);
  EXPECT_TRUE(same_bits(run, Training(sharded, mpirun(2) + card(), kShortRun)));
  EXPECT_THAT(run.outcome.err, Not(HasSubstr("without CUDA graphs")));
}

TEST_F(Refusals, MostOfALargeCapIsUsed) {
  // Its gradients and bf16 weights alone take 290 MiB of pinned memory.
  const Words deep = {"model.layers=16", "train.batch_size=2", "memory.offload=all", "memory.budget=200MiB"};
  const Outcome outcome = run_snug(kLargeBench + set(deep), card({"--dry", "--pinned-memory", "200MiB"}));
  EXPECT_TRUE(ended(outcome, 0, {"could not pin"}));
  EXPECT_GE(counts().at("peak_pinned_bytes"), 128 * kMiB);
}

TEST_F(Refusals, MemoryThatTheLibrariesOrTheDriverKeepLeadsToASmallerPlan) {
  const auto bench = [&](const Words& options) {
    return run_snug(kLargeBench, card(Words{"--dry", "--memory", "2GiB"} + options));
  };
  const Outcome plain = bench({});
  ASSERT_TRUE(ended(plain, 0));
  EXPECT_THAT(plain.err, Not(HasSubstr("planning again")));
  const int64_t beside_plan = 2 * kGiB - Json::parse(plain.out).at("device_bytes").get<int64_t>();
  // The first two run out. The last leaves next to nothing.
  for (const auto& [option, bytes] : {std::pair{"--library-memory", beside_plan + kMiB},
                                      {"--withheld-memory", beside_plan + kMiB},
                                      {"--library-memory", beside_plan - kMiB}}) {
    const Outcome outcome = bench({option, std::to_string(bytes)});
    ASSERT_TRUE(ended(outcome, 0, {"planning again"})) << option;
    EXPECT_LT(Json::parse(outcome.out).at("device_bytes").get<int64_t>() + bytes, 2 * kGiB - kMiB);
  }
  EXPECT_TRUE(ended(bench({"--withheld-memory", "2047MiB"}), 3));
}

TEST_F(Refusals, ARehearsalChangesNoBit) {
  for (const Subject& subject : {Subject{"gpt2", "", {"optimizer.name=adafactor", "optimizer.sam_rho=0.05"}},
                                 Subject{"qwen3_moe", "", {"debug.poison=true"}},
                                 Subject{"llama", "", {"model.lora_rank=4", "memory.offload=all"}}}) {
    const Words settings = kUntuned + subject.words() + Words{"train.steps=1"};
    const Training tight(settings, card({"--gpu", "h100", "--memory", "1GiB"}), kShortRun);
    const int64_t launches = counts().at("kernels").at("cublasLtMatmul").at("launches");
    EXPECT_TRUE(same_bits(tight, Training(settings, card({"--gpu", "h100"}), kShortRun))) << subject.name();
    EXPECT_GT(launches, counts().at("kernels").at("cublasLtMatmul").at("launches"));
  }
}

TEST_F(Refusals, AlgorithmsThatAllDropATailOfTheSumGiveWayToOneThatDoesNotSplitIt) {
  const Training run({"debug.gradients=true"}, card({"--drop-tail", "15"}));
  EXPECT_TRUE(ended(run.outcome, 0, {"ones gave", "passed over for library/4"}));
  expect_pytorch_in_bf16(run);
}

TEST_F(Refusals, OneMissingTermOfALongSumIsFound) {
  // The hidden state's gradient sums 1,024 terms into bf16, where 1,023 rounds to 1,024.
  const Training run({"train.steps=1", "model.vocab=1024"}, card({"--drop-tail", "1023"}), "tests/faults/tiny.toml");
  EXPECT_TRUE(ended(run.outcome, 0, {"kernel of vocab_gradients", "a sum of 64 ones gave 63"}));
}

TEST_F(Refusals, AnEpilogueThatIsCalledInvalidFallsBack) {
  const Training unsupported(kUntuned, card({"--no-epilogues"}), kShortRun);
  for (const char* where : {"--no-epilogues", "--refuse-epilogues"}) {
    EXPECT_TRUE(same_bits(Training(kUntuned, card({where, "--invalid-epilogues"}), kShortRun), unsupported)) << where;
  }
}

TEST_F(Refusals, AnNcclThatCrashesOnTheCardIsRefusedBeforeAnythingIsWritten) {
  const Words old_on_5090 = card({"--gpu", "rtx5090", "--nccl", "2.26.2"});
  const Training refused(kUntuned, mpirun(2) + old_on_5090, kShortRun);
  EXPECT_TRUE(ended(refused.outcome, 2, {"NCCL 2.26.2 crashes on sm_120"}));
  EXPECT_FALSE(std::filesystem::exists(refused.path("metrics.jsonl")));
  EXPECT_THAT(run_snug({"doctor"}, old_on_5090 + Words{"env", "GPUSIM_DRY=1"}).out, HasSubstr("NCCL 2.26.2 crashes"));
  EXPECT_TRUE(same_bits(Training(kUntuned, mpirun(2) + card({"--gpu", "rtx5090", "--nccl", "2.26.5"}), kShortRun),
                        Training(kUntuned, mpirun(2) + card({"--gpu", "rtx4090", "--nccl", "2.26.2"}), kShortRun)));
}

TEST_F(Refusals, TheTimeThatAKernelTakesToLoadIsNotHeldAgainstIt) {
  const Training run({"train.steps=1", "kernels.tune_timeout_s=5"}, card({"--fail", "vocab_project=slow"}),
                     "tests/faults/tiny.toml");
  EXPECT_TRUE(ended(run.outcome, 0, {"vocab_statistics on sm80"}));
}

TEST_F(Refusals, HopperKernelsDoNotRunAsMachineCodeThatWasNotChecked) {
  const Words compiling = card({"--gpu", "h100", "--dry"}) + Words{"env", "CUDA_FORCE_PTX_JIT=1"};
  const Outcome outcome = run_snug(kLargeBench, compiling);
  EXPECT_TRUE(ended(outcome, 0, {"warning: attention_sm90 will not run"}));
  EXPECT_THAT(counts().dump(), Not(HasSubstr("sm90")));
  for (const char* command : {"--version", "doctor"}) {
    EXPECT_THAT(run_snug({command}, compiling).out, HasSubstr("vocab_sm90 will not run"));
  }
  EXPECT_THAT(run_snug({"--version"}).out, Not(HasSubstr("will not run")));
}

TEST_F(Refusals, CardsWithLittleSharedMemoryKeepTwoBlocksOfEachKernel) {
  const Words experts = set({"model.family=mixtral", "model.heads=4", "model.experts=4", "model.experts_per_token=2"});
  for (const char* gpu : {"rtx3060", "rtx4090", "rtx5090"}) {
    ASSERT_TRUE(ended(run_snug(kLargeBench + experts, card({"--dry", "--gpu", gpu})), 0));
    const Json launched = counts().at("kernels");
    for (const char* name : {"attention_forward", "vocab_project", "grouped_matmul_kernel", "grouped_matmul_add"}) {
      EXPECT_THAT(launched.dump(), HasSubstr(name));
      for (const auto& [kernel, count] : launched.items()) {
        // A multiprocessor has 100 KiB, of which the driver keeps 1 for each block.
        if (kernel.find(name) == std::string::npos) continue;
        EXPECT_LE(count.at("dynamic_shared_bytes"), 49 * kKiB) << kernel;
      }
    }
  }
}

}  // namespace
}  // namespace snug::test
