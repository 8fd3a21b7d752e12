// Muon against torch.optim.Muon, and under each memory and rank setting. tests/fixtures/make_muon.py made the fixtures.
#include <gmock/gmock.h>

#include "tests/ranks/resumable.hpp"
#include "tests/support/dice.hpp"

namespace snug::test {
namespace {

const Words kMuon = {"optimizer.name=muon", "train.threads=1"};
const Words kOnACard = {"train.device=cuda", "kernels.tune=false"};

Words on_cards(int count) {
  return count == 1 ? simulator() : mpirun(count) + simulator({"--cards", std::to_string(count)});
}

class FollowsTorch : public ::testing::TestWithParam<std::string> {
 protected:
  Training train(const Words& settings, const Words& launcher = {}) const {
    return Training(kMuon + Words{"debug.poison=true"} + settings, launcher, fixture_.folder / "run.toml");
  }

  // Of what the five steps did to each matrix of the blocks.
  std::map<std::string, double> errors_of(const Training& run, const char* reference) const {
    const Tensors start = read_tensors(fixture_.folder / "model/model.safetensors");
    Tensors ours = run.weights(), torch = read_tensors(fixture_.file(reference));
    std::map<std::string, double> errors;
    for (auto& [name, theirs] : torch) {
      for (std::vector<float>* after : {&ours.at(name), &theirs})
        std::transform(after->begin(), after->end(), start.at(name).begin(), after->begin(), std::minus());
      errors[name] = relative_error(ours.at(name), theirs);
    }
    return errors;
  }

  Fixture fixture_{fixture_of(GetParam()), "muon"};
};

// The CPU iterates in fp32. So its steps and weights are those of torch with the iteration in float64.
TEST_P(FollowsTorch, OnTheCpu) {
  const Training run = train({"train.device=cpu"});
  ASSERT_TRUE(ended(run.outcome, 0));
  expect_steps(run, fixture_, kFp32Rounding.loss, kFp32Rounding.grad_norm);
  const auto errors = errors_of(run, "float64.safetensors");
  EXPECT_FALSE(errors.empty());
  // The tolerance is that of expect_pytorch_in_fp32().
  for (const auto& [name, error] : errors) EXPECT_LE(error, 1e-3) << name;
}

TEST_P(FollowsTorch, OnTheSimulator) {
  SNUG_NEEDS_SIMULATOR();
  // GPT-2's run goes through the tuner's check of the kernels.
  const Training run = train(GetParam() == "gpt2" ? Words{"train.device=cuda"} : kOnACard, simulator());
  ASSERT_TRUE(ended(run.outcome, 0));
  expect_steps(run, fixture_, 0x1p-8, 0x1p-5);
  // Torch under autocast is that far from torch in fp32.
  const Json of_torch = Json::parse(content_of(fixture_.file("expected.json"))).at("autocast_error");
  for (const auto& [name, error] : errors_of(run, "final.safetensors"))
    EXPECT_LE(error, 2 * of_torch.at(name).get<double>()) << name;
}

INSTANTIATE_TEST_SUITE_P(Muon, FollowsTorch, ::testing::Values("gpt2", "mixtral"));

// Three blocks, so that two ranks run Newton-Schulz twice, and the second rank has no block the second time.
class Muon : public ::testing::Test {
 protected:
  Training train(const Words& settings, const Words& launcher = {}) const {
    return Training(kMuon + Words{"train.device=cpu", "debug.poison=true", "model.from=" + model_.string()} + settings,
                    launcher, kShortRun);
  }

  void make_model(const Words& settings) {
    const Words sizes = {"model.layers=3",  "model.width=32", "model.heads=2",
                         "model.vocab=257", "train.steps=1",  "train.device=cpu"};
    const Words command = {"train", kShortRun, "--unset", "model.from"};
    ASSERT_TRUE(ended(
        run_snug(command + set(sizes + settings + Words{"output.dir=" + folder_.path().string() + "/start"})), 0));
  }

