#include "store/checkpoint.hpp"

#include <algorithm>
#include <charconv>
#include <functional>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/json.hpp"
#include "base/units.hpp"
#include "store/draft_folder.hpp"
#include "store/model_folder.hpp"

namespace snug {
namespace {

// A checkpoint has the oldest format that can hold it.
constexpr int kWeightsFormat = 1, kAdaptersFormat = 2, kExtendedAdaptersFormat = 3, kFewerBitsFormat = 4,
              kNewestFormat = kFewerBitsFormat;

constexpr const char* kManifest = "checkpoint.json";
constexpr std::string_view kPrefix = "step-";
constexpr int64_t kMostManifestBytes = 16 * kMiB;

std::string checksum_of(const InputFile& file) { return format_fingerprint(fingerprint_of_file(file)); }
std::string checksum_of(const Json& content) { return format_fingerprint(fingerprint(content.dump())); }

bool has_compact_state(const fs::path& folder) {
  if (!is_there(folder / kOptimizerFile)) return false;
  const StoredTensors state = open_safetensors(folder / kOptimizerFile);
  return !state.empty() && state.begin()->second.dtype == stored_name_of(DType::bytes);
}

int format_for(const fs::path& folder) {
  if (has_compact_state(folder) || nf4_of_base(folder)) return kFewerBitsFormat;
  if (!holds_adapters(folder)) return kWeightsFormat;
  // A reader of format 2 would ignore trainable tokens and rsLoRA, and so load a different model.
  const AdapterConfig config = read_adapter_config(folder);
  return config.tokens.empty() && !config.uses_rslora ? kAdaptersFormat : kExtendedAdaptersFormat;
}

// Returns the state, or throws what is wrong.
std::string verify(const fs::path& folder, Json manifest) {
  const Json checksum = manifest["checksum"];
  manifest.erase("checksum");
  if (checksum != checksum_of(manifest)) bad_input("{} does not match its checksum", kManifest);
  for (const auto& [name, entry] : manifest.at("files").items()) {
    const fs::path relative = fs::path(name).lexically_normal();
    if (relative.is_absolute() || relative.empty() || *relative.begin() == "..")
      bad_input("{} names {}", kManifest, name);
    const InputFile file(folder / relative);
    if (entry.at("bytes") != file.size()) {
      bad_input("{} has {} bytes in place of {}", name, file.size(), entry.at("bytes").dump());
    }
    if (entry.at("checksum") != checksum_of(file)) bad_input("{} does not match its checksum", name);
  }
  return manifest.at("state").dump();
}

}  // namespace

fs::path checkpoint_path(const fs::path& run, int64_t step) { return run / fmt::format("{}{}", kPrefix, step); }

std::vector<int64_t> checkpoint_steps(const fs::path& run) {
  std::vector<int64_t> steps;
  for (const auto& entry : fs::directory_iterator(run)) {
    const std::string name = entry.path().filename().string();
    int64_t step = 0;
    if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (step > 0 && checkpoint_path(run, step) == entry.path()) steps.push_back(step);
  }
  std::sort(steps.begin(), steps.end(), std::greater());
  return steps;
}

void seal_checkpoint(const fs::path& folder, const std::string& state) {
  Json manifest = {{"format", format_for(folder)}, {"state", Json::parse(state)}, {"files", Json::object()}};
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    const InputFile file(entry.path());
    manifest["files"][entry.path().lexically_relative(folder).string()] = {{"bytes", file.size()},
                                                                           {"checksum", checksum_of(file)}};
  }
  manifest["checksum"] = checksum_of(manifest);
  write_file(folder / kManifest, manifest.dump(2) + "\n");
}

OpenedCheckpoint open_checkpoint(const fs::path& folder) {
  Json format;
  try {
    Json manifest = parse_json_object(InputFile(folder / kManifest).read_up_to(0, kMostManifestBytes), kManifest);
    format = manifest["format"];
    if (!format.is_number_integer() || format <= kNewestFormat) return {verify(folder, std::move(manifest))};
  } catch (const Error& error) {
    return {.damage = error.what()};
  } catch (const Json::exception&) {
    return {.damage = fmt::format("{} is not a manifest", kManifest)};
  }
  bad_input("{} has format {}, and this snug reads up to {}. Use the newer snug that wrote it.", folder.string(),
            format.dump(), kNewestFormat);
}

bool is_checkpoint(const fs::path& folder) {
  std::error_code unreadable;
  return fs::exists(folder / kManifest, unreadable);
}

bool holds_adapters(const fs::path& checkpoint) {
  std::error_code unreadable;
  return fs::exists(checkpoint / kAdapterFile, unreadable);
}

void remove_checkpoint(const fs::path& folder) {
  const fs::path hidden = draft_path(folder);
  fs::remove_all(hidden);
  fs::rename(folder, hidden);
  fs::remove_all(hidden);
}

}  // namespace snug
