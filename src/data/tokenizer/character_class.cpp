#include "data/tokenizer/character_class.hpp"

#include <fmt/format.h>
#include <pcre2.h>

#include <algorithm>
#include <cctype>
#include <vector>

namespace snug {
namespace {

struct CategoryRange {
  uint32_t first, last;
  std::string_view category;
};

// `tokenizers` follows Unicode 16, and PCRE2 10.42 stops at 14. These are the characters that came between.
constexpr CategoryRange kNewerCharacters[] = {
    {0x897, 0x897, "Mn"},     {0xcf3, 0xcf3, "Mc"},     {0xece, 0xece, "Mn"},     {0x1b4e, 0x1b4f, "Po"},
    {0x1b7f, 0x1b7f, "Po"},   {0x1c89, 0x1c89, "Lu"},   {0x1c8a, 0x1c8a, "Ll"},   {0x2427, 0x2429, "So"},
    {0x2ffc, 0x2fff, "So"},   {0x31e4, 0x31e5, "So"},   {0x31ef, 0x31ef, "So"},   {0xa7cb, 0xa7cc, "Lu"},
    {0xa7cd, 0xa7cd, "Ll"},   {0xa7da, 0xa7da, "Lu"},   {0xa7db, 0xa7db, "Ll"},   {0xa7dc, 0xa7dc, "Lu"},
    {0x105c0, 0x105f3, "Lo"}, {0x10d40, 0x10d49, "Nd"}, {0x10d4a, 0x10d4d, "Lo"}, {0x10d4e, 0x10d4e, "Lm"},
    {0x10d4f, 0x10d4f, "Lo"}, {0x10d50, 0x10d65, "Lu"}, {0x10d69, 0x10d6d, "Mn"}, {0x10d6e, 0x10d6e, "Pd"},
    {0x10d6f, 0x10d6f, "Lm"}, {0x10d70, 0x10d85, "Ll"}, {0x10d8e, 0x10d8f, "Sm"}, {0x10ec2, 0x10ec4, "Lo"},
    {0x10efc, 0x10eff, "Mn"}, {0x1123f, 0x11240, "Lo"}, {0x11241, 0x11241, "Mn"}, {0x11380, 0x11389, "Lo"},
    {0x1138b, 0x1138b, "Lo"}, {0x1138e, 0x1138e, "Lo"}, {0x11390, 0x113b5, "Lo"}, {0x113b7, 0x113b7, "Lo"},
    {0x113b8, 0x113ba, "Mc"}, {0x113bb, 0x113c0, "Mn"}, {0x113c2, 0x113c2, "Mc"}, {0x113c5, 0x113c5, "Mc"},
    {0x113c7, 0x113ca, "Mc"}, {0x113cc, 0x113cd, "Mc"}, {0x113ce, 0x113ce, "Mn"}, {0x113cf, 0x113cf, "Mc"},
    {0x113d0, 0x113d0, "Mn"}, {0x113d1, 0x113d1, "Lo"}, {0x113d2, 0x113d2, "Mn"}, {0x113d3, 0x113d3, "Lo"},
    {0x113d4, 0x113d5, "Po"}, {0x113d7, 0x113d8, "Po"}, {0x113e1, 0x113e2, "Mn"}, {0x116d0, 0x116e3, "Nd"},
    {0x11b00, 0x11b09, "Po"}, {0x11bc0, 0x11be0, "Lo"}, {0x11be1, 0x11be1, "Po"}, {0x11bf0, 0x11bf9, "Nd"},
    {0x11f00, 0x11f01, "Mn"}, {0x11f02, 0x11f02, "Lo"}, {0x11f03, 0x11f03, "Mc"}, {0x11f04, 0x11f10, "Lo"},
    {0x11f12, 0x11f33, "Lo"}, {0x11f34, 0x11f35, "Mc"}, {0x11f36, 0x11f3a, "Mn"}, {0x11f3e, 0x11f3f, "Mc"},
    {0x11f40, 0x11f40, "Mn"}, {0x11f41, 0x11f41, "Mc"}, {0x11f42, 0x11f42, "Mn"}, {0x11f43, 0x11f4f, "Po"},
    {0x11f50, 0x11f59, "Nd"}, {0x11f5a, 0x11f5a, "Mn"}, {0x1342f, 0x1342f, "Lo"}, {0x13439, 0x1343f, "Cf"},
    {0x13440, 0x13440, "Mn"}, {0x13441, 0x13446, "Lo"}, {0x13447, 0x13455, "Mn"}, {0x13460, 0x143fa, "Lo"},
    {0x16100, 0x1611d, "Lo"}, {0x1611e, 0x16129, "Mn"}, {0x1612a, 0x1612c, "Mc"}, {0x1612d, 0x1612f, "Mn"},
    {0x16130, 0x16139, "Nd"}, {0x16d40, 0x16d42, "Lm"}, {0x16d43, 0x16d6a, "Lo"}, {0x16d6b, 0x16d6c, "Lm"},
    {0x16d6d, 0x16d6f, "Po"}, {0x16d70, 0x16d79, "Nd"}, {0x18cff, 0x18cff, "Lo"}, {0x1b132, 0x1b132, "Lo"},
    {0x1b155, 0x1b155, "Lo"}, {0x1cc00, 0x1ccef, "So"}, {0x1ccf0, 0x1ccf9, "Nd"}, {0x1cd00, 0x1ceb3, "So"},
    {0x1d2c0, 0x1d2d3, "No"}, {0x1df25, 0x1df2a, "Ll"}, {0x1e030, 0x1e06d, "Lm"}, {0x1e08f, 0x1e08f, "Mn"},
    {0x1e4d0, 0x1e4ea, "Lo"}, {0x1e4eb, 0x1e4eb, "Lm"}, {0x1e4ec, 0x1e4ef, "Mn"}, {0x1e4f0, 0x1e4f9, "Nd"},
    {0x1e5d0, 0x1e5ed, "Lo"}, {0x1e5ee, 0x1e5ef, "Mn"}, {0x1e5f0, 0x1e5f0, "Lo"}, {0x1e5f1, 0x1e5fa, "Nd"},
    {0x1e5ff, 0x1e5ff, "Po"}, {0x1f6dc, 0x1f6dc, "So"}, {0x1f774, 0x1f776, "So"}, {0x1f77b, 0x1f77f, "So"},
    {0x1f7d9, 0x1f7d9, "So"}, {0x1f8b2, 0x1f8bb, "So"}, {0x1f8c0, 0x1f8c1, "So"}, {0x1fa75, 0x1fa77, "So"},
    {0x1fa87, 0x1fa89, "So"}, {0x1fa8f, 0x1fa8f, "So"}, {0x1faad, 0x1faaf, "So"}, {0x1fabb, 0x1fabf, "So"},
    {0x1fac6, 0x1fac6, "So"}, {0x1face, 0x1facf, "So"}, {0x1fada, 0x1fadc, "So"}, {0x1fadf, 0x1fadf, "So"},
    {0x1fae8, 0x1fae9, "So"}, {0x1faf7, 0x1faf8, "So"}, {0x1fbcb, 0x1fbef, "So"}, {0x2b739, 0x2b739, "Lo"},
    {0x2ebf0, 0x2ee5d, "Lo"}, {0x31350, 0x323af, "Lo"}};
constexpr std::string_view kNewerHan = R"(\x{2b739}\x{2ebf0}-\x{2ee5d}\x{31350}-\x{323af})";

// PCRE2's own \s also takes U+180E.
constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";
constexpr std::string_view kEnclosedLetters =
    R"(\x{24b6}-\x{24e9}\x{1f130}-\x{1f149}\x{1f150}-\x{1f169}\x{1f170}-\x{1f189})";
constexpr std::string_view kCategories[] = {"L",  "Lu", "Ll", "Lt", "Lm", "Lo", "M",  "Mn", "Mc", "Me", "N", "Nd",
                                            "Nl", "No", "P",  "Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po", "S", "Sm",
                                            "Sc", "Sk", "So", "Z",  "Zs", "Zl", "Zp", "Cc", "Cf", "Co", "Cs"};
constexpr std::pair<std::string_view, std::string_view> kLongNames[] = {
    {"letter", "l"}, {"mark", "m"},   {"number", "n"},    {"punctuation", "p"}, {"punct", "p"},
    {"symbol", "s"}, {"digit", "nd"}, {"separator", "z"}, {"cntrl", "cc"},      {"whitespace", "space"}};

// From 10.40 on, a bare name also takes the characters that a script shares with others.
constexpr std::string_view kScriptPrefix = PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40 ? "sc:" : "";

std::string range_of(uint32_t first, uint32_t last) {
  return first == last ? fmt::format("\\x{{{:x}}}", first) : fmt::format("\\x{{{:x}}}-\\x{{{:x}}}", first, last);
}

std::string members_of(std::initializer_list<std::string_view> categories) {
  std::string members;
  for (const std::string_view category : categories) {
    members += fmt::format("\\p{{{}}}", category);
    // PCRE2 tries the ranges one by one, so neighbours are joined.
    std::vector<CategoryRange> joined;
    for (const CategoryRange& range : kNewerCharacters) {
      if (!range.category.starts_with(category)) continue;
      if (joined.empty() || joined.back().last + 1 != range.first) joined.push_back(range);
      joined.back().last = range.last;
    }
    for (const CategoryRange& range : joined) members += range_of(range.first, range.last);
  }
  return members;
}

// Case, spaces, hyphens and underscores mean nothing in a name.
std::string plain(std::string_view name) {
  std::string result;
  for (const unsigned char letter : name) {
    if (letter != ' ' && letter != '-' && letter != '_') result += static_cast<char>(std::tolower(letter));
  }
  return result;
}

}  // namespace

CharacterClass::CharacterClass(char32_t first, char32_t last) : members_(range_of(first, last)) {}

std::optional<CharacterClass> CharacterClass::named(std::string_view name) {
  std::string key = plain(name);
  for (const auto& [long_name, short_name] : kLongNames) {
    if (key == long_name) key = short_name;
  }
  for (const std::string_view category : kCategories) {
    if (key == plain(category)) return CharacterClass(members_of({category}));
  }
  if (key == "c") return CharacterClass(members_of({"L", "M", "N", "P", "S", "Z"})).complement();
  if (key == "space") return CharacterClass(std::string(kSpaces));
  if (key == "xdigit") return CharacterClass("0-9A-Fa-f");
  if (key == "ascii") return CharacterClass(0, 0x7f);
  if (key == "word") return CharacterClass(members_of({"L", "M", "Nd", "Nl", "Pc"}).append(kEnclosedLetters));
  const auto is_letter = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  if (key.size() < 2 || key == "cn" || !std::all_of(key.begin(), key.end(), is_letter)) return std::nullopt;
  key[0] = static_cast<char>(std::toupper(key[0]));
  return CharacterClass(fmt::format("\\p{{{}{}}}{}", kScriptPrefix, key, key == "Han" ? kNewerHan : ""));
}

void CharacterClass::add(const CharacterClass& other) {
  if (is_negated_) {
    const std::string whole = pattern();
    *this = {};
    alternatives_ = "|" + whole;
  }
  if (other.is_negated_) {
    alternatives_ += "|" + other.pattern();
  } else {
    members_ += other.members_;
    alternatives_ += other.alternatives_;
  }
}

CharacterClass CharacterClass::complement() const {
  CharacterClass result = *this;
  result.is_negated_ = !is_negated_;
  return result;
}

CharacterClass CharacterClass::intersection(const CharacterClass& other) const {
  CharacterClass result = complement();
  result.add(other.complement());
  return result.complement();
}

std::string CharacterClass::pattern() const {
  if (alternatives_.empty() && !members_.empty()) return fmt::format("[{}{}]", is_negated_ ? "^" : "", members_);
  const std::string any_of = (members_.empty() ? "(?!)" : "[" + members_ + "]") + alternatives_;
  // It is atomic because alternatives that overlap would make backtracking exponential.
  return is_negated_ ? "(?:(?!" + any_of + ")\\p{Any})" : "(?>" + any_of + ")";
}

}  // namespace snug