  TempFolder folder_;
  fs::path model_ = folder_ / "start/final";
};

TEST_F(Muon, GivesTheSameStepsUnderEachSettingOnTheCpu) {
  for (const Words& family : {Words{"model.family=gpt2"}, Words{"model.family=qwen3_moe", "model.experts=3"}}) {
    fs::remove_all(folder_ / "start");
    make_model(family);
    const Training plain = train({});
    const auto expect_same = [&](const Words& settings, int ranks) {
      SCOPED_TRACE(::testing::PrintToString(family + settings));
      expect_the_same_to_rounding(train(settings, ranks > 1 ? mpirun(ranks) : Words{}), plain, kFp32Rounding, model_);
    };
    expect_same({"memory.offload=all", "memory.prefetch=0"}, 1);
    expect_same({"parallel.shard=none", "memory.offload=optimizer"}, 2);
    expect_same({"parallel.shard=all", "parallel.vocab=true"}, 2);
    if (!runs_in_full()) continue;
    expect_same({"parallel.shard=none"}, 3);
    expect_same({"parallel.shard=optimizer", "memory.offload=all"}, 4);
  }
}

TEST_F(Muon, GivesTheSameStepsWithSamAndWithLora) {
  make_model({"model.family=llama"});
  for (const char* method : {"optimizer.sam_rho=0.05", "model.lora_rank=4"}) {
    SCOPED_TRACE(method);
    const Words spread = {method, "parallel.shard=optimizer", "memory.offload=optimizer"};
    expect_the_same_to_rounding(train(spread, mpirun(2)), train({method}), kFp32Rounding, model_);
  }
}

TEST_F(Muon, GivesTheSameStepsInFp8WithTheVocabOnTwoRanks) {
  make_model({"model.family=llama"});
  // With one sequence in a micro-batch, both runs take their FP8 scales from the same tensors.
  const Words fp8 = {"train.matmul_dtype=fp8", "train.micro_batch=1", "train.batch_size=4"};
  const Training plain = train(fp8),
                 spread = train(fp8 + Words{"parallel.shard=all", "parallel.vocab=true"}, mpirun(2));
  // A value that differs in its last place can round to the next FP8 number, which in e5m2 is up to 1/4 away. So only
  // the first loss agrees closely.
  ASSERT_NO_FATAL_FAILURE(expect_the_same_to_rounding(spread, plain, {0x1p-4, 0x1p-4, 0x1p-2}, model_));
  EXPECT_NEAR(spread.metrics().at(0).loss / plain.metrics().at(0).loss, 1, kFp32Rounding.loss);
}

TEST_F(Muon, GivesTheSameStepsOnTwoCardsWithGraphsAndOffloaded) {
  SNUG_NEEDS_SIMULATOR();
  make_model({"model.family=llama"});
  const Words base = kOnACard + Words{"train.batch_size=2", "debug.poison=false", "optimizer.clip=0"};
  const Training plain = train(base + Words{"parallel.shard=none", "train.cuda_graphs=false"}, on_cards(2));
  EXPECT_TRUE(same_bits(train(base + Words{"parallel.shard=none"}, on_cards(2)), plain));
  // The host's kernels round in another order than the card's.
  const Training offloaded = train(base + Words{"parallel.shard=all", "memory.offload=optimizer"}, on_cards(2));
  expect_the_same_to_rounding(offloaded, plain, kBf16Rounding, model_);
}

TEST(MuonCheckpoint, HasOneMomentForEachMatrixOfABlock) {
  const auto names_with = [](const Words& settings) {
    const Resumable run(kMuon + settings + Words{"model.from=" + (fixture_of("mixtral") / "model").string()});
    EXPECT_TRUE(ended(run.run(), 0));
    std::vector<std::string> names;
    for (const auto& tensor : read_tensors(run.path("step-3/optimizer.safetensors"))) names.push_back(tensor.first);
    return names;
  };
  using ::testing::ContainsRegex;
  const auto is_of_a_matrix = ContainsRegex(R"(layers\..*(_proj|gate|w[123]|lora_[AB])\.weight)");
  for (const Words& settings : {Words{}, Words{"model.lora_rank=2"}}) {
    for (const std::string& name : names_with(settings))
      EXPECT_EQ(name.ends_with(".momentum_buffer"), ::testing::Matches(is_of_a_matrix)(name)) << name;
  }
  EXPECT_THAT(names_with({}), ::testing::IsSupersetOf({"model.layers.0.self_attn.k_proj.weight.momentum_buffer",
                                                       "model.layers.0.input_layernorm.weight.exp_avg_sq",
                                                       "model.embed_tokens.weight.exp_avg_sq"}));
}

TEST(MuonCheckpoint, ResumesOnOtherRanksAndWithAnotherOptimizer) {
  const Words settings = kMuon + Words{"train.steps=4", "output.save_every=2", "optimizer.lr=1e-2"};
  const Resumable unbroken(settings), run(settings);
  ASSERT_TRUE(ended(unbroken.run(), 0));
  const auto expect_to_go_on = [&](const Words& more, const Words& launcher) {
    run.go_back_to(2, 4);
    ASSERT_TRUE(ended(run.run(more, launcher), 0, {"resuming from", "step-2"}));
    const fs::path start = kFixture / "model";
    EXPECT_LE(relative_error(update_of(run.path("final"), start), update_of(unbroken.path("final"), start)),
              kFp32Rounding.update);
  };
  ASSERT_TRUE(ended(run.run({"parallel.shard=optimizer"}, mpirun(2)), 0));
  expect_to_go_on({"memory.offload=optimizer"}, {});
  expect_to_go_on({"parallel.shard=all"}, mpirun(3));

  run.go_back_to(2, 4);
  EXPECT_TRUE(ended(run.run({"optimizer.name=adamw"}), 2, {"optimizer.name", "--allow-changes"}));
  EXPECT_TRUE(ended(run.run({"optimizer.name=adamw"}, {}, {"--allow-changes"}), 0, {"empty state"}));
  EXPECT_TRUE(ended(run.run({"train.steps=6"}, {}, {"--allow-changes"}), 0, {"empty state"}));
}

TEST(Wsd, RefusesAWarmupThatOverlapsTheDecay) {
  const Resumable run({"optimizer.schedule=wsd", "train.steps=5", "optimizer.decay_fraction=0.5"});
  EXPECT_TRUE(ended(run.run({"optimizer.warmup_fraction=0.5", "optimizer.decay_fraction=1"}), 2,
                    {"optimizer.warmup_fraction", "overlaps", "optimizer.decay_fraction"}));
  EXPECT_TRUE(ended(run.run({"optimizer.warmup_steps=4"}), 2, {"optimizer.warmup_steps", "overlaps"}));
  EXPECT_FALSE(fs::exists(run.path("metrics.jsonl")));
  // Both halves are rounded up to 3 steps.
  EXPECT_TRUE(ended(run.run({"optimizer.warmup_fraction=0.5"}), 0));
}

TEST(WarmupFraction, TiesEvenAConstantRateToTheLengthOfTheRun) {
  const Resumable run({"optimizer.schedule=constant", "optimizer.warmup_fraction=0.5"});
  ASSERT_TRUE(ended(run.run(), 0));
  EXPECT_TRUE(ended(run.run({"train.steps=9"}), 2, {"train.steps", "--allow-changes"}));
  EXPECT_TRUE(ended(run.run({"optimizer.warmup_steps=1"}), 2, {"--unset optimizer.warmup_fraction"}));
  EXPECT_TRUE(ended(run.run({"optimizer.decay_fraction=0.5"}), 2, {"optimizer.decay_fraction", "wsd"}));
}

}  // namespace
}  // namespace snug::test
