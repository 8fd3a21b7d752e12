#include "data/data_files.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "data/io/find_files.hpp"
#include "data/records/rows.hpp"
#include "store/hub_datasets.hpp"

namespace snug {
namespace {

using Paths = std::vector<fs::path>;

// Adds each of `names` to found.files if it is chosen, and otherwise to found.passed_over.
void add_choice(const fs::path& folder, const Paths& names, const Paths& chosen, FoundFiles& found) {
  const std::set<fs::path> is_chosen(chosen.begin(), chosen.end());
  for (const fs::path& name : names)
    (is_chosen.contains(name) ? found.files : found.passed_over).push_back(folder / name);
}

FoundFiles find_on_the_hub(const std::string& address, Split split, const std::string& origin) {
  const HubDataset dataset(address);
  const Paths& names = dataset.names();
  const Paths chosen = dataset.is_folder() ? choose_files(names, split, origin) : names;
  FoundFiles found;
  add_choice(dataset.download(chosen), names, chosen, found);
  return found;
}

FoundFiles find_on_disk(fs::path pattern, Split split, const std::string& origin, const fs::path& config_file) {
  // A trailing * or ** matches everything in a folder, so it is treated like the folder's name.
  const bool names_folders = pattern.filename() == "*" || pattern.filename() == "**";
  if (names_folders) pattern = pattern.parent_path();
  if (names_folders && pattern.filename() == "**") pattern = pattern.parent_path();
  if (pattern.empty()) pattern = ".";
  FoundFiles found;
  std::error_code ignored;
  // Files are chosen across all matching folders at once, by their paths below the pattern's last literal folder.
  fs::path root;
  for (auto part = pattern.begin(); part != pattern.end() && fs::is_directory(root / *part, ignored); ++part)
    root /= *part;
  Paths names;
  for (const fs::path& match : find_matches(pattern)) {
    if (fs::is_directory(match, ignored)) {
      const fs::path folder = root.empty() ? match : match.lexically_relative(root);
      for (const fs::path& name : files_below(match)) names.push_back((folder / name).lexically_normal());
    } else if (!names_folders) {
      (is_backup(match) && !is_backup(pattern) ? found.passed_over : found.files).push_back(match);
    }
  }
  Paths candidates = names;
  std::erase_if(candidates, [&](const fs::path& name) {
    return name.filename() == config_file.filename() && fs::equivalent(root / name, config_file, ignored);
  });
  add_choice(root, names, choose_files(std::move(candidates), split, origin), found);
  return found;
}

// The same for every name and link that leads to a file.
using FileIdentity = std::pair<dev_t, ino_t>;

// Removes the files that are in `seen`, and adds the others to it.
void keep_new(Paths& files, std::set<FileIdentity>& seen) {
  std::erase_if(files, [&](const fs::path& file) {
    struct stat status {};
    return stat(file.c_str(), &status) == 0 && !seen.emplace(status.st_dev, status.st_ino).second;
  });
}

std::vector<Paths> without(std::vector<Paths> entries, std::set<FileIdentity> seen) {
  for (Paths& files : entries) keep_new(files, seen);
  return entries;
}

}  // namespace

FoundFiles find_data(const fs::path& entry, Split split, const std::string& origin, const fs::path& config_file) {
  const bool is_on_the_hub = is_hub_address(entry.string());
  FoundFiles found;
  if (is_on_the_hub) found = find_on_the_hub(entry.string(), split, origin);
  if (!is_on_the_hub && !entry.empty()) found = find_on_disk(entry, split, origin, config_file);
  if (found.files.empty()) {
    std::error_code ignored;
    const char* const fault = !found.passed_over.empty()         ? "there is no data among the files of"
                              : fs::is_directory(entry, ignored) ? "there are no files in the folder"
                                                                 : "no file matches";
    bad_input("{}: {} \"{}\".", origin, fault, (is_on_the_hub ? entry : fs::absolute(entry, ignored)).string());
  }
  std::sort(found.files.begin(), found.files.end(),
            [](const auto& a, const auto& b) { return a.native() < b.native(); });
  found.files.erase(std::unique(found.files.begin(), found.files.end()), found.files.end());
  return found;
}

DataFile FileInspector::inspect(const fs::path& path) {
  DataFile file{path, format_of(path, columns_.filter())};
  if (file.format == FileFormat::tokens) file.holds = DataFile::Holds::tokens;
  if (!file.has_rows()) return file;

  // In JSON, a column such as the system prompt may be left out of the first rows.
  if (!columns_.are_all_among(seen_)) {
    const std::unique_ptr<RecordReader> records = open_records(path, file.format, columns_.filter());
    constexpr int kMostRows = 10'000;
    Record record;
    for (int count = 0; count < kMostRows && !columns_.are_all_among(seen_) && records->next(record); ++count) {
      for (const auto& [name, value] : record.get_ref<const Record::object_t&>()) seen_.insert(name);
    }
  }
  const std::optional<Row> first = RowReader(path, file.format, columns_).next();
  if (first && !std::holds_alternative<std::string>(*first)) file.holds = DataFile::Holds::masked_rows;
  if (first && std::holds_alternative<Preference>(*first)) file.holds = DataFile::Holds::pairs;
  return file;
}

DataFiles list_data_files(const Config& config, bool reads_train, bool reads_val) {
  DataFiles result;
  const auto find = [&](const Paths& entries, Split split, const char* key) {
    std::vector<Paths> lists;
    for (const fs::path& entry : entries) {
      FoundFiles found = find_data(entry, split, config.blame(key), config.settings->file());
      lists.push_back(std::move(found.files));
      result.passed_over.insert(result.passed_over.end(), found.passed_over.begin(), found.passed_over.end());
    }
    return lists;
  };
  // Both lists are resolved first, so that a typo in a name is reported before hours of tokenizing.
  std::vector<Paths> train = find(reads_train ? config.data.train : Paths(), Split::train, "data.train");
  std::vector<Paths> val = find(config.data.val, Split::val, "data.val");
  std::set<FileIdentity> held_out;
  for (Paths& files : val) keep_new(files, held_out);
  const std::vector<Paths> apart = without(train, held_out);
  if (std::all_of(apart.begin(), apart.end(), std::mem_fn(&Paths::empty)) && !train.empty()) {
    log::warn("data.val holds all of data.train, so the validation loss will be too low");
    train = without(train, {});
  } else {
    train = apart;
  }

  const Columns columns(config);
  FileInspector inspector(columns);
  std::set<fs::path> taken;
  const auto inspect = [&](const Paths& files, std::vector<DataFile>& into) {
    for (const fs::path& file : files) into.push_back(inspector.inspect(file));
    if (!result.passed_over.empty()) taken.insert(files.begin(), files.end());
  };
  for (const Paths& files : train) inspect(files, result.train.emplace_back());
  for (const Paths& files : reads_val ? val : std::vector<Paths>()) inspect(files, result.val);
  if (reads_train) inspector.require_given_columns();
  std::erase_if(result.passed_over, [&](const fs::path& file) { return !taken.insert(file).second; });
  return result;
}

}  // namespace snug
