// Finds a table's delimiter and its header, which may have a title above it.
#pragma once

#include <optional>

#include "data/records/csv_row.hpp"
#include "data/records/record_reader.hpp"

namespace snug {

struct CsvHeader {
  CsvDialect dialect;
  std::vector<std::string> names;  // without blanks around them; an unnamed column has an empty one
  size_t start = 0;                // in the text
  size_t end = 0;
};

// `head` is the start of a file, or with `reaches_end` all of it. Where no row names a known column, the header is the
// first row that is as wide as those below it. Empty if there is no whole row.
std::optional<CsvHeader> find_csv_header(std::string_view head, bool reaches_end, const ColumnFilter& is_known);

// Detects a CSV file that lacks the extension. It must never accept plain text.
bool opens_with_csv_header(std::string_view head, bool reaches_end, const ColumnFilter& is_known);

}  // namespace snug
