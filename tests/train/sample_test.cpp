// Sampling, against what `transformers` does with the same model; tests/fixtures/make_samples.py records that.
#include <gmock/gmock.h>

#include <cmath>

#include "base/json.hpp"
#include "data/chat/chat_template.hpp"
#include "generation/sample_text.hpp"
#include "generation/sampler.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/launchers.hpp"
#include "tests/support/training.hpp"
#include "tests/train/generating.hpp"

namespace snug::test {
namespace {

using testing::HasSubstr;
using testing::Not;

Json expected(const char* part, const fs::path& fixture = kFixture) {
  return Json::parse(content_of(fixture / "samples.json")).at(part);
}

// Each count is within 4.5 standard deviations of its share, and no other token is drawn.
void expect_shares(const SamplerSettings& settings, const std::vector<float>& logits,
                   const std::map<int32_t, double>& shares) {
  constexpr int kDraws = 20'000;
  Sampler sampler(settings);
  std::map<int32_t, int> counts;
  for (int draw = 0; draw < kDraws; ++draw) ++counts[sampler.draw(logits).value()];
  for (const auto& [token, share] : shares) {
    EXPECT_NEAR(counts[token], kDraws * share, 4.5 * std::sqrt(kDraws * share * (1 - share))) << "token " << token;
  }
  EXPECT_EQ(counts.size(), shares.size());
}

TEST(Sampler, DrawsTheDistributionOfTransformers) {
  const Json top_p = expected("top_p");
  expect_shares({.temperature = top_p.at("temperature"), .top_p = top_p.at("top_p")},
                Generating(kFixture / "model").logits_after(top_p.at("prompt")),
                top_p.at("shares").get<std::map<int32_t, double>>());
}

TEST(Sampler, KeepsTheTokenThatCrossesTopP) {
  const std::vector<float> logits = {std::log(0.1f), std::log(0.6f), std::log(0.3f)};
  expect_shares({.temperature = 1}, logits, {{0, 0.1}, {1, 0.6}, {2, 0.3}});
  expect_shares({.temperature = 1, .top_p = 0.61}, logits, {{1, 2.0 / 3}, {2, 1.0 / 3}});
  expect_shares({.temperature = 1, .top_p = 0.59}, logits, {{1, 1}});
  expect_shares({.temperature = 1, .top_p = 0}, logits, {{1, 1}});
  expect_shares({.temperature = 1e-310}, logits, {{1, 1}});
  expect_shares({.temperature = 1, .top_k = 2}, logits, {{1, 2.0 / 3}, {2, 1.0 / 3}});
  expect_shares({.temperature = 1, .top_p = 0.65, .top_k = 2}, logits, {{1, 1}});  // of what top-k leaves
  EXPECT_FALSE(Sampler({}).draw(std::vector<float>{0, NAN}));
}

TEST(Utf8Stream, HoldsBackPartialCharactersAndReplacesInvalidBytes) {
  Utf8Stream stream;
  EXPECT_EQ(stream.push("a\xf0\x9f"), "a");
  EXPECT_EQ(stream.push("\x98"), "");
  EXPECT_EQ(stream.push("\x80\xc3"), "😀");
  EXPECT_EQ(stream.push("\xa9"), "é");
  EXPECT_EQ(stream.finish(), "");

  // As Python's bytes.decode(errors="replace").
  const std::pair<std::string, std::string> cases[] = {{"\xe2\x82", "�"},
                                                       {"\xe2\x82z", "�z"},
                                                       {"\x80\xbf", "��"},
                                                       {"\xc0\xaf", "��"},
                                                       {"\xe0\x9f\x80", "���"},
                                                       {"\xed\xa0\x80", "���"},
                                                       {"\xf0\x8f\x80\x80", "����"},
                                                       {"\xf4\x90\x80\x80", "����"},
                                                       {"\xf0\x9f\xe2\x82\xac\xff", "�€�"},
                                                       {"\ud7ff\U0010ffff", "\ud7ff\U0010ffff"}};
  for (const auto& [bytes, text] : cases) {
    const std::string start = stream.push(bytes);
    EXPECT_EQ(start + stream.finish(), text);
  }
}

// The fixture's model, with the byte tokenizer.
class SampleCommand : public testing::Test {
 protected:
  SampleCommand() {
    fs::copy(kFixture / "model", model_.path());
    for (const TokenizerFile& file : byte_tokenizer()->files()) model_.write(file.name, file.content);
  }

