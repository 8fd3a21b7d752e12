#include "plan/search/search.hpp"

#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "base/units.hpp"
#include "plan/planner.hpp"
#include "plan/search/candidates.hpp"

namespace snug {
namespace {

// One knob and the values that it may take. The higher, the less memory and the more time.
struct KnobRange {
  int64_t Knobs::*knob;
  int64_t lowest, highest;
};

// For each micro-batch size, it raises each memory-saving knob just as far as it must, and keeps the fastest policy.
// Every trial schedules a whole plan, so it makes as few as it can. A function that returns whether it is "settled" has
// found something that fits, or nothing that is fast enough to matter.
class Search {
 public:
  Search(const Request& request, const Fixed& fixed, const Limits& limits, Candidates& candidates)
      : request_(request), fixed_(fixed), limits_(limits), candidates_(candidates) {}

  // What does not fit with the smallest micro-batch and the most recompute does not fit at all.
  bool any_fits() {
    const int64_t size = micro_batches().back();
    if (may(Offload::none) && raise_until_it_fits({size}, recompute_range())) return true;
    const Knobs knobs{size, recompute_range().highest};
    return try_smaller_waves(knobs) || try_host_optimizer(knobs) || try_streaming(knobs) ||
           try_offloading_activations(knobs, 1) || try_offloading_activations(knobs, most_waves(knobs));
  }

  const std::optional<Knobs>& best() const { return best_; }

  std::optional<Knobs> fastest() {
    if (!any_fits()) return std::nullopt;
    const std::optional<Knobs> fallback = std::exchange(best_, std::nullopt);
    bool may_gain = true;
    for (const int64_t size : micro_batches()) {
      if (may(Offload::none)) raise_until_it_fits({size}, recompute_range());
      if (candidates_.shard() == Shard::all) try_with_recompute(size, &Search::try_smaller_waves);
      try_with_recompute(size, &Search::try_host_optimizer);
      try_with_recompute(size, &Search::try_streaming);
      // Offloading activations takes the most trials. Once halving the micro-batch has gained nothing, halving it again
      // will not.
      if (may_gain) try_with_recompute(size, &Search::try_fewest_waves);
      may_gain = !best_ || best_->micro_batch == size;
    }
    if (is_faster(*fallback)) best_ = fallback;
    // With the placement settled, memory that is left over goes to recomputing less, and then to offloading less.
    lower_while_it_fits({&Knobs::recomputed, recompute_range().lowest, best_->recomputed});
    lower_while_it_fits({&Knobs::offloaded_stages, 0, best_->offloaded_stages});
    return best_;
  }

 private:
  // From large to small, each splitting the batch evenly.
  std::vector<int64_t> micro_batches() const {
    const int64_t batch = request_.batch_size;
    if (fixed_.micro_batch) return {std::min(*fixed_.micro_batch, batch)};
    std::vector<int64_t> sizes;
    for (int64_t most = ceil_div(request_.targets.device.rates.enough_tokens, request_.length); most > 0;) {
      sizes.push_back(ceil_div(batch, ceil_div(batch, most)));
      most = sizes.back() == 3 ? 2 : sizes.back() / 2;
    }
    return sizes;
  }

  KnobRange recompute_range() const {
    const int64_t all = request_.trains() ? 2 * candidates_.stages() : 0;
    return {&Knobs::recomputed, fixed_.recompute == Recompute::all ? all : 0,
            fixed_.recompute == Recompute::none ? 0 : all};
  }
  KnobRange offload_range() const {
    return {&Knobs::offloaded_groups, fixed_.offload ? candidates_.groups() : 0, candidates_.groups()};
  }
  bool may(Offload offload) const { return fixed_.offload.value_or(offload) == offload; }
  int64_t most_waves(const Knobs& knobs) const { return ceil_div(request_.batch_size, knobs.micro_batch); }

  // With offload there are too many pairs to try: recompute takes its three even settings, the most frugal first.
  void try_with_recompute(int64_t size, bool (Search::*way)(Knobs)) {
    const KnobRange recompute = recompute_range();
    if (!is_faster({size, recompute.lowest})) return;  // and offloading would only slow it
    for (int64_t recomputed = recompute.highest; recomputed >= recompute.lowest; recomputed -= candidates_.stages()) {
      if (is_faster({size, recomputed}) && !(this->*way)({size, recomputed})) return;
    }
  }

  // Sharded weights are gathered once a wave, and a smaller wave keeps fewer activations.
  bool try_smaller_waves(Knobs knobs) {
    if (candidates_.shard() != Shard::all) return false;
    const KnobRange waves{&Knobs::waves, 1, most_waves(knobs)};
    if (may(Offload::none) && raise_until_it_fits(knobs, waves)) return true;
    return may(Offload::optimizer) &&
           raise_until_it_fits({knobs.micro_batch, knobs.recomputed, Offload::optimizer, candidates_.groups()}, waves);
  }

