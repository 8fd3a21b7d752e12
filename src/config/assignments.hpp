// Reads TOML into assignments, knowing nothing of the options.
#pragma once

#include <string_view>
#include <vector>

#include "config/settings.hpp"

namespace snug {

// In the order of their lines. A section's heading counts as an assignment to "SECTION.".
std::vector<Assignment> read_assignments(const fs::path& file);

// "KEY=VALUE", where the value is TOML or else a plain string.
Assignment parse_override(std::string_view argument);
// "KEY", as given to --unset.
Assignment parse_unset(std::string_view argument);

}  // namespace snug