  Outcome sample(const std::string& prompt, const Words& options = {"--temperature", "0"}) const {
    return run_snug(Words{"sample", model_.path(), "--device", "cpu", "--prompt", prompt} + options);
  }

  void set_in_config(const char* key, const Json& value) const {
    Json config = Json::parse(content_of(model_ / "config.json"));
    config[key] = value;
    model_.write("config.json", config.dump());
  }

  TempFolder model_;
};

TEST_F(SampleCommand, AtTemperatureZeroEqualsGenerate) {
  for (const Json& row : expected("greedy")) {
    const std::string prompt = row.at("prompt"), continuation = row.at("continuation");
    const Outcome whole = sample(prompt);
    EXPECT_TRUE(ended(whole, 0, {"end of the model's context of 80 tokens"}));
    EXPECT_EQ(whole.out, prompt + continuation + "\n");

    const Outcome start = sample(prompt, {"--temperature", "0", "--tokens", "5"});
    EXPECT_EQ(start.out, prompt + continuation.substr(0, 5) + "\n");
    EXPECT_THAT(start.err, Not(HasSubstr("context")));
  }
}

TEST_F(SampleCommand, EqualsGenerateForEveryFamily) {
  for (const std::string& family : kLlamaFamilies) {
    fs::copy(fixture_of(family) / "model", model_.path(),
             fs::copy_options::overwrite_existing | fs::copy_options::recursive);
    const Json row = expected("greedy", fixture_of(family)).at(0);
    const std::string prompt = row.at("prompt"), continuation = row.at("continuation");
    EXPECT_EQ(sample(prompt).out, prompt + continuation + "\n") << family;
  }
}

TEST_F(SampleCommand, StopsAtTheEndIdsOfEitherConfig) {
  const Json row = expected("greedy").at(2);
  const std::string prompt = row.at("prompt"), continuation = row.at("continuation");
  const auto up_to = [&](char end) { return prompt + continuation.substr(0, continuation.find(end)) + "\n"; };
  set_in_config("eos_token_id", nullptr);
  set_in_config("text_config", {{"eos_token_id", int{'t'}}});
  EXPECT_EQ(sample(prompt).out, up_to('t'));
  set_in_config("eos_token_id", int{'h'});
  EXPECT_EQ(sample(prompt).out, up_to('h'));
  model_.write("generation_config.json", Json{{"eos_token_id", {256, int{'t'}}}}.dump());
  EXPECT_EQ(sample(prompt).out, up_to('t'));
}

TEST_F(SampleCommand, TheSeedDecidesTheTextWhichIsValidUtf8) {
  const auto text = [&](const char* seed) { return sample("A", {"--temperature", "50", "--seed", seed}).out; };
  const std::string first = text("7");
  EXPECT_EQ(text("7"), first);
  EXPECT_NE(text("8"), first);
  EXPECT_THAT(first, HasSubstr("�"));
  EXPECT_NO_THROW(Json(first).dump());
}

TEST_F(SampleCommand, ChatWrapsThePromptAndPrintsTheReplyAlone) {
  EXPECT_TRUE(ended(sample("Hi", {"--chat"}), 2, {"no chat template"}));
  model_.write("chat_template.jinja", ChatTemplate(*byte_tokenizer(), Location{"chatml"}, "the model").jinja());
  const Outcome reply = sample("Hi", {"--chat", "--temperature", "0"});
  ASSERT_TRUE(ended(reply, 0));
  const std::string wrapped = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n";
  EXPECT_EQ(wrapped + reply.out, sample(wrapped).out);
}

TEST_F(SampleCommand, HoldsAConversationAndForgetsWhatNoLongerFits) {
  model_.write("chat_template.jinja",
               "{% for m in messages %}{{ m.content }}{% if m.role == 'assistant' %}|{% endif %}{% endfor %}");
  const Words options = {"--temperature", "0", "--tokens", "12"};
  const std::string long_one(50, 'e');
  const Outcome outcome =
      run_snug(Words{"sample", model_.path(), "--device", "cpu", "--chat", "--system", "So. "} + options,
               {"sh", "-c", "printf 'The\\r\\n\\n she\\n" + long_one + "' | \"$@\"", "sh"});
  ASSERT_TRUE(ended(outcome, 0, {"forgets its oldest turn"}));
  const auto reply_to = [&](const std::string& text) { return sample(text, options).out.substr(text.size(), 12); };
  const std::string first = reply_to("So. The");
  EXPECT_EQ(outcome.out,
            first + "\n" + reply_to("So. The" + first + "| she") + "\n" + reply_to("So. " + long_one) + "\n");
}

TEST_F(SampleCommand, OnTheSimulatorChecksItsKernelsAndRepeatsItself) {
  SNUG_NEEDS_SIMULATOR();
  const Words arguments = {"sample", model_.path(), "--prompt", "The ferry", "--tokens", "6", "--top-k", "3"};
  const Outcome resident = run_snug(arguments, simulator());
  ASSERT_TRUE(ended(resident, 0, {"in bf16"}));
  EXPECT_EQ(run_snug(arguments + set({"memory.offload=all", "debug.poison=true"}), simulator()).out, resident.out);
}

TEST_F(SampleCommand, OnlyTheFirstRankSamples) {
  const Words options = {"--temperature", "0", "--tokens", "9"};
  const Outcome outcome =
      run_snug(Words{"sample", model_.path(), "--device", "cpu", "--prompt", "The"} + options, mpirun(2));
  EXPECT_TRUE(ended(outcome, 0));
  EXPECT_EQ(outcome.out, sample("The", options).out);
}

TEST_F(SampleCommand, RefusesBadInput) {
  EXPECT_TRUE(ended(sample(std::string(80, 'a')), 2, {"80 tokens", "context of 80"}));
  EXPECT_TRUE(ended(sample("caf\xe9"), 2, {"UTF-8", "offset 3"}));
  for (const Words& option :
       {Words{"--temperature", "-1"}, Words{"--temperature", "nan"}, Words{"--top-p", "1.5"}, Words{"--tokens", "0"},
        Words{"--top-k", "-1"}, Words{"--system", "Be brief."}, Words{"--set", "optimizer.lr=1"}}) {
    EXPECT_TRUE(ended(sample("a", option), 2, {option[0]}));
  }
  set_in_config("vocab_size", 97);
  EXPECT_TRUE(ended(sample("a"), 2, {"id 97", "vocab of 97"}));
  model_.write("generation_config.json", R"({"eos_token_id": "</s>"})");
  EXPECT_TRUE(ended(sample("A"), 2, {"generation_config.json", "eos_token_id"}));
  fs::remove(model_ / "tokenizer.json");
  EXPECT_TRUE(ended(sample("A"), 2, {"no tokenizer.json"}));
}

TEST_F(SampleCommand, SaysBeforeLoadingThatTheWeightsDoNotFit) {
  set_in_config("n_embd", 1 << 18);
  set_in_config("n_layer", 100);
  EXPECT_TRUE(ended(sample("a"), 3, {"does not fit", "frozen_dtype = \"nf4\""}));
}

// A base model's tokenizer, as Qwen's: it has the markers of a turn, but its end of text is another token.
void write_base_tokenizer(const TempFolder& folder) {
  for (const TokenizerFile& file : byte_tokenizer()->files()) folder.write("base/" + file.name, file.content);
  Json tokenizer = Json::parse(content_of(folder / "base/tokenizer.json"));
  for (const auto& [id, marker] : {std::pair{257, "<|im_start|>"}, {258, "<|im_end|>"}}) {
    Json token = tokenizer["added_tokens"][0];
    token.update({{"id", id}, {"content", marker}});
    tokenizer["added_tokens"].push_back(token);
  }
  folder.write("base/tokenizer.json", tokenizer.dump());
}

TEST(TaughtChat, StopsOnTheTokenThatEndedItsReplies) {
  const TempFolder folder;
  write_base_tokenizer(folder);
  folder.write("chats.jsonl",
               R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ça va?"}]})");
  const fs::path config = folder.write("chat.toml", R"(
    model = {layers = 1, width = 64, heads = 1}
    data = {train = "chats.jsonl", tokenizer = "base", seq_len = 48}
    train = {steps = 40, batch_size = 1, device = "cpu"}
    optimizer = {lr = 5e-3})");
  const auto expect_to_stop = [](const Training& run) {
    ASSERT_TRUE(ended(run.outcome, 0));
    const std::string generation = content_of(run.path("final/generation_config.json"));
    EXPECT_EQ(Json::parse(generation).at("eos_token_id"), Json::array({258, 256}));
    EXPECT_EQ(run_snug({"sample", run.path("final"), "--chat", "--prompt", "Hi", "--temperature", "0"}).out,
              "Ça va?\n");
  };
  const Training given({"data.chat_template=chatml"}, {}, config);
  expect_to_stop(given);

  // Some base models come with a template already.
  folder.write("base/chat_template.jinja", content_of(given.path("final/chat_template.jinja")));
  expect_to_stop(Training({}, {}, config));
}

}  // namespace
}  // namespace snug::test
