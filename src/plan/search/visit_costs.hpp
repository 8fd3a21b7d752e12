// What each visit of a model takes, for any micro-batch. Times and sizes grow linearly with the sequences, so three
// recordings of the model give them all.
#pragma once

#include "plan/passes/visits.hpp"
#include "plan/request.hpp"

namespace snug {

// Some micro-batches, and their sequences together.
struct MicroBatches {
  double count = 0, sequences = 0;

  MicroBatches operator-(const MicroBatches& some) const { return {count - some.count, sequences - some.sequences}; }
};

// A cost that each micro-batch has.
struct Linear {
  double fixed = 0, per_sequence = 0;

  double operator()(const MicroBatches& some) const { return fixed * some.count + per_sequence * some.sequences; }
};

// With the loss in one chunk.
struct VisitCosts {
  Linear seconds;
  // The seconds from the first and from the last op that may need an offloaded activation, to the visit's end.
  Linear after_first_fetch, after_last_fetch;

  // Bytes of the activations that the visit touches, at their peak; and the same if those from earlier visits appear
  // only at their first use, as they do when they are fetched.
  Linear touched, in_use;
  Linear first_fetched;
  Linear received;  // from the visit before
  // In a backward visit: what its stage's forward visit saved for it, and that stage's input if it is needed.
  Linear saved, saved_input;

  // Making the weights' FP8 copies, once for all micro-batches; and the bytes of those that outlast the visit.
  double quantizing_seconds, kept_fp8_bytes;
};

struct ModelCosts {
  std::vector<Visit> visits;
  std::array<std::vector<VisitCosts>, 4> by_recompute;  // of each visit; empty until it is asked for
  // In the head's visit: the time for each further chunk of the loss, and the bytes for each row of a chunk.
  double chunk_seconds, row_bytes;
};

// Adds the costs at these levels of recompute, under the policy's tiles and FP8 copies.
void add_model_costs(ModelCosts& costs, const Request& request, const Policy& policy,
                     std::span<const Recompute> levels);

}  // namespace snug
