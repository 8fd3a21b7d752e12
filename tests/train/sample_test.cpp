// Sampling, against what `transformers` does with the same model; tests/fixtures/make_samples.py records that.
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "base/json.hpp"
#include "data/chat/chat_template.hpp"
#include "generation/generator.hpp"
#include "generation/sample_text.hpp"
#include "generation/sampler.hpp"
#include "kernels/cpu/kernels.hpp"
#include "runtime/host.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/launchers.hpp"
#include "tests/support/training.hpp"
#include "weights/starting_weights.hpp"

namespace snug::test {
namespace {

using testing::FloatNear;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;

Json expected(const char* part, const fs::path& fixture = kFixture) {
  return Json::parse(content_of(fixture / "samples.json")).at(part);
}

// The logits that follow `text`, which is appended in pieces of `piece` tokens.
std::vector<float> logits_after(const std::string& text, int64_t piece, int64_t chunk,
                                const fs::path& fixture = kFixture) {
  const ModelFolder folder(fixture / "model");
  const std::unique_ptr<Model> model = model_from_json(folder.config_text(), "config.json");
  const std::vector<int32_t> ids(text.begin(), text.end());
  Generator generator(*model, {.capacity = std::ssize(ids), .chunk = chunk, .threads = 2});
  generator.load(stored_weights(*model, folder).source);
  std::span<const float> logits;
  for (int64_t at = 0; at < std::ssize(ids); at += piece) {
    logits = generator.append(std::span(ids).subspan(at, std::min(piece, std::ssize(ids) - at)));
  }
  return {logits.begin(), logits.end()};
}

using EachFamily = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(Gpt2, EachFamily, testing::Values("gpt2"));
INSTANTIATE_TEST_SUITE_P(Llamas, EachFamily, testing::ValuesIn(kLlamaFamilies));

TEST_P(EachFamily, GivesTheLogitsOfAFullPassHoweverTheTextArrives) {
  const Json pass = expected("full_pass", fixture_of(GetParam()));
  for (const auto& [piece, chunk] : {std::pair{80, 79}, {80, 33}, {1, 256}, {7, 3}}) {
    EXPECT_THAT(logits_after(pass.at("text"), piece, chunk, fixture_of(GetParam())),
                Pointwise(FloatNear(2e-5), pass.at("logits").get<std::vector<float>>()))
        << "pieces of " << piece << ", chunks of " << chunk;
  }
}

// `whole` is one sequence of 150 tokens.
void expect_cached_to_equal_whole(const AttentionShape& whole) {
  const int64_t in_width = (whole.heads + 2 * whole.kv_heads) * whole.head_size;
  const int64_t out_width = whole.heads * whole.head_size, capacity = 153;
  std::vector<float> qkv(whole.length * in_width), at_once(whole.length * out_width), in_pieces(at_once.size(), NAN);
  std::mt19937 engine(1);
  for (float& value : qkv) value = std::normal_distribution<float>(0, 2)(engine);
  cpu::Context context{{.threads = 2}};
  std::vector<float> log_sum_exp(whole.heads * whole.length);
  const Memory scratch = allocate_host(cpu::scratch_bytes(context.machine, op::Attention<>{whole}));
  cpu::run(context,
           op::Attention<float>{whole, qkv.data(), nullptr, at_once.data(), log_sum_exp.data(), scratch.get()});

  std::vector<float> cache(2 * whole.kv_heads * capacity * whole.head_size, NAN);
  int64_t past = 0;
  for (const int64_t length : {1, 62, 1, 1, 84, 1}) {
    AttentionShape shape = whole;
    shape.length = length;
    const std::vector first_visible(length, static_cast<int32_t>(-past));
    cpu::run(context, op::CachedAttention<float>{shape, capacity, &qkv[past * in_width], first_visible.data(),
                                                 cache.data(), &in_pieces[past * out_width]});
    past += length;
  }
  EXPECT_THAT(in_pieces, Pointwise(FloatNear(2e-5), at_once));
}

TEST(CachedAttention, EqualsWholeAttentionWithGroupedHeads) {
  expect_cached_to_equal_whole({.sequences = 1, .length = 150, .heads = 6, .kv_heads = 2, .head_size = 21});
}

TEST(CachedAttention, EqualsWholeAttentionWithAWindowAScaleAndASoftCap) {
  expect_cached_to_equal_whole({.sequences = 1,
                                .length = 150,
                                .heads = 2,
                                .kv_heads = 1,
                                .head_size = 256,
                                .window = 70,
                                .scale = 0.05F,
                                .soft_cap = 4});
}

// Each count is within 4.5 standard deviations of its share, and no other token is drawn.
void expect_shares(const SamplerSettings& settings, const std::vector<float>& logits,
                   const std::map<int32_t, double>& shares) {
  constexpr int kDraws = 20'000;
  Sampler sampler(settings);
  std::map<int32_t, int> counts;
  for (int draw = 0; draw < kDraws; ++draw) ++counts[sampler.draw(logits)];
  for (const auto& [token, share] : shares) {
    EXPECT_NEAR(counts[token], kDraws * share, 4.5 * std::sqrt(kDraws * share * (1 - share))) << "token " << token;
  }
  EXPECT_EQ(counts.size(), shares.size());
}

TEST(Sampler, DrawsTheDistributionOfTransformers) {
  const Json top_p = expected("top_p");
  expect_shares({.temperature = top_p.at("temperature"), .top_p = top_p.at("top_p")},
                logits_after(top_p.at("prompt"), 80, 256), top_p.at("shares").get<std::map<int32_t, double>>());
}

TEST(Sampler, KeepsTheTokenThatCrossesTopP) {
  const std::vector<float> logits = {std::log(0.1f), std::log(0.6f), std::log(0.3f)};
  expect_shares({.temperature = 1}, logits, {{0, 0.1}, {1, 0.6}, {2, 0.3}});
  expect_shares({.temperature = 1, .top_p = 0.61}, logits, {{1, 2.0 / 3}, {2, 1.0 / 3}});
  expect_shares({.temperature = 1, .top_p = 0.59}, logits, {{1, 1}});
  expect_shares({.temperature = 1, .top_p = 0}, logits, {{1, 1}});
  expect_shares({.temperature = 1e-310}, logits, {{1, 1}});
  EXPECT_RUN_FAILED(Sampler({}).draw(std::vector<float>{0, NAN}), "not finite");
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
    return run_snug(Words{"sample", model_.path(), "--prompt", prompt} + options);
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

TEST_F(SampleCommand, OnlyTheFirstRankSamples) {
  const Words options = {"--temperature", "0", "--tokens", "9"};
  const Outcome outcome = run_snug(Words{"sample", model_.path(), "--prompt", "The"} + options, mpirun(2));
  EXPECT_TRUE(ended(outcome, 0));
  EXPECT_EQ(outcome.out, sample("The", options).out);
}

TEST_F(SampleCommand, RefusesBadInput) {
  EXPECT_TRUE(ended(sample(std::string(80, 'a')), 2, {"80 tokens", "context of 80"}));
  EXPECT_TRUE(ended(sample("caf\xe9"), 2, {"UTF-8", "offset 3"}));
  for (const Words& option :
       {Words{"--temperature", "-1"}, Words{"--temperature", "nan"}, Words{"--top-p", "1.5"}, Words{"--tokens", "0"}}) {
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
  EXPECT_TRUE(ended(sample("a"), 3, {"does not fit the host's memory", "in fp32"}));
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
