#include "plan/search.hpp"

#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "base/units.hpp"
#include "plan/planner.hpp"
#include "plan/trials.hpp"

namespace snug {
namespace {

// One knob and the values that it may take. The higher, the less memory and the more time.
struct Ladder {
  int64_t Knobs::*knob;
  int64_t lowest, highest;
};

// For each micro-batch, it climbs each way of saving memory just as far as it must, and keeps the fastest.
// Every trial outlines a whole plan, so it takes as few as it can. A function that returns whether it is "settled" has
// found something that fits, or nothing that is fast enough to matter.
class Search {
 public:
  Search(const Request& request, const Fixed& fixed, const Limits& limits, Trials& trials)
      : request_(request), fixed_(fixed), limits_(limits), trials_(trials) {}

  // What does not fit with the smallest micro-batch and the most recompute does not fit at all.
  bool any_fits() {
    const int64_t size = micro_batches().back();
    if (may(Offload::none) && climb({size}, recompute_ladder())) return true;
    const Knobs knobs{size, recompute_ladder().highest};
    return try_smaller_waves(knobs) || try_host_optimizer(knobs) || try_streaming(knobs) || try_parking(knobs, 1) ||
           try_parking(knobs, most_waves(knobs));
  }

  const std::optional<Knobs>& best() const { return best_; }

  std::optional<Knobs> fastest() {
    if (!any_fits()) return std::nullopt;
    const std::optional<Knobs> fallback = std::exchange(best_, std::nullopt);
    bool may_gain = true;
    for (const int64_t size : micro_batches()) {
      if (may(Offload::none)) climb({size}, recompute_ladder());
      if (trials_.shard() == Shard::all) try_with_recompute(size, &Search::try_smaller_waves);
      try_with_recompute(size, &Search::try_host_optimizer);
      try_with_recompute(size, &Search::try_streaming);
      // Parking takes the most trials. Once halving the micro-batch has gained nothing, halving it again will not.
      if (may_gain) try_with_recompute(size, &Search::try_fewest_waves);
      may_gain = !best_ || best_->micro_batch == size;
    }
    if (is_faster(*fallback)) best_ = fallback;
    // With the placement settled, memory that is left over goes to recomputing less, and then to parking less.
    descend({&Knobs::recomputed, recompute_ladder().lowest, best_->recomputed});
    descend({&Knobs::parked, 0, best_->parked});
    return best_;
  }

 private:
  // From large to small, each splitting the batch evenly.
  std::vector<int64_t> micro_batches() const {
    const int64_t batch = request_.batch_size;
    if (fixed_.micro_batch) return {std::min(*fixed_.micro_batch, batch)};
    std::vector<int64_t> sizes;
    for (int64_t most = ceil_div(request_.target.rates.enough_tokens, request_.length); most > 0;) {
      sizes.push_back(ceil_div(batch, ceil_div(batch, most)));
      most = sizes.back() == 3 ? 2 : sizes.back() / 2;
    }
    return sizes;
  }

  Ladder recompute_ladder() const {
    const int64_t all = request_.trains() ? 2 * trials_.stages() : 0;
    return {&Knobs::recomputed, fixed_.recompute == Recompute::all ? all : 0,
            fixed_.recompute == Recompute::none ? 0 : all};
  }
  Ladder offload_ladder() const { return {&Knobs::offloaded, fixed_.offload ? trials_.groups() : 0, trials_.groups()}; }
  bool may(Offload offload) const { return fixed_.offload.value_or(offload) == offload; }
  int64_t most_waves(const Knobs& knobs) const { return ceil_div(request_.batch_size, knobs.micro_batch); }

  // With offload there are too many pairs to try: recompute takes its three even settings, the most frugal first.
  void try_with_recompute(int64_t size, bool (Search::*way)(Knobs)) {
    const Ladder recompute = recompute_ladder();
    if (!is_faster({size, recompute.lowest})) return;  // and offloading would only slow it
    for (int64_t recomputed = recompute.highest; recomputed >= recompute.lowest; recomputed -= trials_.stages()) {
      if (is_faster({size, recomputed}) && !(this->*way)({size, recomputed})) return;
    }
  }

  // Sharded weights are gathered once a wave, and a smaller wave keeps fewer activations.
  bool try_smaller_waves(Knobs knobs) {
    if (trials_.shard() != Shard::all) return false;
    const Ladder waves{&Knobs::waves, 1, most_waves(knobs)};
    if (may(Offload::none) && climb(knobs, waves)) return true;
    return may(Offload::optimizer) &&
           climb({knobs.micro_batch, knobs.recomputed, Offload::optimizer, trials_.groups()}, waves);
  }

