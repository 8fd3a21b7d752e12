// JSONL, JSON arrays of objects, and objects of several lines one after another.
#pragma once

#include <cstdint>
#include <string_view>

#include "data/records/record_reader.hpp"

namespace snug {

// Any JSON value, as Python's json module writes it: NaN and Infinity are read as null, and half a surrogate pair as
// U+FFFD. Other faults, and nesting beyond reason, are bad input. `what` names the text in the message, which counts
// lines from `first_line`.
Record parse_record_value(std::string_view json, std::string_view what, int64_t first_line = 1);

std::unique_ptr<RecordReader> open_json_records(const fs::path& path);

}  // namespace snug
