#include "train/expert_metrics.hpp"

#include <algorithm>
#include <numeric>

namespace snug {

int64_t sequences_with_a_target(const Batch& batch, int64_t length) {
  const std::vector<int32_t>& targets = batch.at(kTargets);
  int64_t count = 0;
  for (auto first = targets.begin(); first != targets.end(); first += length) {
    count += std::count(first, first + length, kNoTarget) < length ? 1 : 0;
  }
  return count;
}

ExpertMetrics::ExpertMetrics(double balancing_loss, std::span<const double> counts, size_t experts)
    : aux_loss(balancing_loss), load(experts) {
  const double choices = std::accumulate(counts.begin(), counts.end(), 0.0);
  if (choices == 0) return;
  for (size_t index = 0; index < counts.size(); ++index) load[index % experts] += counts[index];
  for (double& share : load) share /= choices;
  // Every layer makes as many choices, so the mean of all counts is each layer's even load.
  max_load = *std::max_element(counts.begin(), counts.end()) * static_cast<double>(counts.size()) / choices;
}

}  // namespace snug
