// Interprets records as training examples.
#pragma once

#include <set>
#include <string>
#include <variant>

#include "data/chat/conversation.hpp"
#include "data/masked_ids.hpp"
#include "data/records/columns.hpp"

namespace snug {

struct Completion {
  std::string prompt, completion;
  bool has_loss = true;
};

// A prompt with each of two replies. Both are of the same kind.
struct Preference {
  std::variant<Completion, Conversation> chosen, rejected;
};

// The string is a document of plain text.
using Row = std::variant<std::string, Completion, Conversation, MaskedIds, Preference>;

// A row, and where it stands.
struct PlacedRow {
  Row row;
  std::string place;
};
// What is tokenized of a row: the two sides of a Preference, the chosen first, or else the row itself.
std::vector<PlacedRow> sides_of(Row row, const std::string& place);

// "text", "prompt", "chat", "ids" or "pair".
std::string_view shape_of(const Row& row);

// A file's rows, one at a time. One of no known shape is bad input, and so is a file that mixes text or pairs with
// others.
class RowReader {
 public:
  // `columns` must outlive it.
  RowReader(const fs::path& path, FileFormat format, const Columns& columns);

  // Empty at the end of the file.
  std::optional<Row> next();
  bool skip() { return records_->skip(); }
  std::string place() const { return records_->place(); }

  // From now on, adds every column that it sees to `all`, and those that it reads to `used`.
  void note_columns(std::set<std::string>& used, std::set<std::string>& all) {
    used_ = &used;
    all_ = &all;
  }

 private:
  std::unique_ptr<RecordReader> records_;
  const Columns& columns_;
  std::optional<bool> holds_text_, holds_pairs_;  // as the first row says
  std::set<std::string>*used_ = nullptr, *all_ = nullptr;
};

}  // namespace snug
