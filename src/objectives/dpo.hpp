#pragma once

#include "objectives/objective.hpp"

namespace snug {

// DPO's metrics, as op::DpoLoss defines them.
inline constexpr const char* kRewards = "rewards";
inline constexpr const char* kLogRatios = "log_ratios";

// Direct preference optimization with the sigmoid loss. The reference model is only numbers in the batch, and each pair
// must lie within one sequence.
class Dpo final : public Objective {
 public:
  // `pairs` is the most that a batch has, over all ranks.
  Dpo(int64_t pairs, double beta) : pairs_(pairs), beta_(static_cast<float>(beta)) {}

  void record(const ModelOutput& output) const override;
  int64_t count_terms(const Batch& batch) const override;

 private:
  void record_ops(const ModelOutput& output) const;

  int64_t pairs_;
  float beta_;
};

}  // namespace snug
