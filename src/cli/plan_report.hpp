// All that `snug plan` says about a job, in its three forms.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "job/fitting.hpp"
#include "plan/summary.hpp"
#include "plan/timeline.hpp"

namespace snug {

using Fields = nlohmann::ordered_json;

struct PlanReport {
  PlanReport(const Job& planned, DeviceInfo planned_for);

  const Plan& plan() const { return fit.choice.plan; }

  const Job& job;
  DeviceInfo device;
  Fit fit;
  Peak on_device, on_host;
  BytesByKind on_disk;
  Traffic traffic;
  std::optional<Timeline> timeline;   // if the device's rates are known
  std::vector<std::string> warnings;  // what this machine lacks
};

// The lines of explain_fit, and the estimate.
std::vector<std::string> explain(const PlanReport& report);
std::string as_text(const PlanReport& report);
Fields as_json(const PlanReport& report);
// A page that needs no other file and no network.
std::string as_html(const PlanReport& report, const std::string& title);

}  // namespace snug
