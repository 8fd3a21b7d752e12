#pragma once

#include "objectives/objective.hpp"

namespace snug {

// The cross-entropy of each token's logits against the batch's kTargets.
class NextToken final : public Objective {
 public:
  void record(const ModelOutput& output) const override;
  int64_t count_terms(const Batch& batch) const override;
};

}  // namespace snug
