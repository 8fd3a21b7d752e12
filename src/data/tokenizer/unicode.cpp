#include "data/tokenizer/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/text.hpp"

namespace snug {
namespace {

struct Range {
  char32_t first, last;
};

// The NFC of `tokenizers` uses the tables of Unicode 9, so it neither reorders nor composes the marks that were added
// later. U+11A7 is here because utf8proc 2.8 drops it after a Hangul syllable.
constexpr Range kLeftAlone[] = {
    {0x7fd, 0x7fd},     {0x898, 0x89f},     {0x8ca, 0x8d3},     {0x9fe, 0x9fe},     {0xc3c, 0xc3c},
    {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x11a7, 0x11a7},   {0x1715, 0x1715},   {0x1abf, 0x1ace},
    {0x1df6, 0x1dfa},   {0xa82c, 0xa82c},   {0x10d24, 0x10d27}, {0x10eab, 0x10eac}, {0x10efd, 0x10eff},
    {0x10f46, 0x10f50}, {0x10f82, 0x10f85}, {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x1145e, 0x1145e},
    {0x11839, 0x1183a}, {0x11930, 0x11930}, {0x11938, 0x11938}, {0x1193d, 0x1193e}, {0x11943, 0x11943},
    {0x119e0, 0x119e0}, {0x11a34, 0x11a34}, {0x11a47, 0x11a47}, {0x11a99, 0x11a99}, {0x11d42, 0x11d42},
    {0x11d44, 0x11d45}, {0x11d97, 0x11d97}, {0x11f41, 0x11f42}, {0x16ff0, 0x16ff1}, {0x1e08f, 0x1e08f},
    {0x1e130, 0x1e136}, {0x1e2ae, 0x1e2ae}, {0x1e2ec, 0x1e2ef}, {0x1e4ec, 0x1e4ef}};

bool is_left_alone(char32_t code) {
  const auto* const range = std::partition_point(std::begin(kLeftAlone), std::end(kLeftAlone),
                                                 [&](const Range& other) { return other.last < code; });
  return range != std::end(kLeftAlone) && range->first <= code;
}

const utf8proc_property_t& about(char32_t code) { return *utf8proc_get_property(static_cast<int32_t>(code)); }

bool is_starter(int32_t code) { return about(code).combining_class == 0; }

void append_decomposed(std::vector<int32_t>& codes, char32_t code) {
  std::array<int32_t, 4> parts;  // the longest canonical decomposition
  const auto count =
      utf8proc_decompose_char(static_cast<int32_t>(code), parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
  codes.insert(codes.end(), parts.begin(), parts.begin() + count);
}

// Empties `codes`. The marks are sorted here, since utf8proc's own sort takes quadratic time on a long run of them.
void append_composed(std::string& text, std::vector<int32_t>& codes) {
  for (auto end = codes.begin(); end != codes.end();) {
    const auto marks = std::find_if_not(end, codes.end(), is_starter);
    end = std::find_if(marks, codes.end(), is_starter);
    if (end - marks < 2) continue;
    std::stable_sort(marks, end,
                     [](int32_t a, int32_t b) { return about(a).combining_class < about(b).combining_class; });
  }
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  for (const int32_t code : codes) append_utf8(text, code);
  codes.clear();
}

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

bool is_own_nfc(char32_t code) {
  std::string text;
  append_utf8(text, code);
  return to_nfc(text) == text;
}

}  // namespace

bool is_white_space(char32_t code) {
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (about(code).category >= UTF8PROC_CATEGORY_ZS && about(code).category <= UTF8PROC_CATEGORY_ZP);
}

bool is_letter_or_number(char32_t code) {
  const int category = about(code).category;
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO) ||
         (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO);
}

bool is_punctuation(char32_t code) {
  if (code < 0x80) return !is_letter_or_number(code);
  return about(code).category >= UTF8PROC_CATEGORY_PC && about(code).category <= UTF8PROC_CATEGORY_PO;
}

std::string to_nfc(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> codes;
  while (!text.empty()) {
    // ASCII stays as it is, but its last letter may take an accent.
    const size_t ascii = std::find_if_not(text.begin(), text.end(), is_ascii) - text.begin();
    if (ascii > 1) {
      append_composed(result, codes);
      result += text.substr(0, ascii - 1);
      text.remove_prefix(ascii - 1);
    }
    const Character next = first_character(text);
    if (is_left_alone(next.code)) {
      append_composed(result, codes);
      append_utf8(result, next.code);
    } else {
      append_decomposed(codes, next.code);
    }
    text.remove_prefix(next.bytes);
  }
  append_composed(result, codes);
  return result;
}

bool nfc_keeps_apart(char32_t before, char32_t after) {
  const bool is_jamo = before >= 0x1100 && before < 0x1200;  // the only letters that join what precedes them
  const bool takes_a_stroke = after >= '<' && after <= '>';  // as in ≠
  return (before < 0x80 || is_letter_or_number(before)) && !is_jamo && !takes_a_stroke && is_own_nfc(before) &&
         is_own_nfc(after);
}

}  // namespace snug
