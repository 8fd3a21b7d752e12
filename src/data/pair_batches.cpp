#include "data/pair_batches.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "base/error.hpp"

namespace snug {
namespace {

// The length is chosen on this many steps, however long the run is. So making a run longer seldom changes its shape.
constexpr int64_t kSampledSteps = 256;

std::vector<int64_t> sizes_of(const Batches& data, const Range& pairs) {
  std::vector<int64_t> sizes;
  sizes.reserve(pairs.count);
  for (int64_t index = pairs.first; index < pairs.first + pairs.count; ++index) {
    const auto [stored, pair] = data.find_pair(data.example_at(index));
    sizes.push_back(stored.pair_size(pair));
  }
  return sizes;
}

// Best-fit decreasing bin packing. Returns, for each sequence, the indices of the sizes that it holds.
std::vector<std::vector<int32_t>> best_fit(std::span<const int64_t> sizes, int64_t length) {
  std::vector<int32_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int32_t index) { return sizes[index]; });
  std::vector<std::vector<int32_t>> sequences;
  std::multimap<int64_t, size_t> by_room;
  for (const int32_t index : order) {
    ensure(sizes[index] <= length, "a pair fits a sequence");
    auto best = by_room.lower_bound(sizes[index]);
    if (best == by_room.end()) {
      best = by_room.emplace(length, sequences.size());
      sequences.emplace_back();
    }
    sequences[best->second].push_back(index);
    by_room.emplace(best->first - sizes[index], best->second);
    by_room.erase(best);
  }
  return sequences;
}

// Raises the shape's numbers of sequences to what one step needs.
void make_room(StepShape& shape, std::span<const int64_t> sizes, const ShapeRequest& request) {
  const auto needed = [&](int64_t pairs) {
    return round_up(std::ssize(best_fit(sizes.first(std::min(pairs, std::ssize(sizes))), shape.length)), request.ranks);
  };
  shape.sequences = std::max(shape.sequences, needed(request.steps.batch_size));
  shape.ascent_sequences = std::max(shape.ascent_sequences, needed(request.ascent_pairs));
}

StepShape best_shape_for_sample(const Batches& data, const ShapeRequest& request) {
  constexpr int64_t kLengthMultiple = 64;  // whole tiles of attention
  // A run may be shorter than one batch, or have no step left.
  const int64_t batch_size = std::max<int64_t>(1, request.steps[0].count);
  std::vector<std::vector<int64_t>> sample;
  sample.reserve(kSampledSteps);
  for (int64_t step = 0; step < kSampledSteps; ++step) {
    sample.push_back(sizes_of(data, {request.steps.first + step * batch_size, batch_size}));
  }
  const auto places = [](const StepShape& shape) { return shape.length * (shape.sequences + shape.ascent_sequences); };
  std::optional<StepShape> best;
  for (int64_t length = request.largest_pair; length <= request.longest; length += 1 + length / 32) {
    length = std::min(round_up(length, kLengthMultiple), request.longest);
    StepShape shape{length, 0};
    for (const std::vector<int64_t>& sizes : sample) make_room(shape, sizes, request);
    // A longer sequence is a larger least micro-batch, so it has to save 3%.
    if (!best || 100 * places(shape) <= 97 * places(*best)) best = shape;
    if (shape.sequences == request.ranks) break;
  }
  return best.value();
}

}  // namespace

StepShape choose_shape(const Batches& data, const ShapeRequest& request) {
  constexpr int64_t kMostPairsTried = 1 << 24;
  StepShape shape = best_shape_for_sample(data, request);
  const PairSteps& steps = request.steps;
  if (steps.end - steps.first <= std::max(kMostPairsTried, 4 * data.examples())) {
    for (int64_t step = 0; step < steps.count(); ++step) make_room(shape, sizes_of(data, steps[step]), request);
  } else {
    make_room(shape, std::vector(steps.batch_size, request.largest_pair), request);  // no step is worse than this
  }
  return shape;
}

int64_t largest_pair(const Batches& data) {
  int64_t largest = 0;
  for (const Content& part : data.parts()) largest = std::max(largest, part.pairs.largest_pair());
  return largest;
}

int64_t places_of(const Batches& data, const Range& pairs) {
  const std::vector<int64_t> sizes = sizes_of(data, pairs);
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
}

double fullness(const Batches& data, const PairSteps& steps, const StepShape& shape) {
  const int64_t count = std::clamp<int64_t>(steps.count(), 1, 16 * kSampledSteps);
  const int64_t used = places_of(data, {steps.first, std::min(count * steps.batch_size, steps.end - steps.first)});
  return static_cast<double>(used) / static_cast<double>(count * shape.sequences * shape.length);
}

std::vector<Range> batches_that_fit(const Batches& data, int64_t pairs, int64_t batch_size, const StepShape& shape) {
  std::vector<Range> batches;
  for (int64_t first = 0; first < pairs; first += batches.back().count) {
    std::vector<int64_t> sizes = sizes_of(data, {first, std::min(batch_size, pairs - first)});
    while (std::ssize(best_fit(sizes, shape.length)) > shape.sequences)
      sizes.resize(sizes.size() - 1 - sizes.size() / 64);
    batches.push_back({first, std::ssize(sizes)});
  }
  return batches;
}

Batch pair_batch(const Batches& data, const Range& pairs, const SequenceShare& share) {
  std::vector<std::vector<int32_t>> sequences = best_fit(sizes_of(data, pairs), share.length);
  ensure(std::ssize(sequences) <= share.count * share.stride, "the plan has room for the pairs of each step");
  sequences.resize(share.count * share.stride);
  Batch batch;
  const auto array = [&](const char* name, int32_t value) {
    return (batch[name] = std::vector(share.count * share.length, value)).data();
  };
  int32_t *tokens = array(kTokens, 0), *targets = array(kTargets, 0), *first_visible = array(kFirstVisible, 0);
  int32_t *replies = array(kReplies, kNoTarget), *reference_bits = array(kReferences, 0);
  for (int64_t own = 0; own < share.count; ++own) {
    const int64_t start = own * share.length;
    pad_sequence(share.length, tokens + start, targets + start, first_visible + start);
    int64_t at = start;
    for (const int32_t slot : sequences[share.first + own * share.stride]) {
      const int64_t example = data.example_at(pairs.first + slot);
      const auto [stored, pair] = data.find_pair(example);
      for (int32_t side = 0; side < 2; ++side) {
        const int64_t size = stored.row_size(2 * pair + side);
        stored.read(2 * pair + side, tokens + at, targets + at);
        std::fill_n(first_visible + at, size, at - start);
        for (const int64_t end = at + size; at < end; ++at)
          replies[at] = targets[at] == kNoTarget ? kNoTarget : 2 * slot + side;
      }
      // A row ends in a target.
      if (!data.references().empty()) reference_bits[at - 1] = std::bit_cast<int32_t>(data.references()[example]);
    }
  }
  return batch;
}

}  // namespace snug
