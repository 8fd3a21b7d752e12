// Split patterns, and the files beside a tokenizer.json. tests/fixtures/make_auto_tokenizers.py wrote the cases.
#include <gmock/gmock.h>

#include "tests/data/tokenizer/tokenizer_fixture.hpp"
#include "tests/support/errors.hpp"

namespace snug::test {
namespace {

using SpecialTokens = std::map<std::string, std::string>;

const Json& cases() {
  static const Json json = Json::parse(content_of(kFixtures / "auto.json"));
  return json;
}

uint32_t digest_of_texts(const Tokenizer& tokenizer) {
  std::vector<int32_t> ids;
  for (const std::string& text : fixture_texts(false)) {
    add_document(tokenizer, text, ids);
    ids.pop_back();
  }
  return digest_of(ids);
}

std::unique_ptr<Tokenizer> splitting_by(const Json& splits) {
  Json json = Json::parse(content_of(kFixtures / "gpt2.json"));
  json["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", splits}};
  json["pre_tokenizer"]["pretokenizers"].push_back({{"type", "ByteLevel"}, {"use_regex", false}});
  return load_tokenizer(TempFolder().write("split.json", json.dump()));
}

std::unique_ptr<Tokenizer> isolating(const std::string& regex) {
  return splitting_by(Json::array({{{"type", "Split"}, {"pattern", {{"Regex", regex}}}, {"behavior", "Isolated"}}}));
}

TEST(Split, GivesTheIdsOfTokenizersWithOrWithoutCuts) {
  for (const Json& entry : cases().at("splits")) {
    SCOPED_TRACE(entry.at("steps").dump());
    const auto tokenizer = splitting_by(entry.at("steps"));
    EXPECT_EQ(digest_of_texts(*tokenizer), entry.at("digest"));
    EXPECT_GE(count_harmless_cuts(*tokenizer, 12), entry.at("streams") ? 50 : 0);
  }
}

TEST(Split, RefusesWhatItCannotRunInTheSameWay) {
  const std::pair<std::string, const char*> patterns[] = {{R"(\Ga)", R"(the escape \G)"},
                                                          {"(?~a)", "(?~"},
                                                          {"(a*)+", "match nothing"},
                                                          {"(?i)[a-z&&[^e]]", "&&"},
                                                          {"(a", "not closed"},
                                                          {"[a", "early end"},
                                                          {"(?i)st", "(?i)"},
                                                          {R"(\p{Nowhere})", "unknown property"},
                                                          {std::string(99, '('), "deep"},
                                                          {"+", "quantifier"},
                                                          {std::string(600, 'a'), "over 512"}};
  for (const auto& pattern : patterns) EXPECT_BAD_INPUT(isolating(pattern.first), "split.json", pattern.second);
}

TEST(Split, LimitsBacktracking) {
  EXPECT_BAD_INPUT(isolating("(a+)+b")->encode(std::string(60, 'a')), "backtracks", "aaaa");
  EXPECT_BAD_INPUT(isolating("a+b")->encode(std::string(1'000'000, 'a')), "backtracks");
  // This takes more than the stack of PCRE2's JIT, and is no fault.
  const std::string run(100'000, 'a');
  EXPECT_TRUE(isolating("(?:a|b)+")->encode(run) == isolating("a+")->encode(run));
}

void write_case(const Json& entry, const TempFolder& folder) {
  const std::string text = content_of(kFixtures / (entry.at("base").get<std::string>() + ".json"));
  if (entry.at("has_tokenizer_json")) {
    folder.write("tokenizer.json", text);
  } else {
    const Json model = Json::parse(text).at("model");
    std::string merges = "#version: 0.2\n";
    for (const Json& merge : model.at("merges")) merges += merge.get<std::string>() + "\n";
    folder.write("vocab.json", model.at("vocab").dump());
    folder.write("merges.txt", merges);
  }
  for (const auto& [name, content] : entry.at("files").items()) folder.write(name, content.dump());
}

TEST(AutoTokenizer, GivesTheSameIdsAndSpecialTokensAlsoFromAnExport) {
  std::map<uint64_t, uint32_t> digests;  // by fingerprint
  for (const auto& [name, entry] : cases().at("folders").items()) {
    SCOPED_TRACE(name);
    const TempFolder folder, exported;
    write_case(entry, folder);
    const auto tokenizer = load_tokenizer(folder.path());
    ASSERT_NE(tokenizer, nullptr);
    const uint32_t digest = digest_of_texts(*tokenizer);
    EXPECT_EQ(digest, entry.at("digest"));
    EXPECT_EQ(tokenizer->vocab(), entry.at("vocab"));
    EXPECT_EQ(tokenizer->special_tokens(), entry.at("special_tokens").get<SpecialTokens>());
    EXPECT_EQ(digests.emplace(tokenizer->fingerprint(), digest).first->second, digest);

    const std::string model = content_of(folder / "config.json");
    if (!entry.at("auto_tokenizer_agrees")) {
      EXPECT_FALSE(tokenizer->can_be_copied(model));
    }
    exported.write("config.json", model);
    for (const TokenizerFile& file : tokenizer->files(model)) exported.write(file.name, file.content);
    const auto again = load_tokenizer(exported.path());
    EXPECT_EQ(digest_of_texts(*again), digest);
    EXPECT_EQ(again->special_tokens(), tokenizer->special_tokens());
  }
}

TEST(AutoTokenizer, FilesAreCopiedOnlyBesideAModelThatReadsThemAlike) {
  const TempFolder folder;
  write_case(cases().at("folders").at("gpt2 by its model"), folder);
  const auto tokenizer = load_tokenizer(folder.path());
  EXPECT_TRUE(tokenizer->can_be_copied(R"({"model_type": "gpt2"})"));
  EXPECT_FALSE(tokenizer->can_be_copied(R"({"model_type": "qwen2"})"));

  write_case(cases().at("folders").at("declared"), folder);
  EXPECT_BAD_INPUT(load_tokenizer(folder.path())->files(R"({"model_type": "qwen2"})"), "<|endoftext|>", "rstrip");
}

// `AutoTokenizer` has one class for a model of these types, and only that key makes it keep a file's other rules.
TEST(AutoTokenizer, AnExportAsksToBeReadAsItIsBesideAQwenWithOtherRules) {
  for (const std::string rules : {"qwen2", "qwen3_5", "gpt2"}) {
    const auto tokenizer = load_tokenizer(kFixtures / (rules + ".json"));
    for (const std::string type : {"qwen2", "qwen3_5", "qwen3_5_text"}) {
      const TempFolder exported;
      for (const TokenizerFile& file : tokenizer->files(Json{{"model_type", type}}.dump()))
        exported.write(file.name, file.content);
      EXPECT_EQ(Json::parse(content_of(exported / "tokenizer_config.json")).value("trust_remote_code", false),
                type != rules && type != "qwen3_5_text")
          << rules << " beside " << type;
    }
  }
}

TEST(AutoTokenizer, PutsNoSpaceAfterAPrompt) {
  for (const auto& [name, entry] : cases().at("folders").items()) {
    const TempFolder folder;
    write_case(entry, folder);
    const auto tokenizer = load_tokenizer(folder.path());
    std::vector<int32_t> ids;
    tokenizer->encode_after_cut("the end", ids);
    std::string spelled;
    for (const int32_t id : ids) spelled += tokenizer->bytes_of(id);
    EXPECT_EQ(spelled, "the end") << name;
  }
}

TEST(AutoTokenizer, FindsTemplatesByName) {
  const TempFolder folder;
  folder.write("tokenizer.json", content_of(kFixtures / "gpt2.json"));
  folder.write("tokenizer_config.json", R"({"chat_template": [{"name": "tool_use", "template": "listed"}]})");
  EXPECT_EQ(load_tokenizer(folder.path())->chat_template("tool_use"), "listed");
  EXPECT_EQ(load_tokenizer(folder.path())->chat_template(), std::nullopt);
  folder.write("additional_chat_templates/rag.jinja", "own file");
  EXPECT_EQ(load_tokenizer(folder.path())->chat_template("rag"), "own file");
  EXPECT_EQ(load_tokenizer(folder.path())->chat_template("tool_use"), std::nullopt);
}

// `transformers` reads no vocab.json beside this model, so the ids are those of the same vocab in a tokenizer.json.
TEST(AutoTokenizer, GivesAVocabTheRulesOfQwen35) {
  const TempFolder folder;
  write_case(cases().at("folders").at("vocab and merges"), folder);
  folder.write("config.json", R"({"model_type": "qwen3_5"})");
  fs::remove(folder / "added_tokens.json");
  EXPECT_EQ(digest_of_texts(*load_tokenizer(folder.path())),
            cases().at("folders").at("qwen3_5 over its class").at("digest"));
}

TEST(AutoTokenizer, RefusesAVocabOfAnotherClass) {
  const TempFolder folder;
  write_case(cases().at("folders").at("vocab and merges"), folder);
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "CLIPTokenizer"})");
  EXPECT_BAD_INPUT(load_tokenizer(folder.path()), "vocab.json", "CLIPTokenizer");
}

}  // namespace
}  // namespace snug::test
