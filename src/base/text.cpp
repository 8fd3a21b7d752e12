#include "base/text.hpp"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/file_type.hpp"

namespace snug {
namespace {

constexpr Character kInvalid{0, 0};
constexpr size_t kLongestCharacter = 4;  // bytes, in both encodings

// Detects UTF-16 without a byte order mark: a Latin-1 character followed by a separator, or only Latin-1 characters.
// UTF-8 text cannot match, since it has no zero bytes. Nor can the other byte order, in which a separator reads as a
// character that no text has.
bool has_utf16_signature(std::string_view head, size_t low_byte) {
  const auto is_latin = [&](size_t at) { return head[at + low_byte] != 0 && head[at + 1 - low_byte] == 0; };
  bool is_all_latin = head.size() >= 2;
  for (size_t at = 0; at + 2 <= head.size(); at += 2) {
    const bool separates = std::string_view(" \t\n\",").find(head[at + low_byte]) != std::string_view::npos;
    if (at > 0 && separates && is_latin(at) && is_latin(at - 2)) return true;
    is_all_latin = is_all_latin && is_latin(at);
  }
  return is_all_latin;
}

// iconv's name for the encoding, or null for UTF-8.
const char* utf16_kind(std::string_view head) {
  if (head.starts_with("\xff\xfe")) return "UTF-16LE";
  if (head.starts_with("\xfe\xff")) return "UTF-16BE";
  if (head.starts_with("\xef\xbb\xbf") || head.find('\0') == std::string_view::npos) return nullptr;
  return has_utf16_signature(head, 0) ? "UTF-16LE" : has_utf16_signature(head, 1) ? "UTF-16BE" : nullptr;
}

size_t find_nul(std::string_view bytes, size_t unit) {
  const std::string_view nul("\0", unit);
  size_t at = bytes.find(nul);
  while (at != std::string_view::npos && at % unit != 0) at = bytes.find(nul, at + 1);
  return at;
}

// Converts the longest valid prefix of `bytes`, and returns its length.
size_t convert(iconv_t converter, std::string_view bytes, std::string& converted) {
  converted.resize(bytes.size() / 2 * 3);
  char* from = const_cast<char*>(bytes.data());  // iconv only reads it
  char* to = converted.data();
  size_t unread = bytes.size(), room = converted.size();
  iconv(converter, &from, &unread, &to, &room);
  converted.resize(converted.size() - room);
  return bytes.size() - unread;
}

}  // namespace

Character first_character(std::string_view text) {
  if (text.empty()) return kInvalid;
  if (static_cast<signed char>(text[0]) >= 0) return {static_cast<char32_t>(text[0]), 1};
  utf8proc_int32_t code = 0;
  const auto bytes = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  return bytes > 0 ? Character{static_cast<char32_t>(code), static_cast<int>(bytes)} : kInvalid;
}

Character last_character(std::string_view text) {
  for (int length = 1; length <= 4 && length <= std::ssize(text); ++length) {
    if (const Character last = first_character(text.substr(text.size() - length)); last.bytes == length) return last;
  }
  return kInvalid;
}

size_t valid_utf8_bytes(std::string_view bytes) {
  for (size_t at = 0;;) {
    // Fast path: most text is ASCII.
    while (at < bytes.size() && static_cast<signed char>(bytes[at]) >= 0) ++at;
    const int length = first_character(bytes.substr(at)).bytes;
    if (length == 0) return at;
    at += length;
  }
}

TextDecoder::TextDecoder(std::string name, std::string_view head) : name_(std::move(name)) {
  if (const auto type = recognize(head); type && !type->is_prose) {
    bad_input("{} is not text but {}. {}", name_, type->name, type->cure);
  }
  const char* const encoding = utf16_kind(head);
  if (encoding == nullptr) return;
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    bad_input("{} is in {}, which this system's iconv lacks. Save it as UTF-8.", name_, encoding);
  }
  from_utf16_ = std::shared_ptr<void>(converter, iconv_close);
}

void TextDecoder::decode(std::string_view bytes, bool is_last, std::string& text) {
  undecoded_ += bytes;
  const size_t nul = find_nul(undecoded_, from_utf16_ ? 2 : 1);
  const std::string_view before_nul = std::string_view(undecoded_).substr(0, nul);
  std::string converted;
  const size_t valid = from_utf16_ ? convert(from_utf16_.get(), before_nul, converted) : valid_utf8_bytes(before_nul);
  std::string_view decoded = from_utf16_ ? converted : before_nul.substr(0, valid);
  if (constexpr std::string_view kMark = "\uFEFF"; offset_ == 0 && decoded.starts_with(kMark)) {
    decoded.remove_prefix(kMark.size());
  }
  append(decoded, text);
  offset_ += static_cast<int64_t>(valid);
  undecoded_.erase(0, valid);

  if (valid == nul) {
    bad_input(
        "{}:{}: a NUL at byte offset {}, so this is binary data or UTF-32. Give text in UTF-8, or in UTF-16 with a "
        "byte order mark.",
        name_, line_, offset_);
  }
  if (undecoded_.size() >= (is_last ? 1 : kLongestCharacter)) {
    bad_input(
        "{}:{}: the byte 0x{:02x} at offset {} is not valid {}. The file is damaged or in another encoding; convert "
        "it, for example with `iconv -f WINDOWS-1252 -t UTF-8`.",
        name_, line_, static_cast<unsigned char>(undecoded_[0]), offset_, from_utf16_ ? "UTF-16" : "UTF-8");
  }
  if (is_last && std::exchange(holds_back_cr_, false)) text += '\r';
}

void TextDecoder::append(std::string_view decoded, std::string& text) {
  line_ += std::count(decoded.begin(), decoded.end(), '\n');
  while (!decoded.empty()) {
    if (holds_back_cr_ && decoded[0] != '\n') text += '\r';
    const size_t cr = decoded.find('\r');
    text += decoded.substr(0, cr);
    holds_back_cr_ = cr != std::string_view::npos;
    decoded.remove_prefix(holds_back_cr_ ? cr + 1 : decoded.size());
  }
}

std::string read_text(const fs::path& path, int64_t most_bytes) {
  const InputFile file(path);
  if (file.size() > most_bytes) {
    bad_input("{} has {}, and a file of its kind may have at most {}. Is it the right file?", path.string(),
              format_bytes(file.size()), format_bytes(most_bytes));
  }
  TextDecoder decoder(path.string(), file.read_up_to(0, TextDecoder::kHeadBytes));
  std::string text;
  for (int64_t offset = 0; offset < file.size(); offset += kMiB) {
    decoder.decode(file.read_up_to(offset, kMiB), offset + kMiB >= file.size(), text);
  }
  return text;
}

void append_utf8(std::string& text, char32_t code) {
  utf8proc_uint8_t bytes[kLongestCharacter];
  text.append(reinterpret_cast<const char*>(bytes), utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes));
}

}  // namespace snug
