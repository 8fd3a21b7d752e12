// Batches whose loss is not finite: the run saves before it ends, or skips them.
#include <cstring>

#include "store/safetensors.hpp"
#include "tests/ranks/resumable.hpp"
#include "tests/support/dice.hpp"
#include "tests/support/memory_settings.hpp"

namespace snug::test {
namespace {

constexpr int kPoisonId = 31, kSequenceTokens = 8, kBatchSequences = 2;

// A model whose loss is NaN for any batch that holds kPoisonId, and finite for all others: that token's embedding is
// zero, and with an epsilon of 0 the norm divides zero by zero.
class NonFinite : public testing::Test {
 protected:
  void make_model(const std::string& family = "llama") {
    const Words sizes = {"model.family=" + family, "model.layers=1", "model.width=32", "model.heads=2",
                         "model.vocab=32"};
    const Resumable start(sizes + batches({0}), config_);
    ASSERT_TRUE(ended(start.run(), 0));
    fs::copy(start.path("final"), model_);
    Json config = Json::parse(content_of(model_ / "config.json"));
    config["rms_norm_eps"] = 0;
    write_file(model_ / "config.json", config.dump());
    const int64_t table = open_safetensors(model_ / "model.safetensors").at("model.embed_tokens.weight").offset;
    std::string weights = content_of(model_ / "model.safetensors");
    constexpr size_t kRowBytes = 32 * sizeof(float);
    std::memset(&weights.at(table + kPoisonId * kRowBytes), 0, kRowBytes);
    write_file(model_ / "model.safetensors", weights);
  }

  // The settings for one step on each of these batches. A number stands for a good batch, and kBad for one with the
  // poison in its last sequence alone. All sequences begin alike, since that token is the last target of the one
  // before.
  static constexpr int kBad = -1;
  Words batches(const std::vector<int>& numbers) {
    std::vector<uint16_t> ids;
    for (const int number : numbers) {
      for (int at = 0; at < kBatchSequences * kSequenceTokens; ++at) {
        ids.push_back(at % kSequenceTokens == 0 ? 1 : 1 + (number + 1 + at * at) % (kPoisonId - 1));
      }
      if (number == kBad) ids[ids.size() - 3] = kPoisonId;
    }
    ids.push_back(1);
    const fs::path file = folder_.write(std::to_string(++files_) + ".bin", bytes_of(ids));
    return Words{"data.train=" + file.string()} + length_of(numbers.size());
  }

  Resumable run_on(const std::vector<int>& numbers, const Words& settings = {}) {
    return Resumable(Words{"model.from=" + model_.string()} + batches(numbers) + settings, config_);
  }

  static std::string state_at(const Resumable& run, int step) {
    const fs::path checkpoint = run.path("step-" + std::to_string(step));
    EXPECT_TRUE(fs::exists(checkpoint / "optimizer.safetensors")) << checkpoint;
    return content_of(checkpoint / "model.safetensors") + content_of(checkpoint / "adapter_model.safetensors") +
           content_of(checkpoint / "optimizer.safetensors");
  }

  // Step 3 has the next one queued behind it on a card, and step 5 is waited for.
  void expect_saves_and_skips(const Words& settings, const Words& launcher = {}) {
    SCOPED_TRACE(testing::PrintToString(settings));
    const std::vector<int> data = {1, 2, kBad, 3, kBad, 4};
    const Words skips = {"train.skip_non_finite=1", "output.save_every=5"};
    const Resumable clean = run_on({1, 2, 3, 4}, settings), unbroken = run_on(data, settings),
                    run = run_on(data, settings);
    ASSERT_TRUE(ended(clean.run({}, launcher), 0));
    ASSERT_TRUE(ended(unbroken.run(skips, launcher), 0, {"step 3 is not finite", "step 5 is not finite"}));
    EXPECT_TRUE(state_at(unbroken, 6) == state_at(clean, 4));
    const std::vector<Json> lines = unbroken.metrics();
    ASSERT_EQ(lines.size(), data.size());
    for (size_t at = 0; at < data.size(); ++at) {
      EXPECT_EQ(lines[at].at("step"), at + 1);
      EXPECT_EQ(lines[at].value("skipped", false), data[at] == kBad);
      EXPECT_EQ(lines[at].at("loss").is_null(), data[at] == kBad);
    }

    ASSERT_TRUE(ended(run.run({}, launcher), 4, {"step 3 is not finite", "train.skip_non_finite=1", "step-2."}));
    EXPECT_EQ(run.steps(), 2);
    ASSERT_TRUE(ended(run.run(skips, launcher), 0, {"resuming from", "step-2"}));
    expect_same_bits(run, unbroken);
    EXPECT_TRUE(state_at(run, 6) == state_at(unbroken, 6));
  }

