// What earlier builds stored opens whole. tests/fixtures/make_formats.sh made the files.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "data/token_file.hpp"
#include "store/safetensors.hpp"
#include "tests/formats/reseal.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/training.hpp"
#include "train/run_record.hpp"

namespace snug::test {
namespace {

const fs::path kFixtures = "tests/fixtures";

struct StoredRun {
  std::string name;
  std::string checksum;  // of its manifest, so that making it again fails
  double tolerance;      // of each later step's loss and gradient norm, relative to the unbroken run's
};
constexpr double kOnAnotherCpu = 1e-4, kFromBf16 = 0x1p-8, kInBf16 = 0x1p-6;
// There a few gradients and weights may round to the other bf16 number.
constexpr double kCompactOnAnotherCpu = 0x1p-10;
const StoredRun kStoredRuns[] = {{"checkpoint-1", "f7b811df1e4c2490", kOnAnotherCpu},
                                 {"checkpoint-1-adafactor", "f738421aef0f9d0c", kOnAnotherCpu},
                                 {"checkpoint-1-card", "db12667d53383a6b", kFromBf16},
                                 {"checkpoint-1-dpo", "56ddcf47b99916e4", kOnAnotherCpu},
                                 {"checkpoint-1-muon", "379f51abdb264587", kOnAnotherCpu},
                                 {"checkpoint-2", "8c3a65a3f22d1865", kOnAnotherCpu},
                                 {"checkpoint-2-merged", "b5273b53ea0f8959", kOnAnotherCpu},
                                 {"checkpoint-3", "3c7df525c9385dc5", kOnAnotherCpu},
                                 {"checkpoint-4", "03c3cff7d9dcf764", kCompactOnAnotherCpu},
                                 {"checkpoint-4-nf4", "2fd85d475ff4da75", kOnAnotherCpu}};

std::ostream& operator<<(std::ostream& out, const StoredRun& run) { return out << run.name; }

fs::path checkpoint_in(const std::string& fixture) { return kFixtures / fixture / "run/step-2"; }

std::vector<Json> metrics_in(const fs::path& run) {
  std::vector<Json> lines;
  std::ifstream file(run / "metrics.jsonl");
  for (std::string line; std::getline(file, line);) lines.push_back(Json::parse(line));
  return lines;
}

// Zeroes the tensors whose names end so. Returns whether there were any.
bool forget(const fs::path& file, std::string_view ending) {
  if (!fs::exists(file)) return false;
  const std::string before = content_of(file);
  std::string after = before;
  for (const auto& [name, tensor] : open_safetensors(file)) {
    const int64_t size = tensor.dtype == "U8" ? 1 : tensor.dtype == "BF16" ? 2 : 4;
    if (name.ends_with(ending)) std::memset(&after.at(tensor.offset), 0, tensor.elements * size);
  }
  write_file(file, after);
  return after != before;
}

class StoredCheckpoint : public testing::TestWithParam<StoredRun> {
 protected:
  void SetUp() override { copy_afresh(); }

  void copy_afresh() const {
    fs::remove_all(run_);
    fs::copy(fixture_ / "run", run_, fs::copy_options::recursive);
  }

  // The worst relative error in the steps after the checkpoint.
  double error_of_resuming(const std::string& device = "cpu", const Words& launcher = {}) const {
    const Words settings = {"output.dir=" + run_.string(), "train.device=" + device, "train.threads=1"};
    const Words cache = {"env", "SNUG_CACHE=" + (folder_ / "cache").string()};
    EXPECT_TRUE(
        ended(run_snug(Words{"train", fixture_ / "run.toml"} + set(settings), cache + launcher), 0, {"resuming from"}));
    EXPECT_TRUE(fs::exists(run_ / "final"));
    const std::vector<Json> now = metrics_in(run_), then = metrics_in(fixture_ / "run");
    double worst = 0;
    for (size_t step = 2; step < then.size(); ++step) {
      for (const char* key : {"loss", "grad_norm", "lr"}) {
        worst = std::max(worst, std::abs(now.at(step).at(key).get<double>() / then[step].at(key).get<double>() - 1));
      }
    }
    return worst;
  }