  bool try_host_optimizer(Knobs knobs) {
    knobs.offload = Offload::optimizer;
    return may(knobs.offload) && raise_until_it_fits(knobs, offload_range());
  }

  bool try_streaming(Knobs knobs) {
    knobs.offload = Offload::all;
    knobs.waves = 1;
    return may(knobs.offload) && raise_until_it_fits(knobs, offload_range());
  }

  Knobs with_all_activations_offloaded(const Knobs& knobs, int64_t waves) const {
    return {knobs.micro_batch, knobs.recomputed, Offload::all, offload_range().lowest, candidates_.stages() + 1, waves};
  }

  bool try_offloading_activations(const Knobs& knobs, int64_t waves) {
    if (!may(Offload::all)) return false;
    const std::optional<Knobs> start =
        lowest(with_all_activations_offloaded(knobs, waves), offload_range(), &Search::device_excess);
    // In a shallow model, what is on its way to the host and back can take more room than it frees.
    if (!start)
      return waves > 1 &&
             raise_until_it_fits({knobs.micro_batch, knobs.recomputed, Offload::all, 0, 0, waves}, offload_range());
    // Then the device takes back what it has room for. Offloading less saves time, but bytes only change sides.
    const KnobRange stages{&Knobs::offloaded_stages, 0, start->offloaded_stages};
    const Knobs kept_on_device = at(*start, stages, 0);
    const Bytes bytes = candidates_.live(kept_on_device);
    if (bytes.device - limits_.device > limits_.host - bytes.host) return false;
    return !is_faster(kept_on_device) || raise_until_it_fits(*start, stages) ||
           raise_until_it_fits(*start, offload_range());
  }

  // Weights cross the bus once a wave, so there are as few waves as the host has room for. One wave needs the least
  // device memory, as no gradients are fetched back. Waves of one micro-batch need the least host memory, and no
  // staging buffers.
  bool try_fewest_waves(Knobs knobs) {
    if (!may(Offload::all)) return false;
    const KnobRange waves{&Knobs::waves, 2, most_waves(knobs)};
    const bool one_is_enough = try_offloading_activations(knobs, 1);
    if (!try_offloading_activations(knobs, waves.highest)) return one_is_enough;
    if (one_is_enough || waves.highest <= waves.lowest) return true;
    std::optional<Knobs> start =
        lowest(with_all_activations_offloaded(knobs, waves.lowest), offload_range(), &Search::device_excess);
    if (start && is_faster(*start)) start = lowest(*start, waves, &Search::host_excess);
    const auto settles = [&](const Knobs& cut) {
      return raise_until_it_fits(cut, {&Knobs::offloaded_groups, cut.offloaded_groups, candidates_.groups()});
    };
    if (start) walk_up(*start, waves, settles);
    return true;
  }

  // The bytes by which a limit is passed.
  using Excess = int64_t (Search::*)(const Bytes&) const;
  int64_t device_excess(const Bytes& bytes) const { return bytes.device - std::min(limits_.device, limits_.together); }
  int64_t host_excess(const Bytes& bytes) const {
    return std::max(bytes.host - limits_.host, bytes.device + bytes.host - limits_.together);
  }
  bool fits(const Bytes& bytes) const { return device_excess(bytes) <= 0 && host_excess(bytes) <= 0; }
  bool is_faster(const Knobs& knobs) {
    return !best_ || candidates_.estimate(knobs).seconds < candidates_.estimate(*best_).seconds;
  }

  static Knobs at(Knobs knobs, const KnobRange& range, int64_t value) {
    knobs.*range.knob = value;
    return knobs;
  }

  // The lowest value whose live bytes have no excess. Each increment frees about as much, so it interpolates (by the
  // Illinois rule).
  std::optional<Knobs> lowest(const Knobs& knobs, const KnobRange& range, Excess excess) {
    struct End {
      int64_t value;
      double excess;
    };
    const auto end_at = [&](int64_t value) {
      return End{value, static_cast<double>((this->*excess)(candidates_.live(at(knobs, range, value))))};
    };
    End fails = end_at(range.lowest);
    if (fails.excess <= 0) return at(knobs, range, range.lowest);
    // One micro-batch or wave more or less seldom moves the answer, so the last one is tried first.
    int64_t& last_answer = last_answers_[{knobs.offload, knobs.offloaded_stages > 0, knobs.waves > 1}].*range.knob;
    End works = fails;
    for (const int64_t value : {last_answer, last_answer - 1, range.highest}) {
      const int64_t end = works.excess <= 0 ? works.value : range.highest + 1;
      if (value <= fails.value || value >= end) continue;
      const End tried = end_at(value);
      (tried.excess > 0 ? fails : works) = tried;
    }
    if (works.excess > 0) return std::nullopt;
    for (const End* moved = nullptr; works.value - fails.value > 1;) {
      const double share = fails.excess / (fails.excess - works.excess);
      const auto guess = static_cast<int64_t>(std::ceil(share * static_cast<double>(works.value - fails.value)));
      const End middle = end_at(std::min(fails.value + guess, works.value - 1));
      End& moving = middle.excess > 0 ? fails : works;
      if (std::exchange(moved, &moving) == &moving) (middle.excess > 0 ? works : fails).excess /= 2;
      moving = middle;
    }
    last_answer = works.value;
    return at(knobs, range, works.value);
  }

