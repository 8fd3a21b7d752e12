// Memory settings do not change what is learned: recompute, prefetch and the disk no bit; offload, micro_batch and
// tiles rounding only. The Cuda cases run on a card, or with this program under the simulator.
#include <span>

#include "tests/support/cuda_for_tests.hpp"
#include "tests/support/dice.hpp"
#include "tests/support/memory_settings.hpp"
#include "tests/support/training.hpp"
#include "tests/train/long_model.hpp"

namespace snug::test {
namespace {

struct Setting {
  std::string optimizer, offload;
  int micro_batch;  // of seven sequences
  std::string recompute = "none";
  int prefetch = 0;
  bool poison = false;
  Subject subject;

  std::string name() const {
    return subject.name() + "_" + optimizer + "_offload_" + offload + "_by_" + std::to_string(micro_batch) +
           "_recompute_" + recompute + "_prefetch_" + std::to_string(prefetch) + (poison ? "_poisoned" : "");
  }
};

void PrintTo(const Setting& setting, std::ostream* out) { *out << setting.name(); }

// Any two values of recompute, prefetch, offload, micro_batch and the optimizer meet in a row. Poison adds waits, which
// could hide a missing one, so some rows go without.
const std::vector<Setting> kCover = {
    {"adamw", "none", 7, "all", 1, true},        {"adafactor", "none", 2, "all", 0, true},
    {"adafactor", "none", 1, "none", 3, false},  {"adafactor", "optimizer", 7, "all", 3, true},
    {"adamw", "optimizer", 2, "none", 1, false}, {"adamw", "optimizer", 1, "all", 0, true},
    {"adafactor", "all", 7, "none", 0, true},    {"adamw", "all", 2, "all", 3, true},
    {"adafactor", "all", 1, "all", 1, true},     {"adamw", "all", 2, "all", 1, false},
};

const Subject kLlamaWithLora{"llama", "lora", kExactLora};
const Subject kLlamaInNf4{"llama", "nf4", kLoraOnNf4};
const Subject kCompactGpt2{"gpt2", "compact", kCompactState};

const std::vector<Setting> kOnDisk = {
    {"adamw", "disk", 2, "all_but_attention", 1, false},
    {"adafactor", "disk", 7, "none", 0, true},
    {"muon", "disk", 7, "all", 3, false},
    {"adamw", "disk", 2, "all", 1, true, {"gpt2", "sam", {"optimizer.sam_rho=0.05"}}},
    {"adamw", "disk", 7, "all_but_attention", 1, true, kLlamaWithLora},
    {"adamw", "disk", 7, "all", 1, false, kLlamaInNf4},
    {"adamw", "disk", 7, "all", 1, true, kCompactGpt2},
};

std::vector<Setting> gpt2_settings() {
  if (!runs_in_full()) return kCover;
  std::vector<Setting> all;
  for (const char* optimizer : {"adamw", "adafactor"}) {
    for (const char* offload : {"none", "optimizer", "all"}) {
      for (const int micro_batch : {7, 2, 1}) {
        for (const char* recompute : {"none", "all"}) {
          for (const int prefetch : {0, 1, 3}) {
            all.push_back({optimizer, offload, micro_batch, recompute, prefetch, prefetch == 0 || all.size() % 5 < 3});
          }
        }
      }
    }
  }
  return all;
}

// The other subjects take the last three rows, which stream their weights and recompute.
std::vector<Setting> settings() {
  std::vector<Setting> all = with_other_subjects(
      gpt2_settings(), runs_in_full() ? kCover : std::vector(kCover.end() - 3, kCover.end()), runs_in_full());
  all.insert(all.end(), kOnDisk.begin(), kOnDisk.end());
  return all;
}

// Each run is made once, and the simulator gives each another order of its streams.
const Training& train(const std::string& device, const Setting& setting) {
  static std::map<std::string, Training> runs;
  const Words words = {"train.device=" + device,
                       "memory.offload=" + setting.offload,
                       "train.micro_batch=" + std::to_string(setting.micro_batch),
                       "memory.recompute=" + setting.recompute,
                       "memory.prefetch=" + std::to_string(setting.prefetch),
                       setting.poison ? "debug.poison=true" : "debug.poison=false",
                       disk_setting()};
  const Words launcher = {"/usr/bin/env", "GPUSIM_SEED=" + std::to_string(runs.size() + 1)};
  return runs
      .try_emplace(device + setting.name(), words + optimizer_settings(setting.optimizer) + setting.subject.words(),
                   launcher, "tests/train/policy.toml")
      .first->second;
}

void expect_the_same_training(const std::string& device, const Setting& setting, const Rounding& rounding) {
  const Training& run = train(device, setting);
  const auto plain = [&](const std::string& offload, int micro_batch) -> const Training& {
    return train(
        device,
        {.optimizer = setting.optimizer, .offload = offload, .micro_batch = micro_batch, .subject = setting.subject});
  };
  if (setting.offload == "disk") {
    EXPECT_TRUE(ended(run.outcome, 0, {"disk: ", "a step reads"}));
    EXPECT_TRUE(same_bits(run, plain("all", setting.micro_batch)));
    return;
  }
  ASSERT_TRUE(same_bits(run, plain(setting.offload, setting.micro_batch)));
  expect_the_same_to_rounding(run, plain("none", 7), rounding, setting.subject.model());
}

using MemorySettings = ::testing::TestWithParam<Setting>;

TEST_P(MemorySettings, ChangeNothingOnTheCpu) { expect_the_same_training("cpu", GetParam(), kFp32Rounding); }

TEST_P(MemorySettings, ChangeNothingOnCuda) {
  SNUG_NEEDS_CUDA();
  expect_the_same_training("cuda", GetParam(), kBf16Rounding);
}

INSTANTIATE_TEST_SUITE_P(, MemorySettings, ::testing::ValuesIn(settings()),
                         [](const auto& row) { return row.param.name(); });

// A card and its host round an update differently. The CPU is its own host.
TEST(FewerBits, AreTheSameResidentAndOffloadedOnTheCpu) {
  for (const Subject& subject : {kLlamaInNf4, kCompactGpt2}) {
    const Training& resident =
        train("cpu", {.optimizer = "adamw", .offload = "none", .micro_batch = 7, .subject = subject});
    for (const char* offload : {"optimizer", "all"})
      EXPECT_TRUE(same_bits(train("cpu", {"adamw", offload, 7, "all", 1, false, subject}), resident))
          << subject.name() << offload;
  }
}

TEST(FewerBits, OnCudaAreTheSameToRoundingResidentAndOffloaded) {
  SNUG_NEEDS_CUDA();
  for (const Subject& subject : {kLlamaInNf4, kCompactGpt2}) {
    const auto with = [&](const char* offload) -> const Training& {
      return train("cuda", {.optimizer = "adamw", .offload = offload, .micro_batch = 7, .subject = subject});
    };
    ASSERT_TRUE(ended(with("none").outcome, 0));
    EXPECT_EQ(with("all").metrics().at(0), with("none").metrics().at(0)) << subject.name();
    expect_the_same_to_rounding(with("all"), with("none"), kBf16Rounding, subject.model());
  }
}

// At this rate most updates are below half a step of bf16, so weights that were rounded to the nearest would stand
// still.
TEST(FewerBits, ACompactStateLearnsAsAFullOneDoes) {
  for (const char* lr : {"optimizer.lr=3e-5", "optimizer.lr=3e-3"}) {
    const Words settings = {"train.device=cpu", "train.steps=60", "optimizer.schedule=constant", lr};
    const auto mean_loss = [](const Words& words) {
      const std::vector<Metrics> steps = Training(words, {}, kShortRun).metrics();
      EXPECT_EQ(steps.size(), 60);
      double sum = 0;
      for (const Metrics& step : steps) sum += step.loss;
      return sum / 60;
    };
    const double untrained = mean_loss(settings + Words{"optimizer.lr=0"});
    const double gain = untrained - mean_loss(settings);
    ASSERT_GT(gain, 0.01);
    EXPECT_NEAR((untrained - mean_loss(settings + kCompactState)) / gain, 1, 0.03) << lr;
  }
}

void expect_tiles_change_only_rounding(const std::string& device, const Subject& subject, const Rounding& rounding) {
  SCOPED_TRACE(subject.name());
  const Words settings = on_long_sequences(subject.family) + subject.settings +
                         Words{"train.device=" + device, "train.steps=2", "train.batch_size=2", "train.micro_batch=2",
                               "kernels.tune=false"};
  const auto with = [&](const Words& more) { return Training(settings + more, {}, kShortRun); };
  const Training tiled = with({"memory.mlp_tiles=3", "memory.recompute=all_but_attention", "debug.poison=true"});
  ASSERT_TRUE(ended(tiled.outcome, 0, {"each MLP in 3 tiles", "all but attention"}));
  expect_the_same_to_rounding(tiled, with({"memory.mlp_tiles=1", "memory.recompute=none"}), rounding,
                              long_model(subject.family));
  if (device == "cpu" || runs_in_full()) {
    EXPECT_TRUE(same_bits(tiled, with({"memory.mlp_tiles=3", "memory.recompute=none"})));
  }
}

const Subject kTiledSubjects[] = {{"gpt2"}, kLlamaWithLora, {"llama"}, {"gpt2", "lora", kExactLora}};

TEST(Tiles, ChangeOnlyRoundingOnTheCpu) {
  for (const Subject& subject : kTiledSubjects) expect_tiles_change_only_rounding("cpu", subject, kFp32Rounding);
}

TEST(Tiles, ChangeOnlyRoundingOnCuda) {
  SNUG_NEEDS_CUDA();
  for (const Subject& subject : std::span(kTiledSubjects).first(runs_in_full() ? 4 : 2))
    expect_tiles_change_only_rounding("cuda", subject, kBf16Rounding);
}

}  // namespace
}  // namespace snug::test
