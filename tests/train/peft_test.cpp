// Folders of adapters as model.from, and model.lora_targets, against `peft` (tests/fixtures/make_peft.py).
#include <algorithm>
#include <functional>

#include "base/json.hpp"
#include "tests/support/cuda_for_tests.hpp"
#include "tests/support/launchers.hpp"
#include "tests/train/peft_fixture.hpp"

namespace snug::test {
namespace {

class PeftFolder : public ::testing::TestWithParam<std::string> {
 protected:
  Training train(const Words& settings, const Words& launcher = {}) const {
    const Words usual = {"debug.gradients=true", "debug.poison=true", "train.device=cpu", "train.threads=1"};
    return Training(usual + settings, launcher, fixture_.config());
  }

  std::map<std::string, double> gradient_errors(const Training& run) const {
    const Tensors ours = run.gradients();
    std::map<std::string, double> errors;
    for (const auto& [name, values] : read_tensors(fixture_.file("gradients.safetensors"))) {
      errors[name] = relative_error(ours.at(name), values);
    }
    EXPECT_EQ(errors.size(), ours.size());
    return errors;
  }

  void expect_peft_in_fp32(const Training& run) const {
    ASSERT_TRUE(ended(run.outcome, 0));
    for (const auto& [name, error] : gradient_errors(run)) EXPECT_LE(error, 1e-5) << name;
    expect_steps(run, fixture_, 1e-6, 1e-5);
    Tensors ours = read_tensors(run.path("final/adapter/adapter_model.safetensors"));
    Tensors theirs = read_tensors(fixture_.file("final.safetensors"));
    ASSERT_EQ(ours.size(), theirs.size());
    for (const auto& [name, before] : read_tensors(fixture_.folder / "adapter/adapter_model.safetensors")) {
      for (std::vector<float>* after : {&ours.at(name), &theirs.at(name)}) {
        std::transform(before.begin(), before.end(), after->begin(), after->begin(), std::minus());
      }
      EXPECT_LE(relative_error(ours.at(name), theirs.at(name)), 1e-3) << name;
    }
  }

  void expect_peft_in_bf16(const Training& run) const {
    ASSERT_TRUE(ended(run.outcome, 0));
    expect_as_close_as_autocast(gradient_errors(run), fixture_);
    expect_steps(run, fixture_, 0x1p-8, 0x1p-5);
  }

