#pragma once

#include <span>
#include <vector>

#include "base/batch.hpp"

namespace snug {

// The load-balancing loss is a mean over these sequences.
int64_t sequences_with_a_target(const Batch& batch, int64_t length);

// How a step's tokens were spread over the experts. Padding counts for nothing.
struct ExpertMetrics {
  // `counts` is [layers, experts]: how often each was chosen.
  ExpertMetrics(double balancing_loss, std::span<const double> counts, size_t experts);

  double aux_loss;           // before its coefficient
  std::vector<double> load;  // each expert's share of all layers' choices
  double max_load = 0;       // of the busiest expert of any layer, as a multiple of an even share
};

}  // namespace snug
