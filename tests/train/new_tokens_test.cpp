// Under LoRA, the rows of tokens that the base never learned are trained. peft_test.cpp checks their gradients.
#include <gmock/gmock.h>

#include <algorithm>

#include "tests/support/launchers.hpp"
#include "tests/train/peft_fixture.hpp"
#include "weights/unlearned_rows.hpp"

namespace snug::test {
namespace {

constexpr int32_t kStartOfTurn = 312, kEndOfTurn = 313;
const fs::path kTeachChat = kPeft / "chat.toml";

Words on_base(const std::string& family) {
  return {"model.from=" + (kPeft / family / "model").string(), "train.device=cpu", "train.threads=1"};
}

Json trained_tokens(const fs::path& adapters) {
  return read_json(adapters / "adapter_config.json").value("trainable_token_indices", Json());
}

double loss_on_chats(const fs::path& model) {
  return loss_in(
      run_snug(Words{"eval", kTeachChat, "--json"} + set({"model.from=" + model.string(), "train.device=cpu"})));
}

using NewTokens = ::testing::TestWithParam<std::string>;

// The base has eight equal rows, so while they are frozen the end of a turn has a probability of 1/8 at most. It is
// half of the targets, which keeps the loss above ln(8) / 2.
TEST_P(NewTokens, ABaseModelLearnsToStop) {
  const Training run(on_base(GetParam()) + Words{"train.steps=150", "output.dtype=fp32"}, {}, kTeachChat);
  ASSERT_TRUE(ended(run.outcome, 0));
  const double trained = read_json(run.path("best/validation.json"))["val_loss"];
  EXPECT_LT(trained, 0.1);
  for (const char* name : {"best", "best/adapter"}) EXPECT_NEAR(loss_on_chats(run.path(name)), trained, 1e-5) << name;
  for (const char* name : {"final", "final/adapter", "step-150"}) {
    EXPECT_EQ(run_snug({"sample", run.path(name), "--chat", "--prompt", "3+3?", "--temperature", "0"}).out, "6\n")
        << name;
  }
  // The start of a turn is never a target.
  const Json tied = {{"wte", {kStartOfTurn, kEndOfTurn}}};
  const Json untied = {{"embed_tokens", {kStartOfTurn, kEndOfTurn}}, {"lm_head", {kEndOfTurn}}};
  EXPECT_EQ(trained_tokens(run.path("final/adapter")), GetParam() == "gpt2" ? tied : untied);
}

// The run measures its rounded files with the rows that those hold.
TEST_P(NewTokens, AreInTheLossThatIsStatedForBf16Files) {
  const Training run(on_base(GetParam()) + Words{"train.steps=20"}, {}, kTeachChat);
  ASSERT_TRUE(ended(run.outcome, 0));
  EXPECT_NEAR(loss_on_chats(run.path("final")), read_json(run.path("final/validation.json"))["val_loss"], 1e-5);
}

TEST_P(NewTokens, BeginAsTheBasesRows) {
  const Training run(on_base(GetParam()) + Words{"optimizer.lr=0"}, {}, kTeachChat);
  ASSERT_TRUE(ended(run.outcome, 0, {"<|im_start|> <|im_end|>"}));
  EXPECT_EQ(run.weights(), read_tensors(kPeft / GetParam() / "model/model.safetensors"));
}

INSTANTIATE_TEST_SUITE_P(, NewTokens, ::testing::Values("gpt2", "llama"), [](const auto& row) { return row.param; });

TEST(NewTokenRows, AreLeftOutWhereTheyAreNotNeeded) {
  const TempFolder folder;
  const std::string text = folder.write("text.txt", std::string(99, 'x') + "<|endoftext|>" + std::string(99, 'y'));
  for (const Words& settings : {Words{"data.train=" + text}, Words{"model.lora_tokens=false"}}) {
    const Training run(on_base("llama") + settings, {}, kTeachChat);
    ASSERT_TRUE(ended(run.outcome, 0));
    EXPECT_EQ(trained_tokens(run.path("final/adapter")), Json());
    EXPECT_EQ(read_json(run.path("step-4/checkpoint.json"))["format"], 2);
  }
}

TEST(NewTokenRows, JoinThoseOfTheAdaptersThatARunGoesOnWith) {
  const Words settings = {"model.from=" + (kPeft / "llama/adapter").string(), "model.lora_rank=3", "optimizer.lr=0"};
  const Training run(on_base("llama") + settings, {}, kTeachChat);
  ASSERT_TRUE(ended(run.outcome, 0));
  EXPECT_EQ(trained_tokens(run.path("final/adapter"))["lm_head"], Json({300, 7, 30, kEndOfTurn}));
  EXPECT_EQ(loss_on_tokens(run.path("final/adapter")), loss_on_tokens(kPeft / "llama/adapter"));
}

// A checkpoint without rows is what earlier releases wrote.
TEST(NewTokenRows, AResumeKeepsThoseOfItsCheckpoint) {
  for (const std::string began_with : {"true", "false"}) {
    const Words settings = on_base("llama") + Words{"output.save_every=2"};
    const Training whole(settings + Words{"model.lora_tokens=" + began_with}, {}, kTeachChat);
    const TempFolder again;
    fs::copy(whole.path("step-2"), again / "step-2");
    const Words resume = Words{"train", kTeachChat} + set(settings + Words{"output.dir=" + again.path().string()});
    ASSERT_TRUE(ended(run_snug(resume), 0, {"resuming from"}));
    EXPECT_EQ(read_tensors(again / "final/model.safetensors"), whole.weights());
  }
}

TEST(NewTokenRows, AllRanksTrainTheSame) {
  const Training alone(on_base("gpt2"), {}, kTeachChat);
  const Training ranks(on_base("gpt2") + Words{"parallel.vocab=true"}, mpirun(2), kTeachChat);
  ASSERT_TRUE(ended(ranks.outcome, 0));
  EXPECT_NEAR(loss_on_chats(ranks.path("final/adapter")), loss_on_chats(alone.path("final/adapter")), 1e-4);
}

TEST(NewTokenRows, ThePlanAllowsForThem) {
  const auto planned = [](const Words& settings) -> int64_t {
    const Outcome plan = run_snug(Words{"plan", kTeachChat, "--json"} + set(on_base("llama") + settings));
    return Json::parse(plan.out).at("by_kind").at("device").at("optimizer");
  };
  // AdamW's two moments, of a padded group of rows in each table.
  EXPECT_EQ(planned({}) - planned({"model.lora_tokens=false"}), 2 * 2 * kVocabMultiple * 32 * size_of(DType::f32));
}

class JudgedRows : public ::testing::Test {
 protected:
  static constexpr int64_t kVocab = 700, kWidth = 128;

