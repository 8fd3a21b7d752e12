#include "store/hub.hpp"

#include <algorithm>
#include <functional>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "store/hub_cache.hpp"
#include "store/hub_client.hpp"
#include "store/model_folder.hpp"

namespace snug {
namespace {

constexpr int64_t kLargestBesideWeights = 256 * kMiB;
constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr const char* kVocabFile = "vocab.json";

struct HubId {
  std::string repository, revision;
};

std::optional<HubId> parse_id(const std::string& name) {
  const size_t at = name.find('@');
  const HubId id{name.substr(0, at), at == std::string::npos ? "main" : name.substr(at + 1)};
  const bool is_id =
      is_repository_name(id.repository) && is_plain_path(id.revision) && !id.repository.ends_with(".json");
  return is_id ? std::optional(id) : std::nullopt;
}

// The required file, then its alternative: vocab.json for an older tokenizer, or adapter_config.json for adapters.
std::vector<std::string> main_files(Wanted wanted) {
  if (wanted == Wanted::tokenizer) return {kTokenizerFile, kVocabFile};
  return {kConfigFile, kAdapterConfigFile};
}

bool has_main_file(const HubCache& cache, const std::string& commit, Wanted wanted) {
  const std::vector<std::string> names = main_files(wanted);
  return std::any_of(names.begin(), names.end(), [&](const std::string& name) { return cache.has(commit, name); });
}

// The optional files.
std::vector<std::string> side_files(Wanted wanted) {
  if (wanted == Wanted::config) return {};
  std::vector<std::string> names(kTokenizerFiles.begin(), kTokenizerFiles.end());
  // The model's type in config.json decides how the tokenizer's files are interpreted.
  names.emplace_back(wanted == Wanted::tokenizer ? kConfigFile : kGenerationFile);
  return names;
}

// The first weights file for which `is_available` is false, if any. `is_available` may download the file.
std::optional<std::string> missing_weights(const fs::path& snapshot,
                                           const std::function<bool(const std::string&)>& is_available) {
  if (is_available(kWeightsFile)) return std::nullopt;
  if (!is_available(kShardIndexFile)) {
    if (!is_available(kAdapterConfigFile)) return kWeightsFile;
    return is_available(kAdapterFile) ? std::nullopt : std::optional(kAdapterFile);
  }
  for (const std::string& shard : shard_names(snapshot / kShardIndexFile)) {
    if (!is_available(shard)) return shard;
  }
  return std::nullopt;
}

// Brings one revision's files into the cache.
class Download {
 public:
  Download(const HubId& id, const HubCache& cache, const HubSettings& settings)
      : id_(id), cache_(cache), largest_file_(settings.largest_file), client_(settings, id.repository) {}

  // Returns the commit.
  std::string run(Wanted wanted, bool fails_fast) {
    fetch_main_file(wanted, fails_fast);
    for (const std::string& name : side_files(wanted)) fetch(name);
    if (wanted == Wanted::model && is_multimodal()) {
      for (const char* name : kProcessorFiles) fetch(name);
    }
    if (wanted == Wanted::model) fetch_weights();
    if (wanted != Wanted::tokenizer && cache_.has(commit_, kAdapterConfigFile)) fetch(kBaseFile);
    return commit_;
  }

 private:
  bool is_multimodal() const {
    if (!cache_.has(commit_, kConfigFile)) return false;
    return InputFile(cache_.snapshot(commit_) / kConfigFile).read_up_to(0, kMiB).find("\"text_config\"") !=
           std::string::npos;
  }

  void fetch_main_file(Wanted wanted, bool fails_fast) {
    commit_ = id_.revision;
    if (is_hex(commit_, kSha1Digits) && has_main_file(cache_, commit_, wanted)) return;
    for (const std::string& name : main_files(wanted)) {
      const std::optional<RemoteFile> file = client_.describe(id_.revision, name, fails_fast).file;
      if (!file) continue;
      commit_ = file->commit;
      return add(*file);
    }
    bad_input("the Hub has no {} in {} at {}. Check the name: snug reads models in the format of `transformers`.",
              main_files(wanted)[0], id_.repository, id_.revision);
  }

  void add(const RemoteFile& file) {
    if (file.size > kLargestBesideWeights && !file.name.ends_with(".safetensors")) {
      bad_input("{} of {} has {}, and snug fetches no file over {} but the weights. Check the name and HF_ENDPOINT.",
                file.name, id_.repository, format_bytes(file.size), format_bytes(kLargestBesideWeights));
    }
    cache_.add(file, client_);
  }

  // Empty if the commit lacks the file. Asking by commit keeps the files consistent if the branch moves meanwhile.
  std::optional<RemoteFile> describe(const std::string& name) {
    if (cache_.is_known_absent(commit_, name)) return std::nullopt;
    auto [file, is_surely_absent] = client_.describe(commit_, name);
    if (is_surely_absent) cache_.remember_absent(commit_, name);
    if (file) file->commit = commit_;
    return file;
  }

