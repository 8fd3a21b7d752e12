#include "data/tokenizer/word_splitter.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <string>

#include "base/error.hpp"
#include "data/tokenizer/unicode.hpp"

namespace snug {
namespace {

using Rule = WordSplitter::Rule;

constexpr std::pair<Rule, std::string_view> kPatterns[] = {
    {Rule::gpt2, R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"},
    {Rule::llama3, R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
                   R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {Rule::qwen2, R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
                  R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"}};

// The classes of `tokenizers`. Its letters and numbers are those of Unicode 16, and PCRE2 10.42 stops at 14. PCRE2's
// own \s also takes U+180E.
constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";
constexpr std::string_view kLetters =
    R"(\p{L}\x{1c89}-\x{1c8a}\x{a7cb}-\x{a7cd}\x{a7da}-\x{a7dc}\x{105c0}-\x{105f3}\x{10d4a}-\x{10d65})"
    R"(\x{10d6f}-\x{10d85}\x{10ec2}-\x{10ec4}\x{1123f}-\x{11240}\x{11380}-\x{11389}\x{1138b}\x{1138e})"
    R"(\x{11390}-\x{113b5}\x{113b7}\x{113d1}\x{113d3}\x{11bc0}-\x{11be0}\x{11f02}\x{11f04}-\x{11f10})"
    R"(\x{11f12}-\x{11f33}\x{1342f}\x{13441}-\x{13446}\x{13460}-\x{143fa}\x{16100}-\x{1611d}\x{16d40}-\x{16d6c})"
    R"(\x{18cff}\x{1b132}\x{1b155}\x{1df25}-\x{1df2a}\x{1e030}-\x{1e06d}\x{1e4d0}-\x{1e4eb}\x{1e5d0}-\x{1e5ed})"
    R"(\x{1e5f0}\x{2b739}\x{2ebf0}-\x{2ee5d}\x{31350}-\x{323af})";
constexpr std::string_view kNumbers =
    R"(\p{N}\x{10d40}-\x{10d49}\x{116d0}-\x{116e3}\x{11bf0}-\x{11bf9}\x{11f50}-\x{11f59}\x{16130}-\x{16139})"
    R"(\x{16d70}-\x{16d79}\x{1ccf0}-\x{1ccf9}\x{1d2c0}-\x{1d2d3}\x{1e4f0}-\x{1e4f9}\x{1e5f1}-\x{1e5fa})";
// Digits is no regular expression there, and follows Unicode 17.
constexpr std::string_view kNewerDigits = R"(\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6})";

std::string with_own_classes(std::string_view pattern) {
  constexpr std::pair<std::string_view, std::string_view> kClasses[] = {
      {R"(\s)", kSpaces}, {R"(\S)", kSpaces}, {R"(\p{L})", kLetters}, {R"(\p{N})", kNumbers}};
  std::string result;
  bool in_brackets = false;
  while (!pattern.empty()) {
    std::string_view taken = pattern.substr(0, 1);
    std::string replacement(taken);
    if (taken == "[" || taken == "]") in_brackets = taken == "[";
    for (const auto& [name, members] : kClasses) {
      if (!pattern.starts_with(name)) continue;
      taken = name;
      replacement = in_brackets ? std::string(members) : fmt::format("[{}{}]", name == R"(\S)" ? "^" : "", members);
    }
    result += replacement;
    pattern.remove_prefix(taken.size());
  }
  return result;
}

// Each matches at any place of any text.
std::string pattern_of(Rule rule) {
  for (const auto& [known, pattern] : kPatterns) {
    if (rule == known) return with_own_classes(pattern);
  }
  return fmt::format("[^{0}{1}]+|[{0}{1}]{2}", kNumbers, kNewerDigits, rule == Rule::digit_runs ? "+" : "");
}

}  // namespace

std::optional<Rule> WordSplitter::find_rule(std::string_view pattern) {
  for (const auto& [rule, known] : kPatterns) {
    if (pattern == known) return rule;
  }
  return std::nullopt;
}

bool WordSplitter::always_ends_word(char32_t before, char32_t after) {
  return after == ' ' ? !is_white_space(before) : is_letter_or_number(before) && is_punctuation(after);
}

WordSplitter::WordSplitter(Rule rule) {
  const std::string pattern = pattern_of(rule);
  int error = 0;
  size_t place = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF | PCRE2_ANCHORED,
                            &error, &place, nullptr),
              pcre2_code_free);
  if (!code_) run_failed("this PCRE2 cannot compile the tokenizer's rule (error {}). Install one with Unicode.", error);
  // Where the system forbids a JIT, this fails and matching is only slower.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

void WordSplitter::split(std::string_view text, const std::function<void(std::string_view)>& take) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!match || !context) throw std::bad_alloc();
  pcre2_set_match_limit(context.get(), UINT32_MAX);  // a long run of spaces costs a step for each
  const size_t& end = pcre2_get_ovector_pointer(match.get())[1];
  while (!text.empty()) {
    const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                                   PCRE2_NO_UTF_CHECK, match.get(), context.get());
    ensure(status > 0 && end > 0, "the tokenizer's rule matches all text");
    take(text.substr(0, end));
    text.remove_prefix(end);
  }
}

}  // namespace snug
