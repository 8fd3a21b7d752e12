#include "tune/result_cache.hpp"

#include <fstream>
#include <random>

#include "base/build_fingerprint.hpp"
#include "base/cache_folder.hpp"
#include "base/fingerprint.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

std::string machine_key(const DeviceInfo& card) {
  std::string driver;
  std::getline(std::ifstream("/proc/driver/nvidia/version"), driver);
  // NCCL runs no kernel that is tried, and is named only in a job that has collectives.
  const std::string libraries = card.details.substr(0, card.details.find(", NCCL"));
  return format_fingerprint(fingerprint(
      fmt::format("{}\n{}\n{}\n{}\n{}", card.name, card.identity, libraries, driver, fingerprint_of_build())));
}

std::string case_key(const TuningCase& tuning_case) {
  std::string sizes;
  const auto add_sizes = [&](const Program& program) {
    for (const Slot& slot : program.slots)
      sizes += fmt::format("{} {} {};", slot.bytes(), slot.bound, slot.target_share);
  };
  add_sizes(tuning_case.reduced);
  for (const Program& real : tuning_case.real) add_sizes(real);
  for (const KernelVariant variant : tuning_case.variants) sizes += name_of(variant) + ";";
  return tuning_case.op + " " + format_fingerprint(fingerprint(tuning_case.shape + sizes));
}

Json result_to_json(const TrialResult& result) {
  return {{"family", result.variant.family}, {"tiling", result.variant.tiling},
          {"outcome", result.outcome},       {"why", result.why},
          {"repeated", result.is_repeated},  {"seconds", result.seconds ? Json(*result.seconds) : Json()}};
}

TrialResult result_from_json(const Json& fields) {
  const Json& seconds = fields.at("seconds");
  return {{fields.at("family"), fields.at("tiling")},
          fields.at("outcome"),
          fields.at("why"),
          seconds.is_null() ? std::nullopt : std::optional(seconds.get<double>()),
          {},
          fields.at("repeated")};
}

std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace

ResultCache::ResultCache(const DeviceInfo& card) : path_(cache_folder() / "kernels" / (machine_key(card) + ".json")) {
  try {
    const Json file = parse_json_object(InputFile(path_).read_up_to(0, 64 * kMiB), path_.string());
    if (file.at("checksum") != format_fingerprint(fingerprint(text_of(file.at("results"))))) return;
    for (const auto& entry : file.at("results").items()) {
      for (const Json& fields : entry.value()) results_[entry.key()].push_back(result_from_json(fields));
    }
  } catch (const std::exception&) {
    results_.clear();
  }
}

std::optional<std::vector<TrialResult>> ResultCache::find(const TuningCase& tuning_case) const {
  const auto found = results_.find(case_key(tuning_case));
  return found == results_.end() ? std::nullopt : std::optional(found->second);
}

void ResultCache::put(const TuningCase& tuning_case, const std::vector<TrialResult>& results) {
  results_[case_key(tuning_case)] = results;
}

void ResultCache::forget(const TuningCase& tuning_case) { results_.erase(case_key(tuning_case)); }

void ResultCache::save() const {
  Json all = Json::object();
  for (const auto& [key, results] : results_) {
    for (const TrialResult& result : results) all[key].push_back(result_to_json(result));
  }
  const fs::path draft = fmt::format("{}.{}.draft", path_.string(), std::random_device()());
  try {
    make_folder(path_.parent_path());
    write_file(draft, text_of({{"checksum", format_fingerprint(fingerprint(text_of(all)))}, {"results", all}}));
    fs::rename(draft, path_);
  } catch (const std::exception& error) {
    std::error_code ignored;
    fs::remove(draft, ignored);
    log::warn(
        "the kernels will be tried again next time, as the results were not saved: {} Set SNUG_CACHE to move the "
        "cache.",
        error.what());
  }
}

}  // namespace snug