  bool try_host_optimizer(Knobs knobs) {
    knobs.offload = Offload::optimizer;
    return may(knobs.offload) && climb(knobs, offload_ladder());
  }

  bool try_streaming(Knobs knobs) {
    knobs.offload = Offload::all;
    knobs.waves = 1;
    return may(knobs.offload) && climb(knobs, offload_ladder());
  }

  Knobs all_parked(const Knobs& knobs, int64_t waves) const {
    return {knobs.micro_batch, knobs.recomputed, Offload::all, offload_ladder().lowest, trials_.stages() + 1, waves};
  }

  bool try_parking(const Knobs& knobs, int64_t waves) {
    if (!may(Offload::all)) return false;
    const std::optional<Knobs> start = lowest(all_parked(knobs, waves), offload_ladder(), &Search::device_excess);
    // In a shallow model, what is on its way to the host and back can take more room than it frees.
    if (!start)
      return waves > 1 && climb({knobs.micro_batch, knobs.recomputed, Offload::all, 0, 0, waves}, offload_ladder());
    // Then the device takes back what it has room for. Parking less saves time, but bytes only change sides.
    const Ladder parking{&Knobs::parked, 0, start->parked};
    const Knobs unparked = at(*start, parking, 0);
    const Bytes bytes = trials_.live(unparked);
    if (bytes.device - limits_.device > limits_.host - bytes.host) return false;
    return !is_faster(unparked) || climb(*start, parking) || climb(*start, offload_ladder());
  }