  TempFolder folder_;
  fs::path model_ = folder_ / "model";
  fs::path config_ = folder_.write("run.toml", R"(data = { seq_len = 8, shuffle = false }
                                                  train = { batch_size = 2 }
                                                  optimizer = { schedule = "constant" })");
  int files_ = 0;
};

const Words kWithSam = {"optimizer.sam_rho=0.05"}, kOnACard = {"train.device=cuda", "kernels.tune=false"};

TEST_F(NonFinite, OnTheCpu) {
  make_model();
  expect_saves_and_skips({});
  expect_saves_and_skips(kWithSam + Words{"memory.offload=all", "train.micro_batch=1"});
  expect_saves_and_skips({"optimizer.name=adafactor", "memory.offload=optimizer"});
  expect_saves_and_skips({"optimizer.name=muon", "debug.poison=true"});
  expect_saves_and_skips({"train.matmul_dtype=fp8", "debug.poison=true"});
  expect_saves_and_skips({"model.lora_rank=2", "debug.poison=true"});
  expect_saves_and_skips(kCompactState + Words{"memory.offload=disk", disk_setting()});
}

TEST_F(NonFinite, WithExperts) {
  make_model("mixtral");
  expect_saves_and_skips({});
}

TEST_F(NonFinite, OnOneOfTwoRanks) {
  make_model();
  expect_saves_and_skips({"parallel.shard=none"}, mpirun(2));
  expect_saves_and_skips(kWithSam + Words{"parallel.shard=all", "parallel.vocab=true"}, mpirun(2));
}

TEST_F(NonFinite, OnTheSimulator) {
  SNUG_NEEDS_SIMULATOR();
  make_model();
  expect_saves_and_skips(kOnACard, simulator());
  if (runs_in_full()) {
    expect_saves_and_skips(kOnACard + kCompactState, simulator());
    expect_saves_and_skips(kOnACard + kWithSam + Words{"memory.offload=disk", disk_setting()}, simulator());
  }
  expect_saves_and_skips(kOnACard + kWithSam + Words{"memory.offload=all"}, simulator());
  expect_saves_and_skips(kOnACard + kWithSam + Words{"parallel.shard=optimizer"},
                         mpirun(2) + simulator({"--cards", "2"}));
}

TEST_F(NonFinite, TheLimitIsOnBatchesInARowAndOutlastsAResume) {
  make_model();
  const Resumable run = run_on({kBad, 1, kBad, kBad, kBad, 2, kBad}), clean = run_on({1, 2});
  EXPECT_TRUE(ended(run.run(), 4, {"step 1 is not finite", "nothing to save"}));
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_TRUE(ended(run.run({"train.skip_non_finite=2"}), 4, {"step 5 is not", "skip_non_finite=3", "step-4."}));
    EXPECT_EQ(run.steps(), 4);
  }
  ASSERT_TRUE(ended(run.run({"train.skip_non_finite=3"}), 0));
  ASSERT_TRUE(ended(clean.run(), 0));
  EXPECT_TRUE(state_at(run, 7) == state_at(clean, 2));
}

}  // namespace
}  // namespace snug::test
