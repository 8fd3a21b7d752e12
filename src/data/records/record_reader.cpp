#include "data/records/record_reader.hpp"

#include "base/error.hpp"
#include "base/spelling.hpp"
#include "data/records/arrow_records.hpp"
#include "data/records/csv_header.hpp"
#include "data/records/csv_records.hpp"
#include "data/records/json_records.hpp"
#include "data/records/text_window.hpp"

namespace snug {
namespace {

constexpr std::pair<std::string_view, FileFormat> kEndings[] = {
    {".bin", FileFormat::tokens},      {".jsonl", FileFormat::jsonl},  {".ndjson", FileFormat::jsonl},
    {".json", FileFormat::json},       {".csv", FileFormat::csv},      {".tsv", FileFormat::csv},
    {".parquet", FileFormat::parquet}, {".pq", FileFormat::parquet},   {".arrow", FileFormat::arrow},
    {".arrows", FileFormat::arrow},    {".feather", FileFormat::arrow}};

bool remove_ending(std::string& name, std::string_view ending) {
  if (!name.ends_with(ending)) return false;
  name.resize(name.size() - ending.size());
  return true;
}

std::optional<FileFormat> format_by_magic(const fs::path& path) {
  using namespace std::string_view_literals;
  const std::string head = InputFile(path).read_up_to(0, 8);
  if (head.starts_with("PAR1\x15")) return FileFormat::parquet;
  if (head == "ARROW1\0\0"sv || head.starts_with("\xff\xff\xff\xff")) return FileFormat::arrow;
  return std::nullopt;
}

}  // namespace

std::string_view name_of(FileFormat format) {
  constexpr std::string_view kNames[] = {"text", "tokens", "jsonl", "json", "csv", "parquet", "arrow"};
  return kNames[static_cast<int>(format)];
}

std::optional<FileFormat> format_by_name(const fs::path& path) {
  std::string name = lower_case(path.filename().string());
  for (const char* ending : {".gz", ".gzip", ".zst", ".zstd", ".xz"}) remove_ending(name, ending);
  // Notepad and browsers add .txt to a name that has an ending already.
  const bool is_txt = remove_ending(name, ".txt");
  for (const auto& [ending, format] : kEndings) {
    const bool is_text = format == FileFormat::jsonl || format == FileFormat::json || format == FileFormat::csv;
    if (name.ends_with(ending) && (is_text || !is_txt)) return format;
  }
  return is_txt ? std::optional(FileFormat::text) : std::nullopt;
}

FileFormat format_of(const fs::path& path, const ColumnFilter& is_known) {
  const std::optional<FileFormat> named = format_by_name(path);
  if (named == FileFormat::tokens) return *named;
  if (const std::optional<FileFormat> format = format_by_magic(path)) return *format;
  if (named && named != FileFormat::text) return *named;

  constexpr int64_t kHeadBytes = 4 * kKiB;
  TextWindow window(path, kHeadBytes);
  window.grow_to(kHeadBytes);
  if (!named) {
    std::string head(window.text());
    std::erase_if(head, [](char letter) { return letter == ' ' || letter == '\t' || letter == '\n'; });
    if (head.starts_with("{\"")) return FileFormat::jsonl;
    if (head.starts_with("[{\"")) return FileFormat::json;
  }
  return opens_with_csv_header(window.text(), window.reaches_end(), is_known) ? FileFormat::csv : FileFormat::text;
}

std::unique_ptr<RecordReader> open_records(const fs::path& path, FileFormat format, const ColumnFilter& is_known) {
  ensure(format != FileFormat::text && format != FileFormat::tokens, "only a file of rows has records");
  if (format == FileFormat::csv) return open_csv_records(path, is_known);
  if (format == FileFormat::jsonl || format == FileFormat::json) return open_json_records(path);
  return open_arrow_records(path, format, is_known);
}

}  // namespace snug
