#include "data/records/json_records.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "data/records/limits.hpp"
#include "data/records/text_window.hpp"

namespace snug {
namespace {

struct Extent {
  size_t length;
  bool is_closed;  // every string and bracket
};

// Finds where the value that opens `text` ends, without parsing it. Empty if `text` ends first.
std::optional<Extent> find_value_end(std::string_view text, bool ends_with_line) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\n' && (in_string || ends_with_line || depth == 0)) return Extent{at, !in_string && depth == 0};
    if (in_string) {
      if (letter == '\\' && text.substr(at + 1, 1) != "\n") ++at;
      in_string = letter != '"';
    } else if (letter == '"') {
      in_string = true;
    } else if (letter == '{' || letter == '[') {
      ++depth;
    } else if (depth == 0 && (letter == ',' || letter == ']' || letter == '}')) {
      return Extent{std::max<size_t>(at, 1), false};
    } else if ((letter == '}' || letter == ']') && --depth == 0) {
      return Extent{at + 1, true};
    }
  }
  return std::nullopt;
}

class JsonRecords : public RecordReader {
 public:
  explicit JsonRecords(const fs::path& path) : window_(path) {}

  bool next(Record& record) override {
    if (!find_row()) return false;
    record = parse_row();
    return true;
  }

  bool skip() override {
    if (!find_row()) return false;
    // A malformed row must still raise its error: its end is unknown, so the rows after it cannot be counted.
    if (!row_.is_closed || window_.text()[0] != '{') parse_row();
    return true;
  }

  std::string place() const override {
    const std::string line = fmt::format("{}:{}", window_.name(), line_);
    return in_array_ ? fmt::format("{}: row {}", line, rows_) : line;
  }

 private:
  Record parse_row() const {
    const std::string where = place();
    Record row = parse_record_value(window_.text().substr(0, row_.length), where, line_);
    if (!row.is_object()) bad_input("{} must hold a JSON object, and holds a JSON {}.", where, row.type_name());
    return row;
  }

  // The next character that is not blank, or a NUL at the end of the file.
  char peek() {
    // Files that were joined with `cat` keep the byte order mark of each.
    constexpr std::string_view kMark = "\uFEFF";
    while (window_.grow_to(1)) {
      const std::string_view text = window_.text();
      const size_t blank = text.starts_with(kMark) ? kMark.size() : text.find_first_not_of(" \t\r\n");
      if (blank == 0) return text[0];
      window_.take(blank);
    }
    return '\0';
  }

  // Passes the brackets and commas before the next row. False at the end of the file.
  bool pass_punctuation() {
    bool needs_comma = in_array_;
    for (char next = peek(); next != '\0'; next = peek()) {
      if (next == (in_array_ ? ']' : '[')) {
        in_array_ = !in_array_;
      } else if (!needs_comma) {
        return true;
      } else if (next != ',') {
        bad_input("{}:{} is not valid JSON: a comma or a ] must follow row {}.", window_.name(), window_.line(), rows_);
      }
      needs_comma = false;
      window_.take(1);
    }
    if (in_array_) {
      bad_input("{}:{}: the file is cut short: it ends after {}, without the ] that closes the array.", window_.name(),
                window_.line(), counted(rows_, "row"));
    }
    return false;
  }

  // Moves the window to the start of the next row, and makes it hold all of the row.
  bool find_row() {
    window_.take(std::exchange(row_.length, 0));
    // In JSONL a row that lacks a bracket must not swallow those after it.
    const bool follows_one_line = rows_ > 0 && window_.line() == line_;
    if (!pass_punctuation()) {
      if (rows_ == 0) bad_input("{} has no rows.", window_.name());
      return false;
    }
    line_ = window_.line();
    ++rows_;
    window_.grow_to(2);
    const bool ends_with_line = follows_one_line && !in_array_ && !window_.text().starts_with("{\n");
    std::optional<Extent> extent;
    while (!(extent = find_value_end(window_.text(), ends_with_line)) && !window_.reaches_end()) {
      if (!window_.grow()) break;
    }
    row_ = extent.value_or(Extent{window_.text().size(), false});
    if (row_.length > kLongestRecord) {
      bad_input(
          "{} is longer than {}, the most that a row may be. JSONL has one row a line, and a JSON file has them in one "
          "array.",
          place(), format_bytes(kLongestRecord));
    }
    return true;
  }

  TextWindow window_;
  Extent row_{};      // the current row, at the start of the window
  int64_t line_ = 0;  // where it begins
  int64_t rows_ = 0;
  bool in_array_ = false;
};

}  // namespace

std::unique_ptr<RecordReader> open_json_records(const fs::path& path) { return std::make_unique<JsonRecords>(path); }

}  // namespace snug
