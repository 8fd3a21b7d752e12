#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/token_file.hpp"

namespace snug {

// A concatenation of token arrays. Copies share the tokens.
class Corpus {
 public:
  void append(TokenArray part);

  int64_t tokens() const { return starts_.back(); }
  Corpus slice(int64_t first, int64_t count) const;

  // A hash of all tokens and their count. For a large corpus it is stored in the token cache, to save reading them
  // again.
  uint64_t fingerprint() const;
  // The hash that older checkpoints store. It equals fingerprint() up to 4 Mi tokens, and samples that many from a
  // larger corpus.
  uint64_t sampled_fingerprint() const;

  void read(int64_t first, std::span<int32_t> ids) const;

 private:
  uint64_t hash_tokens(bool samples) const;

  std::vector<TokenArray> parts_;
  std::vector<int64_t> starts_ = {0};  // of each part, and the end of the last
};

}  // namespace snug
