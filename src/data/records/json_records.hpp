// JSONL, JSON arrays of objects, and objects of several lines one after another.
#pragma once

#include <cstdint>
#include <string_view>

#include "data/records/record_reader.hpp"

namespace snug {

// Parses any JSON value that Python's json module writes: NaN and Infinity become null, and a lone surrogate becomes
// U+FFFD. Other errors, and very deep nesting, are bad input. `what` names the text in the message, which counts lines
// from `first_line`.
Record parse_record_value(std::string_view json, std::string_view what, int64_t first_line = 1);

std::unique_ptr<RecordReader> open_json_records(const fs::path& path);

}  // namespace snug
