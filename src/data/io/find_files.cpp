#include "data/io/find_files.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "base/cache_folder.hpp"
#include "base/error.hpp"
#include "store/run_files.hpp"

namespace snug {
namespace {

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return path.empty() || fs::is_directory(path, ignored);
}

bool is_a_run(const fs::path& folder) {
  return is_there(folder / "settings.toml") && (is_there(folder / ".lock") || is_there(folder / kMetricsFile));
}

// Data may lie in a run's folder, where the model's own samples would pass for rows of text.
bool is_written_by_a_run(const fs::path& folder, const fs::path& name) {
  return (name == kMetricsFile || name == kSamplesFile || name == kReportFile) && is_a_run(folder);
}

// A folder of data often has the model and the run's own output below it.
bool holds_no_data(const fs::path& folder) {
  const auto has = [&](const char* name) { return is_there(folder / name); };
  const bool is_a_model = has("adapter_config.json") || has("tokenizer.json") ||
                          (has("config.json") && (has("model.safetensors") || has("model.safetensors.index.json")));
  std::error_code absent;
  return is_a_run(folder) || is_a_model || fs::equivalent(folder, cache_folder(), absent);
}

std::vector<fs::path> children(const fs::path& folder, const char* pattern) {
  std::vector<fs::path> found;
  if (!is_folder(folder)) return found;
  try {
    for (const auto& entry : fs::directory_iterator(folder.empty() ? "." : folder)) {
      const fs::path name = entry.path().filename();
      if (fnmatch(pattern, name.c_str(), FNM_PERIOD) != 0 || is_written_by_a_run(folder, name)) continue;
      if (!is_folder(folder / name) || !holds_no_data(folder / name)) found.push_back(folder / name);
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

std::vector<fs::path> find_matches(const fs::path& pattern) {
  std::vector<fs::path> matches = {fs::path()};
  for (const fs::path& part : pattern) {
    std::vector<fs::path> deeper;
    for (const fs::path& folder : matches) add_matches(folder, part, deeper);
    matches = std::move(deeper);
  }
  return matches;
}

std::vector<fs::path> files_below(const fs::path& folder) {
  std::vector<fs::path> tree, files;
  add_tree(folder, tree);
  for (const fs::path& path : tree) {
    if (!is_folder(path)) files.push_back(path.lexically_relative(folder));
  }
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace snug
