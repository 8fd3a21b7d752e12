#pragma once

#include "base/batch.hpp"
#include "graph/layers.hpp"

namespace snug {

// What training minimises. The planner and the runtime know no objective: they see its ops, inputs and metrics.
class Objective {
 public:
  virtual ~Objective() = default;

  // Declares the batch's arrays that it reads and its metrics, and records its ops. They add the loss's terms to the
  // step's totals, and in training they compute the gradients of the hidden state and the head.
  virtual void record(const ModelOutput& output) const = 0;
  // How many terms the batch adds to the loss. A step's loss is their mean over all ranks.
  virtual int64_t count_terms(const Batch& batch) const = 0;
};

}  // namespace snug
