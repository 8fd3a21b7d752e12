// Files of rows in any format, read one record at a time.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "data/records/record.hpp"

namespace snug {

enum class FileFormat { text, tokens, jsonl, json, csv, parquet, arrow };

std::string_view name_of(FileFormat format);

// Whether a column has a meaning to the caller. It tells a table's header from a title above it, and spares a columnar
// file the reading of the other columns.
using ColumnFilter = std::function<bool(std::string_view name)>;

// What the name alone says, in any letter case and before any ending of a compression: rows.jsonl.gz, chat.jsonl.txt.
std::optional<FileFormat> format_by_name(const fs::path& path);
// The same, or else by how the file begins.
FileFormat format_of(const fs::path& path, const ColumnFilter& is_known);

// A file that is damaged or cut short is bad input, with its name and the place. So is one without rows. Empty rows are
// passed over.
class RecordReader {
 public:
  virtual ~RecordReader() = default;

  // Sets `record` to the next row: an object with every column. Those that are not known may hold null in place of
  // their values. The cells of a CSV file are all strings. False at the end of the file.
  virtual bool next(Record& record) = 0;
  // The same, but it need not parse the row.
  virtual bool skip() = 0;
  // Of the latest row, to open a message with: "rows.jsonl:12" or "rows.parquet: row 12".
  virtual std::string place() const = 0;
};

std::unique_ptr<RecordReader> open_records(const fs::path& path, FileFormat format, const ColumnFilter& is_known);

}  // namespace snug