  Fixture fixture_{kPeft / GetParam()};
  Json expected_ = read_json(fixture_.file("expected.json"));
};

const Words kStreamed = {"memory.offload=all", "memory.recompute=all", "train.micro_batch=2", "kernels.vocab_rows=16"};
const Words kSplit = {"parallel.vocab=true", "parallel.shard=all"};

TEST_P(PeftFolder, TrainingGoesOnAsInPeft) { expect_peft_in_fp32(train({})); }

TEST_P(PeftFolder, AndSoWhenOffloaded) { expect_peft_in_fp32(train(kStreamed)); }

TEST_P(PeftFolder, AndSoOnRanks) {
  expect_peft_in_fp32(train(kSplit + kStreamed, mpirun(2)));
  expect_peft_in_fp32(train({"parallel.shard=optimizer"}, mpirun(2)));
}

TEST_P(PeftFolder, OnCudaIsAsCloseToPeftAsAutocast) {
  SNUG_NEEDS_CUDA();
  expect_peft_in_bf16(train({"train.device=cuda"}));
  expect_peft_in_bf16(train(kStreamed + Words{"train.device=cuda", "kernels.tune=false", "kernels.vocab=library"}));
}

TEST_P(PeftFolder, AndSoOnSimulatedRanks) {
  SNUG_NEEDS_SIMULATOR();
  expect_peft_in_bf16(train(kSplit + Words{"train.device=cuda", "kernels.tune=false", "memory.offload=all"},
                            mpirun(2) + simulator({"--cards", "2"})));
}

TEST_P(PeftFolder, AllThatTheRunWritesHasPeftsLoss) {
  EXPECT_NEAR(loss_on_tokens(fixture_.folder / "adapter"), expected_["start_loss"], 1e-5);
  const TempFolder merged;
  ASSERT_TRUE(ended(run_snug({"export", fixture_.folder / "adapter", "--out", merged.path(), "--dtype", "fp32"}), 0));
  EXPECT_NEAR(loss_on_tokens(merged.path()), expected_["start_loss"], 1e-5);
  EXPECT_TRUE(fs::exists(merged / "tokenizer.json"));
  const Training run = train({"output.dtype=fp32"});
  ASSERT_TRUE(ended(run.outcome, 0));
  for (const char* name : {"final", "final/adapter", "step-4"}) {
    EXPECT_NEAR(loss_on_tokens(run.path(name)), expected_["final_loss"], 1e-5) << name;
    EXPECT_NEAR(loss_on_tokens(run.path(name), {"model.lora_rank=0"}), expected_["final_loss"], 1e-5) << name;
  }
  const Json written = read_json(run.path("final/adapter/adapter_config.json"));
  EXPECT_EQ(written["base_model_name_or_path"], fs::canonical(fixture_.folder / "model").string());
  EXPECT_EQ(read_json(run.path("step-4/checkpoint.json"))["format"], 3);
}

TEST_P(PeftFolder, RankZeroMergesAndTrainsInFull) {
  const Training run = train({"model.lora_rank=0"});
  ASSERT_TRUE(ended(run.outcome, 0));
  EXPECT_NEAR(run.metrics()[0].loss, expected_["steps"][0]["loss"], 1e-5);
  EXPECT_EQ(run.gradients().size(), read_tensors(fixture_.folder / "model/model.safetensors").size());
  EXPECT_FALSE(fs::exists(run.path("final/adapter")));
}

INSTANTIATE_TEST_SUITE_P(, PeftFolder, ::testing::Values("gpt2", "llama"), [](const auto& row) { return row.param; });

const fs::path kGoOn = kPeft / "llama/run.toml";

TEST(Peft, ChosenBlocksExclusionsAndHalfPrecisionGivePeftsLoss) {
  const Json losses = read_json(kPeft / "llama/losses.json");
  for (const auto& [name, loss] : losses.items()) {
    EXPECT_NEAR(loss_on_tokens(kPeft / "llama" / name), loss, 1e-5) << name;
  }
}

TEST(Peft, EveryCommandTakesTheFolder) {
  const Words cpu = set({"train.device=cpu"});
  for (const char* command : {"plan", "bench", "doctor"}) EXPECT_TRUE(ended(run_snug(Words{command, kGoOn} + cpu), 0));
  const auto planned = [&](const Words& settings) {
    return Json::parse(run_snug(Words{"plan", kGoOn, "--json"} + cpu + set(settings)).out).at("device_bytes");
  };
  EXPECT_LT(planned({}), planned({"model.lora_rank=0"}));
  const auto sample = [](const char* name) {
    return run_snug({"sample", kPeft / "llama" / name, "--prompt", "The", "--tokens", "20", "--temperature", "0"});
  };
  const Outcome adapted = sample("adapter");
  EXPECT_TRUE(ended(adapted, 0));
  EXPECT_NE(adapted.out, sample("model").out);
}

TEST(Peft, AConfigMayRepeatTheAdaptersButNotContradictThem) {
  const Words same = {"model.lora_rank=3", "model.lora_alpha=5", R"(model.lora_targets=["up_proj","v_proj","q_proj"])"};
  EXPECT_TRUE(ended(Training(same + Words{"train.device=cpu"}, {}, kGoOn).outcome, 0));
  EXPECT_TRUE(ended(Training({"model.lora_rank=4"}, {}, kGoOn).outcome, 2, {"model.lora_rank=4", "rank 3"}));
  EXPECT_TRUE(ended(Training({"model.lora_alpha=4"}, {}, kGoOn).outcome, 2, {"model.lora_alpha=4", "alpha 5"}));
  EXPECT_TRUE(ended(Training({"model.lora_targets=q_proj"}, {}, kGoOn).outcome, 2, {"lora_targets", "up_proj"}));
  EXPECT_EQ(loss_on_tokens(kPeft / "llama/adapter", {"model.lora_rank=4"}), loss_on_tokens(kPeft / "llama/adapter"));
}

TEST(Peft, RefusesByNameWhatItCannotCompute) {
  const std::pair<Json, std::string> cases[] = {
      {{{"use_dora", true}}, "use_dora"},
      {{{"rank_pattern", {{"q_proj", 2}}}}, "rank_pattern"},
      {{{"alpha_pattern", {{"q_proj", 2}}}}, "alpha_pattern"},
      {{{"modules_to_save", {"lm_head"}}}, "modules_to_save"},
      {{{"bias", "all"}}, "bias"},
      {{{"lora_bias", true}}, "lora_bias"},
      {{{"init_lora_weights", "pissa"}}, "init_lora_weights"},
      {{{"peft_type", "IA3"}}, "peft_type"},
      {{{"task_type", "SEQ_CLS"}}, "task_type"},
      {{{"of_a_later_peft", 1}}, "of_a_later_peft"},
      {{{"r", 0}}, "r = 0"},
      {{{"r", 4}}, "lora_A.weight of the shape [4, 32]"},
      {{{"target_modules", "("}}, "target_modules"},
      {{{"target_modules", {"w1"}}}, "target_modules names none"},
      {{{"target_modules", {"q_proj", "up_proj"}}}, "v_proj.lora_A.weight and 3 more"},
      {{{"target_modules", {"q_proj", "k_proj"}}}, "has no base_model.model.model.layers.0.self_attn.k_proj"},
      {{{"trainable_token_indices", {1, 320}}}, "outside the vocab"},
      {{{"trainable_token_indices", {1, 1}}}, "trainable_token_indices"},
      {{{"base_model_name_or_path", "/no/such/base"}}, "base_model_name_or_path"}};
  for (const auto& [changes, message] : cases) {
    const TempFolder folder;
    fs::copy(kPeft / "llama/adapter", folder.path());
    change_json(folder / "adapter_config.json", changes);
    const Training run({"model.from=" + folder.path().string(), "train.device=cpu"}, {}, kGoOn);
    EXPECT_TRUE(ended(run.outcome, 2, {message})) << changes;
  }
}

const Words kFresh = {"model.from=tests/fixtures/peft/llama/model", "train.device=cpu", "model.lora_rank=3"};

TEST(LoraTargets, OnlyThoseGetAdapters) {
  const Training run(kFresh + Words{R"(model.lora_targets=["q_proj", "self_attn.v_proj"])"}, {}, kGoOn);
  ASSERT_TRUE(ended(run.outcome, 0));
  EXPECT_EQ(read_json(run.path("final/adapter/adapter_config.json"))["target_modules"], Json({"q_proj", "v_proj"}));
  const Tensors merged = run.weights();
  for (const auto& [name, before] : read_tensors(kPeft / "llama/model/model.safetensors")) {
    EXPECT_EQ(merged.at(name) != before, name.ends_with("q_proj.weight") || name.ends_with("v_proj.weight")) << name;
  }
}

TEST(LoraTargets, UnknownOnesAreRefusedWithTheModelsOwn) {
  for (const std::string name : {"c_attn", "proj", "lm_head"}) {
    EXPECT_TRUE(ended(Training(kFresh + Words{"model.lora_targets=" + name}, {}, kGoOn).outcome, 2,
                      {"no layer \"" + name, "down_proj, gate_proj, k_proj, o_proj, q_proj, up_proj, v_proj"}));
  }
  EXPECT_TRUE(ended(Training({"model.lora_targets=c_attn"}).outcome, 2, {"model.lora_targets", "model.lora_rank"}));
}

TEST(OwnAdapters, GoOnOnTheirBaseAndResumeToTheSameBits) {
  const Training first(kFresh + Words{"model.lora_alpha=7", "optimizer.lr=0.03"}, {}, kGoOn);
  ASSERT_TRUE(ended(first.outcome, 0));
  const auto from = [&](const char* name) {
    return Words{"model.from=" + first.path(name).string(), "train.device=cpu", "output.save_every=2"};
  };
  const Training still(from("step-4") + Words{"model.lora_rank=3", "optimizer.lr=0"}, {}, kGoOn);
  ASSERT_TRUE(ended(still.outcome, 0));
  for (const char* file : {"final/adapter/adapter_model.safetensors", "final/adapter/adapter_config.json"}) {
    EXPECT_TRUE(content_of(still.path(file)) == content_of(first.path(file))) << file;
  }

  const Training whole(from("step-4"), {}, kGoOn);
  EXPECT_TRUE(same_bits(whole, Training(from("final/adapter"), {}, kGoOn)));
  EXPECT_NE(content_of(whole.path("settings.toml")).find("lora_rank = 3"), std::string::npos);
  const TempFolder again;
  fs::copy(whole.path("step-2"), again / "step-2");
  const Words resume = Words{"train", kGoOn} + set(from("step-4") + Words{"output.dir=" + again.path().string()});
  ASSERT_TRUE(ended(run_snug(resume), 0, {"resuming from"}));
  EXPECT_EQ(read_tensors(again / "final/model.safetensors"), whole.weights());
}

// Earlier releases merged without being asked.
TEST(OwnAdapters, ARunThatMergedThemResumesInFull) {
  const Words settings = {"model.from=tests/fixtures/checkpoint-2/run/step-2", "train.device=cpu"};
  const fs::path config = "tests/fixtures/checkpoint-1/run.toml";
  const Training whole(settings + Words{"model.lora_rank=0"}, {}, config);
  const TempFolder again;
  fs::copy(whole.path("step-2"), again / "step-2");
  const Words resume = Words{"train", config} + set(settings + Words{"output.dir=" + again.path().string()});
  ASSERT_TRUE(ended(run_snug(resume), 0, {"resuming from"}));
  EXPECT_EQ(read_tensors(again / "final/model.safetensors"), whole.weights());
}

TEST(OwnAdapters, FindTheirBaseAndRefuseAnother) {
  const TempFolder folder;
  fs::create_directory(folder / "old");
  fs::copy(kPeft / "llama/model", folder / "old/base");
  const Words places = {"model.from=" + (folder / "old/base").string(), "output.dir=" + (folder / "old/run").string()};
  ASSERT_TRUE(ended(run_snug(Words{"train", kGoOn} + set(kFresh + places)), 0));
  const double loss = loss_on_tokens(folder / "old/run/step-4");
  fs::rename(folder / "old", folder / "new");
  const fs::path adapters = folder / "new/run/final/adapter";
  EXPECT_EQ(loss_on_tokens(adapters), loss);

  fs::rename(folder / "new/base", folder / "elsewhere");
  EXPECT_TRUE(ended(evaluate_on_tokens(adapters), 2, {"is gone", "old/base"}));
  change_json(adapters / "adapter_config.json", {{"base_model_name_or_path", folder / "elsewhere"}});
  EXPECT_EQ(loss_on_tokens(adapters), loss);
  change_json(adapters / "adapter_config.json", {{"base_model_name_or_path", folder / "new/run/final"}});
  EXPECT_TRUE(ended(evaluate_on_tokens(adapters), 2, {"adapters for other weights"}));
}

}  // namespace
}  // namespace snug::test