  // Packing can miss where the live bytes just fit. This goes up from `start`, in growing strides, until `settles`.
  template <class Settles>
  static bool walk_up(const Knobs& start, const KnobRange& range, const Settles& settles) {
    for (int64_t value = start.*range.knob, stride = 1;; value = std::min(range.highest, value + stride), stride *= 2) {
      if (settles(at(start, range, value))) return true;
      if (value >= range.highest) return false;
    }
  }

  // Offers the lowest value that fits.
  bool raise_until_it_fits(Knobs knobs, const KnobRange& range) {
    const std::optional<Knobs> start = lowest(knobs, range, &Search::device_excess);
    if (!start || candidates_.live(*start).host > limits_.host) return false;
    return walk_up(*start, range, [&](const Knobs& offered) { return !is_faster(offered) || take(offered); });
  }

  // Lowers one knob of the best policy. walk_up can skip values that fit, so this then goes down one at a time.
  void lower_while_it_fits(const KnobRange& range) {
    raise_until_it_fits(best_.value(), range);
    for (int64_t value = best_.value().*range.knob - 1; value >= range.lowest; --value) {
      const Knobs lower = at(best_.value(), range, value);
      if (!fits(candidates_.live(lower))) return;
      if (is_faster(lower) && !take(lower)) return;  // two values can tie, as the last stage recomputes nothing
    }
  }

  // Makes it the best, if it fits.
  bool take(const Knobs& knobs) {
    if (!fits(candidates_.live(knobs)) || !fits(candidates_.packed(knobs))) return false;
    best_ = knobs;
    return true;
  }

  const Request& request_;
  const Fixed& fixed_;
  Limits limits_;
  Candidates& candidates_;
  std::optional<Knobs> best_;
  std::map<std::tuple<Offload, bool, bool>, Knobs> last_answers_;
};

}  // namespace

PolicyFinder::PolicyFinder(Request request) : request_(std::move(request)) {}
PolicyFinder::~PolicyFinder() = default;

std::vector<Candidates*> PolicyFinder::candidates_of_each_shard(const Fixed& fixed) {
  std::vector<Candidates*> all;
  for (const Shard shard : {Shard::none, Shard::optimizer, Shard::all}) {
    const bool is_allowed = request_.rank.has_collectives ? fixed.shard.value_or(shard) == shard : shard == Shard::none;
    if (!is_allowed) continue;
    std::unique_ptr<Candidates>& candidates = candidates_[{fixed.prefetch, shard}];
    if (!candidates) candidates = std::make_unique<Candidates>(request_, fixed.prefetch, shard);
    all.push_back(candidates.get());
  }
  return all;
}

std::optional<Choice> PolicyFinder::fastest_that_fits(const Fixed& fixed, const Limits& limits) {
  std::optional<Choice> best;
  for (Candidates* candidates : candidates_of_each_shard(fixed)) {
    const std::optional<Knobs> knobs = Search(request_, fixed, limits, *candidates).fastest();
    if (!knobs || (best && best->estimate.seconds <= candidates->estimate(*knobs).seconds)) continue;
    best = Choice{.policy = candidates->policy(*knobs), .estimate = candidates->estimate(*knobs)};
  }
  if (best) best->plan = make_plan(request_, best->policy);
  return best;
}

std::optional<Policy> PolicyFinder::any_that_fits(const Fixed& fixed, const Limits& limits) {
  for (Candidates* candidates : candidates_of_each_shard(fixed)) {
    Search search(request_, fixed, limits, *candidates);
    if (search.any_fits()) return candidates->policy(search.best().value());
  }
  return std::nullopt;
}

std::optional<int64_t> PolicyFinder::least_limit(const Fixed& fixed, Limits limits, int64_t Limits::*limit) {
  const std::vector<Candidates*> all = candidates_of_each_shard(fixed);
  const auto fits_in = [&](int64_t bytes) {
    limits.*limit = bytes;
    return std::any_of(all.rbegin(), all.rend(),
                       [&](Candidates* candidates) { return Search(request_, fixed, limits, *candidates).any_fits(); });
  };
  int64_t works = int64_t{1} << 50;
  if (!fits_in(works)) return std::nullopt;
  // Up from below: searches that fall far short meet the same few trials, and cost next to nothing.
  int64_t fails = 0;
  for (int64_t bytes = kKiB; bytes < works; bytes *= 2) (fits_in(bytes) ? works : fails) = bytes;
  while (works - fails > 1) {
    const int64_t middle = fails + (works - fails) / 2;
    (fits_in(middle) ? works : fails) = middle;
  }
  return works;
}

}  // namespace snug
