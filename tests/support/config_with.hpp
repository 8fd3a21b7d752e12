#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "config/assignments.hpp"
#include "config/config.hpp"

namespace snug {

// Loads a config with `overrides`, each "KEY=VALUE" as given to --set.
inline Config config_with(const fs::path& path, const std::vector<std::string>& overrides = {}) {
  std::vector<Assignment> parsed(overrides.size());
  std::transform(overrides.begin(), overrides.end(), parsed.begin(), parse_override);
  return load_config(path, parsed);
}

}  // namespace snug
