#include "data/records/csv_records.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "data/records/csv_header.hpp"
#include "data/records/limits.hpp"
#include "data/records/make_object.hpp"
#include "data/records/text_window.hpp"

namespace snug {
namespace {

constexpr size_t kLookahead = kMiB;
constexpr std::string_view kHowToQuote =
    "A cell that holds the delimiter, a quote or a line end must be in double quotes, with each quote in it doubled.";

class CsvRecords : public RecordReader {
 public:
  CsvRecords(const fs::path& path, const ColumnFilter& is_known) : window_(path) {
    window_.grow_to(kLookahead);
    std::optional<CsvHeader> header = find_csv_header(window_.text(), window_.reaches_end(), is_known);
    if (!header) {
      if (!read_filled_row()) bad_input("{} has no rows.", window_.name());
      bad_input("{} has no header in its first {}.", window_.name(), format_bytes(kLookahead));
    }
    dialect_ = header->dialect;
    names_ = std::move(header->names);
    may_lack_quotes_ = dialect_.delimiter == '\t';
    window_.take(header->start);
    header_line_ = line_ = window_.line();
    window_.take(header->end - header->start);
    refuse_repeated_names(is_known);
  }

  bool next(Record& record) override {
    if (!skip()) return false;
    RecordMembers members;
    for (size_t at = 0; at < names_.size(); ++at) {
      if (!names_[at].empty()) members.emplace_back(names_[at], std::move(row_.cells[at]));
    }
    record = make_object(std::move(members));
    return true;
  }

  bool skip() override {
    do {
      if (read_filled_row()) continue;
      if (has_rows_) return false;
      bad_input("{} has no rows below its header in line {}.", window_.name(), header_line_);
    } while (repeats_header());
    require_width();
    return has_rows_ = true;
  }

  std::string place() const override { return fmt::format("{}:{}", window_.name(), line_); }

 private:
  void refuse_repeated_names(const ColumnFilter& is_known) const {
    std::set<std::string> seen;
    for (std::string name : names_) {
      if (!is_known(name)) continue;
      for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
      if (!seen.insert(name).second) bad_input("{}: two columns are named \"{:.40}\". Rename one.", place(), name);
    }
  }

  // Files that were joined with `cat` keep the header of each, and its byte order mark.
  bool repeats_header() const {
    const auto is_same = [](const std::string& name, std::string_view cell) { return without_blanks(cell) == name; };
    return names_.size() > 1 && row_.cells.size() >= names_.size() &&
           std::equal(names_.begin(), names_.end(), row_.cells.begin(), is_same);
  }

  void require_width() {
    while (row_.cells.size() > names_.size() && without_blanks(row_.cells.back()).empty()) row_.cells.pop_back();
    if (row_.cells.size() == names_.size()) return;
    const bool may_be_cut = row_.cells.size() < names_.size() && !window_.grow_to(1);
    bad_input("{}: the row has {}, and the header in line {} has {}. {}{}", place(),
              counted(std::ssize(row_.cells), "cell"), header_line_, names_.size(),
              may_be_cut ? "The file is cut short, or ends in a note that must go. " : "", kHowToQuote);
  }

  bool read_filled_row() {
    constexpr std::string_view kMark = "\uFEFF";
    while (window_.grow_to(1)) {
      if (window_.text().starts_with(kMark)) window_.take(kMark.size());
      line_ = window_.line() + lone_crs_;
      parse_row();
      if (row_.length > 0 && window_.text()[row_.length - 1] == '\r') ++lone_crs_;
      window_.take(row_.length);
      if (row_.filled() > 0) return true;
    }
    return false;
  }

  void parse_row() {
    using enum CsvRow::Status;
    do {
      row_ = parse_csv_row(window_.text(), window_.reaches_end(), dialect_);
      if (row_.has_quoted_cell && std::exchange(may_lack_quotes_, false) && is_tsv_without_quoting()) {
        dialect_.has_quotes = false;
        return parse_row();
      }
    } while (row_.status == needs_more && window_.grow());
    if (row_.status == whole && row_.length <= kLongestRecord) return;
    if (row_.status == too_wide) bad_input("{}: the row has more than {} cells.", place(), kMostTableColumns);
    if (row_.status == open_quote) {
      bad_input("{}: a quote opens cell {} and is never closed. Is the file cut short? {}", place(), row_.cells.size(),
                kHowToQuote);
    }
    if (row_.status == text_after_quote) {
      bad_input("{}: cell {} opens with a quote, and goes on after the quote that closes it. {}", place(),
                row_.cells.size(), kHowToQuote);
    }
    bad_input("{} is longer than {}, the most that a row may be. Is a quote left open?", place(),
              format_bytes(kLongestRecord));
  }

  // Spreadsheets quote TSV cells as in CSV, but many programs never quote. A file counts as unquoted if the rows ahead
  // break the quoting rules, and each line is a whole row.
  bool is_tsv_without_quoting() {
    window_.grow_to(kLookahead);
    const auto any_row = [&](const CsvDialect& dialect, const auto& is_sought) {
      for (std::string_view text = window_.text(); !text.empty();) {
        const CsvRow row = parse_csv_row(text, window_.reaches_end(), dialect);
        if (is_sought(row)) return true;
        if (row.status != CsvRow::Status::whole) break;
        text.remove_prefix(row.length);
      }
      return false;
    };
    const auto breaks_rules = [](const CsvRow& row) { return row.status == CsvRow::Status::text_after_quote; };
    const auto is_partial = [&](const CsvRow& row) {
      return row.status == CsvRow::Status::whole && row.filled() > 0 && row.cells.size() < names_.size();
    };
    return any_row(dialect_, breaks_rules) && !any_row({.delimiter = '\t', .has_quotes = false}, is_partial);
  }

  TextWindow window_;
  CsvDialect dialect_;
  std::vector<std::string> names_;
  CsvRow row_;
  int64_t header_line_ = 0;
  int64_t line_ = 0;      // where row_ begins
  int64_t lone_crs_ = 0;  // line ends that the window does not count
  bool may_lack_quotes_ = false;
  bool has_rows_ = false;
};

}  // namespace

std::unique_ptr<RecordReader> open_csv_records(const fs::path& path, const ColumnFilter& is_known) {
  return std::make_unique<CsvRecords>(path, is_known);
}

}  // namespace snug
