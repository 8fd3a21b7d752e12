#include "data/chat/jinja/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "data/chat/jinja/strings.hpp"

namespace snug::jinja {
namespace {

using Type = Token::Type;

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kOfName = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

// Jinja reads any line end as LF, and drops one at the very end.
std::string with_plain_line_ends(std::string_view source) {
  std::string text;
  for (size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    try {
      while (!rest_.empty()) read_text_and_tag();
    } catch (const Error& error) {
      bad_input("line {}: {}", line_, error.what());
    }
    add(Type::end, "");
    return std::move(tokens_);
  }

 private:
  void add(Type type, std::string_view text) { tokens_.push_back({type, std::string(text), line_}); }

  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    line_ += static_cast<int>(std::count(taken.begin(), taken.end(), '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool skip(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }
  void skip_spaces() { take(rest_.size() - strip_left(rest_).size()); }
  bool has_at(size_t at, std::string_view any) const { return at < rest_.size() && any.find(rest_[at]) != kNowhere; }

  void read_text_and_tag() {
    size_t tag = rest_.find('{');
    while (tag != kNowhere && !has_at(tag + 1, "{%#")) tag = rest_.find('{', tag + 1);
    read_text(std::min(tag, rest_.size()));
    if (rest_.empty()) return;
    if (const size_t length = length_of_tag(0, "raw"); length > 0) return read_raw(length);
    const std::string_view opening = take(2);
    if (has_at(0, "-+")) take(1);
    if (opening == "{#") return skip_comment();
    add(Type::symbol, opening);
    read_tag(opening == "{{" ? "}}" : "%}");
  }

  // Reads the text before a tag, without the white space that the tag strips.
  void read_text(size_t length) {
    std::string_view text = rest_.substr(0, length);
    if (has_at(length + 2, "-")) {
      text = strip_right(text);
    } else if (has_at(length + 1, "%#") && !has_at(length + 2, "+")) {
      const size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || rest_.size() == source_.size() || *(rest_.data() - 1) == '\n';
      if (starts_line && strip_left(text.substr(line_start)).empty()) text = text.substr(0, line_start);
    }
    if (!text.empty()) add(Type::text, text);
    take(length);
  }

  // Skips the white space that a block tag or a comment strips after itself. `sign` is the character before its closing
  // delimiter.
  void skip_after_tag(char sign) {
    if (sign == '-') skip_spaces();
    if (sign != '+') skip("\n");
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) bad_input("a comment is not closed");
    const std::string_view comment = take(end + 2);
    skip_after_tag(end > 0 ? comment[end - 1] : ' ');
  }

  // The length of the tag at `at` if it holds only `word`, and otherwise 0.
  size_t length_of_tag(size_t at, std::string_view word) const {
    if (!rest_.substr(at).starts_with("{%")) return 0;
    std::string_view inside = strip_left(rest_.substr(at + (has_at(at + 2, "-+") ? 3 : 2)));
    if (!inside.starts_with(word)) return 0;
    inside = strip_left(inside.substr(word.size()));
    if (inside.starts_with('-') || inside.starts_with('+')) inside.remove_prefix(1);
    return inside.starts_with("%}") ? rest_.size() - inside.size() + 2 - at : 0;
  }

  void read_raw(size_t opening_length) {
    if (take(opening_length).ends_with("-%}")) skip_spaces();
    size_t end = rest_.find("{%");
    while (end != kNowhere && length_of_tag(end, "endraw") == 0) end = rest_.find("{%", end + 1);
    if (end == kNowhere) bad_input("'raw' has no 'endraw'");
    read_text(end);
    const std::string_view closing = take(length_of_tag(0, "endraw"));
    skip_after_tag(closing[closing.size() - 3]);
  }

  void read_tag(std::string_view closing) {
    for (int open_braces = 0;;) {
      skip_spaces();
      if (rest_.empty()) bad_input("a tag lacks its '{}'", closing);
      const size_t signs = has_at(0, closing == "%}" ? "-+" : "-") ? 1 : 0;
      if (open_braces == 0 && rest_.substr(signs).starts_with(closing)) {
        add(Type::symbol, closing);
        const char sign = take(signs + 2)[0];
        if (closing == "%}" || sign == '-') skip_after_tag(sign);
        return;
      }
      open_braces += (has_at(0, "{") ? 1 : 0) - (has_at(0, "}") ? 1 : 0);
      read_token();
    }
  }

  void read_token() {
    if (has_at(0, kDigits)) return read_number();
    if (has_at(0, kOfName)) return add(Type::name, take(rest_.find_first_not_of(kOfName)));
    if (has_at(0, "'\"")) return read_string();
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (skip(pair)) return add(Type::symbol, pair);
    }
    if (!has_at(0, "+-*/%~[](){}<>=.:|,")) bad_input("'{}' is out of place", take_character(rest_));
    add(Type::symbol, take(1));
  }

  void read_number() {
    const auto end_of_digits = [&](size_t at) {
      return std::min(rest_.size(), rest_.find_first_not_of("0123456789_", at));
    };
    const size_t whole = end_of_digits(0);
    size_t end = whole;
    if (*(rest_.data() - 1) != '.') {  // list.0.1 has two indices
      if (has_at(end, ".") && has_at(end + 1, kDigits)) end = end_of_digits(end + 1);
      const size_t exponent = end + (has_at(end + 1, "+-") ? 2 : 1);
      if (has_at(end, "eE") && has_at(exponent, kDigits)) end = end_of_digits(exponent);
    }
    add(end == whole ? Type::integer : Type::real, take(end));
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!skip(quote)) {
      if (rest_.empty()) bad_input("a string is not closed");
      text += skip("\\") ? read_escape() : std::string(take(1));
    }
    add(Type::string, text);
  }

  std::string read_escape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv", kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (skip("\n")) return "";
    if (has_at(0, kLetters)) return {kMeanings[kLetters.find(take(1))]};
    if (has_at(0, "01234567"))
      return read_code(std::min<size_t>(3, rest_.substr(0, 3).find_first_not_of("01234567")), 8);
    if (skip("x")) return read_code(2, 16);
    if (skip("u")) return read_code(4, 16);
    if (skip("U")) return read_code(8, 16);
    if (skip("N")) bad_input("snug has no escape '\\N'");
    return "\\";
  }

  std::string read_code(size_t length, int base) {
    const std::string_view digits = take(length);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    if (end != digits.data() + digits.size() || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) {
      bad_input("an escape in a string stands for no character");
    }
    return utf8_of(code);
  }

  std::string_view source_, rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) { return Lexer(with_plain_line_ends(source)).run(); }

}  // namespace snug::jinja
