// For .cpp files only: nlohmann-json is slow to compile.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "data/records/record.hpp"

namespace snug {

using RecordMembers = std::vector<std::pair<std::string, Record>>;

// Takes linear time, whereas inserting into a Record searches all its keys each time. As in Python, a duplicate key
// keeps its first position and its last value.
Record make_object(RecordMembers&& members);

}  // namespace snug
