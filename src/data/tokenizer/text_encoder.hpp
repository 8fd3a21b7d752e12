#pragma once

#include "data/tokenizer/tokenizer_json.hpp"

namespace snug {

// The tokenization pipeline: added tokens, the normalizer, normalized added tokens, pre-tokenization into words, and
// BPE.
class TextEncoder {
 public:
  explicit TextEncoder(TokenizerSpec spec);

  // See Tokenizer.
  void encode(std::string_view text, bool follows_cut, std::vector<int32_t>& ids) const;
  size_t last_cut(std::string_view text) const;

  // The bytes of each id, apart from the added tokens.
  const std::vector<std::string>& tokens() const { return bpe_.tokens(); }

 private:
  // Where a chunk of text begins.
  enum class Start { of_text, at_cut, after_token };

  std::string normalize(std::string_view text, Start start) const;
  void encode_chunk(std::string_view text, Start start, Bpe::Scratch& scratch, std::vector<int32_t>& ids) const;
  void encode_words(std::string_view text, size_t splitter, Bpe::Scratch& scratch, std::vector<int32_t>& ids) const;
  void encode_word(std::string_view text, Bpe::Scratch& scratch, std::vector<int32_t>& ids) const;
  void encode_long_word(std::string_view text, Bpe::Scratch& scratch, std::vector<int32_t>& ids) const;
  bool can_cut(std::string_view left, std::string_view right) const;

  bool ignores_merges_;
  Bpe bpe_;
  TokenizerSpec spec_;  // without its model
  AddedTokens typed_, normalized_;
  BytePairs held_by_added_;  // byte pairs between which a cut might change how an added token matches
};

}  // namespace snug
