// For .cpp files only: nlohmann-json is slow to compile.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "data/records/record.hpp"

namespace snug {

using RecordMembers = std::vector<std::pair<std::string, Record>>;

// Takes linear time, where a Record would search its keys for each new one. As in Python, a key that comes twice keeps
// its first place and its last value.
Record make_object(RecordMembers&& members);

}  // namespace snug
