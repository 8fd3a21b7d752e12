// Steps that are launched as CUDA graphs, on the simulator.
#include "base/json.hpp"
#include "tests/support/launchers.hpp"

namespace snug::test {
namespace {

// The first step is never captured. The rate rises and falls, and a validation comes between two launches.
const Words kChangingRate = {"train.device=cuda",        "train.steps=5",
                             "train.batch_size=3",       "train.micro_batch=2",
                             "optimizer.warmup_steps=2", "data.val=" + (kFixture / "tokens.bin").string(),
                             "train.eval_every=3",       "train.eval_tokens=9"};

struct CountedRun {
  CountedRun(const Words& settings, int ranks, const Words& options = {})
      : run(kChangingRate + settings,
            (ranks > 1 ? mpirun(ranks) : Words{}) + simulator(options + Words{"--counts", folder / "counts"}),
            kShortRun),
        file(folder / (ranks > 1 ? "counts.1" : "counts")) {}

  int64_t count(const char* key) const { return Json::parse(content_of(file)).at(key); }

  TempFolder folder;
  Training run;
  std::filesystem::path file;
};

struct GraphCase {
  std::string name;
  Words settings;
  int ranks;
  bool is_resident;
};

void PrintTo(const GraphCase& row, std::ostream* out) { *out << row.name; }

using Graphs = ::testing::TestWithParam<GraphCase>;

TEST_P(Graphs, GiveTheBitsOfUncapturedSteps) {
  SNUG_NEEDS_SIMULATOR();
  const auto& [name, settings, ranks, is_resident] = GetParam();
  const CountedRun captured(settings, ranks, {"--seed", "2"});
  const CountedRun plain(settings + Words{"train.cuda_graphs=false"}, ranks);
  ASSERT_TRUE(same_bits(captured.run, plain.run));
  EXPECT_EQ(plain.count("graph_launches"), 0);
  if (is_resident) {
    EXPECT_EQ(captured.count("graph_launches"), 4);
  } else {
    EXPECT_GT(captured.count("graph_launches"), 4);
  }
}

INSTANTIATE_TEST_SUITE_P(
    , Graphs,
    ::testing::Values(GraphCase{"resident", {}, 1, true}, GraphCase{"offload", {"memory.offload=all"}, 1, false},
                      GraphCase{"sam", {"optimizer.sam_rho=0.05", "optimizer.sam_fraction=0.3"}, 1, true},
                      GraphCase{"two_ranks", {"parallel.shard=all", "parallel.vocab=true"}, 2, true},
                      GraphCase{"two_ranks_offload", {"memory.offload=optimizer"}, 2, false}),
    [](const auto& row) { return row.param.name; });

TEST(ResidentStep, IsOneLaunchBetweenTwoCopies) {
  SNUG_NEEDS_SIMULATOR();
  const CountedRun shorter({"train.steps=4"}, 1, {"--dry"});
  const CountedRun longer({"train.steps=5"}, 1, {"--dry"});
  EXPECT_EQ(longer.count("graph_launches") - shorter.count("graph_launches"), 1);
  EXPECT_EQ(longer.count("commands_outside_graphs") - shorter.count("commands_outside_graphs"), 2);
}

TEST(FailedCapture, OnOneRankLeavesAllRanksUncaptured) {
  SNUG_NEEDS_SIMULATOR();
  const Words settings = {"train.device=cuda", "train.batch_size=2"};
  const Training run(settings, mpirun(2) + simulator({"--fail", "cudaStreamEndCapture@1"}), kShortRun);
  EXPECT_TRUE(ended(run.outcome, 0, {"going on without CUDA graphs", "cudaErrorStreamCaptureInvalidated"}));
  EXPECT_TRUE(same_bits(run, Training(settings, mpirun(2) + simulator(), kShortRun)));
}

// The tiny model itself takes a few MiB of the card.
Words graphs_taking(const char* size) { return {"--memory", "1024MiB", "--graph-memory", size}; }

TEST(GraphsMemory, ThatLeavesTooLittleDropsThem) {
  SNUG_NEEDS_SIMULATOR();
  const CountedRun roomy({}, 1, graphs_taking("928MiB"));
  EXPECT_EQ(roomy.count("graph_launches"), 4);
  for (const auto& [size, reason] : {std::pair{"960MiB", "would leave only"}, {"1024MiB", "uploading a graph"}}) {
    const CountedRun tight({}, 1, graphs_taking(size));
    EXPECT_TRUE(ended(tight.run.outcome, 0, {"going on without CUDA graphs", reason}));
    EXPECT_EQ(tight.count("graph_launches"), 0);
    EXPECT_TRUE(same_bits(tight.run, roomy.run));
  }
}

TEST(GraphsMemory, IsNotBlamedOnACardThatWasFullBefore) {
  SNUG_NEEDS_SIMULATOR();
  EXPECT_EQ(CountedRun({}, 1, {"--dry", "--memory", "48MiB"}).count("graph_launches"), 4);
}

TEST(RefusedEpilogues, AreCapturedAsTheirFallbacks) {
  SNUG_NEEDS_SIMULATOR();
  const Words untuned = {"kernels.tune=false"};
  const CountedRun refused(untuned, 1, {"--refuse-epilogues"});
  ASSERT_TRUE(same_bits(refused.run, CountedRun(untuned, 1, {"--no-epilogues"}).run));
  EXPECT_EQ(refused.count("graph_launches"), 4);
}

}  // namespace
}  // namespace snug::test
