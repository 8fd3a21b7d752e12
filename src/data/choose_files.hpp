// Which of the files in a folder are the data. It goes by their names alone, so a Hub data set's files can be chosen
// before any is downloaded.
#pragma once

#include <string>
#include <vector>

#include "base/files.hpp"

namespace snug {

enum class Split { train, val };

// `names` are relative to the folder. A folder of prose is all prose. Of a data set's folder, only the files of the
// split are taken, without its README and the like. Backups never are. A folder that could mean several things is bad
// input, which `origin` opens.
std::vector<fs::path> choose_files(std::vector<fs::path> names, Split split, const std::string& origin);

// As notes.txt.bak or notes.txt~.
bool is_backup(const fs::path& name);

}  // namespace snug
