#pragma once

#include <nlohmann/json_fwd.hpp>

namespace snug {

// A row of a file, or a value in one. Keys keep their order, since a chat template prints them.
using Record = nlohmann::ordered_json;

}  // namespace snug
