// Ranks, sharding and a split vocab change rounding only: on the CPU over MPI, and on the simulator over NCCL.
#include <span>

#include "base/json.hpp"
#include "tests/support/dice.hpp"
#include "tests/support/launchers.hpp"
#include "tests/support/memory_settings.hpp"

namespace snug::test {
namespace {

namespace fs = std::filesystem;

// What else a run does that could go wrong with ranks.
struct Twist {
  std::string name;
  Words settings;
  int batch_size = 7;
  bool is_untied = false;
};

const Twist kPlain{"plain", {}};
const Twist kShortLast{"short_last_micro_batch", {"train.micro_batch=2", "kernels.vocab_rows=8"}, 13};
const Twist kOneByOne{"one_by_one_unpoisoned", {"train.micro_batch=1", "memory.recompute=all", "debug.poison=false"}};
const Twist kNoPrefetch{"no_prefetch", {"memory.prefetch=0", "train.micro_batch=2"}};
const Twist kIdleRank{"idle_rank", {}, 1};
const Twist kUntied{"untied", {"train.micro_batch=2"}, 7, true};
const Twist kLibrary{"library_vocab", {"kernels.vocab=library", "kernels.vocab_rows=16"}, 12};

struct Setting {
  int ranks;
  std::string shard, offload;
  bool split_vocab;
  std::string optimizer;
  Twist twist;
  Subject subject;

