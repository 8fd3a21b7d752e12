#include "tests/data/records/records_support.hpp"

#include <strings.h>

#include <nlohmann/json.hpp>

namespace snug::test {

bool is_usual_column(std::string_view name) {
  for (const char* known : {"text", "prompt", "completion", "messages", "input", "output"}) {
    if (strcasecmp(std::string(name).c_str(), known) == 0) return true;
  }
  return false;
}

bool is_any_column(std::string_view /*name*/) { return true; }

std::string record_fixture(const std::string& name) { return content_of("tests/fixtures/records/" + name); }

Lines rows_in(const std::string& name, std::string_view content, const ColumnFilter& is_known) {
  const TempFolder folder;
  const fs::path path = folder.write(name, content);
  const auto reader = open_records(path, format_of(path, is_known), is_known);
  Lines rows;
  for (Record record; reader->next(record);) rows.push_back(record.dump());
  return rows;
}

Lines places_in(const std::string& name, std::string_view content) {
  const TempFolder folder;
  const fs::path path = folder.write(name, content);
  const auto reader = open_records(path, format_of(path, is_usual_column), is_usual_column);
  Lines places;
  while (reader->skip()) places.push_back(reader->place().substr(folder.path().string().size() + 1));
  return places;
}

}  // namespace snug::test
