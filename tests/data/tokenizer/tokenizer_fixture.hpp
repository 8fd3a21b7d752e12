// What tests/fixtures/make_tokenizers.py wrote.
#pragma once

#include <gtest/gtest.h>

#include <numeric>
#include <utility>

#include "base/json.hpp"
#include "data/tokenizer/tokenizer.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug::test {

inline const fs::path kFixtures = "tests/fixtures/tokenizers";

inline const Json& expected() {
  static const Json json = Json::parse(content_of(kFixtures / "expected.json"));
  return json;
}

// With the long runs of one character, or without them.
inline std::vector<std::string> fixture_texts(bool with_runs) {
  std::vector<std::string> texts;
  for (const Json& entry : expected()["texts"]) {
    const std::string piece = entry[0];
    const int count = entry[1];
    if (count > 1 && !with_runs) continue;
    std::string& text = texts.emplace_back();
    for (int at = 0; at < count; ++at) text += piece;
    if (count > 1) text += 'x';
  }
  return texts;
}

inline uint32_t digest_of(const std::vector<int32_t>& ids) {
  return std::accumulate(ids.begin(), ids.end(), 0U,
                         [](uint32_t value, int32_t id) { return value * 1'000'003 + id + 1; });
}

// Tries the last cut of each prefix of each text, also of one that ends inside a character. A harmful one fails the
// test.
inline int count_harmless_cuts(const Tokenizer& tokenizer, size_t most_texts = SIZE_MAX) {
  std::vector<std::string> texts = fixture_texts(false);
  texts.resize(std::min(texts.size(), most_texts));
  int cuts = 0;
  for (const std::string_view text : texts) {
    const std::vector<int32_t> whole = tokenizer.encode(text);
    for (size_t seen = 1, before = 0; seen <= text.size(); ++seen) {
      const size_t cut = tokenizer.last_cut(text.substr(0, seen));
      if (std::exchange(before, cut) == cut) continue;
      std::vector<int32_t> ids = tokenizer.encode(text.substr(0, cut));
      tokenizer.encode_after_cut(text.substr(cut), ids);
      EXPECT_EQ(ids, whole) << text.substr(0, cut) << " CUT " << text.substr(cut);
      if (ids != whole) return cuts;
      ++cuts;
    }
  }
  return cuts;
}

// The first id if there is one, the ids of the text, and the end of text.
inline void add_document(const Tokenizer& tokenizer, std::string_view text, std::vector<int32_t>& ids) {
  if (const std::optional<int32_t> first = tokenizer.first_id()) ids.push_back(*first);
  tokenizer.encode(text, ids);
  ids.push_back(tokenizer.end_of_text());
}

}  // namespace snug::test
