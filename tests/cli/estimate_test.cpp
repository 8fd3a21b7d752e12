// The estimate of a step as the commands give it, and the choices that follow from it.
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/units.hpp"
#include "tests/support/training.hpp"

namespace snug::test {
namespace {

Json printed_by(const Words& words, const Words& launcher = {}) {
  const Outcome outcome = run_snug(words + Words{"--json"}, launcher);
  EXPECT_TRUE(ended(outcome, 0));
  return Json::parse(outcome.out);
}

Words plan_for(const char* card, const Words& settings = {}) {
  return Words{"plan", "configs/gpt2-124m.toml", "--gpu", card} + set(Words{"model.layers=2"} + settings);
}

TEST(PlanForACard, TakesItsBudgetAndItsRates) {
  const Json slow = printed_by(plan_for("rtx3060")), fast = printed_by(plan_for("h100"));
  EXPECT_EQ(slow.at("device"), "NVIDIA GeForce RTX 3060");
  EXPECT_EQ(slow.at("budget"), 11 * kGiB);
  EXPECT_EQ(fast.at("budget"), 78 * kGiB);
  const double seconds = slow.at("estimated_step_s");
  EXPECT_GT(seconds, 10 * fast.at("estimated_step_s").get<double>());
  EXPECT_DOUBLE_EQ(slow.at("estimated_tokens_per_s"), 32 * 1024 / seconds);
  // Six FLOPs a token for each weight of a matmul, at the card's 25 TFLOP/s, are most of the step.
  const double in_matmuls = 6.0 * 32 * 1024 * 768 * (2 * 12 * 768 + 50257) / 25e12;
  EXPECT_NEAR(seconds / in_matmuls, 1.25, 0.25);

  const Outcome text = run_snug(plan_for("h100", {"train.steps=1000"}));
  for (const char* words : {"\nestimate: ", "for 1,000 steps", "assumed rates", "\nlimit: the matmuls"})
    EXPECT_NE(text.out.find(words), std::string::npos) << words << " is not in:\n" << text.out;
}

TEST(PlanForACard, ItsBudgetGivesWayOnlyToASet) {
  const Words file = {"plan", "configs/gpt2-xl-8gb.toml", "--gpu", "rtx4090", "--set", "model.layers=1"};
  EXPECT_EQ(printed_by(file).at("budget"), 23 * kGiB);
  EXPECT_EQ(printed_by(file + set({"memory.budget=auto"})).at("budget"), 23 * kGiB);
  EXPECT_EQ(printed_by(file + set({"memory.budget=5GiB"})).at("budget"), 5 * kGiB);
}

// The sizes are the published ones, and the counts those of transformers' language models with them.
TEST(PlanForACard, TheConfigsOfQwen35FitTheCardThatTheyName) {
  const std::tuple<const char*, const char*, int64_t> cases[] = {
      {"configs/qwen3.5-0.8b.toml", R"({"tie_word_embeddings": true, "text_config": {"num_hidden_layers": 24,
          "hidden_size": 1024, "intermediate_size": 3584, "num_attention_heads": 8, "num_key_value_heads": 2,
          "linear_num_value_heads": 16}})",
       752'393'024},
      {"configs/qwen3.5-27b-qlora.toml", R"({"text_config": {"num_hidden_layers": 64, "hidden_size": 5120,
          "intermediate_size": 17408, "num_attention_heads": 24, "linear_num_value_heads": 48}})",
       26'895'998'464}};
  for (const auto& [config, sizes, parameters] : cases) {
    const TempFolder model;
    Json fields = Json::parse(sizes);
    fields["model_type"] = "qwen3_5";
    model.write("config.json", fields.dump());
    const Words settings = {"model.from=" + model.path().string(), "memory.host_budget=1GiB"};
    EXPECT_EQ(printed_by(Words{"plan", config, "--gpu", "rtx4090"} + set(settings)).at("parameters"), parameters);
  }
}

TEST(PlanForACard, RefusesWhatItCannotPlanFor) {
  EXPECT_TRUE(ended(run_snug(plan_for("h1000")), 2, {"h1000", "rtx3060", "rtx4060ti", "a100", "h100"}));
  EXPECT_TRUE(ended(run_snug(plan_for("h100", {"train.device=cpu"})), 2, {"train.device=cpu", "--gpu h100"}));
  EXPECT_TRUE(ended(run_snug(plan_for("rtx3060", {"data.seq_len=1000000", "model.context=1000000"})), 3,
                    {"--gpu rtx3060", "does not fit"}));
  EXPECT_TRUE(ended(run_snug(plan_for("a100", {"train.matmul_dtype=fp8"})), 2, {"NVIDIA A100", "has no FP8"}));
  EXPECT_EQ(run_snug({"__complete", "plan", "--gpu", "rtx30"}).out, "rtx3060\t\nrtx3090\t\n");
}

