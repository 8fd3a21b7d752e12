#include "data/tokenizer/pattern.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/tokenizer/character_class.hpp"

namespace snug {
namespace {

using Atoms = Pattern::Atoms;

constexpr size_t kLongestRegex = 16 * kKiB;
constexpr int kDeepest = 32;
constexpr int kNoLimit = -1;
constexpr const char* kAnyCharacter = "\\p{Any}";

// A subexpression. The default value is the empty expression.
struct Part {
  std::string pcre2;
  Atoms first, last;  // the atoms that may be tried on its first character, and that may match its last
  Atoms matching_alone;
  bool may_be_empty = true;
  bool always_matches = true;
  bool is_skippable = true;  // backtracking can make it match nothing, at any place
};

struct Options {
  bool ignores_case = false, dot_takes_newline = false;
};

struct Quantifier {
  int least, most;
  std::string_view mode;  // "?" if it is lazy, "+" if it is possessive
};

class Translator {
 public:
  explicit Translator(std::string_view regex) : rest_(regex) {}

  Pattern run() {
    if (rest_.size() > kLongestRegex) bad_input("it has over {}", format_bytes(kLongestRegex));
    const Part whole = alternatives({}, 0);
    if (!rest_.empty()) refuse("a ) that closes nothing");
    result_.pcre2 = whole.pcre2;
    result_.matching_alone = whole.matching_alone;
    result_.may_match_nothing = whole.may_be_empty;
    return std::move(result_);
  }

 private:
  [[noreturn]] static void refuse(std::string_view what) { bad_input("it has {}", what); }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take_character() {
    const Character next = first_character(rest_);
    if (next.bytes == 0) refuse("an early end");
    rest_.remove_prefix(next.bytes);
    return next.code;
  }

  std::optional<int> take_number(int base, size_t most_digits) {
    const std::string_view digits = rest_.substr(0, most_digits);
    unsigned number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base);
    if (error != std::errc{}) return std::nullopt;
    rest_.remove_prefix(end - digits.data());
    return static_cast<int>(std::min(number, 1U << 30));
  }

  std::string_view take_up_to(std::string_view closer) {
    const std::string_view text = rest_.substr(0, rest_.find(closer));
    rest_.remove_prefix(text.size());
    if (!take(closer)) refuse("an early end");
    return text;
  }

  Part atom(const std::string& pcre2, Options options) {
    if (result_.atoms.size() == Pattern::kMostAtoms) {
      bad_input("it has over {} characters and classes", Pattern::kMostAtoms);
    }
    Atoms self;
    self.set(result_.atoms.size());
    result_.atoms.push_back((options.ignores_case ? "(?i)" : "") + pcre2);
    result_.followers.emplace_back();
    return {pcre2, self, self, self, false, false, false};
  }

  void link(const Atoms& before, const Atoms& after) {
    for (size_t at = 0; at < result_.atoms.size(); ++at) {
      if (before[at]) result_.followers[at] |= after;
    }
  }

  static Part assertion(std::string pcre2, const Atoms& looking_ahead) {
    return {.pcre2 = std::move(pcre2), .first = looking_ahead, .always_matches = false, .is_skippable = false};
  }

  Part alternatives(Options options, int depth) {
    if (depth > kDeepest) bad_input("it is nested more than {} deep", kDeepest);
    Part all = sequence(options, depth);
    while (take("|")) {
      const Part next = sequence(options, depth);
      all = {all.pcre2 + "|" + next.pcre2,
             all.first | next.first,
             all.last | next.last,
             all.matching_alone | next.matching_alone,
             all.may_be_empty || next.may_be_empty,
             all.always_matches || next.always_matches,
             all.is_skippable || next.is_skippable};
    }
    return all;
  }

  Part sequence(Options options, int depth) {
    const auto only_if = [](bool holds, const Atoms& atoms) { return holds ? atoms : Atoms(); };
    Part all;
    while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
      Part next = element(options, depth);
      for (int count = depth; const std::optional<Quantifier> times = quantifier(); ++count) {
        if (count > kDeepest) bad_input("it is nested more than {} deep", kDeepest);
        // PCRE2 would take a second quantifier for the mode of the first.
        if (count > depth || next.may_be_empty) next.pcre2 = "(?:" + next.pcre2 + ")";
        repeat(next, *times);
        // Nothing follows that could backtrack into this quantifier, and PCRE2 is faster if it is possessive.
        if (depth == 0 && times->mode.empty() && (rest_.empty() || rest_[0] == '|')) next.pcre2 += '+';
      }
      link(all.last, next.first);
      all = {all.pcre2 + next.pcre2,
             all.first | only_if(all.may_be_empty, next.first),
             next.last | only_if(next.may_be_empty, all.last),
             only_if(next.always_matches, all.matching_alone) | only_if(all.is_skippable, next.matching_alone),
             all.may_be_empty && next.may_be_empty,
             all.always_matches && next.always_matches,
             all.is_skippable && next.is_skippable};
    }
    return all;
  }

