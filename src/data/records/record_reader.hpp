// Files of rows in any format, read one record at a time.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/files.hpp"
#include "data/records/record.hpp"

namespace snug {

enum class FileFormat { text, tokens, jsonl, json, csv, parquet, arrow };

std::string_view name_of(FileFormat format);

// Whether the caller uses a column. This tells a CSV header from a title above it, and lets a columnar reader skip the
// other columns.
using ColumnFilter = std::function<bool(std::string_view name)>;

// The format by the file's extension, ignoring case and a compression suffix: rows.jsonl.gz, chat.jsonl.txt.
std::optional<FileFormat> format_by_name(const fs::path& path);
// The format by the file's extension and its first bytes.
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
  // The current row's location, for error messages: "rows.jsonl:12" or "rows.parquet: row 12".
  virtual std::string place() const = 0;
};

std::unique_ptr<RecordReader> open_records(const fs::path& path, FileFormat format, const ColumnFilter& is_known);

}  // namespace snug
