#include "data/records/csv_header.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace snug {
namespace {

constexpr size_t kMostRowsSearched = 32;

struct SampleRow {
  CsvRow row;
  size_t start;
  size_t known;  // cells that name a known column
  bool follows_empty_row;
  bool is_spaced;  // a space follows a delimiter, as in a sentence
};

using Sample = std::vector<SampleRow>;

// The first rows from `at` on that are not empty. A line with stray quotes may be a title, and is passed over.
Sample sample_rows(std::string_view head, size_t at, bool reaches_end, char delimiter, const ColumnFilter& is_known,
                   size_t most) {
  Sample sample;
  bool follows_empty_row = false;
  for (size_t faults = 0; at < head.size() && sample.size() + faults < most;) {
    CsvRow row = parse_csv_row(head.substr(at), reaches_end, {.delimiter = delimiter, .is_padded = true});
    if (row.status != CsvRow::Status::whole) {
      if (row.status == CsvRow::Status::needs_more) break;
      at = std::min(head.size(), head.find('\n', at)) + 1;
      ++faults;
      continue;
    }
    const size_t start = std::exchange(at, at + row.length);
    const size_t known = std::count_if(row.cells.begin(), row.cells.end(),
                                       [&](const std::string& cell) { return is_known(without_blanks(cell)); });
    const bool is_empty = row.filled() == 0;
    const bool is_spaced = head.substr(start, row.length).find(std::string{delimiter, ' '}) != std::string_view::npos;
    if (!is_empty) sample.push_back({std::move(row), start, known, follows_empty_row, is_spaced});
    follows_empty_row = is_empty;
  }
  return sample;
}

bool is_as_wide_as_next(const Sample& sample, size_t at) {
  return at + 1 < sample.size() && sample[at].row.cells.size() == sample[at + 1].row.cells.size();
}

// A data cell can hold a word like "text" too. So a row with only one known name is the header only if everything above
// it looks like a title: narrower than the row, or short and followed by an empty row.
std::optional<size_t> find_known_header(const Sample& sample) {
  constexpr size_t kLongestTitle = 3;  // rows
  std::optional<size_t> lone_name;
  size_t widest_above = 0;
  for (size_t at = 0; at < sample.size(); ++at) {
    const size_t filled = sample[at].row.filled();
    const bool is_below_title = filled > widest_above || (sample[at].follows_empty_row && at <= kLongestTitle);
    widest_above = std::max(widest_above, filled);
    if (sample[at].known < (is_below_title ? 1 : 2)) continue;
    // A known name alone is the header of one column, unless a wider header shows that it was a title.
    const bool is_surely_header = (sample[at].known > 1 || !sample[at].is_spaced) && is_as_wide_as_next(sample, at);
    if (filled > 1 && (!lone_name || (at <= kLongestTitle && is_surely_header))) return at;
    if (!lone_name) lone_name = at;
  }
  return lone_name;
}

std::optional<size_t> find_plausible_header(const Sample& sample) {
  const auto is_wide = [](const SampleRow& one) { return one.row.filled() > 1; };
  const auto first = std::find_if(sample.begin(), sample.end(), is_wide);
  const auto is_as_wide = [&](const SampleRow& one) { return one.row.cells.size() == first->row.cells.size(); };
  if (sample.end() - first < 2 || !std::all_of(first, sample.end(), is_as_wide)) return std::nullopt;
  return first - sample.begin();
}

CsvHeader make_header(std::string_view head, const SampleRow& found, char delimiter) {
  CsvHeader header{.start = found.start, .end = found.start + found.row.length};
  for (const std::string& cell : found.row.cells) header.names.emplace_back(without_blanks(cell));
  const std::string_view line = head.substr(header.start, found.row.length);
  size_t padded = 0;
  for (size_t at = 1; at < line.size(); ++at) padded += line[at - 1] == delimiter && line[at] == ' ' ? 1 : 0;
  header.dialect.is_padded = padded > 0 && padded + 1 >= header.names.size();
  header.dialect.delimiter = header.names.size() > 1 ? delimiter : '\0';
  while (header.names.back().empty()) header.names.pop_back();
  return header;
}

// Excel's first line "sep=;" names the delimiter. Returns the length of that line, or 0.
size_t read_sep_line(std::string_view head, std::string_view& delimiters) {
  const std::string_view line = head.substr(0, head.find_first_of("\r\n"));
  const size_t quotes = line.starts_with('"') && line.ends_with('"') ? 1 : 0;
  if (line.size() != 5 + 2 * quotes || (line.substr(quotes, 4) != "sep=" && line.substr(quotes, 4) != "SEP=")) return 0;
  delimiters = line.substr(quotes + 4, 1);
  return line.size();
}

}  // namespace

std::optional<CsvHeader> find_csv_header(std::string_view head, bool reaches_end, const ColumnFilter& is_known) {
  std::string_view delimiters = ",\t;|";
  const size_t start = read_sep_line(head, delimiters);
  std::optional<CsvHeader> best;
  std::tuple<size_t, bool, size_t> best_score;
  for (const char delimiter : delimiters) {
    const Sample sample = sample_rows(head, start, reaches_end, delimiter, is_known, kMostRowsSearched);
    if (sample.empty()) continue;
    const std::optional<size_t> known = find_known_header(sample), plausible = find_plausible_header(sample);
    const size_t at = known.value_or(plausible.value_or(0));
    const std::tuple score(known ? sample[at].known : 0, at == plausible, sample[at].row.cells.size());
    if (best && score <= best_score) continue;
    best = make_header(head, sample[at], delimiter);
    best_score = score;
  }
  return best;
}

bool opens_with_csv_header(std::string_view head, bool reaches_end, const ColumnFilter& is_known) {
  std::string_view delimiters = ",\t;";
  if (read_sep_line(head, delimiters) > 0) return true;
  return std::any_of(delimiters.begin(), delimiters.end(), [&](char delimiter) {
    const Sample sample = sample_rows(head, 0, reaches_end, delimiter, is_known, 2);
    if (sample.empty() || sample[0].known == 0 || sample[0].row.cells.size() < 2) return false;
    const std::string_view line = head.substr(sample[0].start, sample[0].row.length);
    // "Input, output, and more" is a sentence.
    if (sample[0].known > 1 && (!sample[0].is_spaced || sample[0].known == sample[0].row.cells.size())) return true;
    const bool is_next_row_long = sample.size() == 1 && !reaches_end;
    return line.find(' ') == std::string_view::npos && sample[0].row.filled() > 1 &&
           (is_as_wide_as_next(sample, 0) || is_next_row_long);
  });
}

}  // namespace snug
