#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "data/tokenizer/pattern.hpp"

struct pcre2_real_code_8;

namespace snug {

// Splits text into the words within which BPE merges, as the pre-tokenizer Split does. Threads may share one.
class WordSplitter {
 public:
  // What becomes of a match.
  enum class Behavior { isolated, removed, merged_with_previous, merged_with_next, contiguous };
  // What a cut between two characters does to the words, whatever else the text has.
  enum class Cut { may_change_them, may_halve_one, changes_nothing };

  // The regex is in Oniguruma's syntax. An unsupported regex is bad input, whose message gives only the cause. With
  // `inverts`, the gaps between the matches count as the matches.
  explicit WordSplitter(std::string_view regex, Behavior behavior = Behavior::isolated, bool inverts = false);
  // The rule that is built into the pre-tokenizer ByteLevel.
  static WordSplitter gpt2();
  static WordSplitter digits(bool isolates_each);

  // The text must be valid UTF-8. Text on which the regex backtracks too much is bad input.
  void split(std::string_view text, const std::function<void(std::string_view)>& take) const;
  Cut cut_between(char32_t before, char32_t after) const;

 private:
  using Code = std::shared_ptr<pcre2_real_code_8>;

  template <typename Take>
  void find_matches(std::string_view text, const Take& take) const;
  Pattern::Atoms atoms_taking(char32_t code) const;

  Pattern pattern_;
  Behavior behavior_;
  bool inverts_;
  Code code_;
  std::vector<Code> atom_codes_;
  std::array<bool, 256> may_start_;  // by a character's first byte
};

}  // namespace snug
