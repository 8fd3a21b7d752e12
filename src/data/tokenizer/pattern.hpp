// A regular expression of tokenizer.json, which is in Oniguruma's syntax: its translation for PCRE2, and what it can do
// at the place between two characters.
#pragma once

#include <bitset>
#include <string>
#include <string_view>
#include <vector>

namespace snug {

// An atom is a part of the expression that matches one character. Sets of them are those of Glushkov's automaton.
struct Pattern {
  static constexpr size_t kMostAtoms = 512;
  using Atoms = std::bitset<kMostAtoms>;

  std::string pcre2;
  std::vector<std::string> atoms;  // each as a pattern for PCRE2
  std::vector<Atoms> followers;    // of each atom: those that may be tried on the next character, also by a lookahead
  Atoms looking_behind;            // those that are tried on characters before the place that a match has reached
  Atoms matching_alone;            // a match surely begins at a character that one of these takes, whatever follows
  bool may_match_nothing = false;
};

// What PCRE2 cannot do in the same way is bad input, whose message is only the cause.
Pattern translate_regex(std::string_view regex);

// The expression that matches just this text.
std::string escape_regex(std::string_view text);

}  // namespace snug
