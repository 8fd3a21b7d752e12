#include "data/io/find_files.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <string>

#include "base/error.hpp"

namespace snug {
namespace {

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return path.empty() || fs::is_directory(path, ignored);
}

std::vector<fs::path> children(const fs::path& folder, const char* pattern) {
  std::vector<fs::path> found;
  if (!is_folder(folder)) return found;
  try {
    for (const auto& entry : fs::directory_iterator(folder.empty() ? "." : folder)) {
      const fs::path name = entry.path().filename();
      if (fnmatch(pattern, name.c_str(), FNM_PERIOD) == 0) found.push_back(folder / name);
    }
  } catch (const fs::filesystem_error& error) {
    bad_input("cannot list the folder {}: {}.", folder.string(), error.code().message());
  }
  return found;
}

// Adds `path` and everything below it. Links are followed, unless they lead back up.
void add_tree(const fs::path& path, std::vector<fs::path>& found, std::vector<fs::path> ancestors = {}) {
  std::error_code ignored;
  const auto is_same = [&](const fs::path& ancestor) { return fs::equivalent(ancestor, path, ignored); };
  if (is_folder(path) && std::any_of(ancestors.begin(), ancestors.end(), is_same)) return;
  found.push_back(path);
  ancestors.push_back(path.empty() ? "." : path);
  for (const fs::path& child : children(path, "*")) add_tree(child, found, ancestors);
}

void add_matches(const fs::path& folder, const fs::path& part, std::vector<fs::path>& found) {
  std::error_code error;
  // A name that exists is taken as it is, so brackets in the name of the config's folder do no harm.
  const fs::file_type type = fs::symlink_status(folder / part, error).type();
  if (type == fs::file_type::none) bad_input("cannot read {}: {}.", (folder / part).string(), error.message());
  if (type != fs::file_type::not_found) return found.push_back(folder / part);
  if (part == "**") return add_tree(folder, found);
  for (const fs::path& child : children(folder, part.c_str())) found.push_back(child);
}

}  // namespace

std::vector<fs::path> find_files(const fs::path& pattern) {
  std::vector<fs::path> matches = {fs::path()};
  for (const fs::path& part : pattern) {
    std::vector<fs::path> deeper;
    for (const fs::path& folder : matches) add_matches(folder, part, deeper);
    matches = std::move(deeper);
  }
  std::vector<fs::path> trees;
  for (const fs::path& match : matches) add_tree(match, trees);
  std::set<std::string> files;
  for (const fs::path& path : trees) {
    if (!is_folder(path)) files.insert(path.string());
  }
  return {files.begin(), files.end()};
}

std::vector<fs::path> require_files(const fs::path& pattern, const std::string& origin) {
  std::vector<fs::path> files = pattern.empty() ? std::vector<fs::path>() : find_files(pattern);
  if (!files.empty()) return files;
  std::error_code ignored;
  bad_input("{}: {} \"{}\".", origin,
            fs::is_directory(pattern, ignored) ? "there are no files in the folder" : "no file matches",
            fs::absolute(pattern, ignored).string());
}

std::string extension_of(const fs::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension;
}

}  // namespace snug