TEST(PlanForACard, MoreHostMemoryDoesNotSlowQwen) {
  const auto seconds = [](const char* host_budget) -> double {
    return printed_by(Words{"plan", "configs/qwen2.5-7b.toml", "--gpu", "h100"} + set({host_budget}))
        .at("estimated_step_s");
  };
  const double ratio = seconds("memory.host_budget=96GiB") / seconds("memory.host_budget=256GiB");
  EXPECT_GE(ratio, 1);
  EXPECT_LE(ratio, 1.03);
}

TEST(MeasuredRates, GiveTheCpuAnEstimateAndChangeNoPlan) {
  const TempFolder cache;
  const Words own = {"env", "SNUG_CACHE=" + cache.path().string(), "CUDA_VISIBLE_DEVICES=", "OMP_NUM_THREADS=2"};
  const Words config =
      Words{"configs/quickstart.toml"} +
      set({"model.layers=4", "model.width=128", "model.heads=2", "data.seq_len=64", "train.batch_size=6",
           "train.device=cpu", "memory.budget=12MiB", "memory.host_budget=1GiB"});
  const Words plan = Words{"plan"} + config;
  const Json before = printed_by(plan, own);
  EXPECT_TRUE(before.at("estimated_step_s").is_null());
  EXPECT_TRUE(before.at("estimated_tokens_per_s").is_null());

  EXPECT_GT(printed_by({"doctor"}, own).at("speed").at("cpu").at("flops_per_s"), 0);
  const Json after = printed_by(plan, own);
  EXPECT_GT(after.at("estimated_step_s"), 0);
  for (const char* key : {"micro_batch", "recompute", "offload", "wave", "device_bytes", "host_bytes"})
    EXPECT_EQ(after.at(key), before.at(key)) << key;
  EXPECT_EQ(printed_by(Words{"bench", "--steps", "1"} + config, own).at("estimated_step_s"),
            after.at("estimated_step_s"));
  EXPECT_TRUE(printed_by(plan + set({"train.threads=1"}), own).at("estimated_step_s").is_null());

  const fs::path file = fs::directory_iterator(cache / "rates")->path();
  std::string damaged = content_of(file);
  damaged.insert(damaged.find("\"flops\":") + 8, "-");
  write_file(file, damaged);
  EXPECT_TRUE(printed_by(plan, own).at("estimated_step_s").is_null());
}

// A checkpoint names its chunks only if they are not of 2,048 rows, as those of earlier releases all were by default.
TEST(Resume, KeepsTheChunksOfTheLoss) {
  const TempFolder folder;
  const auto train = [&](const char* name, const Words& more) {
    const Words settings = {"model.layers=1",   "model.width=16",      "model.heads=1",
                            "data.seq_len=32",  "train.batch_size=96", "train.micro_batch=96",
                            "train.device=cpu", "train.threads=1",     "data.train=docs/memory.md"};
    const fs::path config = folder.write("run.toml", "data.tokenizer = 'bytes'\noptimizer.schedule = 'constant'\n");
    const Outcome outcome =
        run_snug(Words{"train", config} + set(settings + more + Words{"output.dir=" + (folder / name).string()}));
    EXPECT_TRUE(ended(outcome, 0));
    return read_tensors(folder / name / "final/model.safetensors");
  };
  const Tensors chosen = train("chosen", {"train.steps=3"});
  EXPECT_EQ(chosen, train("4096", {"train.steps=3", "kernels.vocab_rows=4096"}));
  for (const std::string rows : {"2048", "512"}) {
    const Tensors unbroken = train(("unbroken " + rows).c_str(), {"train.steps=3", "kernels.vocab_rows=" + rows});
    EXPECT_NE(unbroken, chosen);
    train(rows.c_str(), {"train.steps=1", "kernels.vocab_rows=" + rows});
    EXPECT_EQ(train(rows.c_str(), {"train.steps=3"}), unbroken) << rows;
  }
}

}  // namespace
}  // namespace snug::test
