// Selects the data files of a folder. It uses only their names, so a Hub data set's files can be chosen before any is
// downloaded.
#pragma once

#include <string>
#include <vector>

#include "base/files.hpp"

namespace snug {

enum class Split { train, val };

// `names` are relative to the folder. From a folder of plain text, all text files are taken. From a data set's folder,
// only the split's files are, without the README and the like. Backups are never taken. An ambiguous folder is bad
// input, and the message starts with `origin`.
std::vector<fs::path> choose_files(std::vector<fs::path> names, Split split, const std::string& origin);

// As notes.txt.bak or notes.txt~.
bool is_backup(const fs::path& name);

}  // namespace snug
