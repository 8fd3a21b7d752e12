#include "store/hub_datasets.hpp"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <span>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "store/hub_cache.hpp"
#include "store/hub_client.hpp"

namespace snug {
namespace {

constexpr std::string_view kScheme = "hf://";
constexpr size_t kLongestPath = 2048;

// The components of a path.
using Parts = std::vector<std::string>;

Parts split(std::string_view path) {
  Parts parts;
  for (size_t at = 0; at <= path.size(); at += parts.back().size() + 1) {
    parts.emplace_back(path.substr(at, path.find('/', at) - at));
  }
  return parts;
}

std::string join(std::span<const std::string> parts) { return fmt::to_string(fmt::join(parts, "/")); }

// Whether the path cannot escape from the folder that it is appended to, and is safe to print.
bool is_safe(const std::string& path) {
  const Parts parts = split(path);
  const auto leads_away = [](const std::string& part) { return part.empty() || part == "." || part == ".."; };
  return path.size() <= kLongestPath && std::none_of(parts.begin(), parts.end(), leads_away) &&
         std::none_of(path.begin(), path.end(), [](unsigned char letter) { return std::iscntrl(letter) != 0; });
}

// A folder that matches brings all that is below it.
bool matches(std::span<const std::string> glob, std::span<const std::string> path) {
  if (glob.empty()) return true;
  if (path.empty()) return false;
  if (glob[0] == "**") return matches(glob.subspan(1), path) || matches(glob, path.subspan(1));
  return (glob[0] == path[0] || fnmatch(glob[0].c_str(), path[0].c_str(), 0) == 0) &&
         matches(glob.subspan(1), path.subspan(1));
}

}  // namespace

struct DatasetAddress {
  explicit DatasetAddress(const std::string& text) {
    const auto require = [&](bool holds) {
      if (holds) return;
      bad_input(
          "\"{}\" is not the address of a data set, which is hf://datasets/OWNER/NAME, then perhaps @REVISION, "
          "then perhaps /PATH.",
          text);
    };
    require(is_hub_address(text));
    const Parts parts = split(text.substr(kScheme.size(), text.find_last_not_of('/') + 1 - kScheme.size()));
    require(parts.size() >= 3 && parts[0] == "datasets");
    std::span<const std::string> path = std::span(parts).subspan(3);
    const size_t at = parts[2].find('@');
    repository = parts[1] + "/" + parts[2].substr(0, at);
    if (at != std::string::npos) revision = parts[2].substr(at + 1);
    // Only the Hub's own refs may have their slashes as they are. In other revisions they are %2F.
    if (revision == "refs" && path.size() >= 2 && (path[0] == "convert" || path[0] == "pr")) {
      revision += "/" + join(path.first(2));
      path = path.subspan(2);
    }
    for (const char* slash : {"%2F", "%2f"}) {
      for (size_t place; (place = revision.find(slash)) != std::string::npos;) revision.replace(place, 3, "/");
    }
    require(is_repository_name(repository) && is_plain_path(revision) && (path.empty() || is_safe(join(path))));

    const auto wild = std::find_if(path.begin(), path.end(), [](const std::string& part) {
      return part.find_first_of("*?[") != std::string::npos;
    });
    fixed.assign(path.begin(), wild);
    glob.assign(wild, path.end());
    if (glob == Parts{"*"} || glob == Parts{"**"} || glob == Parts{"**", "*"}) glob.clear();
  }

  // Whether this safe path is the fixed part, or is below it, matches the glob and is not hidden.
  bool takes(const std::string& path) const {
    const Parts parts = split(path);
    if (parts.size() < fixed.size() || !std::equal(fixed.begin(), fixed.end(), parts.begin())) return false;
    const std::span<const std::string> below = std::span(parts).subspan(fixed.size());
    return std::none_of(below.begin(), below.end(), [](const std::string& part) { return part.starts_with('.'); }) &&
           matches(glob, below);
  }