  std::span<float> row(int64_t id) { return std::span(values_).subspan(id * kWidth, kWidth); }
  void draw(int64_t id, float spread, int64_t seed) {
    std::vector<float> drawn(kWidth);
    initial_values({.name = "row", .init = normal(spread)}, seed, 0, drawn);
    std::transform(drawn.begin(), drawn.end(), row(id).begin(), row(id).begin(), std::plus());
  }
  std::vector<std::string> judge(const std::vector<int32_t>& ids) const {
    const auto source = [&](const Parameter&, int64_t first, std::span<float> values) {
      std::copy_n(values_.begin() + first, values.size(), values.begin());
    };
    std::vector<std::string> words;
    for (const RowTraits& traits : judge_rows({.shape = {kVocab, kWidth}}, source, ids, 2)) {
      words.emplace_back(traits.is_placeholder ? "placeholder" : traits.is_noise ? "noise" : "learned");
    }
    return words;
  }

  std::vector<float> values_ = std::vector<float>(kVocab * kWidth);
};

TEST_F(JudgedRows, InATableWhoseRowsAreRelated) {
  // Ten rows share each of 69 meanings. Row 690 stays zero.
  for (int64_t id = 0; id < 690; ++id) {
    draw(id, 1, 1000 + id / 10);
    draw(id, 0.5f, id);
  }
  std::ranges::copy(row(3), row(691).begin());
  draw(691, 0.03f, 691);
  for (int64_t id = 692; id < kVocab; ++id) draw(id, 1, id);
  EXPECT_THAT(judge({0, 600, 690, 691, 692}),
              ::testing::ElementsAre("learned", "learned", "placeholder", "placeholder", "noise"));
}

TEST_F(JudgedRows, AmongRandomRowsOnlyTheMeanStandsOut) {
  for (int64_t id = 0; id < kVocab; ++id) {
    draw(id, 0.3f, 1000);
    if (id > 0) draw(id, 1, id);
  }
  EXPECT_THAT(judge({0, 1, 699}), ::testing::ElementsAre("placeholder", "learned", "learned"));
}

}  // namespace
}  // namespace snug::test
