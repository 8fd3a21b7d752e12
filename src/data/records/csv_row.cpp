#include "data/records/csv_row.hpp"

#include <algorithm>

#include "data/records/limits.hpp"

namespace snug {
namespace {

// Reads the cell whose opening quote is at `at`. Returns the place after its closing quote, or npos if it has none.
size_t read_quoted(std::string_view text, size_t at, std::string& cell) {
  do {
    const size_t quote = text.find('"', ++at);
    if (quote == std::string_view::npos) return quote;
    const bool is_doubled = text.substr(quote + 1, 1) == "\"";
    cell += text.substr(at, quote - at + (is_doubled ? 1 : 0));
    at = quote + 1;
  } while (at < text.size() && text[at] == '"');
  return at;
}

}  // namespace

size_t CsvRow::filled() const {
  return std::count_if(cells.begin(), cells.end(), [](const auto& cell) { return !without_blanks(cell).empty(); });
}

CsvRow parse_csv_row(std::string_view text, bool reaches_end, const CsvDialect& dialect) {
  using enum CsvRow::Status;
  // A lone CR is the line end of Excel's CSV for the Macintosh.
  const auto ends_cell = [&](char letter) { return letter == dialect.delimiter || letter == '\n' || letter == '\r'; };
  CsvRow row;
  const auto end = [&](CsvRow::Status status, size_t length) {
    row.status = status;
    row.length = length;
    return std::move(row);
  };
  for (size_t at = 0; row.cells.size() < kMostTableColumns; ++at) {
    if (dialect.is_padded && at > 0 && text.substr(at, 1) == " ") ++at;
    std::string& cell = row.cells.emplace_back();
    const size_t first = at;
    if (dialect.has_quotes && text.substr(at, 1) == "\"") {
      row.has_quoted_cell = true;
      at = read_quoted(text, at, cell);
      if (at == std::string_view::npos) return end(reaches_end ? open_quote : needs_more, first);
      at = std::min(text.size(), text.find_first_not_of(' ', at));
      if (at < text.size() && !ends_cell(text[at])) return end(text_after_quote, at);
    } else {
      at = std::find_if(text.begin() + at, text.end(), ends_cell) - text.begin();
      cell = text.substr(first, at - first);
    }
    if (at == text.size()) return end(reaches_end ? whole : needs_more, at);
    if (text[at] != dialect.delimiter) return end(whole, at + 1);
  }
  return end(too_wide, 0);
}

std::string_view without_blanks(std::string_view cell) {
  cell.remove_prefix(std::min(cell.size(), cell.find_first_not_of(" \t\r\n")));
  return cell.substr(0, cell.find_last_not_of(" \t\r\n") + 1);
}

}  // namespace snug