  std::optional<Quantifier> quantifier() {
    for (auto [sign, least, most] : {std::tuple("?", 0, 1), {"*", 0, kNoLimit}, {"+", 1, kNoLimit}}) {
      if (take(sign)) return Quantifier{least, most, take("?") ? "?" : take("+") ? "+" : ""};
    }
    const std::string_view before = rest_;
    if (!take("{")) return std::nullopt;
    const std::optional<int> least = take_number(10, 9);
    const bool has_comma = take(",");
    const std::optional<int> most = has_comma ? take_number(10, 9) : least;
    // Unlike in PCRE2, {,n} is a quantifier, and the sign in {n}? and {n,m}+ is a quantifier of its own.
    if ((least || most) && take("}")) {
      return Quantifier{least.value_or(0), most.value_or(kNoLimit), has_comma && take("?") ? "?" : ""};
    }
    rest_ = before;
    return std::nullopt;
  }

  void repeat(Part& part, const Quantifier& times) {
    const auto [least, most, mode] = times;
    // Oniguruma and PCRE2 exit such a loop after different numbers of iterations.
    if (part.may_be_empty && most != 1) refuse("a repetition of what can match nothing");
    part.pcre2 += fmt::format("{{{},{}}}{}", least, most == kNoLimit ? "" : std::to_string(most), mode);
    if (most != 1) link(part.last, part.first);
    if (least > 1 || most == 0) part.matching_alone.reset();
    if (least == 0) part.may_be_empty = part.always_matches = part.is_skippable = true;
    if (mode == "+") part.is_skippable = false;
  }

  Part element(Options options, int depth) {
    if (take("(")) return group(options, depth + 1);
    if (quantifier()) refuse("a quantifier with nothing before it");
    if (take("[")) {
      const std::string members = brackets(options, depth + 1).pattern();
      // Oniguruma adds the other case to the finished class, and PCRE2 would add it to each part.
      if (options.ignores_case && !members.starts_with('[')) refuse("&& or a negation inside a class under (?i)");
      return atom(members, options);
    }
    if (take(".")) return atom(options.dot_takes_newline ? kAnyCharacter : "[^\\n]", {});
    for (const auto& [anchor, pcre2] : {std::pair("$", "(?m:$)"), {"\\z", "\\z"}, {"\\Z", "\\Z"}}) {
      if (take(anchor)) return assertion(pcre2, atom(kAnyCharacter, {}).first);
    }
    for (const auto& [anchor, pcre2] : {std::pair("^", "(?m:^)"), {"\\A", "\\A"}}) {
      if (!take(anchor)) continue;
      result_.looking_behind |= atom(kAnyCharacter, {}).first;
      return assertion(pcre2, {});
    }
    if (take("\\b")) return word_boundary("(?:(?<={0})(?!{0})|(?<!{0})(?={0}))");
    if (take("\\B")) return word_boundary("(?:(?<={0})(?={0})|(?<!{0})(?!{0}))");
    if (take("\\w")) return atom(bare_word_class().pattern(), {});
    if (take("\\W")) return atom(bare_word_class().complement().pattern(), {});
    if (const std::optional<CharacterClass> named = escaped_class({})) {
      // Outside brackets, a class keeps its case.
      return atom(options.ignores_case ? "(?-i:" + named->pattern() + ")" : named->pattern(), {});
    }
    const char32_t code = literal();
    if (options.ignores_case) refuse_long_folding(code);
    return atom(fmt::format("\\x{{{:x}}}", static_cast<uint32_t>(code)), options);
  }

  // Oniguruma matches "ss" with ß and "fi" with its ligature, and PCRE2 folds only one character to one.
  void refuse_long_folding(char32_t code) const {
    const std::string pair = {static_cast<char>(code | 0x20), static_cast<char>(rest_.empty() ? 0 : rest_[0] | 0x20)};
    const bool is_folded = pair == "ss" || pair == "st" || pair == "ff" || pair == "fi" || pair == "fl";
    if (code < 0x80 ? is_folded : code == U'ß') refuse("letters under (?i) that also match a ligature or a sharp s");
  }

  // Outside brackets, Oniguruma's \w also matches Latin-1's superscript digits and fractions.
  static CharacterClass bare_word_class() {
    CharacterClass word = CharacterClass::named("word").value();
    for (const auto& [first, last] : {std::pair(0xb2, 0xb3), {0xb9, 0xb9}, {0xbc, 0xbe}}) {
      word.add(CharacterClass(first, last));
    }
    return word;
  }

  Part word_boundary(fmt::format_string<const std::string&> form) {
    const Part word = atom(bare_word_class().pattern(), {});
    result_.looking_behind |= word.first;
    return assertion(fmt::format(form, word.pcre2), word.first);
  }

