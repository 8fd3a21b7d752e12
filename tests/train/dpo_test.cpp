// Preference tuning against TRL's DPOTrainer, whose results tests/fixtures/make_dpo.py wrote.
#include <fstream>
#include <numbers>

#include "base/json.hpp"
#include "store/checkpoint.hpp"
#include "tests/support/launchers.hpp"

namespace snug::test {
namespace {

namespace fs = std::filesystem;

const Fixture kInFull{fixture_of("dpo"), ""}, kWithLora{fixture_of("dpo"), "lora"};
const Words kOnCpu = {"train.device=cpu", "train.threads=1"}, kUntuned = {"kernels.tune=false"};

// TRL holds each reply's log-probability, near -150, in fp32: four roundings of 2^-17 each are in a margin.
constexpr double kFp32Error = 1e-5;

std::vector<Json> lines_of(const fs::path& run) {
  std::vector<Json> lines;
  std::ifstream file(run / "metrics.jsonl");
  for (std::string line; std::getline(file, line);) lines.push_back(Json::parse(line));
  for (Json& line : lines) line.erase("tokens_per_s");
  return lines;
}

void expect_trl(const Training& run, const Fixture& fixture, bool is_on_a_card) {
  ASSERT_TRUE(ended(run.outcome, 0));
  const Json trl = Json::parse(content_of(fixture.file("expected.json")));
  // In bf16, twice the worst error of TRL itself under autocast with a bf16 residual stream.
  const auto limit = [&](const char* name) {
    return is_on_a_card ? 2 * trl.at("autocast_error").at(name).get<double>() : kFp32Error;
  };
  expect_steps(run, fixture, limit("loss"), limit("grad_norm"));
  const std::vector<Json> lines = lines_of(run.path(""));
  // The reference was computed on the first step's own batch, so not even bf16 leaves a margin.
  EXPECT_EQ(lines.at(0).at("reward_margin"), 0);
  EXPECT_FLOAT_EQ(lines.at(0).at("initial_val_loss"), std::numbers::ln2);
  const auto expect_rewards = [&](const Json& ours, const std::string& prefix, const Json& theirs) {
    EXPECT_NEAR(ours.at(prefix + "reward_margin"), theirs.at("reward_margin"), limit("reward_margin")) << ours;
    if (is_on_a_card) return;  // a margin near 0 may change its sign
    EXPECT_FLOAT_EQ(ours.at(prefix + "reward_accuracy"), theirs.at("reward_accuracy")) << ours;
  };
  for (size_t step = 0; step < lines.size(); ++step) expect_rewards(lines[step], "", trl.at("steps").at(step));
  expect_rewards(lines.back(), "val_", trl.at("held_out"));
  EXPECT_NEAR(lines.back().at("val_loss").get<double>() / trl.at("held_out").at("loss").get<double>(), 1,
              limit("loss"));
}

// Loses all that followed step 2, and the cache. The same command must then give the same bits again.
void expect_the_same_after_a_resume(const Fixture& fixture, const Words& settings, const Words& launcher,
                                    bool is_on_a_card) {
  const TempFolder first_cache, second_cache;
  const auto with = [&](const TempFolder& cache) {
    return Words{"env", "SNUG_CACHE=" + cache.path().string()} + launcher;
  };
  const Words all = settings + Words{"output.save_every=2", "output.keep=3"};
  const Training run(all, with(first_cache), fixture.config());
  expect_trl(run, fixture, is_on_a_card);
  const std::vector<Json> lines = lines_of(run.path(""));
  const Tensors weights = run.weights();
  for (const fs::path& later :
       {checkpoint_path(run.path(""), 4), checkpoint_path(run.path(""), 5), run.path("final"), run.path("best")}) {
    ASSERT_GT(fs::remove_all(later), 0) << later;
  }

  const Words again = Words{"train", fixture.config()} + set(Words{"output.dir=" + run.path("").string()} + all);
  ASSERT_TRUE(ended(run_snug(again, with(second_cache)), 0, {"log-probabilities took", "resuming from"}));
  EXPECT_EQ(lines_of(run.path("")), lines);
  EXPECT_TRUE(run.weights() == weights);
}

TEST(Dpo, MatchesTrlOnTheCpu) {
  expect_the_same_after_a_resume(kInFull, kOnCpu, {}, false);
  expect_the_same_after_a_resume(kWithLora, kOnCpu + Words{"debug.poison=true", "kernels.vocab_rows=24"}, {}, false);
}

TEST(Dpo, MatchesTrlOnTwoRanks) {
  const Words split = {"parallel.vocab=true", "parallel.shard=all", "kernels.vocab_rows=24"};
  expect_trl(Training(kOnCpu + split, mpirun(2), kInFull.config()), kInFull, false);
  expect_trl(Training(kOnCpu, mpirun(2), kWithLora.config()), kWithLora, false);
}

TEST(Dpo, MatchesTrlOnACard) {
  SNUG_NEEDS_SIMULATOR();
  expect_trl(Training(kUntuned + Words{"kernels.vocab_rows=48"}, simulator(), kInFull.config()), kInFull, true);
}

TEST(Dpo, TheCacheServesAnotherRateAndBetaButNoOtherWeights) {
  const TempFolder cache;
  const Words launcher = {"env", "SNUG_CACHE=" + cache.path().string()};
  const Words other = {"optimizer.lr=0.1", "train.dpo_beta=1"};
  EXPECT_TRUE(ended(Training(kOnCpu + other, launcher, kInFull.config()).outcome, 0, {"log-probabilities took"}));
  const Training cached(kOnCpu, launcher, kInFull.config());
  EXPECT_TRUE(ended(cached.outcome, 0, {"are from the cache"}));
  expect_trl(cached, kInFull, false);
  const Training later(kOnCpu + Words{"model.from=" + cached.path("final").string()}, launcher, kInFull.config());
  EXPECT_TRUE(ended(later.outcome, 0, {"log-probabilities took"}));
  EXPECT_EQ(lines_of(later.path("")).at(0).at("reward_margin"), 0);
}

TEST(Dpo, EvalMeasuresAResultAgainstTheConfigsModel) {
  const Training run(kOnCpu, {}, kWithLora.config());
  const Json trl = Json::parse(content_of(kWithLora.file("expected.json"))).at("held_out");
  const Outcome eval = run_snug(Words{"eval", kWithLora.config(), "--json"} +
                                set(kOnCpu + Words{"model.from=" + run.path("final/adapter").string()}));
  ASSERT_TRUE(ended(eval, 0));
  const Json ours = Json::parse(eval.out);
  for (const char* name : {"loss", "reward_accuracy", "reward_margin"})
    EXPECT_NEAR(ours.at(name), trl.at(name), 2 * kFp32Error) << name;
  EXPECT_EQ(ours.at("pairs"), 5);
  EXPECT_TRUE(ended(run_snug(Words{"eval", kInFull.config()} + set(kOnCpu)), 0, {"its own reference"}));
}

TEST(Dpo, NeedsOnlyAModelAndPairs) {
  const Words command =
      Words{"train", kInFull.config(), "--unset", "train.steps", "--unset", "optimizer.lr"} + set(kOnCpu);
  for (const auto& [rank, lr] : {std::pair{"0", 1e-6}, std::pair{"2", 1e-5}}) {
    const TempFolder run;
    const Words settings = {"output.dir=" + (run / "run").string(), "train.batch_size=5",
                            std::string("model.lora_rank=") + rank};
    ASSERT_TRUE(ended(run_snug(command + set(settings)), 0, {"1 epoch by step 3"}));
    EXPECT_EQ(lines_of(run / "run").back().at("lr"), lr);
  }
}

TEST(Dpo, PlanAndBenchHaveTheShapeOfTheRun) {
  const auto json_of = [](const Words& command) {
    return Json::parse(run_snug(command + Words{"--json"} + set(kOnCpu)).out);
  };
  const Json plan = json_of({"plan", kInFull.config()});
  const std::string shape = "4 pairs in " + plan.at("sequences").dump() + " x " + plan.at("sequence_length").dump();
  EXPECT_TRUE(ended(Training(kOnCpu, {}, kInFull.config()).outcome, 0, {shape}));
  EXPECT_EQ(json_of({"bench", kInFull.config(), "--steps", "1"}).at("device_bytes"), plan.at("device_bytes"));
  EXPECT_EQ(json_of({"data", kInFull.config()}).at("train").at("pairs"), 12);
  const Json without_data =
      json_of({"plan", kInFull.config(), "--unset", "data.train", "--set", "train.objective=dpo"});
  EXPECT_EQ(without_data.at("sequences"), 4);
  EXPECT_EQ(without_data.at("sequence_length"), 80);
}

TEST(FullDpo, MatchesTrlAcrossAResumeOnEachDeviceAndRanks) {
  for (const Fixture& fixture : {kInFull, kWithLora}) {
    SCOPED_TRACE(fixture.name);
    expect_the_same_after_a_resume(fixture, kOnCpu, mpirun(2), false);
    SNUG_NEEDS_SIMULATOR();
    expect_the_same_after_a_resume(fixture, kUntuned, simulator(), true);
    expect_the_same_after_a_resume(fixture, kUntuned + Words{"parallel.vocab=true", "kernels.vocab_rows=48"},
                                   mpirun(2) + simulator(), true);
  }
}

TEST(FullDpo, MatchesTrlUnderEachMemorySetting) {
  const TempFolder disk;
  const Words rows[] = {{"memory.recompute=all", "train.micro_batch=1", "memory.mlp_tiles=2"},
                        {"memory.offload=optimizer", "train.cuda_graphs=false"},
                        {"memory.offload=all", "train.micro_batch=1", "kernels.vocab_rows=16"},
                        {"memory.offload=disk", "memory.disk=" + disk.path().string()}};
  for (const Fixture& fixture : {kInFull, kWithLora}) {
    for (const Words& row : rows) {
      SCOPED_TRACE(fixture.name + " " + row[0]);
      const Words settings = row + Words{"debug.poison=true"};
      expect_trl(Training(kOnCpu + settings, {}, fixture.config()), fixture, false);
      if (has_simulator()) expect_trl(Training(kUntuned + settings, simulator(), fixture.config()), fixture, true);
    }
  }
}

// TRL has no figures for these.
TEST(FullDpo, StartsAtLn2AndLearnsWithEachModelAndMethod) {
  const auto from = [](const char* family) { return "model.from=" + (fixture_of(family) / "model").string(); };
  const Words rows[] = {{from("gpt2")},
                        {from("mixtral")},
                        {from("qwen3_5_text")},
                        {from("gemma2")},
                        {from("phi3")},
                        {"model.lora_rank=4", "model.frozen_dtype=nf4", "optimizer.lr=2e-3"},
                        {"optimizer.state=compact"},
                        {"optimizer.name=muon"},
                        {"optimizer.sam_rho=0.05", "optimizer.sam_fraction=0.5"},
                        {"data.shuffle=true", "train.batch_size=7"}};
  for (const Words& row : rows) {
    for (const bool is_on_a_card : {false, true}) {
      if (is_on_a_card && !has_simulator()) continue;
      SCOPED_TRACE(row[0] + (is_on_a_card ? " on a card" : ""));
      const Training run((is_on_a_card ? kUntuned : kOnCpu) + row + Words{"debug.poison=true"},
                         is_on_a_card ? simulator() : Words{}, kInFull.config());
      ASSERT_TRUE(ended(run.outcome, 0));
      const std::vector<Json> lines = lines_of(run.path(""));
      EXPECT_NEAR(lines.at(0).at("loss"), std::numbers::ln2, is_on_a_card ? 0x1p-8 : kFp32Error);
      EXPECT_LT(lines.back().at("val_loss"), std::numbers::ln2);
    }
  }
}

// Sequences of 80 tokens, whose rows each have up to 40 positions. With so little memory, a card gets a dry run.
TEST(FullDpo, SequencesMayBeLongerThanTheTableOfPositions) {
  SNUG_NEEDS_SIMULATOR();
  const TempFolder folder;
  const Words gpt2 = {"model.layers=1", "model.width=32", "model.heads=2", "model.context=40", "debug.poison=true"};
  const Words command = Words{"train", kInFull.config(), "--unset", "model.from"} + set(gpt2);
  const auto loss_of = [&](const char* name, const Words& settings, const Words& launcher) {
    const Words output = {"output.dir=" + (folder / name).string()};
    EXPECT_TRUE(ended(run_snug(command + set(settings + output), launcher), 0, {"of 80 tokens"}));
    return lines_of(folder / name).at(4).at("val_loss").get<double>();
  };
  const double on_cpu = loss_of("cpu", kOnCpu, {});
  EXPECT_LT(on_cpu, std::numbers::ln2);
  EXPECT_NEAR(loss_of("card", {}, simulator({"--memory", "2GiB"})) / on_cpu, 1, 0x1p-5);
}

TEST(FullDpo, An8bModelPlansWithinASmallCard) {
  const Outcome plan =
      run_snug({"plan", "configs/llama3-8b-dpo-qlora-8gb.toml", "--json"}, {"env", "HF_HUB_OFFLINE=1"});
  ASSERT_TRUE(ended(plan, 0, {"pairs of the greatest length"}));
  EXPECT_LE(Json::parse(plan.out).at("device_bytes"), int64_t{7} << 30);
}

TEST(FullDpo, TheCheckOnTheCardCoversTheLoss) {
  SNUG_NEEDS_SIMULATOR();
  const Outcome doctor =
      run_snug({"doctor", kInFull.config(), "--json", "--set", "kernels.vocab_rows=48"}, simulator());
  ASSERT_TRUE(ended(doctor, 0));
  EXPECT_NE(doctor.out.find("dpo_loss"), std::string::npos) << doctor.out;
  for (const char* outcome : {"\"wrong\"", "\"crashed\""})
    EXPECT_EQ(doctor.out.find(outcome), std::string::npos) << doctor.out;
}

TEST(Dpo, KeepsItsReferenceEvenUnderAllowChanges) {
  const Training run(kOnCpu, {}, kInFull.config());
  const Words longer = kOnCpu + Words{"output.dir=" + run.path("").string(), "train.steps=6"};
  const auto go_on = [&](const Words& changes) {
    return run_snug(Words{"train", kInFull.config(), "--allow-changes"} + set(longer + changes));
  };
  EXPECT_TRUE(
      ended(go_on({"model.from=" + run.path("step-5").string()}), 2, {"from other weights", "another output.dir"}));
  EXPECT_TRUE(
      ended(go_on({"data.train=LICENSE", "data.val=README.md", "train.objective=next_token"}), 2, {"with DPO"}));
}

}  // namespace
}  // namespace snug::test
