// Tells what snug wrote in a folder from what somebody put there afterwards. snug deletes only the first kind.
#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"

namespace snug {

// Writes a hidden list of the files that the folder holds now, as snug's own.
void list_own_files(const fs::path& folder);

// Links or copies into `successor` every file of `folder` that snug did not write, or that was edited since. If the
// name is taken there, the file gets a ".bak" suffix. `folder` does not change, so a kill loses nothing.
void carry_user_files(const fs::path& folder, const fs::path& successor);

// A checkpoint is kept for good if it holds a file that its manifest does not list. Returns one such file.
std::optional<fs::path> reason_to_keep(const fs::path& checkpoint);
// Adds such a file, which gives the reason.
void keep_checkpoint(const fs::path& checkpoint, const std::string& reason);

// `path` itself, or if that is taken, the first of path.2, path.3 and so on that is not.
fs::path unused_path(const fs::path& path);

}  // namespace snug
