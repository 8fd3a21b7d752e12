// Data that changes while a run reads it, or between two starts.
#include "data/token_file.hpp"
#include "tests/formats/reseal.hpp"
#include "tests/ranks/resumable.hpp"

namespace snug::test {
namespace {

using namespace std::chrono_literals;

// In place, and with the file's time as it was.
void overwrite(const fs::path& file, int64_t offset, const std::string& bytes) {
  const fs::file_time_type time = fs::last_write_time(file);
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(offset) << bytes;
  fs::last_write_time(file, time);
}

void cut_to_nothing(const fs::path& file) { fs::resize_file(file, 0); }
void fill_with_zeros(const fs::path& file) { overwrite(file, 0, std::string(fs::file_size(file), '\0')); }

std::string letters(size_t count) {
  std::string text(count, ' ');
  for (size_t at = 0; at < count; ++at) text[at] = static_cast<char>('a' + at * at % 23);
  return text;
}

std::string as_tokens(const std::string& text) { return bytes_of(std::vector<uint16_t>(text.begin(), text.end())); }

class ChangedData : public testing::Test {
 protected:
  Words own_cache() const { return {"env", "SNUG_CACHE=" + (folder_ / "cache").string()}; }
  fs::path cache_entry() const {
    for (const auto& entry : fs::directory_iterator(folder_ / "cache/tokens")) {
      if (entry.path().extension() == ".ids") return entry.path();
    }
    return {};
  }

  // Damages `file`, or without one the cache's entry, in mid-run. Then it puts the file back, and resumes.
  void expect_saves(const Words& settings, const fs::path& file, void (*damage)(const fs::path&),
                    const Words& ranks = {}) {
    fs::remove_all(folder_ / "cache");
    const Words launcher = own_cache() + ranks;
    const Resumable run(kEndless + settings, config_), unbroken(kEndless + settings, config_);
    Process process(launcher + Words{built("snug")} + run.command());
    ASSERT_TRUE(comes_true([&] { return run.steps() > 2; }, 60s));
    const fs::path damaged = file.empty() ? cache_entry() : file;
    const std::string content = content_of(damaged);
    damage(damaged);
    const Outcome outcome = process.wait(20s);
    if (!file.empty()) write_file(file, content);
    const std::string checkpoint = "step-" + std::to_string(run.steps());
    ASSERT_TRUE(ended(outcome, 4, {damaged, "same command", checkpoint + "."}));

    const Words length = length_of(run.steps() + 2);
    ASSERT_TRUE(ended(run.run(length, launcher), 0, {"resuming from", checkpoint}));
    ASSERT_TRUE(ended(unbroken.run(length, launcher), 0));
    EXPECT_TRUE(run.model() == unbroken.model());
  }