  std::string name() const {
    return subject.name() + "_on_" + std::to_string(ranks) + "_shard_" + shard + "_offload_" + offload +
           (split_vocab ? "_split_" : "_") + optimizer + "_" + twist.name;
  }
};

void PrintTo(const Setting& setting, std::ostream* out) { *out << setting.name(); }

// Any two values of the first five columns meet in a row.
const std::vector<Setting> kCover = {
    {1, "none", "none", false, "adamw", kPlain},          {1, "optimizer", "optimizer", true, "adafactor", kPlain},
    {1, "all", "all", true, "adamw", kOneByOne},          {2, "none", "optimizer", true, "adamw", kLibrary},
    {2, "optimizer", "all", false, "adamw", kNoPrefetch}, {2, "all", "none", false, "adafactor", kOneByOne},
    {2, "optimizer", "none", true, "adamw", kUntied},     {3, "none", "all", true, "adafactor", kShortLast},
    {3, "optimizer", "none", true, "adamw", kIdleRank},   {3, "all", "optimizer", false, "adafactor", kUntied},
    {3, "none", "none", false, "adafactor", kIdleRank},   {3, "all", "none", true, "adamw", kShortLast},
};

std::vector<Setting> gpt2_settings() {
  if (!runs_in_full()) return kCover;
  const Twist twists[] = {kPlain, kShortLast, kOneByOne, kNoPrefetch, kIdleRank, kUntied, kLibrary};
  std::vector<Setting> all;
  for (const int ranks : {1, 2, 3}) {
    for (const char* shard : {"none", "optimizer", "all"}) {
      for (const char* offload : {"none", "optimizer", "all"}) {
        for (const bool split_vocab : {false, true}) {
          for (const char* optimizer : {"adamw", "adafactor"}) {
            all.push_back({ranks, shard, offload, split_vocab, optimizer, twists[all.size() % std::size(twists)]});
          }
        }
      }
    }
  }
  return all;
}

// The other subjects take the rows of several ranks.
std::vector<Setting> settings() {
  std::vector<Setting> rows;
  std::copy_if(kCover.begin(), kCover.end(), std::back_inserter(rows),
               [](const Setting& row) { return row.ranks > 1 && !row.twist.is_untied; });
  return with_other_subjects(gpt2_settings(), rows, runs_in_full());
}

fs::path untied_model() {
  static const Training drawn = [] {
    const TempFolder sizes;
    Json config = Json::parse(content_of(kFixture / "model/config.json"));
    config["tie_word_embeddings"] = false;
    sizes.write("config.json", config.dump());
    return Training({"model.from=" + sizes.path().string(), "model.init=random", "optimizer.lr=0", "train.device=cpu"},
                    {}, kShortRun);
  }();
  return drawn.path("final");
}

// Each is made once.
const Training& on_one_rank(const Words& settings, const Words& machine) {
  static std::map<Words, Training> runs;
  return runs.try_emplace(settings, settings, machine, kShortRun).first->second;
}

void expect_the_one_rank_run(const Setting& setting, const std::string& device, const Rounding& rounding) {
  const fs::path model = setting.twist.is_untied ? untied_model() : setting.subject.model();
  const Words machine = device == "cuda" ? simulator() : Words{};
  const Words maths = setting.subject.settings + optimizer_settings(setting.optimizer) +
                      Words{"model.from=" + model.string(),
                            "train.batch_size=" + std::to_string(setting.twist.batch_size), "train.device=" + device};
  const Training& plain = on_one_rank(maths, machine);
  const Words placement = {"debug.poison=true", "debug.collectives=true", "parallel.shard=" + setting.shard,
                           "memory.offload=" + setting.offload,
                           setting.split_vocab ? "parallel.vocab=true" : "parallel.vocab=false"};
  const Training run(maths + placement + setting.twist.settings, mpirun(setting.ranks) + machine, kShortRun);
  ASSERT_TRUE(ended(run.outcome, 0, {"ranks: " + std::to_string(setting.ranks), "shard " + setting.shard}));
  expect_the_same_to_rounding(run, plain, rounding, model);
}

using Ranks = ::testing::TestWithParam<Setting>;

TEST_P(Ranks, ChangeNothingOnTheCpu) { expect_the_one_rank_run(GetParam(), "cpu", kFp32Rounding); }

TEST_P(Ranks, ChangeNothingOnTheSimulator) {
  SNUG_NEEDS_SIMULATOR();
  expect_the_one_rank_run(GetParam(), "cuda", kBf16Rounding);
}

INSTANTIATE_TEST_SUITE_P(, Ranks, ::testing::ValuesIn(settings()), [](const auto& row) { return row.param.name(); });

// Each placement of two ranks runs with its state on the host, and on disk.
void expect_the_hosts_bits_on_disk(const Words& settings, const Words& machine = {}) {
  const auto with = [&](const std::string& offload) {
    return Training(settings + Words{"memory.offload=" + offload, "train.micro_batch=2", disk_setting()},
                    mpirun(2) + machine, kShortRun);
  };
  const Training on_disk = with("disk");
  EXPECT_TRUE(ended(on_disk.outcome, 0, {"ranks: 2", "a step reads"})) << testing::PrintToString(settings);
  EXPECT_TRUE(same_bits(on_disk, with("all"))) << testing::PrintToString(settings);
}

const Words kPlacements[] = {{"parallel.shard=all", "parallel.vocab=true"},
                             {"parallel.shard=optimizer"},
                             {"parallel.shard=none", "parallel.vocab=true"},
                             {"parallel.shard=all"}};

TEST(TwoRanks, GiveTheHostsBitsOnDisk) {
  const Words methods[] = {kCompactState, {"optimizer.name=muon"},     {"optimizer.sam_rho=0.05"}, kLoraOnNf4,
                           kExactLora,    {"optimizer.name=adafactor"}};
  for (size_t method = 0; method < std::size(methods); ++method) {
    for (size_t turn = 0; turn < (runs_in_full() ? std::size(kPlacements) : 1); ++turn)
      expect_the_hosts_bits_on_disk(Words{"train.device=cpu"} + methods[method] +
                                    kPlacements[(method + turn) % std::size(kPlacements)]);
  }
}

TEST(TwoRanks, GiveTheHostsBitsOnDiskOnTheSimulator) {
  SNUG_NEEDS_SIMULATOR();
  const Words card = {"train.device=cuda", "kernels.tune=false"};
  expect_the_hosts_bits_on_disk(card + kCompactState + kPlacements[0], simulator());
  if (!runs_in_full()) return;
  for (const Words& method : {Words{}, kLoraOnNf4, kExactLora}) {
    for (const Words& placement : kPlacements) expect_the_hosts_bits_on_disk(card + method + placement, simulator());
  }
}

// A shard's edge falls anywhere in a packed matrix. A sum of two terms is the same in any order.
TEST(TwoRanks, GiveTheSameBitsWithNf4WholeAndSharded) {
  const Words settings = kLoraOnNf4 + Words{"train.device=cpu", "train.micro_batch=4"};
  const Training sharded(settings + Words{"parallel.shard=all"}, mpirun(2), kShortRun);
  ASSERT_TRUE(ended(sharded.outcome, 0, {"shard all", "NF4"}));
  EXPECT_TRUE(sharded.weights() == Training(settings + Words{"parallel.shard=none"}, mpirun(2), kShortRun).weights());
  expect_the_same_to_rounding(sharded, Training(settings, {}, kShortRun), kFp32Rounding);
}

// The ranks round their gradients to bf16 before they sum them, and a slice of the vocab draws other random bits.
TEST(TwoRanks, TrainACompactStateAsOneRankDoes) {
  const Words settings = kCompactState + Words{"train.device=cpu", "optimizer.lr=1e-2"};
  const Training plain(settings, {}, kShortRun);
  for (const Words& placement : std::span(kPlacements).first(runs_in_full() ? std::size(kPlacements) : 2)) {
    SCOPED_TRACE(testing::PrintToString(placement));
    expect_the_same_to_rounding(Training(settings + placement, mpirun(2), kShortRun), plain, {0x1p-8, 0x1p-5, 0x1p-3});
  }
}

const Words kChecked = {"debug.gradients=true", "debug.poison=true"};
const Words kSplit = {"parallel.shard=all", "parallel.vocab=true"};

TEST(ThreeRanks, MatchPyTorchOnTheCpu) {
  for (const Words& placement : {Words{"parallel.shard=none"}, kSplit}) {
    expect_pytorch_in_fp32(Training(kChecked + Words{"train.device=cpu"} + placement, mpirun(3)));
  }
}

TEST(ThreeRanks, MatchPyTorchOnTheSimulator) {
  SNUG_NEEDS_SIMULATOR();
  expect_pytorch_in_bf16(Training(kChecked + kSplit, mpirun(3) + simulator()));
  if (runs_in_full())
    expect_pytorch_in_bf16(Training(kChecked + Words{"parallel.shard=none"}, mpirun(3) + simulator()));
}

// The id lies in the second rank's slice. Its row takes a gradient from the head, and none from the lookup.
TEST(ThreeRanks, KeepThePaddingIdOfASplitTiedTable) {
  constexpr int64_t kPaddingId = 'e', kWidth = 48;
  const fs::path fixture = fixture_of("qwen2");
  const TempFolder padded;
  Json config = Json::parse(content_of(fixture / "model/config.json"));
  config["pad_token_id"] = kPaddingId;
  padded.write("config.json", config.dump());
  fs::copy(fixture / "model/model.safetensors", padded.path());
  const Words settings = kChecked + Words{"model.from=" + padded.path().string(), "train.device=cpu", "train.steps=1"};
  const Training plain(settings, {}, fixture / "run.toml");
  const Training split(settings + kSplit, mpirun(3), fixture / "run.toml");
  ASSERT_TRUE(ended(plain.outcome, 0));
  ASSERT_TRUE(ended(split.outcome, 0));

  const auto table_of = [](const Tensors& gradients) { return gradients.at("model.embed_tokens.weight"); };
  const auto row_of = [&](const std::vector<float>& table) {
    return std::vector(table.begin() + kPaddingId * kWidth, table.begin() + (kPaddingId + 1) * kWidth);
  };
  const std::vector<float> ours = table_of(split.gradients());
  const std::vector<float> from_head = row_of(table_of(plain.gradients()));
  std::vector<float> expected =
      table_of(read_tensors(fixture / "gradients.safetensors"));  // PyTorch's, with no such id
  ASSERT_GT(relative_error(from_head, row_of(expected)), 0.01);
  ASSERT_NE(from_head, std::vector<float>(kWidth));
  std::copy(from_head.begin(), from_head.end(), expected.begin() + kPaddingId * kWidth);
  EXPECT_LE(relative_error(ours, expected), 1e-5);
}

const Words kBusy = kSplit + Words{"optimizer.name=adafactor", "memory.offload=optimizer", "train.micro_batch=2"};

TEST(ThreeRanks, GiveTheSameBitsAgainOnTheCpu) {
  const Words settings = kBusy + Words{"train.device=cpu"};
  EXPECT_TRUE(same_bits(Training(settings, mpirun(3), kShortRun), Training(settings, mpirun(3), kShortRun)));
}

// The first run's ranks see all the cards.
TEST(ThreeRanks, GiveTheSameBitsInAnotherOrderWhenEachSeesOneCard) {
  SNUG_NEEDS_SIMULATOR();
  const Words settings = kBusy + Words{"train.device=cuda"};
  const Words one_card = after_shell("export CUDA_VISIBLE_DEVICES=$((5 - rank))");
  EXPECT_TRUE(same_bits(Training(settings, mpirun(3) + simulator({"--cards", "3"}), kShortRun),
                        Training(settings, mpirun(3) + one_card + simulator({"--seed", "2"}), kShortRun)));
}

TEST(TwoNodes, TrainAsOneRankDoes) {
  SNUG_NEEDS_TWO_NODES();
  const Words settings = {"train.device=cpu", "optimizer.name=adafactor"};
  const Words report_node = after_shell("echo rank $rank is $(hostname) >&2");
  const Training run(settings + kBusy, on_two_nodes() + report_node, kShortRun);
  ASSERT_TRUE(ended(run.outcome, 0, {"rank 0 is near", "rank 1 is far", "ranks: 2"}));
  expect_the_same_to_rounding(run, Training(settings, {}, kShortRun), kFp32Rounding);
}

// What NCCL was asked for in one step on two ranks, by the simulator's count, and what `snug plan` foretold.
struct Wire {
  explicit Wire(const Words& settings) {
    const TempFolder folder;
    const Words config =
        Words{folder.write("run.toml", "model = {layers = 2, width = 128, heads = 2, vocab = 1024}\n")} +
        set(Words{"data.seq_len=128", "train.batch_size=8", "train.device=cuda", "memory.budget=1GiB"} + settings);
    // A run of one step more, less a run without it, leaves out what the start sends.
    for (const int steps : {1, 2}) {
      EXPECT_TRUE(ended(run_snug(Words{"bench"} + config + Words{"--steps", std::to_string(steps)},
                                 mpirun(2) + simulator({"--dry", "--counts", folder / "counts"})),
                        0));
      const Json counts = Json::parse(content_of(folder / "counts.1"));
      for (const auto& [name, count] : counts.at("collectives").items()) {
        calls[name] = count.at("calls").get<int64_t>() - calls[name];
        bytes[name] = count.at("bytes").get<int64_t>() - bytes[name];
      }
    }
    plan = Json::parse(run_snug(Words{"plan", "--ranks", "2", "--json"} + config, simulator()).out);
    // OuterLoop a ring of two, a rank sends half of the buffer; for an all-reduce, twice.
    sent = bytes["ncclAllReduce"] + (bytes["ncclReduceScatter"] + bytes["ncclAllGather"]) / 2;
    EXPECT_EQ(plan.at("wire_bytes"), sent);
  }

  std::map<std::string, int64_t> calls, bytes;
  int64_t sent;
  Json plan;
};

TEST(Wire, CarriesEachGradientOnceHoweverManyMicroBatches) {
  SNUG_NEEDS_SIMULATOR();
  const Wire wire({"parallel.shard=none", "train.micro_batch=1"});
  // The two tables, the two blocks and the last norm; and then the loss with the norm.
  EXPECT_EQ(wire.calls.at("ncclAllReduce"), 5 + 1);
  EXPECT_NEAR(wire.sent / (4 * wire.plan.at("parameters").get<double>()), 1, 0.01);
  if (runs_in_full()) {
    EXPECT_EQ(Wire({"parallel.shard=none", "train.micro_batch=4"}).bytes, wire.bytes);
  }
}

TEST(Wire, CarriesNothingThatGrowsWithASplitVocab) {
  SNUG_NEEDS_SIMULATOR();
  EXPECT_EQ(Wire(kSplit).bytes, Wire(kSplit + Words{"model.vocab=50257"}).bytes);
}

}  // namespace
}  // namespace snug::test
