// The input: a file of rows.
#include <nlohmann/json.hpp>

#include "data/io/byte_reader.hpp"
#include "data/records/json_records.hpp"
#include "tests/fuzz/target.hpp"

namespace snug::fuzz {
namespace {

bool is_known_column(std::string_view name) { return name == "text" || name == "prompt" || name == "completion"; }

std::vector<Record> read_records(const fs::path& path, FileFormat format, const ColumnFilter& is_known) {
  constexpr size_t kMostRows = 10'000;  // a small columnar file may rightly hold millions
  std::vector<Record> records;
  const auto reader = open_records(path, format, is_known), skipper = open_records(path, format, is_known);
  for (Record record; records.size() < kMostRows && reader->next(record);) {
    require(record.is_object(), "a row is an object");
    require_to_pass("a row that can be read can be skipped", [&] {
      require(skipper->skip() && skipper->place() == reader->place(), "skipping finds the same rows");
    });
    require_to_pass("a row is JSON", [&] {
      require(parse_record_value(record.dump(), "a row").dump() == record.dump(), "a row survives printing");
    });
    records.push_back(std::move(record));
  }
  return records;
}

std::string in_quotes(const std::string& cell) {
  std::string text = "\"";
  for (const char letter : cell) text += letter == '"' ? "\"\"" : std::string(1, letter);
  return text + "\"";
}

}  // namespace

void fuzz_json(std::string_view input, const Folder& folder) {
  refuse_compressed(input);
  const std::vector<Record> rows = read_records(folder.write("rows", input), FileFormat::json, is_known_column);
  require_to_pass("rows can be read as an array", [&] {
    const fs::path array = folder.write("array", Record(rows).dump(1));
    require(read_records(array, FileFormat::json, is_known_column) == rows, "an array gives the same rows");
  });
}

void fuzz_csv(std::string_view input, const Folder& folder) {
  refuse_compressed(input);
  const fs::path path = folder.write("rows", input);
  format_of(path, is_known_column);
  std::string table = "text;prompt\n";
  std::vector<Record> expected;
  for (const Record& row : read_records(path, FileFormat::csv, is_known_column)) {
    for (const auto& cell : row) {
      const std::string& text = cell.get_ref<const std::string&>();
      if (text.find('\r') != std::string::npos) continue;
      table += in_quotes(text) + ";x\n";
      expected.push_back({{"text", text}, {"prompt", "x"}});
    }
  }
  if (expected.empty()) return;
  require_to_pass("quoted cells can be read", [&] {
    require(read_records(folder.write("again", table), FileFormat::csv, is_known_column) == expected,
            "a cell survives quoting");
  });
}

void fuzz_arrow(std::string_view input, const Folder& folder) {
  read_records(folder.write("rows", input), input.starts_with('P') ? FileFormat::parquet : FileFormat::arrow,
               [](std::string_view name) { return name != "image"; });
}

void fuzz_compressed(std::string_view input, const Folder& folder) {
  const fs::path path = folder.write("packed", input);
  const DecompressionLimits limits{.free_bytes = 64 * kKiB, .ratio = 20, .window_bits = 23};
  const std::string whole = ByteReader(path, limits).read(kGiB);
  require(std::ssize(whole) <= limits.most_from(std::ssize(input)), "the content is within the limit");
  std::string pieces;
  // The limit is checked after each step, and zstd checks a window only where it needs one.
  if (!passes([&] {
        ByteReader reader(path, limits);
        for (std::string piece; !(piece = reader.read(97)).empty();) pieces += piece;
      })) {
    return;
  }
  require(pieces == whole, "the size of the pieces changes nothing");
}

}  // namespace snug::fuzz
