// The plans that generate: against the logits and the greedy text of `transformers`, and inside a run.
#include <gmock/gmock.h>

#include "base/json.hpp"
#include "job/fitting.hpp"
#include "job/setup.hpp"
#include "plan/cards.hpp"
#include "tests/support/cuda_for_tests.hpp"
#include "tests/support/launchers.hpp"
#include "tests/support/training.hpp"
#include "tests/train/generating.hpp"

namespace snug::test {
namespace {

using testing::FloatNear;
using testing::Pointwise;

Json sampled(const std::string& family, const char* part) {
  return Json::parse(content_of(fixture_of(family) / "samples.json")).at(part);
}

using EachFamily = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(Gpt2, EachFamily, testing::Values("gpt2"));
INSTANTIATE_TEST_SUITE_P(Llamas, EachFamily, testing::ValuesIn(kLlamaFamilies));

TEST_P(EachFamily, GivesTheLogitsOfAFullPassHoweverTheTextArrives) {
  const Json pass = sampled(GetParam(), "full_pass");
  const std::string text = pass.at("text");
  for (const auto& [piece, chunk] : {std::pair<size_t, int64_t>{80, 47}, {80, 33}, {1, 48}, {7, 4}}) {
    Generating model(fixture_of(GetParam()) / "model", chunk);
    model.logits_after("Not its start");
    for (size_t end = piece; end < text.size(); end += piece) model.logits_after(text.substr(0, end));
    EXPECT_THAT(model.logits_after(text), Pointwise(FloatNear(2e-5), pass.at("logits").get<std::vector<float>>()))
        << "pieces of " << piece << ", chunks of " << chunk;
  }
}

// Logits of up to 16 are multiples of 2^-4 in bf16, and the layers before them round too.
TEST_P(EachFamily, OnCudaChoosesAsTransformersWhereBf16CannotFlipTheChoice) {
  SNUG_NEEDS_CUDA();
  constexpr float kClearMargin = 0.25f;
  const fs::path folder = fixture_of(GetParam()) / "model";
  Generating exact(folder), rounded(folder, 5, cuda_for_tests().device.get());
  const Json row = sampled(GetParam(), "greedy").at(0);
  std::string text = row.at("prompt");
  int clear = 0;
  for (const char next : row.at("continuation").get<std::string>().substr(0, 20)) {
    std::vector<float> logits = exact.logits_after(text);
    const std::vector<float> on_card = rounded.logits_after(text);
    EXPECT_LT(relative_error(on_card, logits), 0x1p-5) << text;
    std::ranges::partial_sort(logits, logits.begin() + 2, std::greater());
    if (logits[0] - logits[1] > kClearMargin) {
      EXPECT_EQ(std::ranges::max_element(on_card) - on_card.begin(), next) << text;
      ++clear;
    }
    text += next;
  }
  EXPECT_GT(clear, 0);
}

// A run in bf16 files whose rows are whole blocks of NF4, and adapters that are trained on it in NF4.
class StoredFormats : public testing::Test {
 protected:
  static constexpr const char* kText = "The ferry left at six";

  const TempFolder folder_;
  const fs::path config_ = folder_.write("run.toml", fmt::format(R"(
    model = {{family = "qwen2", layers = 2, width = 64, heads = 4, kv_heads = 2, inner = 128, vocab = 257}}
    data = {{train = "{}", seq_len = 32}}
    train = {{steps = 8, batch_size = 2, device = "cpu"}}
    optimizer = {{lr = 1e-2}})",
                                                                 fs::absolute(kFixture / "tokens.bin").string()));
  const Training base_{{"output.dtype=bf16"}, {}, config_};

  Training adapt() const {
    return Training({"model.from=" + base_.path("final").string(), "model.lora_rank=4", "model.frozen_dtype=nf4",
                     "output.dtype=fp32"},
                    {}, config_);
  }
};

TEST_F(StoredFormats, TheCpuKeepsBf16AndComputesAsInFp32) {
  ASSERT_TRUE(ended(run_snug({"export", base_.path("final"), "--dtype", "fp32", "--out", folder_ / "wide"}), 0));
  Generating narrow(base_.path("final")), wide(folder_ / "wide");
  EXPECT_TRUE(narrow.job().generation.value().is_from_bf16);
  EXPECT_FALSE(wide.job().generation.value().is_from_bf16);
  EXPECT_EQ(narrow.logits_after(kText), wide.logits_after(kText));
  EXPECT_EQ(Generating(base_.path("final"), 16, nullptr, {"memory.offload=disk"}).logits_after(kText),
            wide.logits_after(kText));
}

TEST_F(StoredFormats, AdaptersOnNf4GiveTheMergedModel) {
  const Training adapted = adapt();
  Generating apart(adapted.path("final/adapter"));
  EXPECT_TRUE(apart.job().nf4);
  EXPECT_THAT(apart.logits_after(kText),
              Pointwise(FloatNear(2e-5), Generating(adapted.path("final")).logits_after(kText)));
}

TEST_F(StoredFormats, AlsoOnCuda) {
  SNUG_NEEDS_CUDA();
  const Training adapted = adapt();
  Generating apart(adapted.path("final/adapter"), 16, cuda_for_tests().device.get());
  EXPECT_LT(relative_error(apart.logits_after(kText), Generating(adapted.path("final")).logits_after(kText)), 0x1p-6);
}

TEST(Generation, PlansLlama3At8BInSevenGiBWithNf4) {
  const TempFolder folder;
  folder.write("config.json", R"({"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096,
    "num_attention_heads": 32, "num_key_value_heads": 8, "intermediate_size": 14336, "vocab_size": 128256,
    "max_position_embeddings": 8192, "dtype": "bfloat16"})");
  const World world;
  Job job(config_to_generate(folder.path(), {"model.frozen_dtype=nf4", "memory.budget=7GiB"}), world,
          Job::Use::generation);
  plan_to_generate(job, {4096, 256});
  const Plan plan = fit_job(job, device_to_plan_for(job, *find_card("rtx4060ti"))).choice.plan;
  EXPECT_LE(plan.device_bytes(), 7 * kGiB);
  EXPECT_LT(plan.host_bytes(), kMiB) << "no weight is offloaded";
}

