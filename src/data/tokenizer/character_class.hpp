// Translates the character classes of Oniguruma, the regex engine of `tokenizers`, to PCRE2's syntax.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace snug {

class CharacterClass {
 public:
  CharacterClass() = default;
  CharacterClass(char32_t first, char32_t last);
  // As in \p{NAME}. An unknown name is taken for a script's, and fails to compile if it is none.
  static std::optional<CharacterClass> named(std::string_view name);

  void add(const CharacterClass& other);
  CharacterClass complement() const;
  CharacterClass intersection(const CharacterClass& other) const;

  // It matches one character, and a quantifier may follow it.
  std::string pattern() const;

 private:
  explicit CharacterClass(std::string members) : members_(std::move(members)) {}

  std::string members_;       // what can stand between brackets
  std::string alternatives_;  // what cannot, each after a |
  bool is_negated_ = false;
};

}  // namespace snug
