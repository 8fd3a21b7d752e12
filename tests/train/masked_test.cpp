// Rows in which half the tokens have no target. The head skips those, and the run stays the same.
#include <fstream>

#include "base/json.hpp"
#include "tests/support/launchers.hpp"

namespace snug::test {
namespace {

constexpr int kLength = 32, kSequences = 8, kSteps = 2;

struct Masked : ::testing::Test {
  // Each row fills a sequence, and only the second half of it has loss.
  Masked() {
    std::ofstream file(rows);
    for (int row = 0; row < kSequences * kSteps; ++row) {
      std::vector<int> ids, labels;
      for (int at = 0; at <= kLength; ++at) {
        ids.push_back((row * 31 + at * at) % 97);
        labels.push_back(at > kLength / 2 ? ids.back() : -100);
      }
      file << Json{{"input_ids", ids}, {"labels", labels}}.dump() << "\n";
    }
  }

  Words settings() const {
    return {"data.train=" + rows.string(), "data.seq_len=" + std::to_string(kLength),
            "train.batch_size=" + std::to_string(kSequences), "train.steps=" + std::to_string(kSteps),
            "optimizer.warmup_steps=0"};
  }
  Training train(const Words& more, const Words& launcher = {}) const {
    return Training(settings() + more, launcher, fixture_of("llama") / "run.toml");
  }

  // Of all the kernels that the simulator ran.
  double tensor_flops() const {
    const Json file = Json::parse(std::ifstream(counts));
    double flops = 0;
    for (const Json& kernel : file.at("kernels")) flops += kernel.value("tensor_flops", 0.0);
    return flops;
  }

  TempFolder folder;
  std::filesystem::path rows = folder / "rows.jsonl", counts = folder / "counts.json";
  std::filesystem::path model = fixture_of("llama") / "model";
};

// The first chunk has no target, and must still start the head's gradient.
TEST_F(Masked, AChunkWithoutATargetChangesNothing) {
  expect_the_same_to_rounding(train({"train.device=cpu", "kernels.vocab_rows=16", "debug.poison=true"}),
                              train({"train.device=cpu"}), kFp32Rounding, model);
}

TEST_F(Masked, ACardThatSkipsThemLearnsTheSame) {
  SNUG_NEEDS_SIMULATOR();
  const Training plain = train({"kernels.vocab=library", "kernels.tune=false"}, simulator());
  const Training tuned = train({"kernels.vocab=fused", "kernels.vocab_rows=16", "debug.poison=true"}, simulator());
  EXPECT_TRUE(ended(tuned.outcome, 0, {"vocab_statistics on sm80/1"}));
  EXPECT_EQ(tuned.outcome.err.find("passed over"), std::string::npos) << tuned.outcome.err;
  expect_the_same_to_rounding(tuned, plain, kBf16Rounding, model);
  const Training split = train({"parallel.vocab=true", "kernels.vocab=fused"}, mpirun(2) + simulator());
  EXPECT_EQ(split.outcome.err.find("passed over"), std::string::npos) << split.outcome.err;
  expect_the_same_to_rounding(split, plain, kBf16Rounding, model);
}

// Two vocabs differ only in the head's work. The width is one tile, so that no kernel pads it.
TEST_F(Masked, ACardDoesHalfTheFlopsOfTheHead) {
  SNUG_NEEDS_SIMULATOR();
  constexpr int kWidth = 128, kVocab = 384;
  const auto flops = [&](int vocab, const Words& more) {
    const Words sizes = {"model.layers=1",
                         "model.heads=2",
                         "model.width=" + std::to_string(kWidth),
                         "model.vocab=" + std::to_string(vocab),
                         "kernels.vocab=fused",
                         "train.micro_batch=8"};
    std::ofstream(folder / "empty.toml").flush();
    const Training run(settings() + sizes + more, simulator({"--counts", counts}), folder / "empty.toml");
    EXPECT_TRUE(ended(run.outcome, 0));
    return tensor_flops();
  };
  // Three matmuls in each step, and one in each of two validations on all the rows.
  const double whole = (3 + 2) * 2.0 * kSteps * kSequences * kLength * kWidth * kVocab;
  const Words validating = {"data.val=" + rows.string()};
  EXPECT_EQ(flops(2 * kVocab, validating) - flops(kVocab, validating), whole / 2);
}

}  // namespace
}  // namespace snug::test