const Words kPrompts = {R"(train.sample_prompts=["The ferry", "Marta had run the crossing"])", "train.sample_tokens=5",
                        "train.eval_every=2", "data.tokenizer=bytes"};

std::vector<Json> samples_of(const Training& run) {
  std::vector<Json> lines;
  std::istringstream file(content_of(run.path("samples.jsonl")));
  for (std::string line; std::getline(file, line);) lines.push_back(Json::parse(line));
  return lines;
}

// Returns the answers.
std::vector<Json> expect_no_bit_to_change(const std::string& family, const Words& settings,
                                          const Words& launcher = {}) {
  const Words all = Subject{family}.words() + settings;
  const Training sampling(all + kPrompts, launcher, kShortRun);
  EXPECT_TRUE(same_bits(sampling, Training(all, launcher, kShortRun)));
  return samples_of(sampling);
}

TEST(SamplePrompts, AreAnsweredAsSnugSampleWouldAtEachValidation) {
  const Training run(kPrompts + Words{"train.device=cpu"}, {}, kShortRun);
  std::vector<Json> samples = samples_of(run);
  ASSERT_EQ(samples.size(), 6);
  for (const auto& [index, step, model] : {std::tuple{1, 0, kFixture / "model"}, {5, 3, run.path("final")}}) {
    EXPECT_EQ(samples[index].at("step"), step);
    std::string text = samples[index].at("prompt");
    Generating exact(model);
    for (const char next : samples[index].at("text").get<std::string>()) {
      const std::vector<float> logits = exact.logits_after(text);
      EXPECT_EQ(std::ranges::max_element(logits) - logits.begin(), next);
      text += next;
    }
    EXPECT_EQ(samples[index].at("text").get<std::string>().size(), 5);
    EXPECT_THAT(run.outcome.err, testing::HasSubstr(samples[index].at("text").dump()));
  }

  // A run that is taken again from its start answers again.
  const Json own = {{"step", 9}, {"prompt", "a"}, {"text", "b"}, {"note", "mine"}};
  std::ofstream(run.path("samples.jsonl"), std::ios::app) << own.dump() << '\n';
  samples.insert(samples.begin(), own);
  for (const char* name : {"step-3", "final", "finished.json"}) fs::remove_all(run.path(name));
  ASSERT_TRUE(ended(run_snug(Words{"train", kShortRun} +
                             set(kPrompts + Words{"train.device=cpu", "output.dir=" + run.path("").string()})),
                    0));
  EXPECT_EQ(samples_of(run), samples);
}

TEST(SamplePrompts, ChangeNoBitWhereverTheWeightsAre) {
  const Words cpu = {"train.device=cpu"};
  const std::vector<Json> plain = expect_no_bit_to_change("qwen3_5_text", cpu);
  EXPECT_EQ(expect_no_bit_to_change("qwen3_5_text",
                                    cpu + Words{"memory.offload=all", "train.micro_batch=2", "debug.poison=true"}),
            plain);
  EXPECT_EQ(
      expect_no_bit_to_change("qwen3_5_text", cpu + Words{"parallel.shard=all", "parallel.vocab=true"}, mpirun(2)),
      plain);
  expect_no_bit_to_change("mixtral", cpu + Words{"model.lora_rank=2", "memory.offload=disk", "optimizer.sam_rho=0.05"});
}

TEST(SamplePrompts, ChangeNoBitOnCuda) {
  SNUG_NEEDS_CUDA();
  const Words settings = {"train.device=cuda", "train.batch_size=1", "debug.collectives=true", "parallel.vocab=true"};
  EXPECT_EQ(expect_no_bit_to_change("qwen3_5_text", settings).size(), 6);
}

TEST(SamplePrompts, ThatCannotBeAnsweredAreRefusedBeforeTheFirstStep) {
  const Training too_long({"train.device=cpu", "data.tokenizer=bytes", "train.sample_prompts=" + std::string(80, 'a')},
                          {}, kShortRun);
  EXPECT_TRUE(ended(too_long.outcome, 2, {"prompt 1 has 80 tokens"}));
  EXPECT_TRUE(
      ended(Training({"train.device=cpu", "train.sample_prompts=a"}, {}, kShortRun).outcome, 2, {"no tokenizer"}));
  EXPECT_TRUE(ended(Training({"train.device=cpu", "train.sample_prompts=[]"}, {}, kShortRun).outcome, 0));
}

}  // namespace
}  // namespace snug::test
