// What a checkpoint says of its run, beside the tensors: how far it has come, and with what settings.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "job/job.hpp"
#include "plan/policy.hpp"
#include "tune/candidates.hpp"

namespace snug {

using RunSettings = std::map<std::string, std::string>;

inline constexpr const char* kShapesSetting = "the model's tensors";
inline constexpr const char* kWeightsSetting = "the weights of model.from";
inline constexpr const char* kBetaSetting = "train.dpo_beta";  // which only a run with DPO has
inline constexpr const char* kDataSetting = "the tokens of data.train";

struct RunRecord {
  int64_t step = 0;       // the last one taken
  int64_t updates = 0;    // since the optimizer's state began
  int64_t sequences = 0;  // taken from the data; under DPO, pairs
  int64_t skipped = 0;    // how many of the latest steps in a row were not finite

  RunSettings maths;      // all that decides the result
  RunSettings placement;  // all that `auto` depends on, except the device, the free memory and the free cores
  std::string device;
  int threads = 0;
  Policy policy{};
  KernelChoices kernels;
  std::optional<DType> final_dtype;  // output.dtype, with "auto" resolved

  bool ran_on_a_card() const { return !placement.contains("cpu") || placement.at("cpu") != device; }
  std::string to_json() const;
  static RunRecord from_json(const std::string& text, const fs::path& source);
};

// The fingerprints are those of the training data and of the starting weights.
RunSettings maths_settings(const Job& job, uint64_t data, uint64_t weights);
// Every rank calls it at the same point.
RunSettings placement_settings(const Job& job);

// An option that a checkpoint does not name had its default in that run. So a new option never stands in the way of a
// resume.
void fill_in_defaults(RunRecord& saved, const Config& config);

// Prepares `saved` to resume with the settings `maths`. A changed setting is refused by name unless changes are
// allowed; then the data or the optimizer's state may have to start again.
void resume_with(RunRecord& saved, const RunSettings& maths, bool allows_changes, const fs::path& source);

}  // namespace snug