  // Weights cross the bus once a wave, so there are as few waves as the host has room for. One wave needs the least of
  // the device, which fetches no gradients back; waves of one micro-batch need the least of the host and no waiting
  // rooms.
  bool try_fewest_waves(Knobs knobs) {
    if (!may(Offload::all)) return false;
    const Ladder waves{&Knobs::waves, 2, most_waves(knobs)};
    const bool one_is_enough = try_parking(knobs, 1);
    if (!try_parking(knobs, waves.highest)) return one_is_enough;
    if (one_is_enough || waves.highest <= waves.lowest) return true;
    std::optional<Knobs> start = lowest(all_parked(knobs, waves.lowest), offload_ladder(), &Search::device_excess);
    if (start && is_faster(*start)) start = lowest(*start, waves, &Search::host_excess);
    const auto settles = [&](const Knobs& cut) {
      return climb(cut, {&Knobs::offloaded, cut.offloaded, trials_.groups()});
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
    return !best_ || trials_.estimate(knobs).seconds < trials_.estimate(*best_).seconds;
  }

  static Knobs at(Knobs knobs, const Ladder& ladder, int64_t rung) {
    knobs.*ladder.knob = rung;
    return knobs;
  }

  // The lowest rung whose live bytes have no excess. Rungs are much alike, so it interpolates (by the Illinois rule).
  std::optional<Knobs> lowest(const Knobs& knobs, const Ladder& ladder, Excess excess) {
    struct End {
      int64_t rung;
      double excess;
    };
    const auto end_at = [&](int64_t rung) {
      return End{rung, static_cast<double>((this->*excess)(trials_.live(at(knobs, ladder, rung))))};
    };
    End fails = end_at(ladder.lowest);
    if (fails.excess <= 0) return at(knobs, ladder, ladder.lowest);
    // One micro-batch or wave more or less seldom moves the answer, so the last one is tried first.
    int64_t& last_answer = last_answers_[{knobs.offload, knobs.parked > 0, knobs.waves > 1}].*ladder.knob;
    End works = fails;
    for (const int64_t rung : {last_answer, last_answer - 1, ladder.highest}) {
      const int64_t end = works.excess <= 0 ? works.rung : ladder.highest + 1;
      if (rung <= fails.rung || rung >= end) continue;
      const End tried = end_at(rung);
      (tried.excess > 0 ? fails : works) = tried;
    }
    if (works.excess > 0) return std::nullopt;
    for (const End* moved = nullptr; works.rung - fails.rung > 1;) {
      const double share = fails.excess / (fails.excess - works.excess);
      const auto guess = static_cast<int64_t>(std::ceil(share * static_cast<double>(works.rung - fails.rung)));
      const End middle = end_at(std::min(fails.rung + guess, works.rung - 1));
      End& moving = middle.excess > 0 ? fails : works;
      if (std::exchange(moved, &moving) == &moving) (middle.excess > 0 ? works : fails).excess /= 2;
      moving = middle;
    }
    last_answer = works.rung;
    return at(knobs, ladder, works.rung);
  }

  // Packing can miss where the live bytes just fit. This goes up from `start`, in growing strides, until `settles`.
  template <class Settles>
  static bool walk_up(const Knobs& start, const Ladder& ladder, const Settles& settles) {
    for (int64_t rung = start.*ladder.knob, stride = 1;; rung = std::min(ladder.highest, rung + stride), stride *= 2) {
      if (settles(at(start, ladder, rung))) return true;
      if (rung >= ladder.highest) return false;
    }
  }

  // Offers the lowest rung that fits.
  bool climb(Knobs knobs, const Ladder& ladder) {
    const std::optional<Knobs> start = lowest(knobs, ladder, &Search::device_excess);
    if (!start || trials_.live(*start).host > limits_.host) return false;
    return walk_up(*start, ladder, [&](const Knobs& offered) { return !is_faster(offered) || take(offered); });
  }

  // Lowers one knob of the best. A climb's strides can pass over rungs that fit, so it then goes back by single ones.
  void descend(const Ladder& ladder) {
    climb(best_.value(), ladder);
    for (int64_t rung = best_.value().*ladder.knob - 1; rung >= ladder.lowest; --rung) {
      const Knobs lower = at(best_.value(), ladder, rung);
      if (!fits(trials_.live(lower))) return;
      if (is_faster(lower) && !take(lower)) return;  // two rungs can tie, as the last stage recomputes nothing
    }
  }

  // Makes it the best, if it fits.
  bool take(const Knobs& knobs) {
    if (!fits(trials_.live(knobs)) || !fits(trials_.packed(knobs))) return false;
    best_ = knobs;
    return true;
  }

  const Request& request_;
  const Fixed& fixed_;
  Limits limits_;
  Trials& trials_;
  std::optional<Knobs> best_;
  std::map<std::tuple<Offload, bool, bool>, Knobs> last_answers_;
};

}  // namespace

PolicyFinder::PolicyFinder(Request request) : request_(std::move(request)) {}
PolicyFinder::~PolicyFinder() = default;

std::vector<Trials*> PolicyFinder::trials_of_each_shard(const Fixed& fixed) {
  std::vector<Trials*> all;
  for (const Shard shard : {Shard::none, Shard::optimizer, Shard::all}) {
    const bool is_allowed = request_.rank.has_collectives ? fixed.shard.value_or(shard) == shard : shard == Shard::none;
    if (!is_allowed) continue;
    std::unique_ptr<Trials>& trials = trials_[{fixed.prefetch, shard}];
    if (!trials) trials = std::make_unique<Trials>(request_, fixed.prefetch, shard);
    all.push_back(trials.get());
  }
  return all;
}

std::optional<Choice> PolicyFinder::fastest_that_fits(const Fixed& fixed, const Limits& limits) {
  std::optional<Choice> best;
  for (Trials* trials : trials_of_each_shard(fixed)) {
    const std::optional<Knobs> knobs = Search(request_, fixed, limits, *trials).fastest();
    if (!knobs || (best && best->estimate.seconds <= trials->estimate(*knobs).seconds)) continue;
    best = Choice{.policy = trials->policy(*knobs), .estimate = trials->estimate(*knobs)};
  }
  if (best) best->plan = make_plan(request_, best->policy);
  return best;
}

std::optional<Policy> PolicyFinder::any_that_fits(const Fixed& fixed, const Limits& limits) {
  for (Trials* trials : trials_of_each_shard(fixed)) {
    Search search(request_, fixed, limits, *trials);
    if (search.any_fits()) return trials->policy(search.best().value());
  }
  return std::nullopt;
}

std::optional<int64_t> PolicyFinder::least_limit(const Fixed& fixed, Limits limits, int64_t Limits::*limit) {
  const std::vector<Trials*> all = trials_of_each_shard(fixed);
  const auto fits_in = [&](int64_t bytes) {
    limits.*limit = bytes;
    return std::any_of(all.rbegin(), all.rend(),
                       [&](Trials* trials) { return Search(request_, fixed, limits, *trials).any_fits(); });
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