  Part group(Options options, int depth) {
    const auto inside = [&](const std::string& opener) {
      Part part = alternatives(options, depth);
      if (!take(")")) refuse("a ( that is not closed");
      part.pcre2 = opener + part.pcre2 + ")";
      return part;
    };
    if (!take("?") || take(":")) return inside("(?:");
    for (const std::string kind : {"=", "!", "<=", "<!"}) {
      if (!take(kind)) continue;
      const size_t first_atom = result_.atoms.size();
      const Part part = inside("(?" + kind);
      for (size_t at = first_atom; kind[0] == '<' && at < result_.atoms.size(); ++at) result_.looking_behind.set(at);
      return assertion(part.pcre2, part.first);
    }
    if (take(">")) {
      Part part = inside("(?>");
      part.is_skippable = false;
      return part;
    }
    if (take("<")) {
      take_up_to(">");  // its name
      return inside("(?:");
    }
    for (bool is_on = true; !rest_.starts_with(':') && !rest_.starts_with(')');) {
      if (take("-")) {
        is_on = false;
      } else if (take("i")) {
        options.ignores_case = is_on;
      } else if (take("m")) {
        options.dot_takes_newline = is_on;
      } else {
        refuse(fmt::format("a group or option that begins (?{:.1}", rest_));
      }
    }
    const std::string opener = options.ignores_case ? "(?i:" : "(?-i:";
    if (take(":")) return inside(opener);
    // Options on their own make a group of all that follows: a(?i)b|c is a(?i:b|c).
    take(")");
    Part part = alternatives(options, depth);
    part.pcre2 = opener + part.pcre2 + ")";
    return part;
  }

  // After the [.
  CharacterClass brackets(Options options, int depth) {
    if (depth > kDeepest) bad_input("it is nested more than {} deep", kDeepest);
    const bool is_negated = take("^");
    CharacterClass members;
    std::optional<CharacterClass> before_and;
    for (bool is_first = true; is_first || !take("]"); is_first = false) {
      if (take("&&")) {
        before_and = before_and ? before_and->intersection(members) : members;
        members = {};
      } else {
        members.add(member(options, depth));
      }
    }
    if (before_and) members = before_and->intersection(members);
    return is_negated ? members.complement() : members;
  }

  CharacterClass member(Options options, int depth) {
    if (take("[:")) {
      const bool is_negated = take("^");
      const std::string_view name = take_up_to(":]");
      CharacterClass members = named_class(name, options);
      if (name == "punct") members.add(named_class("S", options));
      return is_negated ? members.complement() : members;
    }
    if (take("[")) return brackets(options, depth + 1);
    if (const std::optional<CharacterClass> named = escaped_class(options)) return *named;
    const char32_t first = take("\\b") ? '\b' : literal();
    if (rest_.starts_with("-]") || rest_.starts_with("-&&") || !take("-")) return {first, first};
    return {first, literal()};
  }

  static CharacterClass named_class(std::string_view name, Options options) {
    const std::optional<CharacterClass> members = CharacterClass::named(name);
    const bool has_case = name == "Lu" || name == "Ll" || name == "Lt";
    if (!members || (has_case && options.ignores_case)) refuse(fmt::format("the class {:.40}", name));
    return *members;
  }

  std::optional<CharacterClass> escaped_class(Options options) {
    constexpr std::tuple<const char*, const char*, const char*> kShorthands[] = {
        {"\\s", "\\S", "space"}, {"\\d", "\\D", "digit"}, {"\\w", "\\W", "word"}, {"\\h", "\\H", "xdigit"}};
    for (const auto& [plain, negated, name] : kShorthands) {
      if (take(plain)) return named_class(name, options);
      if (take(negated)) return named_class(name, options).complement();
    }
    const bool is_capital = take("\\P{");
    if (!is_capital && !take("\\p{")) return std::nullopt;
    const bool is_negated = take("^") != is_capital;
    const CharacterClass members = named_class(take_up_to("}"), options);
    return is_negated ? members.complement() : members;
  }

  char32_t literal() {
    constexpr std::string_view kLetters = "tnvfrae", kControls = "\t\n\v\f\r\a\x1b";
    if (!take("\\")) return take_character();
    const std::string_view escape = rest_;
    std::optional<int> code;
    if (take("x{")) {
      code = take_number(16, 8);
      if (!take("}")) code.reset();
    } else if (take("x")) {
      code = take_number(16, 2);
      if (code > 0x7f) code.reset();  // a byte of a character
    } else if (take("u")) {
      code = take_number(16, 4);
    } else if (const char32_t next = take_character(); next >= 0x80 || std::isalnum(static_cast<int>(next)) == 0) {
      return next;
    } else if (const size_t at = kLetters.find(static_cast<char>(next)); at != std::string_view::npos) {
      return static_cast<unsigned char>(kControls[at]);
    }
    if (!code) refuse(fmt::format("the escape \\{}", escape.substr(0, escape.size() - rest_.size())));
    return *code;
  }

  std::string_view rest_;
  Pattern result_;
};

}  // namespace

Pattern translate_regex(std::string_view regex) { return Translator(regex).run(); }

std::string escape_regex(std::string_view text) {
  std::string regex;
  for (const char byte : text) {
    if (std::string_view("\\^$.|?*+()[]{}").find(byte) != std::string_view::npos) regex += '\\';
    regex += byte;
  }
  return regex;
}

}  // namespace snug
