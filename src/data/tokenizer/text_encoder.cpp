#include "data/tokenizer/text_encoder.hpp"

#include <unordered_set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/tokenizer/unicode.hpp"

namespace snug {
namespace {

using Normalizer = TokenizerSpec::Normalizer;
using Prefix = TokenizerSpec::Prefix;

void require_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const int length = byte < 0x80 ? 1 : first_character(text.substr(at)).bytes;
    if (length == 0) bad_input("the text is not valid UTF-8: it has the byte 0x{:02x} at offset {}.", byte, at);
    at += length;
  }
}

bool is_inside_character(char byte) { return (byte & 0xc0) == 0x80; }

}  // namespace

TextEncoder::TextEncoder(TokenizerSpec spec)
    : ignores_merges_(spec.model.ignores_merges), bpe_(std::move(spec.model)), spec_(std::move(spec)) {
  const bool adds_space_after_token =
      spec_.prefix == Prefix::all || spec_.normalizer == Normalizer::mark_start_and_spaces;
  std::vector<AddedToken> typed, normalized;
  for (AddedToken token : spec_.added) {
    if (token.is_normalized) token.text = normalize(token.text, Start::of_text);
    for (const std::string& text : {token.text, replace_all(token.text, kSpaceMark, " ")}) {
      for (size_t at = 1; at < text.size(); ++at) held_by_added_.insert(text[at - 1], text[at]);
    }
    if (token.strips_right || adds_space_after_token) held_by_added_.insert_all_after(token.text.back());
    (token.is_normalized ? normalized : typed).push_back(std::move(token));
  }
  typed_ = AddedTokens(std::move(typed));
  normalized_ = AddedTokens(std::move(normalized));
}

std::string TextEncoder::normalize(std::string_view text, Start start) const {
  if (spec_.normalizer == Normalizer::none) return std::string(text);
  if (spec_.normalizer == Normalizer::nfc) return to_nfc(text);
  const bool marks_start = spec_.normalizer == Normalizer::mark_start_and_spaces && start != Start::at_cut;
  return std::string(marks_start ? kSpaceMark : "") + replace_all(text, " ", kSpaceMark);
}

void TextEncoder::encode(std::string_view text, bool follows_cut, std::vector<int32_t>& ids) const {
  require_utf8(text);
  const auto start_of = [](std::string_view part, std::string_view whole, Start of_whole) {
    return part.data() == whole.data() ? of_whole : Start::after_token;
  };
  Bpe::Scratch scratch;
  typed_.split(text, ids, [&](std::string_view raw) {
    const Start start = start_of(raw, text, follows_cut ? Start::at_cut : Start::of_text);
    const std::string normal = normalize(raw, start);
    normalized_.split(normal, ids, [&](std::string_view chunk) {
      encode_chunk(chunk, start_of(chunk, normal, start), scratch, ids);
    });
  });
}

void TextEncoder::encode_chunk(std::string_view text, Start start, Bpe::Scratch& scratch,
                               std::vector<int32_t>& ids) const {
  std::string changed;
  const bool wants_space =
      spec_.prefix == Prefix::all ? start != Start::at_cut : spec_.prefix == Prefix::first && start == Start::of_text;
  const bool has_space = text.starts_with(' ') || (spec_.has_byte_fallback && text.starts_with(kSpaceMark));
  if (wants_space && !has_space) text = changed = std::string(" ").append(text);
  encode_words(text, 0, scratch, ids);
}

void TextEncoder::encode_words(std::string_view text, size_t splitter, Bpe::Scratch& scratch,
                               std::vector<int32_t>& ids) const {
  if (splitter == spec_.splitters.size()) return encode_word(text, scratch, ids);
  const bool is_last = splitter + 1 == spec_.splitters.size();
  const auto take = [&](std::string_view word) {
    is_last ? encode_word(word, scratch, ids) : encode_words(word, splitter + 1, scratch, ids);
  };
  spec_.splitters[splitter].split(text, std::ref(take));
}

void TextEncoder::encode_word(std::string_view text, Bpe::Scratch& scratch, std::vector<int32_t>& ids) const {
  constexpr size_t kLongWord = 256;
  if (spec_.has_byte_fallback) {
    encode_long_word(replace_all(text, kSpaceMark, " "), scratch, ids);
  } else if (text.size() < kLongWord || ignores_merges_) {
    bpe_.encode(text, scratch, ids);
  } else {
    encode_long_word(text, scratch, ids);
  }
}

// Splits the word wherever no merge can cross, and encodes the short parts one by one.
void TextEncoder::encode_long_word(std::string_view text, Bpe::Scratch& scratch, std::vector<int32_t>& ids) const {
  size_t done = 0;
  for (size_t at = 1; at < text.size(); ++at) {
    const bool must_split = spec_.splits_before_spaces && text[at] == ' ';
    if (!must_split && (is_inside_character(text[at]) || bpe_.may_join(text[at - 1], text[at]))) continue;
    bpe_.encode(text.substr(done, at - done), scratch, ids);
    done = at;
  }
  bpe_.encode(text.substr(done), scratch, ids);
}

bool TextEncoder::can_cut(std::string_view left, std::string_view right) const {
  const Character before = last_character(left), after = first_character(right);
  // An added token further on may swallow white space.
  if (is_white_space(before.code)) return false;
  if (left.ends_with(kSpaceMark) || right.starts_with(kSpaceMark)) return false;
  if (held_by_added_.contains(left.back(), right.front())) return false;
  if (spec_.normalizer == Normalizer::nfc &&
      !(is_punctuation(after.code) && nfc_keeps_apart(before.code, after.code))) {
    return false;
  }
  const bool is_marked = after.code == ' ' && spec_.has_byte_fallback && spec_.normalizer != Normalizer::none;
  for (const WordSplitter& splitter : spec_.splitters) {
    const WordSplitter::Cut cut =
        splitter.cut_between(before.code, is_marked ? first_character(kSpaceMark).code : after.code);
    if (cut != WordSplitter::Cut::may_halve_one) return cut == WordSplitter::Cut::changes_nothing;
  }
  return !ignores_merges_ && !bpe_.may_join(left.back(), right.front());
}

size_t TextEncoder::last_cut(std::string_view text) const {
  // The answer depends on two characters alone, and text without a cut has the same pairs again and again.
  constexpr size_t kMostRemembered = 1 << 16;
  std::unordered_set<uint64_t> refused;
  for (size_t at = text.size(); at-- > 1;) {
    const Character before = last_character(text.substr(0, at)), after = first_character(text.substr(at));
    if (before.bytes == 0 || after.bytes == 0) continue;
    if (refused.size() == kMostRemembered) refused.clear();
    if (!refused.insert(uint64_t{before.code} << 32 | after.code).second) continue;
    if (can_cut(text.substr(0, at), text.substr(at))) return at;
  }
  return 0;
}

}  // namespace snug
