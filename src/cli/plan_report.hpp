// All that `snug plan` says about a job, in its three forms.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "job/fitting.hpp"
#include "plan/summary.hpp"

namespace snug {

using Fields = nlohmann::ordered_json;

struct PlanReport {
  explicit PlanReport(const Job& planned);

  const Plan& plan() const { return fit.choice.plan; }

  const Job& job;
  DeviceInfo device;
  Fit fit;
  Peak on_device, on_host;
  BytesByKind on_disk;
  Traffic traffic;
  std::vector<std::string> warnings;  // what this machine lacks
};

std::string as_text(const PlanReport& report);
Fields as_json(const PlanReport& report);
// A page that needs no other file and no network.
std::string as_html(const PlanReport& report, const std::string& title);

}  // namespace snug