  TempFolder folder_;
  fs::path config_ = folder_.write("run.toml", R"(model = { layers = 1, width = 16, heads = 1 }
                                                  data = { train = "train.bin", tokenizer = "bytes", seq_len = 8 }
                                                  train = { batch_size = 2, eval_every = 2, eval_tokens = 16 })");
  fs::path train_ = folder_.write("train.bin", as_tokens(letters(20'000)));
  fs::path val_ = folder_.write("val.bin", as_tokens(letters(100)));
};

TEST_F(ChangedData, ATokenFileInMidRun) {
  expect_saves({}, train_, cut_to_nothing);
  expect_saves({}, train_, fill_with_zeros);
  expect_saves({}, train_, [](const fs::path& file) { overwrite(file, 39'000, "A"); });
}

TEST_F(ChangedData, AHeldOutFileInMidRun) {
  expect_saves({"data.val=" + val_.string()}, val_, cut_to_nothing);
  expect_saves({"data.val=" + val_.string()}, val_, fill_with_zeros);
}

// The files of best/ are measured with the run's own weights set aside, and those must be back for the checkpoint.
TEST_F(ChangedData, AHeldOutFileWhileBestIsWritten) {
  const Words settings = {"data.val=" + val_.string(), "train.eval_every=1", "output.dtype=bf16"};
  // Each of the early steps is a new best, so the run spends most of its time between a validation and that measuring.
  for (int turn = 0; turn < 3; ++turn) expect_saves(settings, val_, cut_to_nothing);
  expect_saves(settings, val_, cut_to_nothing, mpirun(2));
}

TEST_F(ChangedData, TheCacheInMidRun) {
  expect_saves({"data.train=" + folder_.write("a.txt", letters(5000)).string()}, {}, cut_to_nothing);
  const fs::path rows = folder_.write("a.jsonl", R"({"prompt": "ab", "completion": "cd"})");
  expect_saves({"data.train=" + rows.string()}, {}, fill_with_zeros);
}

// With one sequence in a batch, or in a validation, only one of the ranks meets the change.
TEST_F(ChangedData, OnTwoRanks) {
  expect_saves(
      {"parallel.shard=all"}, train_, [](const fs::path& file) { overwrite(file, 39'000, "A"); }, mpirun(2));
  expect_saves({"data.val=" + val_.string(), "train.eval_tokens=8"}, val_, cut_to_nothing, mpirun(2));
}

TEST_F(ChangedData, OnACardThatRunsAhead) {
  SNUG_NEEDS_SIMULATOR();
  expect_saves({"train.device=cuda", "kernels.tune=false"}, train_, fill_with_zeros, simulator());
}

TEST_F(ChangedData, AFileThatOnlyLosesItsNameIsStillRead) {
  const TokenArray tokens = open_token_file(train_, 257);
  fs::rename(val_, train_);
  std::vector<int32_t> ids(tokens.count);
  tokens.read(0, ids);
  EXPECT_TRUE(std::string(ids.begin(), ids.end()) == letters(20'000));
}

TEST_F(ChangedData, MoreFilesThanMayBeOpenAreReadAndChecked) {
  for (int index = 1000; index < 1600; ++index)
    folder_.write("shards/" + std::to_string(index) + ".bin", as_tokens("abcd"));
  const Words settings = {"data.train=" + (folder_ / "shards").string(), "train.batch_size=100"};
  expect_saves(settings, folder_ / "shards/1500.bin", fill_with_zeros, {"prlimit", "--nofile=400"});
}

// Older checkpoints hashed the first 16,384 tokens of each 256th of the data. This token is in none of those.
constexpr size_t kManyTokens = 256 * 17'000, kOutsideTheSample = 16'700;

TEST_F(ChangedData, OneTokenOfMillionsBetweenTwoStarts) {
  const std::string text = letters(kManyTokens), row_start = R"({"text": ")";
  const std::pair<fs::path, size_t> places[] = {
      {folder_.write("large.bin", as_tokens(text)), 2 * kOutsideTheSample},
      {folder_.write("large.txt", text), kOutsideTheSample},
      {folder_.write("large.jsonl", row_start + text + "\"}\n"), row_start.size() + kOutsideTheSample}};
  for (const auto& [file, offset] : places) {
    const Resumable run(kEndless + Words{"data.train=" + file.string()}, config_);
    ASSERT_TRUE(ended(run.run(length_of(1)), 0));
    overwrite(file, offset, "A");
    for (const size_t steps : {1, 2})
      EXPECT_TRUE(ended(run.run(length_of(steps)), 2, {"the tokens of data.train"})) << file;
    overwrite(file, offset, text.substr(kOutsideTheSample, 1));
    EXPECT_TRUE(ended(run.run(length_of(2)), 0, {"resuming from"}));
  }
}

TEST_F(ChangedData, TheSameTokensResumeFromOtherFilesAndWithoutACache) {
  const std::string text = letters(kManyTokens);
  folder_.write("train.bin", as_tokens(text));
  folder_.write("shards/a.bin", as_tokens(text.substr(0, 1'000'001)));
  folder_.write("shards/b.bin", as_tokens(text.substr(1'000'001)));
  const Resumable run(kEndless, config_);
  ASSERT_TRUE(ended(run.run(length_of(1)), 0));
  const Words shards = {"data.train=" + (folder_ / "shards").string()};
  EXPECT_TRUE(ended(run.run(length_of(2) + shards, {"env", "SNUG_CACHE=" + val_.string()}), 0, {"resuming from"}));
}

TEST_F(ChangedData, ACheckpointWithTheSampledFingerprintResumes) {
  folder_.write("train.bin", as_tokens(letters(kManyTokens)));
  const Resumable run(kEndless, config_);
  ASSERT_TRUE(ended(run.run(length_of(1)), 0));
  run.go_back_to(1, 1);
  // What the snug that sampled wrote for these tokens.
  Json maths = manifest_of(run.path("step-1")).at("state").at("maths");
  maths["the tokens of data.train"] = "30ac302b73a9be63";
  reseal(run.path("step-1"), {{"maths", maths}});
  overwrite(train_, 0, "A");
  EXPECT_TRUE(ended(run.run(length_of(2)), 2, {"the tokens of data.train"}));
  overwrite(train_, 0, "a");
  ASSERT_TRUE(ended(run.run(length_of(2)), 0, {"resuming from"}));
  overwrite(train_, 2 * kOutsideTheSample, "A");
  EXPECT_TRUE(ended(run.run(length_of(3)), 2, {"the tokens of data.train"}));
}

}  // namespace
}  // namespace snug::test
