// Which column of a user's rows holds each of snug's fields.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "config/config.hpp"
#include "data/records/record_reader.hpp"

namespace snug {

// A field is in the column that data.columns gives it, or else in the one of its own name, in any letter case.
class Columns {
 public:
  // `origin` names the config line or flag that gave the mapping. An unknown field is bad input.
  Columns(kind::Table::Type given, std::string origin,
          std::optional<ObjectiveName> objective = ObjectiveName::next_token);
  explicit Columns(const Config& config)
      : Columns(config.data.columns, config.blame("data.columns"), config.train.objective) {}

  // It says which columns count, where a row has those of both objectives. Empty for "auto".
  std::optional<ObjectiveName> objective() const { return objective_; }

  // The record's key for a field. Null if it has none, or the value there is null.
  const std::string* key_of(const Record& record, std::string_view field, bool may_be_null = false) const;
  // Whether data.columns names a column for the field, and the record has it.
  bool is_given_in(const Record& record, std::string_view field) const;
  bool is_given(std::string_view field) const { return given_.contains(std::string(field)); }

  ColumnFilter filter() const;
  // Refuses a given column that is none of `seen`.
  void require_among(const std::set<std::string>& seen) const;
  bool are_all_among(const std::set<std::string>& seen) const { return !first_missing(seen); }
  std::string describe() const { return kind::Table{}.print(given_); }
  // The value for data.columns with these added.
  std::string with(kind::Table::Type more) const;

 private:
  std::optional<std::string> first_missing(const std::set<std::string>& seen) const;

  kind::Table::Type given_;
  std::string origin_;
  std::optional<ObjectiveName> objective_;
};

// Guesses a value of data.columns for the record, from common column names and types.
kind::Table::Type suggest_columns(const Record& record);
// The same for training on the `chosen` one of two answers.
kind::Table::Type suggest_columns(const Record& record, const std::string& chosen);
// The same for a pair of answers. What it cannot guess is "COLUMN".
kind::Table::Type suggest_pair_columns(const Record& record);
// The column whose name says that it holds a prompt, or else "".
std::string question_in(const Record& record);

}  // namespace snug
