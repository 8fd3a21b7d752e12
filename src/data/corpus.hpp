#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/token_file.hpp"

namespace snug {

// Arrays of tokens, end to end. Copies share the tokens.
class Corpus {
 public:
  void append(TokenArray part);

  int64_t tokens() const { return starts_.back(); }
  Corpus slice(int64_t first, int64_t count) const;

  // Of all tokens and their number. That of a large corpus is kept in the token cache, to save reading it again.
  uint64_t fingerprint() const;
  // What older checkpoints hold. It is the same up to 4 Mi tokens, and covers only that many of a larger corpus.
  uint64_t sampled_fingerprint() const;

  void read(int64_t first, std::span<int32_t> ids) const;

 private:
  uint64_t hash_tokens(bool samples) const;

  std::vector<TokenArray> parts_;
  std::vector<int64_t> starts_ = {0};  // of each part, and the end of the last
};

}  // namespace snug
