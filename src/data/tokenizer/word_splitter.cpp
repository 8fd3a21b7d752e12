#include "data/tokenizer/word_splitter.hpp"

#include <pcre2.h>

#include <algorithm>
#include <optional>
#include <string>

#include "base/error.hpp"
#include "base/text.hpp"

namespace snug {
namespace {

// Nearly every match takes fewer than kUsualSteps steps. Those that take more, as on a long run of spaces, share a
// budget.
constexpr int64_t kUsualSteps = 1000;
constexpr int64_t kSpareSteps = 10'000'000, kSpareStepsPerByte = 200;
constexpr int64_t kMostBacktrackingBytes = 256 * kMiB;

constexpr std::string_view kGpt2Rule = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// In `tokenizers`, the Digits pre-tokenizer is not a regex, and follows Unicode 17.
constexpr std::string_view kDigit = R"([\p{N}\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6}])";

PCRE2_SPTR bytes_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::shared_ptr<pcre2_code> compile(const std::string& pattern) {
  const std::string whole = "(*LF)" + pattern;
  int error = 0;
  size_t place = 0;
  // A quantifier that PCRE2 makes possessive by itself would scan without counting steps.
  pcre2_code* const code = pcre2_compile(bytes_of(whole), whole.size(),
                                         PCRE2_UTF | PCRE2_ANCHORED | PCRE2_NO_AUTO_POSSESS | PCRE2_NO_START_OPTIMIZE,
                                         &error, &place, nullptr);
  if (code != nullptr) return {code, pcre2_code_free};
  std::array<PCRE2_UCHAR, 256> cause = {};
  pcre2_get_error_message(error, cause.data(), cause.size());
  bad_input("PCRE2 says: {}", reinterpret_cast<const char*>(cause.data()));
}

class Matcher {
 public:
  static Matcher& of_this_thread() {
    thread_local Matcher matcher;
    return matcher;
  }

  // The end of the match that begins at `at`, if one does.
  std::optional<size_t> match(const pcre2_code* code, std::string_view text, size_t at, int64_t& spare_steps) {
    // The JIT's own entry skips checks that take as long as the match of a short word.
    const int status = pcre2_jit_match(code, bytes_of(text), text.size(), at, 0, data_.get(), usual_.get());
    if (status >= 0) return span_[1];
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    return match_slow_path(code, text, at, spare_steps);
  }

 private:
  using Context = std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)>;

  Matcher() {
    if (!data_ || !usual_ || !context_) throw std::bad_alloc();
    span_ = pcre2_get_ovector_pointer(data_.get());
    pcre2_set_match_limit(usual_.get(), kUsualSteps);
    pcre2_set_heap_limit(context_.get(), kMostBacktrackingBytes / kKiB);
  }

  // For a match that takes many steps or a large stack, and for code that the JIT has not compiled.
  std::optional<size_t> match_slow_path(const pcre2_code* code, std::string_view text, size_t at,
                                        int64_t& spare_steps) {
    uint32_t options = PCRE2_NO_UTF_CHECK;
    for (int64_t steps = kUsualSteps;;) {
      pcre2_set_match_limit(context_.get(), std::min<int64_t>(steps, UINT32_MAX));
      const int status = pcre2_match(code, bytes_of(text), text.size(), at, options, data_.get(), context_.get());
      if (status >= 0) return span_[1];
      if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
      if (status == PCRE2_ERROR_JIT_STACKLIMIT) {
        options |= PCRE2_NO_JIT;
        continue;
      }
      steps *= 4;
      spare_steps -= steps;
      if (status != PCRE2_ERROR_MATCHLIMIT || spare_steps < 0) {
        bad_input(
            "the tokenizer's Split pattern backtracks too much on the text that begins \"{:.40}\". Remove or shorten "
            "that text.",
            text.substr(at));
      }
    }
  }

  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data_{pcre2_match_data_create(1, nullptr),
                                                                            pcre2_match_data_free};
  Context usual_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  Context context_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  const size_t* span_ = nullptr;
};

size_t after_character(std::string_view text, size_t at) {
  ++at;
  while (at < text.size() && (text[at] & 0xc0) == 0x80) ++at;
  return at;
}

}  // namespace

