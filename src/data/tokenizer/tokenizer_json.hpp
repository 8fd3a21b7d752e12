// What a tokenizer.json says, for the kinds that snug runs.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/added_tokens.hpp"
#include "data/tokenizer/bpe.hpp"
#include "data/tokenizer/word_splitter.hpp"

namespace snug {

// How Llama 2's tokens spell a space.
inline constexpr std::string_view kSpaceMark = "\u2581";

struct TokenizerSpec {
  enum class Normalizer { none, nfc, mark_spaces, mark_start_and_spaces };
  // Which chunks of text between added tokens get a prefix space, unless they have one.
  enum class Prefix { none, first, all };

  Normalizer normalizer = Normalizer::none;
  Prefix prefix = Prefix::none;
  bool has_byte_fallback = false;  // Llama 2's kind. Its tokens' bytes have spaces in place of kSpaceMark.
  bool splits_before_spaces = false;
  std::vector<WordSplitter> splitters;  // each splits the words of the one before it
  std::vector<AddedToken> added;
  BpeModel model;
  std::optional<int32_t> first_id;
  int32_t end_of_text = 0;
};

// `name` is the file's, for messages. Without an `eos_token`, the end of text is found by its usual names. A field of
// the wrong type throws nlohmann-json's exception.
TokenizerSpec read_tokenizer_json(const nlohmann::json& json, const std::string& name,
                                  const std::optional<std::string>& eos_token);

// Null if it is absent.
const nlohmann::json& field(const nlohmann::json& object, const char* key);

// The tokenizer.json of a byte-level BPE without merges, in which a byte's id is its value and 256 is <|endoftext|>.
std::string byte_tokenizer_json();

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace snug
