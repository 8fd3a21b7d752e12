#pragma once

#include <string>
#include <vector>

#include "base/files.hpp"

namespace snug {

// The files that a path names, in the byte order of their paths: a file itself, all below a folder, or the matches of a
// glob, where ** stands for any depth of folders. Folders and wildcards pass over names that begin with a dot.
std::vector<fs::path> find_files(const fs::path& pattern);
// The same, where finding none is bad input. `origin` says who named the path.
std::vector<fs::path> require_files(const fs::path& pattern, const std::string& origin);

// In lower case, with its dot.
std::string extension_of(const fs::path& path);

}  // namespace snug