  std::string repository, revision = "main";
  Parts fixed, glob;  // the path up to its first wildcard, and from there on
};

// All the files that an address matches.
struct DatasetListing {
  std::string commit;
  std::set<std::string> paths;  // from the repository's root
};

class HubDataset::Source {
 public:
  Source(const std::string& text, HubSettings settings)
      : text_(text),
        address_(text),
        settings_(std::move(settings)),
        cache_(settings_.cache, address_.repository, RepositoryKind::dataset),
        listing_(find_listing()) {
    if (listing_.paths.empty()) {
      bad_input("{} matches no file of {} at {}. Check the path on the data set's page.", text_, address_.repository,
                address_.revision);
    }
  }

  const std::set<std::string>& paths() const { return listing_.paths; }
  bool is_folder() const { return address_.glob.empty() && !names_a_file(); }
  // In the repository: the one that the names are relative to.
  fs::path folder() const {
    const fs::path fixed = join(address_.fixed);
    return names_a_file() ? fixed.parent_path() : fixed;
  }

  fs::path download(const std::vector<fs::path>& names) const {
    std::vector<std::string> missing;
    for (const fs::path& name : names) {
      const std::string path = (folder() / name).string();
      ensure(listing_.paths.contains(path), "only listed files are downloaded");
      if (!cache_.has(listing_.commit, path)) missing.push_back(path);
    }
    if (!missing.empty()) fetch(missing);

    // The ref is updated only after the download, so that offline runs can use the old files until then.
    cache_.remember_commit(address_.revision, listing_.commit);
    const std::string record = Json{{"commit", listing_.commit}, {"files", listing_.paths}}.dump();
    if (cache_.read(record_name()) != record) cache_.write(record_name(), record, listing_.commit);
    const fs::path snapshot = cache_.snapshot(listing_.commit);
    return folder().empty() ? snapshot : snapshot / folder();
  }

 private:
  bool names_a_file() const { return listing_.paths.contains(join(address_.fixed)); }
  HubClient new_client() const { return {settings_, address_.repository, RepositoryKind::dataset}; }

  void fetch(const std::vector<std::string>& paths) const {
    if (settings_.offline) {
      bad_input(
          "HF_HUB_OFFLINE is set, and the cache {} lacks {} of {}, such as {}. Run the command once with a network.",
          settings_.cache.string(), counted(std::ssize(paths), "file"), text_, paths.front());
    }
    log::info("fetching {} of {}", counted(std::ssize(paths), "file"), text_);
    HubClient client = new_client();
    for (const std::string& path : paths) {
      if (cache_.has(listing_.commit, path)) continue;  // another process was quicker
      std::optional<RemoteFile> file = client.describe(listing_.commit, path).file;
      if (!file) run_failed("{} lists {}, but does not serve it. Check HF_ENDPOINT.", address_.repository, path);
      file->commit = listing_.commit;
      cache_.require_obtainable(*file, settings_.largest_file);
      cache_.add(*file, client);
    }
  }

  DatasetListing find_listing() const {
    const std::optional<DatasetListing> cached = cached_listing();
    if (settings_.offline) {
      if (cached) return *cached;
      bad_input(
          "HF_HUB_OFFLINE is set, and the cache {} has no list of the files of {}. Run the command once with a "
          "network.",
          settings_.cache.string(), text_);
    }
    try {
      HubClient client = new_client();
      const std::string commit = client.find_commit(address_.revision, cached.has_value());
      return cached && cached->commit == commit ? *cached : DatasetListing{commit, list(client, commit)};
    } catch (const Error& error) {
      if (!cached) throw;
      const std::string_view cause = error.what();
      log::warn("using the cached {}, commit {}: {}", text_, cached->commit, cause.substr(0, cause.find('\n')));
      return *cached;
    }
  }

