// Turns the cells of Arrow's arrays into the values of a row.
#pragma once

#include <arrow/status.h>
#include <arrow/type_fwd.h>

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "data/records/arrow/plugin.hpp"

namespace snug {

// Whether the type is made only of strings, numbers, lists and structs, so that it cannot be refused.
bool is_plain(const arrow::DataType& type);

class RowValues {
 public:
  void clear();
  void add(SnugArrowValue::Kind kind, int64_t number = 0);
  // The text is not copied.
  void add_text(std::string_view text, SnugArrowValue::Kind kind = SnugArrowValue::string);
  // The array must have passed Validate(). What only ValidateFull() would find is checked here, cell by cell, since
  // that would bring a whole batch into memory.
  arrow::Status add_cell(const arrow::Array& array, int64_t at, int depth = 1);

  const SnugArrowValue* data() const { return values_.data(); }
  // About what the row takes as JSON.
  int64_t bytes() const { return bytes_; }

 private:
  template <class Array>
  arrow::Status add_number(const arrow::Array& array, int64_t at);
  template <class Array>
  arrow::Status add_binary(const arrow::Array& array, int64_t at);
  template <class Array>
  arrow::Status add_list(const arrow::Array& array, int64_t at, int depth);
  arrow::Status add_view(const arrow::BinaryViewArray& array, int64_t at);
  arrow::Status add_struct(const arrow::StructArray& array, int64_t at, int depth);
  arrow::Status add_other(const arrow::Array& array, int64_t at);

  std::vector<SnugArrowValue> values_;
  std::deque<std::string> spelled_;  // owns the text of dates and other values that are converted to strings
  int64_t bytes_ = 0;
};

}  // namespace snug
