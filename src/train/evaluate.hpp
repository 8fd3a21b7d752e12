// The loss on held-out data.
#pragma once

#include "data/batches.hpp"
#include "train/engine.hpp"

namespace snug {

struct Evaluation {
  double loss;    // the mean over its terms
  int64_t terms;  // the tokens that are targets, or under DPO the pairs
  std::optional<Rewards> rewards;

  double perplexity() const;
};

// Over the first sequences or pairs of `val`: as many as train.eval_tokens has room for, and at least one. They are the
// same on any number of ranks. Every rank calls it at the same point, inside World::in_step.
Evaluation evaluate(const Job& job, Engine& engine, const Batches& val);

// What `snug eval` does: evaluates the job's starting weights on its held-out data. It writes no run folder.
// For pairs it calls `reference_config`, whose model.from is the reference model.
Evaluation evaluate_model(Job job, const std::function<Config()>& reference_config);

}  // namespace snug
