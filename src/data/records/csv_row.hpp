// The syntax of one row of CSV or TSV.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace snug {

struct CsvDialect {
  char delimiter = ',';    // a NUL, which no text has, for a table of one column
  bool has_quotes = true;  // else a quote is a character like any other
  bool is_padded = false;  // a space follows each delimiter
};

struct CsvRow {
  enum class Status { whole, needs_more, open_quote, text_after_quote, too_wide };

  Status status = Status::whole;
  size_t length = 0;  // including the line end; on an error, up to the error
  std::vector<std::string> cells;
  bool has_quoted_cell = false;

  // The number of cells that are not blank.
  size_t filled() const;
};

// The row that opens `text`. `reaches_end` says that the file has no more than that.
CsvRow parse_csv_row(std::string_view text, bool reaches_end, const CsvDialect& dialect);

std::string_view without_blanks(std::string_view cell);

}  // namespace snug