  // Whether the commit has this file.
  bool fetch(const std::string& name) {
    if (cache_.has(commit_, name)) return true;
    const std::optional<RemoteFile> file = describe(name);
    if (file) add(*file);
    return file.has_value();
  }

  void fetch_weights() {
    // One unavailable shard makes the others useless, so all are checked before the first is downloaded.
    std::vector<RemoteFile> files;
    const auto missing = missing_weights(cache_.snapshot(commit_), [&](const std::string& name) {
      if (name == kShardIndexFile || cache_.has(commit_, name)) return fetch(name);
      const std::optional<RemoteFile> file = describe(name);
      if (file) cache_.require_obtainable(files.emplace_back(*file), largest_file_);
      return file.has_value();
    });
    if (!missing) {
      for (const RemoteFile& file : files) add(file);
      return;
    }
    if (*missing == kAdapterFile) {
      bad_input("{} has no {}. Load its adapters with `peft`, call save_pretrained(), and name that folder.",
                id_.repository, kAdapterFile);
    }
    if (*missing != kWeightsFile) bad_input("{} lacks {}, which its shard index names.", id_.repository, *missing);
    for (const char* pickle : kPickleFiles) {
      if (!client_.describe(commit_, pickle).file) continue;
      bad_input(
          "{0} has its weights only as a pickle, {1}, and snug reads safetensors.\n"
          "  If a pull request adds them, name it, as in {0}@refs/pr/1.\n"
          "  Or load the model with `transformers`, call save_pretrained(), and name that folder.",
          id_.repository, pickle);
    }
    bad_input("{} has no weights: neither {} nor {}. Name another model, or set model.init = \"random\".",
              id_.repository, kWeightsFile, kShardIndexFile);
  }

  const HubId& id_;
  const HubCache& cache_;
  int64_t largest_file_;
  HubClient client_;
  std::string commit_;
};

// The first required file that the cache lacks, if any.
std::optional<std::string> missing_file(const HubCache& cache, const std::string& commit, Wanted wanted) {
  if (commit.empty() || !has_main_file(cache, commit, wanted)) return main_files(wanted)[0];
  if (wanted != Wanted::model) return std::nullopt;
  return missing_weights(cache.snapshot(commit), [&](const std::string& name) { return cache.has(commit, name); });
}

bool lacks_tokenizer(const HubCache& cache, const std::string& commit) {
  return !cache.has(commit, kTokenizerFile) && !cache.is_known_absent(commit, kTokenizerFile);
}

bool is_whole(const HubCache& cache, const std::string& commit) {
  return !missing_file(cache, commit, Wanted::model) && !lacks_tokenizer(cache, commit);
}

fs::path fetch_snapshot(const HubId& id, Wanted wanted, const HubSettings& settings) {
  const HubCache cache(settings.cache, id.repository);
  const std::string cached = cache.commit_of(id.revision).value_or("");
  const std::optional<std::string> missing = missing_file(cache, cached, wanted);
  if (settings.offline && missing) {
    bad_input("HF_HUB_OFFLINE is set, and the cache {} has no {} of {} at {}. Run the command once with a network.",
              settings.cache.string(), *missing, id.repository, id.revision);
  }
  if (!settings.offline) {
    try {
      const std::string commit = Download(id, cache, settings).run(wanted, !missing);
      // Offline jobs follow the cached ref, so it moves off a complete snapshot only to another complete one.
      if (commit != cached && (wanted == Wanted::model || !is_whole(cache, cached))) {
        cache.remember_commit(id.revision, commit);
      }
      return cache.snapshot(commit);
    } catch (const Error& error) {
      if (missing) throw;
      const std::string_view cause = error.what();
      log::warn("using the cached {}, commit {}: {}", id.repository, cached, cause.substr(0, cause.find('\n')));
    }
  }
  // Token files need no tokenizer, so this is no error yet.
  if (wanted != Wanted::config && lacks_tokenizer(cache, cached)) {
    log::warn("the cache has no tokenizer of {}. Run the command once with a network to fetch it.", id.repository);
  }
  return cache.snapshot(cached);
}

}  // namespace

fs::path resolve_location(const std::string& name, const fs::path& path, Wanted wanted,
                          const std::optional<HubSettings>& settings) {
  // A dangling link or a forbidden folder counts, so that reading it fails and says why.
  if (is_there(path)) return path;
  const std::optional<HubId> id = parse_id(name);
  if (!id) {
    bad_input("there is no {}, and \"{}\" is not a hub id, which is OWNER/NAME or OWNER/NAME@REVISION.", path.string(),
              name);
  }
  try {
    return fetch_snapshot(*id, wanted, settings ? *settings : HubSettings::from_environment());
  } catch (const Error& error) {
    // A mistyped path can have the form of an id.
    throw Error(error.status(), fmt::format("{}\n  \"{}\" was taken for a hub id, since there is no {}.", error.what(),
                                            name, path.string()));
  }
}

}  // namespace snug
