// Packs the pairs of a step into sequences. A pair's two rows lie side by side in one sequence, so that every
// micro-batch holds whole pairs, however the plan divides the step.
#pragma once

#include "base/units.hpp"
#include "data/batches.hpp"

namespace snug {

// The indices [first, end) of a stream of pairs, in batches. The last may be short.
struct PairSteps {
  int64_t first, end, batch_size;

  int64_t count() const { return ceil_div(end - first, batch_size); }
  Range operator[](int64_t step) const {
    const int64_t start = first + step * batch_size;
    return {start, std::min(batch_size, end - start)};
  }
};

// What a plan has room for in each step, over all ranks.
struct StepShape {
  int64_t length, sequences;
  int64_t ascent_sequences = 0;
};

struct ShapeRequest {
  PairSteps steps;
  int64_t ascent_pairs;  // the first of each step, or 0
  int64_t ranks;
  int64_t largest_pair, longest;  // the length is between these
};

// The shape with about the fewest places that holds each of the steps. Its sequences divide evenly among the ranks.
StepShape choose_shape(const Batches& data, const ShapeRequest& request);

int64_t largest_pair(const Batches& data);
// The places that some pairs of the stream take.
int64_t places_of(const Batches& data, const Range& pairs);
// The mean share of a step's places that hold no padding. Of a long run it takes only the first steps.
double fullness(const Batches& data, const PairSteps& steps, const StepShape& shape);

// Cuts the stream's first `pairs` into batches of at most `batch_size`, each of which fits the shape.
std::vector<Range> batches_that_fit(const Batches& data, int64_t pairs, int64_t batch_size, const StepShape& shape);

// Some of a batch's sequences of `length` places: every `stride`-th from `first` on.
struct SequenceShare {
  int64_t length, first, stride, count;
};

// Those sequences of the batch that holds `pairs`, filled up with padding.
Batch pair_batch(const Batches& data, const Range& pairs, const SequenceShare& share);

}  // namespace snug