  // A large repository has far more files than the address takes, so only the folders that can match are listed.
  std::set<std::string> list(HubClient& client, const std::string& commit) const {
    std::set<std::string> paths;
    const auto add = [&](const TreeEntry& entry) {
      if (!is_safe(entry.path)) {
        run_failed("the list of {} has {:.200}, which is no path inside a repository. Check HF_ENDPOINT.",
                   address_.repository, Json(entry.path).dump());
      }
      if (!entry.is_folder && address_.takes(entry.path)) paths.insert(entry.path);
    };
    const std::string fixed = join(address_.fixed);
    const Parts& glob = address_.glob;
    const bool takes_every_folder = glob.empty() || glob[0] == "**" || glob[0] == "*";
    const auto entries = client.list(commit, fixed, takes_every_folder);
    for (const TreeEntry& entry : entries.value_or(std::vector<TreeEntry>())) {
      add(entry);
      if (takes_every_folder || !entry.is_folder || !matches({glob.data(), 1}, Parts{split(entry.path).back()}))
        continue;
      const auto below = client.list(commit, entry.path, true);
      if (!below) run_failed("{} lists {}, but not what is in it. Check HF_ENDPOINT.", address_.repository, entry.path);
      std::for_each(below->begin(), below->end(), add);
    }
    if (paths.empty() && glob.empty() && !fixed.empty() && client.describe(commit, fixed).file) paths.insert(fixed);
    return paths;
  }

  fs::path record_name() const {
    const std::string key =
        Json{address_.revision, address_.fixed, address_.glob}.dump(-1, ' ', false, Json::error_handler_t::replace);
    return fs::path("snug") / (format_fingerprint(fingerprint(key)) + ".json");
  }

  // A snapshot may be partial, so its files are never used as the listing.
  std::optional<DatasetListing> cached_listing() const {
    const std::optional<std::string> commit = cache_.commit_of(address_.revision);
    std::optional<DatasetListing> own = read_listing(record_name(), "");
    if (!commit || (own && own->commit == commit)) return own;
    // `hf download` keeps the list of a whole commit.
    std::optional<DatasetListing> whole = read_listing(fs::path("trees") / (*commit + ".json"), *commit);
    const auto is_cached = [&](const std::string& path) { return cache_.has(*commit, path); };
    return whole && (!own || std::all_of(whole->paths.begin(), whole->paths.end(), is_cached)) ? whole : own;
  }

  // Nothing if the file is absent or damaged. Its "files" are a list of paths, or an object that has them as keys.
  std::optional<DatasetListing> read_listing(const fs::path& name, const std::string& commit) const {
    const Json json = Json::parse(cache_.read(name).value_or(""), nullptr, false);
    try {
      DatasetListing listing{json.value("commit", commit)};
      const Json& files = json.at("files");
      for (const auto& [key, value] : files.items()) {
        const std::string path = files.is_object() ? key : value.get<std::string>();
        if (!is_safe(path)) return std::nullopt;
        if (address_.takes(path)) listing.paths.insert(path);
      }
      if (is_hex(listing.commit, kSha1Digits) && json.value("format_version", 1) == 1) return listing;
      return std::nullopt;
    } catch (const Json::exception&) {
      return std::nullopt;
    }
  }

  std::string text_;
  DatasetAddress address_;
  HubSettings settings_;
  HubCache cache_;
  DatasetListing listing_;
};

bool is_hub_address(std::string_view text) { return text.starts_with(kScheme); }

HubDataset::HubDataset(const std::string& address, const std::optional<HubSettings>& settings)
    : source_(std::make_shared<Source>(address, settings ? *settings : HubSettings::from_environment())),
      is_folder_(source_->is_folder()) {
  const fs::path folder = source_->folder();
  for (const std::string& path : source_->paths()) names_.push_back(fs::path(path).lexically_relative(folder));
  std::sort(names_.begin(), names_.end());
}

fs::path HubDataset::download(const std::vector<fs::path>& some_names) const { return source_->download(some_names); }

}  // namespace snug
