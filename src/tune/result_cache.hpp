// Tuning results, measured once and then read from snug's cache: one file for each card, driver, set of libraries and
// build. A file that is damaged or cannot be written costs only time.
#pragma once

#include <map>

#include "base/files.hpp"
#include "runtime/device.hpp"
#include "tune/cases.hpp"
#include "tune/results.hpp"

namespace snug {

class ResultCache {
 public:
  explicit ResultCache(const DeviceInfo& card);

  std::optional<std::vector<TrialResult>> find(const TuningCase& tuning_case) const;
  void put(const TuningCase& tuning_case, const std::vector<TrialResult>& results);
  void forget(const TuningCase& tuning_case);
  // The file is replaced whole.
  void save() const;

 private:
  fs::path path_;
  std::map<std::string, std::vector<TrialResult>> results_;
};

}  // namespace snug
