#pragma once

#include <string>
#include <vector>

#include "data/records/record_reader.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug::test {

inline constexpr bool kHasArrow = SNUG_HAS_ARROW != 0;

using Lines = std::vector<std::string>;

// The columns of text, prompt and chat rows.
bool is_usual_column(std::string_view name);
bool is_any_column(std::string_view name);

// Of a file that tests/fixtures/make_records.py wrote.
std::string record_fixture(const std::string& name);

// Each row of a file of this name and content, as compact JSON.
Lines rows_in(const std::string& name, std::string_view content, const ColumnFilter& is_known = is_usual_column);
// Where each row is, without the file's folder.
Lines places_in(const std::string& name, std::string_view content);

}  // namespace snug::test
