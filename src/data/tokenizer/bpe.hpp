// Byte pair encoding: a word starts as one token per byte or character, and the pair with the lowest rank is merged
// until no pair can be.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/tokenizer/byte_pairs.hpp"

namespace snug {

inline constexpr int32_t kNoToken = -1;

struct BpeModel {
  struct Merge {
    int32_t left, right, result;
  };

  std::vector<std::string> tokens;                      // the bytes of each id
  std::vector<Merge> merges;                            // by rank
  std::unordered_map<char32_t, int32_t> character_ids;  // empty where words start as bytes
  std::array<int32_t, 256> byte_ids;                    // for the bytes of any other character
  int32_t unknown = kNoToken;                           // for a byte without an id, which is otherwise dropped
  bool fuses_unknown = false;
  bool ignores_merges = false;  // for a word that is a token
};

class Bpe {
 public:
  // Per-thread buffers that are reused from word to word.
  class Scratch {
    friend Bpe;
    struct Symbol {
      int32_t id, previous, next;
    };
    std::vector<Symbol> symbols;
    std::vector<uint64_t> queue;  // a heap of rank and position
  };

  explicit Bpe(BpeModel model);

  void encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const;
  // False if no token can span the boundary between a character that ends in `before` and one that starts with `after`.
  bool may_join(char before, char after) const { return joins_.contains(before, after); }
  const std::vector<std::string>& tokens() const { return model_.tokens; }

 private:
  struct RankSlot {
    int32_t left = kNoToken, right = kNoToken, rank = -1;
  };

  size_t rank_slot(int32_t left, int32_t right) const;
  size_t word_slot(std::string_view word) const;
  void spell(std::string_view word, std::vector<Scratch::Symbol>& symbols) const;
  void merge(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const;

  BpeModel model_;
  // Hash tables with linear probing. Most words are a single token, and whole_words_ finds those without merging.
  std::vector<RankSlot> ranks_;
  std::vector<int32_t> whole_words_;
  BytePairs joins_;
};

}  // namespace snug