  TempFolder folder_;
  fs::path fixture_ = kFixtures / GetParam().name, run_ = folder_ / "run", checkpoint_ = run_ / "step-2";
};

TEST_P(StoredCheckpoint, GoesOnAsTheUnbrokenRunDid) {
  EXPECT_EQ(manifest_of(checkpoint_).at("checksum"), GetParam().checksum);
  const double error = error_of_resuming();
  std::printf("error %.1e\n", error);
  EXPECT_LE(error, GetParam().tolerance);
}

TEST_P(StoredCheckpoint, GoesOnSoOnTheSimulator) {
  if (!has_simulator()) GTEST_SKIP() << "built without CUDA";
  const double error = error_of_resuming("cuda", simulator());
  std::printf("error %.1e\n", error);
  EXPECT_LE(error, kInBf16);
}

// So a build that dropped one of these could not pass the tests above.
TEST_P(StoredCheckpoint, NeedsEveryPartForThat) {
  const auto expect_missed = [&](const std::string& part, const Json& changes) {
    reseal(checkpoint_, changes);
    const double error = error_of_resuming();
    std::printf("error %.1e without %s\n", error, part.c_str());
    EXPECT_GT(error, 4 * GetParam().tolerance) << part;
    copy_afresh();
  };
  const std::pair<const char*, const char*> tensors[] = {
      {"model.safetensors", "proj.weight"},           {"adapter_model.safetensors", "lora_A.weight"},
      {"adapter_model.safetensors", "lora_B.weight"}, {"optimizer.safetensors", ".exp_avg"},
      {"optimizer.safetensors", ".exp_avg_sq"},       {"optimizer.safetensors", ".averages"},
      {"optimizer.safetensors", ".momentum_buffer"},  {"adapter_model.safetensors", "trainable_tokens_delta"},
      {"optimizer.safetensors", ".exp_avg_codes"},    {"optimizer.safetensors", ".exp_avg_sq_codes"}};
  std::set<std::string> files;
  for (const auto& [file, ending] : tensors) {
    if (!forget(checkpoint_ / file, ending)) continue;
    files.insert(file);
    expect_missed(ending, Json::object());
  }
  EXPECT_EQ(files.size(), 2);
  expect_missed("updates", {{"updates", 100}});
  expect_missed("sequences", {{"sequences", 0}});
}

// The placement and the kernels leave no trace in the losses.
TEST_P(StoredCheckpoint, LosesNoFieldOfItsState) {
  const Json stored = manifest_of(checkpoint_).at("state");
  const Json read =
      Json::parse(RunRecord::from_json(open_checkpoint(checkpoint_).state.value(), checkpoint_).to_json());
  Json with_stored = read;
  with_stored.merge_patch(stored);
  EXPECT_EQ(read, with_stored);
}

INSTANTIATE_TEST_SUITE_P(Fixtures, StoredCheckpoint, testing::ValuesIn(kStoredRuns));

double loss_of(const fs::path& model) {
  const Words settings = {"model.from=" + model.string(), "model.lora_rank=0", "train.device=cpu",
                          "data.val=" + (kFixtures / "tokens/bare.bin").string()};
  const Outcome outcome = run_snug(Words{"eval", kFixtures / "checkpoint-1/run.toml", "--json"} + set(settings));
  EXPECT_TRUE(ended(outcome, 0));
  return Json::parse(outcome.out).at("loss").get<double>();
}

TEST(StoredAdapters, FindTheirBaseWhereverTheFixturesLie) {
  // What `peft` makes of the same base and adapters, and `transformers` of the base.
  EXPECT_NEAR(loss_of(checkpoint_in("checkpoint-2")), 5.460631, 1e-5);
  EXPECT_NEAR(loss_of(checkpoint_in("checkpoint-1")), 5.477372, 1e-5);
}

// By `peft`, on a base that has been through bitsandbytes' NF4. On the base as it is stored the loss is 5.461005.
TEST(StoredAdapters, QuantiseTheirBaseAsInTheirTraining) {
  EXPECT_NEAR(loss_of(checkpoint_in("checkpoint-4-nf4")), 5.461037, 1e-5);
}

// By `transformers`.
TEST(CompactCheckpoint, IsAModelInBf16) { EXPECT_NEAR(loss_of(checkpoint_in("checkpoint-4")), 5.310479, 1e-5); }

TEST(Formats, EachThatThisBuildReadsHasAFixture) {
  std::set<int> formats;
  for (const StoredRun& run : kStoredRuns) formats.insert(manifest_of(checkpoint_in(run.name)).at("format").get<int>());
  const int count = static_cast<int>(formats.size());
  EXPECT_EQ(*formats.rbegin(), count);
  const TempFolder folder;
  folder.write("checkpoint.json", Json{{"format", count + 1}}.dump());
  EXPECT_BAD_INPUT(open_checkpoint(folder.path()), fmt::format("reads up to {}.", count));
}

// The bytes of text.txt and then the end of text, each plus `shift`.
std::vector<int32_t> ids_of_the_text(int32_t shift) {
  std::vector<int32_t> ids;
  for (const unsigned char byte : content_of(kFixtures / "tokens/text.txt")) ids.push_back(byte + shift);
  ids.push_back(256 + shift);
  return ids;
}

TEST(TokenFiles, OfEachKindGiveTheirIds) {
  for (const auto& [name, shift] : {std::pair{"shard-1.bin", 0}, {"shard-7.bin", 70'000}, {"bare.bin", 0}}) {
    const TokenArray tokens = open_token_file(kFixtures / "tokens" / name, 257 + shift);
    std::vector<int32_t> ids(tokens.count);
    tokens.read(0, ids);
    EXPECT_EQ(ids, ids_of_the_text(shift)) << name;
  }
}

TEST(TokenFiles, AreWrittenOnlyInVersionsThatHaveAFixture) {
  const TempFolder folder;
  for (const auto& [name, shift] : {std::pair{"shard-1.bin", 0}, {"shard-7.bin", 70'000}}) {
    ShardWriter writer(folder / name, 257 + shift);
    writer.write(ids_of_the_text(shift));
    EXPECT_TRUE(content_of(writer.finish().at(0)) == content_of(kFixtures / "tokens" / name)) << name;
  }
}

}  // namespace
}  // namespace snug::test
