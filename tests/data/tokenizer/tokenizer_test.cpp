#include "data/tokenizer/tokenizer.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <future>

#include "base/json.hpp"
#include "data/row_files.hpp"
#include "data/token_cache.hpp"
#include "tests/data/data_fixture.hpp"
#include "tests/data/tokenizer/tokenizer_fixture.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug::test {
namespace {

using testing::ElementsAre;

std::string joined_texts() {
  std::string all;
  for (const std::string& text : fixture_texts(false)) all += text;
  return all;
}

Ids ids_of(const TokenArray& tokens) {
  Ids ids(tokens.count);
  tokens.read(0, ids);
  return ids;
}

class TokenizerKind : public testing::TestWithParam<std::string> {
 protected:
  const std::unique_ptr<Tokenizer> tokenizer_ = load_tokenizer(kFixtures / (GetParam() + ".json"));
};

TEST_P(TokenizerKind, GivesTheIdsOfTokenizers) {
  const std::vector<std::string> texts = fixture_texts(true);
  for (size_t at = 0; at < texts.size(); ++at) {
    Ids ids;
    add_document(*tokenizer_, texts[at], ids);
    ids.pop_back();
    EXPECT_EQ(digest_of(ids), expected()["digests"][GetParam()][at])
        << "text " << at << ": " << texts[at].substr(0, 200);
  }
}

TEST_P(TokenizerKind, NoCutChangesTheIds) { EXPECT_GT(count_harmless_cuts(*tokenizer_), 100); }

TEST_P(TokenizerKind, StreamsOnSeveralThreads) {
  std::string text = joined_texts();
  while (text.size() < 100'000) text += text;
  text = std::string(70'000, 'a') + text + '.';
  Ids whole, streamed;
  DocumentEncoder encoder(
      *tokenizer_, 3, [&](std::span<const int32_t> ids) { streamed.insert(streamed.end(), ids.begin(), ids.end()); });
  for (const std::string& document : {text, std::string(), std::string("short")}) {
    add_document(*tokenizer_, document, whole);
    encoder.add_text(document);
  }
  encoder.flush();
  EXPECT_EQ(encoder.counts().lengths.count, 3);
  EXPECT_TRUE(streamed == whole);
}

INSTANTIATE_TEST_SUITE_P(Fixtures, TokenizerKind,
                         testing::Values("gpt2", "smollm2", "llama3", "qwen2", "llama2", "mixtral", "odd-tokens",
                                         "prefix-space", "unknown", "llama2-normalized", "metaspace-split"));

TEST(Tokenizer, BytesOfTheIdsSpellTheText) {
  const std::string text = joined_texts(), plain = "a\tGrüße 👩 x";
  const auto spelled = [](const char* file, std::string_view source) {
    const auto tokenizer = load_tokenizer(kFixtures / file);
    std::string bytes;
    for (const int32_t id : tokenizer->encode(source)) bytes += tokenizer->bytes_of(id);
    EXPECT_EQ(tokenizer->bytes_of(static_cast<int32_t>(tokenizer->vocab())), "");
    return bytes;
  };
  EXPECT_EQ(spelled("llama3.json", text), text);
  EXPECT_EQ(spelled("llama2.json", plain), " " + plain);
}

TEST(Tokenizer, BytesAreTheirOwnIds) {
  const auto bytes = byte_tokenizer();
  EXPECT_EQ(bytes->vocab(), 257);
  EXPECT_THAT(bytes->encode("é <|endoftext|><"), ElementsAre(0xc3, 0xa9, ' ', 256, '<'));
  EXPECT_BAD_INPUT(bytes->encode("ab\xc3("), "UTF-8", "0xc3", "offset 2");

  const TempFolder folder;
  for (const TokenizerFile& file : bytes->files()) folder.write(file.name, file.content);
  EXPECT_EQ(load_tokenizer(folder.path())->fingerprint(), bytes->fingerprint());
}

TEST(Tokenizer, ReadsTheFilesBesideIt) {
  const TempFolder folder;
  EXPECT_EQ(load_tokenizer(folder.path()), nullptr);
  folder.write("tokenizer.json", content_of(kFixtures / "llama3.json"));
  const auto bare = load_tokenizer(folder.path());
  EXPECT_EQ(bare->bytes_of(bare->end_of_text()), "<|endoftext|>");
  EXPECT_EQ(bare->chat_template(), std::nullopt);

  folder.write("tokenizer_config.json", R"({"eos_token": {"content": "<|begin_of_text|>"},
      "chat_template": [{"name": "tools", "template": "other"}, {"name": "default", "template": "listed"}]})");
  const auto configured = load_tokenizer(folder / "tokenizer.json");
  EXPECT_EQ(configured->end_of_text(), configured->find_added("<|begin_of_text|>"));
  EXPECT_EQ(configured->chat_template(), "listed");
  EXPECT_NE(configured->fingerprint(), bare->fingerprint());

  folder.write("chat_template.jinja", "own file");
  EXPECT_EQ(load_tokenizer(folder.path())->chat_template(), "own file");
  EXPECT_EQ(load_tokenizer(folder.path())->fingerprint(), configured->fingerprint());

  folder.write("tokenizer_config.json", R"({"eos_token": 7})");
  EXPECT_BAD_INPUT(load_tokenizer(folder.path()), "tokenizer_config.json", "eos_token");
}

TEST(Tokenizer, RefusesWhatItCannotRunByName) {
  const std::string deep = std::string(100, '[') + std::string(100, ']');
  const std::tuple<const char*, std::string, const char*> changes[] = {
      {"/model/type", R"("Unigram")", "Unigram"},
      {"/model/dropout", "0.1", "dropout"},
      {"/model/end_of_word_suffix", R"("</w>")", "end_of_word_suffix"},
      {"/normalizer", R"({"type": "NFKC"})", "NFKC"},
      {"/pre_tokenizer", R"({"type": "Whitespace"})", "Whitespace"},
      {"/pre_tokenizer", "null", "neither ByteLevel nor byte_fallback"},
      {"/pre_tokenizer/pretokenizers/0/pattern/Regex", R"("(a+)\\1")", "the escape \\1"},
      {"/pre_tokenizer/pretokenizers/0/behavior", R"("Doubled")", "Doubled"},
      {"/post_processor", R"({"type": "RobertaProcessing"})", "RobertaProcessing"},
      {"/added_tokens/0/single_word", "true", "single_word"},
      {"/added_tokens/0/content", '"' + std::string(2000, 'a') + '"', "1024"},
      {"/model/vocab/a", "4000000000", "4,194,304"},
      {"/model/vocab/a", "-1", "whole number"},
      {"/model/vocab/a", "5", "two tokens"},
      {"/model/merges/0", R"(["a", "nowhere"])", "nowhere"},
      {"/model/merges", "7", "not a tokenizer.json"},
      {"/decoder", deep, "nested"}};
  const TempFolder folder;
  for (const auto& [pointer, value, word] : changes) {
    Json json = Json::parse(content_of(kFixtures / "qwen2.json"));
    json[Json::json_pointer(pointer)] = Json::parse(value);
    const fs::path file = folder.write("tokenizer.json", json.dump());
    EXPECT_BAD_INPUT(load_tokenizer(file), file.string(), word);
  }
  fs::resize_file(folder / "tokenizer.json", 65 << 20);
  EXPECT_BAD_INPUT(load_tokenizer(folder.path()), "at most 64");
}

TEST(DocumentEncoder, RefusesAnEndlessWord) {
  if (std::getenv("SNUG_FULL_TESTS") == nullptr) GTEST_SKIP() << "It searches 128 MiB for a cut; use --full.";
  const auto tokenizer = load_tokenizer(kFixtures / "gpt2.json");
  DocumentEncoder encoder(*tokenizer, 1, [](std::span<const int32_t>) {});
  EXPECT_BAD_INPUT(encoder.add_text(std::string(65 << 20, 'a')), "no word ends");
}

class TokenCache : public testing::Test {
 protected:
  TokenCache() { setenv("SNUG_CACHE", cache_.path().c_str(), 1); }

  Ids ask(uint64_t key, int64_t vocab, const Ids& ids) {
    return ids_of(cached_tokens(key, vocab, [&](const TokenSink& sink) {
      ++made_;
      for (const int32_t& id : ids) sink({&id, 1});
    }));
  }

  TempFolder cache_, folder_;
  std::atomic<int> made_ = 0;
};

TEST_F(TokenCache, OneOfManyMakesTheIds) {
  const Ids ids(200'000, 65535);
  std::array<std::future<Ids>, 4> askers;
  for (auto& asker : askers) asker = std::async(std::launch::async, [&] { return ask(1, 65536, ids); });
  for (auto& asker : askers) EXPECT_TRUE(asker.get() == ids);
  EXPECT_EQ(made_, 1);
  EXPECT_THAT(ask(1, 65537, {65536, -3}), ElementsAre(65536, -3));
  EXPECT_THAT(ask(2, 10, {}), ElementsAre());
}

TEST_F(TokenCache, KeepsNothingDamagedOrUnfinished) {
  const auto fail = [](const TokenSink& sink) {
    sink(Ids{9});
    bad_input("a bad row");
  };
  EXPECT_BAD_INPUT(cached_tokens(1, 10, fail), "a bad row");
  EXPECT_THAT(ask(1, 10, {1, 2, 3}), ElementsAre(1, 2, 3));
  for (const fs::path& file : fs::directory_iterator(cache_ / "tokens")) {
    if (file.extension() == ".ids") cache_.write(file, '\7' + content_of(file).substr(1));
  }
  EXPECT_THAT(ask(1, 10, {1, 2, 3}), ElementsAre(1, 2, 3));
  EXPECT_EQ(made_, 2);

  setenv("SNUG_CACHE", folder_.write("a file", "").c_str(), 1);
  EXPECT_BAD_INPUT(ask(1, 10, {1}), "a file", "SNUG_CACHE");
}

TEST_F(TokenCache, GoesByContent) {
  const auto read = [&](const Tokenizer& tokenizer, const char* first, const char* second) {
    const std::array files = {DataFile{folder_.write("1.txt", first)}, DataFile{folder_.write("2.txt", second)}};
    return ids_of(tokenize_documents(files, Config(), tokenizer, 2).tokens);
  };
  const auto bytes = byte_tokenizer();
  EXPECT_THAT(read(*bytes, "ab", "c"), ElementsAre('a', 'b', 256, 'c', 256));
  EXPECT_THAT(read(*bytes, "a", "bc"), ElementsAre('a', 256, 'b', 'c', 256));
  EXPECT_EQ(read(*load_tokenizer(kFixtures / "gpt2.json"), "a", "bc").back(), 0);
}

TEST_F(TokenCache, NoticesAFileThatChanges) {
  const std::vector files = {folder_.write("1.txt", "a"), folder_.write("2.txt", "b")};
  const ContentKey key(files, 1);
  EXPECT_NO_THROW(key.require_unchanged());
  folder_.write("2.txt", "c");
  EXPECT_BAD_INPUT(key.require_unchanged(), "1.txt or a file after it", "changed");
}

TEST(ShardWriter, WritesTheFormatsOfLlmC) {
  const TempFolder folder;
  const auto header = [](Ids start) {
    start.resize(256);
    return bytes_of(start);
  };
  ShardWriter narrow(folder / "a.bin", 65536, 3);
  narrow.write(Ids{1, 2, 65535});
  EXPECT_THAT(narrow.finish(), ElementsAre(folder / "a.bin"));
  EXPECT_EQ(content_of(folder / "a.bin"), header({20240520, 1, 3}) + bytes_of<uint16_t>({1, 2, 65535}));

  ShardWriter wide(folder / "a.bin", 65537, 2);
  wide.write(Ids{1, 2, 65536});
  EXPECT_THAT(wide.finish(), ElementsAre(folder / "a_000000.bin", folder / "a_000001.bin"));
  EXPECT_EQ(content_of(folder / "a_000000.bin"), header({20240801, 7, 2}) + bytes_of<uint32_t>({1, 2}));
  EXPECT_EQ(content_of(folder / "a_000001.bin"), header({20240801, 7, 1}) + bytes_of<uint32_t>({65536}));
  EXPECT_FALSE(fs::exists(folder / "a.bin"));
  EXPECT_BAD_INPUT(ShardWriter(folder / "a.bin", 10), "a_000000.bin", "Remove");
}

}  // namespace
}  // namespace snug::test