WordSplitter::WordSplitter(std::string_view regex, Behavior behavior, bool inverts)
    : pattern_(translate_regex(regex)), behavior_(behavior), inverts_(inverts), code_(compile(pattern_.pcre2)) {
  // Where the system forbids a JIT, this fails and matching is only slower.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  for (const std::string& atom : pattern_.atoms) atom_codes_.push_back(compile(atom));
  for (char32_t byte = 0; byte < may_start_.size(); ++byte) {
    may_start_[byte] = byte >= 0x80 || pattern_.may_match_nothing || atoms_taking(byte).any();
  }
}

WordSplitter WordSplitter::gpt2() { return WordSplitter(kGpt2Rule); }

WordSplitter WordSplitter::digits(bool isolates_each) {
  return WordSplitter(std::string(kDigit) + (isolates_each ? "" : "+"));
}

// This loop advances the start position itself, because PCRE2 would reset its step count at each position.
template <typename Take>
void WordSplitter::find_matches(std::string_view text, const Take& take) const {
  Matcher& matcher = Matcher::of_this_thread();
  int64_t spare_steps = kSpareSteps + kSpareStepsPerByte * std::ssize(text);
  std::optional<size_t> last_end;
  for (size_t at = 0; at <= text.size();) {
    const bool may_start = at < text.size() ? may_start_[static_cast<uint8_t>(text[at])] : pattern_.may_match_nothing;
    const std::optional<size_t> end = may_start ? matcher.match(code_.get(), text, at, spare_steps) : std::nullopt;
    // An empty match does not count right after another match.
    if (!end || end == last_end) {
      at = after_character(text, at);
      continue;
    }
    take(at, *end);
    last_end = at = *end;
  }
}

void WordSplitter::split(std::string_view text, const std::function<void(std::string_view)>& take) const {
  size_t start = 0, end = 0;  // of the word that may still grow
  bool follows_match = false;
  const auto finish_word = [&] {
    if (end > start && !(behavior_ == Behavior::removed && follows_match)) take(text.substr(start, end - start));
    start = end;
  };
  const auto add_range = [&](size_t until, bool is_match) {
    const bool joins = (behavior_ == Behavior::merged_with_previous && is_match && !follows_match) ||
                       (behavior_ == Behavior::merged_with_next && !is_match && follows_match) ||
                       (behavior_ == Behavior::contiguous && is_match == follows_match);
    if (!joins) finish_word();
    end = until;
    follows_match = is_match;
  };
  find_matches(text, [&](size_t from, size_t until) {
    if (from > end) add_range(from, inverts_);
    add_range(until, !inverts_);
  });
  if (end < text.size()) add_range(text.size(), inverts_);
  finish_word();
}

Pattern::Atoms WordSplitter::atoms_taking(char32_t code) const {
  std::string text;
  append_utf8(text, code);
  int64_t spare_steps = kSpareSteps;
  Pattern::Atoms atoms;
  for (size_t at = 0; at < atom_codes_.size(); ++at) {
    atoms[at] = Matcher::of_this_thread().match(atom_codes_[at].get(), text, 0, spare_steps).has_value();
  }
  return atoms;
}

WordSplitter::Cut WordSplitter::cut_between(char32_t before, char32_t after) const {
  // If no attempt at a match can read across the cut, each side has the matches that it has in the whole text.
  const Pattern::Atoms left = atoms_taking(before), right = atoms_taking(after);
  if (pattern_.may_match_nothing || (left & pattern_.looking_behind).any()) return Cut::may_change_them;
  for (size_t at = 0; at < pattern_.atoms.size(); ++at) {
    if (left[at] && (pattern_.followers[at] & right).any()) return Cut::may_change_them;
  }

  const bool ends_match = (left & pattern_.matching_alone).any(),
             starts_match = (right & pattern_.matching_alone).any();
  bool ends_word = ends_match || starts_match;
  if (behavior_ == Behavior::merged_with_previous) ends_word = inverts_ ? starts_match : ends_match;
  if (behavior_ == Behavior::merged_with_next) ends_word = inverts_ ? ends_match : starts_match;
  if (behavior_ == Behavior::contiguous) ends_word = ends_word && (left.none() || right.none());
  return ends_word ? Cut::changes_nothing : Cut::may_halve_one;
}

}  // namespace snug
