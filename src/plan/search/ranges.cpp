#include "plan/search/ranges.hpp"

#include <cmath>

#include "base/units.hpp"

namespace snug {
namespace {

// Two micro-batch sizes that are closer than this ratio give about the same time, so one of them will do.
constexpr double kCloseEnough = 1.02;

// A larger chunk or micro-batch takes more memory, and the search more time. It must save this share of the compute.
constexpr double kLeastGain = 0.004;

// Each chunk reads the vocab's weights twice and rewrites their gradient. Past 8,192 rows that is a small part of its
// time on any card, and its logits take gigabytes.
constexpr std::array<int64_t, 4> kVocabRows = {512, kUsualVocabRows, 4096, 8192};

// Below this share of the forward pass, keeping attention's output saves under 3% of a step.
constexpr double kLeastAttentionShare = 0.1;

// Smaller tiles of an MLP would slow its matmuls. Past 8 of them, attention is the peak of a block's memory.
constexpr int64_t kLeastTileRows = 1024, kMostTiles = 8;

}  // namespace

Ranges::Ranges(const Request& request, const Fixed& fixed, Candidates& candidates, bool uses_disk)
    : request_(request),
      fixed_(fixed),
      candidates_(candidates),
      uses_disk_(uses_disk),
      may_keep_attention_(fixed.recompute ? fixed.recompute == Recompute::all_but_attention
                                          : candidates.attention_share() >= kLeastAttentionShare) {}

double Ranges::compute_seconds(int64_t micro_batch, int64_t vocab_rows) const {
  return candidates_.least_compute_seconds(start_with(micro_batch, vocab_rows, Shard::none));
}

// From large to small, each splitting the batch as evenly as it can.
std::vector<int64_t> Ranges::micro_batches() const {
  const int64_t batch = request_.batch_size;
  if (fixed_.micro_batch) return {std::min(*fixed_.micro_batch, batch)};
  const Rates& rates = request_.targets.device.rates;
  const auto seconds = [&](int64_t size) { return compute_seconds(size, kVocabRows.back()); };
  int64_t most = ceil_div(rates.enough_tokens, request_.length);
  // A small model needs more tokens to keep a card busy. A CPU would only lose the use of its caches.
  while (rates.has_own_cores && most < batch && seconds(most) > kCloseEnough * seconds(batch)) most *= 2;
  std::vector<int64_t> sizes;
  for (; most > 0; most = static_cast<int64_t>(static_cast<double>(sizes.back()) / kCloseEnough))
    sizes.push_back(ceil_div(batch, ceil_div(batch, most)));
  return sizes;
}

// From small to large, up to the first that takes the whole micro-batch.
std::vector<int64_t> Ranges::vocab_rows(int64_t micro_batch) const {
  if (request_.vocab_rows) return {*request_.vocab_rows};
  const int64_t tokens = micro_batch * request_.length;
  std::vector<int64_t> sizes;
  for (const int64_t rows : kVocabRows) {
    if (rows >= tokens && rows < kUsualVocabRows) continue;
    sizes.push_back(rows);
    if (rows >= tokens) break;
  }
  return sizes;
}

// From few to many. A smaller micro-batch does as well as tiles, unless the step has only one or two, which can offload
// their activations without a staging buffer. Plans that use a disk gain too little by that to pay for the search.
std::vector<int64_t> Ranges::mlp_tiles(int64_t micro_batch) const {
  if (fixed_.mlp_tiles) return {*fixed_.mlp_tiles};
  std::vector<int64_t> counts = {1};
  const bool has_few = 2 * micro_batch >= request_.batch_size && !uses_disk_;
  if ((micro_batch > 1 && !fixed_.micro_batch && !has_few) || candidates_.has_fp8_weights()) return counts;
  while (counts.back() < kMostTiles && micro_batch * request_.length >= 2 * counts.back() * kLeastTileRows)
    counts.push_back(2 * counts.back());
  return counts;
}

std::vector<Shard> Ranges::shardings() const {
  if (!request_.rank.has_collectives) return {Shard::none};
  return fixed_.shard ? std::vector{*fixed_.shard} : std::vector{Shard::none, Shard::optimizer, Shard::all};
}

// The micro-batches in a wave, from all of them down to one.
std::vector<int64_t> Ranges::waves(int64_t micro_batch) const {
  const int64_t all = ceil_div(request_.batch_size, micro_batch);
  std::vector<int64_t> sizes = {all};
  for (int64_t count = 2; sizes.back() > 1; count += count / 2) {
    if (ceil_div(all, count) < sizes.back()) sizes.push_back(ceil_div(all, count));
  }
  return sizes;
}

int64_t Ranges::most_recomputed() const {
  if (!request_.trains() || fixed_.recompute == Recompute::none) return 0;
  return (may_keep_attention_ && !fixed_.recompute ? 3 : 2) * candidates_.stages();
}

// The same level in all stages. But attention's output doubles what a block saves, so the host may have room for only
// some blocks' outputs, and that last level goes in quarters.
int64_t Ranges::next_even_recompute(int64_t recomputed) const {
  const int64_t stages = candidates_.stages();
  if (recomputed < 2 * stages || recomputed >= most_recomputed()) return recomputed + stages;
  return std::min(recomputed + ceil_div(stages, 4), most_recomputed());
}

Knobs Ranges::start_with(int64_t micro_batch, int64_t vocab_rows, Shard shard) const {
  return {.micro_batch = micro_batch,
          .vocab_rows = vocab_rows,
          .prefetch = fixed_.prefetch,
          .shard = shard,
          .mlp_tiles = fixed_.mlp_tiles.value_or(1),
          .may_keep_attention = may_keep_attention_,
          .recomputed = fixed_.recompute ? most_recomputed() : 0,
          .on_disk = fixed_.offload == Offload::disk ? candidates_.parameters_on_disk() : 0};
}

std::vector<Knobs> Ranges::starts() const {
  std::vector<Knobs> all;
  for (const int64_t size : micro_batches()) {
    double with_smaller_chunks = INFINITY;
    for (const int64_t rows : vocab_rows(size)) {
      const double seconds = compute_seconds(size, rows);
      if (rows > kUsualVocabRows && seconds > (1 - kLeastGain) * with_smaller_chunks) continue;
      with_smaller_chunks = seconds;
      for (const Shard shard : shardings()) {
        for (const int64_t tiles : mlp_tiles(size)) all.emplace_back(start_with(size, rows, shard)).mlp_tiles = tiles;
      }
    }
  }
  return all;
}

// For one size of wave, and one answer to whether the host keeps rounded weights.
void Ranges::add_ranges(const Knobs& knobs, std::vector<KnobRange>& ranges) const {
  const int64_t groups = candidates_.groups(), all_stages = candidates_.stages() + 1;
  const auto with = [&](Offload offload, int64_t offloaded_groups, int64_t offloaded_stages = 0) {
    Knobs changed = knobs;
    changed.offload = offload;
    changed.offloaded_groups = offloaded_groups;
    changed.offloaded_stages = offloaded_stages;
    return changed;
  };
  const auto add_recompute = [&](const Knobs& others) {
    ranges.push_back({others, &Knobs::recomputed, knobs.recomputed, most_recomputed()});
  };
  // There are too many pairs to try, so beside these knobs recompute takes only a few settings.
  const auto add_offload = [&](Knobs others, int64_t Knobs::*knob, int64_t highest) {
    for (; others.recomputed <= most_recomputed(); others.recomputed = next_even_recompute(others.recomputed))
      ranges.push_back({others, knob, 1, highest});
  };
  const bool may_mix = !fixed_.offload;

  // Waves matter only to weights that are streamed or gathered, and to gradients that are rounded.
  if (knobs.wave == 1 || knobs.shard == Shard::all || request_.is_compact()) {
    if (may(Offload::none) && !knobs.keeps_rounded_weights) add_recompute(knobs);
    if (may_mix && !knobs.keeps_rounded_weights) add_offload(knobs, &Knobs::offloaded_stages, all_stages);
    if (may(Offload::optimizer)) add_recompute(with(Offload::optimizer, groups));
    if (may_mix && !request_.is_compact()) add_offload(with(Offload::optimizer, 0), &Knobs::offloaded_groups, groups);
  }
  if (!may(Offload::all)) return;
  add_recompute(with(Offload::all, groups));
  add_offload(with(Offload::all, groups), &Knobs::offloaded_stages, all_stages);
  if (!may_mix) return;
  add_offload(with(Offload::all, 0), &Knobs::offloaded_groups, groups);
  add_offload(with(Offload::all, 0, all_stages), &Knobs::offloaded_groups, groups);
}

// Where the device's memory is the host's, offloading saves memory only if it goes on to the disk.
std::vector<KnobRange> Ranges::with_all_on_disk(std::vector<KnobRange> ranges) const {
  if (!request_.disk_reaches_device() || most_on_disk() == 0) return ranges;
  for (KnobRange range : std::vector(ranges)) {
    const Knobs lowest = range.at(range.lowest);
    range.knobs.on_disk = most_on_disk();
    if (lowest.offload == Offload::all || lowest.offloaded_stages > 0) ranges.push_back(range);
  }
  return ranges;
}

// Whether it gains enough over the next smaller size that does.
bool Ranges::saves_compute(int64_t micro_batch) const {
  const std::vector<int64_t> sizes = micro_batches();
  double kept = INFINITY;
  for (auto size = sizes.rbegin();; ++size) {
    const double seconds = compute_seconds(*size, kUsualVocabRows);
    const bool saves = seconds <= (1 - kLeastGain) * kept;
    if (*size == micro_batch) return saves;
    if (saves) kept = seconds;
  }
}

std::vector<KnobRange> Ranges::from(const Knobs& start) const {
  const bool host_rounds =
      request_.trains() && !request_.is_compact() && request_.targets.device.dtype != request_.targets.host.dtype;
  std::vector<KnobRange> ranges;
  for (const bool keeps_rounded_weights : {false, true}) {
    if (keeps_rounded_weights && !host_rounds) continue;
    Knobs knobs = start;
    knobs.keeps_rounded_weights = keeps_rounded_weights;
    for (const int64_t wave : waves(start.micro_batch)) {
      knobs.wave = wave;
      add_ranges(knobs, ranges);
    }
  }
  // Two micro-batches of unequal size form no loop, so their activations leave without a staging buffer, and sooner.
  std::vector<KnobRange> unequal;
  if (!fixed_.micro_batch && request_.batch_size > 2 && ceil_div(request_.batch_size, start.micro_batch) == 2) {
    for (KnobRange range : ranges) {
      range.knobs.micro_batch = request_.batch_size / 2 + 1;
      if (range.knobs.wave == 2 && range.at(range.lowest).offloaded_stages > 0) unequal.push_back(range);
    }
  }
  // With several waves the micro-batch decides how large they are. In one wave of several, it only affects the compute.
  if (start.micro_batch < request_.batch_size && !saves_compute(start.micro_batch)) {
    const int64_t all = waves(start.micro_batch).front();
    std::erase_if(ranges, [&](const KnobRange& range) { return range.knobs.wave == all; });
  }
  ranges.insert(ranges.end(), unequal.begin(), unequal.end());
  // Tiles beat a smaller micro-batch only where activations are offloaded.
  if (start.mlp_tiles > 1 && start.micro_batch > 1 && !fixed_.micro_batch && !fixed_.mlp_tiles)
    std::erase_if(ranges, [](const KnobRange& range) { return range.at(range.lowest).offloaded_stages == 0; });
  // Adapters are so small that their rounded copy is always worth its memory.
  if (host_rounds && candidates_.has_frozen_groups()) {
    std::erase_if(ranges, [](const KnobRange& range) {
      return range.knobs.offload != Offload::none && !range.knobs.keeps_rounded_weights;
    });
  }
  // With several waves, weights that stay on the device need be quantized only for the first.
  if (candidates_.has_fp8_weights() && start.micro_batch < request_.batch_size && start.shard != Shard::all) {
    for (KnobRange range : std::vector(ranges)) {
      range.knobs.keeps_fp8_weights = true;
      if (range.knobs.offload != Offload::all) ranges.push_back(range);
    }
  }
  return with_all_on_disk(std::move(ranges));
}

// One wave fetches no gradients back to the device. Waves of one micro-batch keep the fewest activations.
std::vector<KnobRange> Ranges::most_frugal() const {
  const int64_t size = fixed_.micro_batch ? micro_batches().back() : 1;
  std::vector<KnobRange> ranges;
  for (const Shard shard : shardings()) {
    Knobs knobs = start_with(size, vocab_rows(size).front(), shard);
    knobs.recomputed = most_recomputed();
    knobs.mlp_tiles = mlp_tiles(size).back();
    add_ranges(knobs, ranges);
    knobs.wave = waves(size).front();
    if (knobs.wave > 1) add_ranges(knobs, ranges);
  }
  return with_all_on_disk(std::move(ranges));
}

}  // namespace snug
