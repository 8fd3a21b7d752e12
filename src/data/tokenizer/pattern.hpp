// Translates a regex of tokenizer.json from Oniguruma's syntax to PCRE2's, and analyses how it can match across the
// boundary between two characters.
#pragma once

#include <bitset>
#include <string>
#include <string_view>
#include <vector>

namespace snug {

// An atom is a subexpression that matches one character. The sets of atoms are those of the Glushkov automaton.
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

// A regex that PCRE2 cannot match identically is bad input. The message gives only the cause; the caller adds the
// context.
Pattern translate_regex(std::string_view regex);

// The expression that matches just this text.
std::string escape_regex(std::string_view text);

}  // namespace snug
