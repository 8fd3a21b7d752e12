#pragma once

#include <vector>

#include "base/files.hpp"

namespace snug {

// The file or folder that a path names, or those that a glob matches, where ** stands for any depth of folders.
// Wildcards pass over names that begin with a dot, and over the folders of models, runs and snug's cache.
std::vector<fs::path> find_matches(const fs::path& pattern);
// All files below a folder, relative to it. It skips what wildcards skip.
std::vector<fs::path> files_below(const fs::path& folder);

}  // namespace snug
