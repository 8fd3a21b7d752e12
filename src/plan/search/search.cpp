#include "plan/search/search.hpp"

#include <cmath>
#include <map>
#include <utility>

#include "plan/planner.hpp"
#include "plan/search/ranges.hpp"

namespace snug {
namespace {

// The least value above `fails` that passes, given that `works` does.
template <class Passes>
int64_t least_above(int64_t fails, int64_t works, const Passes& passes) {
  while (works - fails > 1) {
    const int64_t middle = fails + (works - fails) / 2;
    (passes(middle) ? works : fails) = middle;
  }
  return works;
}

// The best policy of a range is its lowest that fits. This finds the fastest of those, by branch and bound: each range
// waits in a queue under the least time that its best policy can have, and the range at the front is narrowed, by
// costlier and costlier means, until one is at the front with a policy that fits when it is packed. Where the
// host is too small for a policy, its range moves more to the disk, up to `most_on_disk`.
class Search {
 public:
  Search(const Limits& limits, Candidates& candidates, int64_t most_on_disk, const std::vector<KnobRange>& ranges = {})
      : limits_(limits), candidates_(candidates), most_on_disk_(most_on_disk) {
    for (const KnobRange& range : ranges) add(range);
  }

  void add(const KnobRange& range) {
    Entry entry{range, range.highest + 1};
    if (!make_room_on_host(entry.range)) return;
    entry.range.lowest = lowest_by_bounds(entry);
    enqueue(0, entry);
  }

  bool is_empty() const { return queue_.empty(); }

  // Nothing if no policy of the ranges so far fits and takes less than that.
  std::optional<Knobs> fastest_below(double seconds) {
    while (!queue_.empty() && queue_.begin()->first < seconds) {
      auto [least, entry] = *queue_.begin();
      queue_.erase(queue_.begin());
      if (entry.range.lowest < entry.fitting) {
        const double scheduled = schedule_one(entry);
        enqueue(std::max(least, scheduled), entry);
        continue;
      }
      const Knobs knobs = entry.range.at(entry.fitting);
      const Bytes packed = candidates_.packed(knobs);
      if (fits(packed)) return knobs;
      if (!retry_with_more_on_disk(entry, packed)) skip_unpackable(entry);
      enqueue(least, entry);
    }
    return std::nullopt;
  }

 private:
  struct Entry {
    KnobRange range;           // whose lowest value rises as values are ruled out
    int64_t fitting;           // the lowest value whose live bytes are known to fit the device, or one past the range
    int64_t missed_bytes = 0;  // by the bound, at the value that was scheduled last
    int scheduled = 0, packed = 0;
  };

  bool fits_host(const Bytes& bytes) const { return bytes.host <= std::min(limits_.host, limits_.together); }
  bool fits(const Bytes& bytes) const {
    return bytes.device <= limits_.device && fits_host(bytes) && bytes.device + bytes.host <= limits_.together &&
           bytes.disk <= limits_.disk;
  }
  bool is_all_on_disk(const KnobRange& range) const { return range.knobs.on_disk >= most_on_disk_; }
  // Offloading to the host is no way to meet a limit on both together.
  bool is_enough(const KnobRange& range, const Bytes& bytes) const {
    const bool adds_to_host = range.knob != &Knobs::recomputed && (most_on_disk_ == 0 || !is_all_on_disk(range));
    const int64_t on_host = adds_to_host ? 0 : bytes.host;
    return bytes.device <= limits_.device && bytes.device + on_host <= limits_.together;
  }

  // Moves as little to the disk as seems enough for the range's lowest policy. Returns whether that policy may fit now.
  bool make_room_on_host(KnobRange& range, int64_t missed_bytes = 0) {
    const auto bytes_with = [&](int64_t on_disk) {
      Knobs knobs = range.at(range.lowest);
      knobs.on_disk = on_disk;
      return candidates_.least_bytes(knobs);
    };
    const auto seems_enough = [&](int64_t on_disk) {
      return fits_host({.host = bytes_with(on_disk).host + missed_bytes});
    };
    int64_t& on_disk = range.knobs.on_disk;
    if (!is_all_on_disk(range) && !seems_enough(on_disk))
      on_disk = seems_enough(most_on_disk_) ? least_above(on_disk, most_on_disk_, seems_enough) : most_on_disk_;
    const Bytes bytes = bytes_with(on_disk);
    return fits_host(bytes) && bytes.disk <= limits_.disk;
  }

  // For a lowest policy that takes `bytes`, which may be more than its bounds said. Returns whether anything moved.
  bool retry_with_more_on_disk(Entry& entry, const Bytes& bytes) {
    KnobRange& range = entry.range;
    if (fits_host(bytes) || is_all_on_disk(range)) return false;
    make_room_on_host(range, bytes.host - candidates_.least_bytes(range.at(range.lowest)).host);
    entry.fitting = range.highest + 1;
    entry.scheduled = 0;
    return true;
  }

  // Unless nothing of its range can fit. `seconds` is a lower bound that is known already.
  void enqueue(double seconds, Entry entry) {
    KnobRange& range = entry.range;
    if (range.lowest > range.highest) return;
    if (range.lowest == entry.fitting) {
      const Needs& needs = candidates_.scheduled(range.at(range.lowest));
      if (fits(needs.bytes)) queue_.emplace(needs.seconds, entry);
      if (!retry_with_more_on_disk(entry, needs.bytes)) return;
      seconds = needs.seconds;
    }
    if (make_room_on_host(range))
      queue_.emplace(std::max(seconds, candidates_.least_seconds(range.at(range.lowest))), entry);
  }

  // The lowest value that seems to be enough, up to the one that is known to be.
  int64_t lowest_by_bounds(const Entry& entry) {
    const auto seems_enough = [&](int64_t value) {
      const Bytes bytes = candidates_.least_bytes(entry.range.at(value));
      return is_enough(entry.range, {bytes.device + entry.missed_bytes, bytes.host});
    };
    if (seems_enough(entry.range.lowest)) return entry.range.lowest;
    if (!seems_enough(entry.fitting - 1)) return entry.fitting;
    return least_above(entry.range.lowest, entry.fitting - 1, seems_enough);
  }

  // Schedules the value that is likeliest to be the lowest that fits. Returns a lower bound on the range's time.
  double schedule_one(Entry& entry) {
    constexpr int kGuesses = 4;  // then the bounds are no guide, and it bisects
    KnobRange& range = entry.range;
    const int64_t value = ++entry.scheduled <= kGuesses ? std::min(lowest_by_bounds(entry), entry.fitting - 1)
                                                        : range.lowest + (entry.fitting - range.lowest) / 2;
    const Needs& needs = candidates_.scheduled(range.at(value));
    entry.missed_bytes = needs.bytes.device - candidates_.least_bytes(range.at(value)).device;
    if (is_enough(range, needs.bytes)) {
      entry.fitting = value;
      return 0;
    }
    range.lowest = fits_host(needs.bytes) || !is_all_on_disk(range) ? value + 1 : range.highest + 1;
    return needs.seconds;
  }

  // Packing can miss where the live bytes just fit. It is slow, so after a few misses the strides grow.
  static void skip_unpackable(Entry& entry) {
    constexpr int kSingleSteps = 6;
    KnobRange& range = entry.range;
    const int64_t stride = int64_t{1} << std::max(0, ++entry.packed - kSingleSteps);
    range.lowest = range.lowest == range.highest ? range.highest + 1 : std::min(range.lowest + stride, range.highest);
    entry.fitting = range.highest + 1;
    entry.scheduled = 0;
  }

  Limits limits_;
  Candidates& candidates_;
  int64_t most_on_disk_;
  std::multimap<double, Entry> queue_;  // ties keep their order
};

std::optional<Knobs> any_in(const Ranges& ranges, const Limits& limits, Candidates& candidates) {
  return Search(limits, candidates, ranges.most_on_disk(), ranges.most_frugal()).fastest_below(INFINITY);
}

std::optional<Knobs> fastest_in(const Ranges& ranges, const Limits& limits, Candidates& candidates) {
  const std::optional<Knobs> frugal = any_in(ranges, limits, candidates);
  if (!frugal) return std::nullopt;
  const double frugal_seconds = candidates.scheduled(*frugal).seconds;

  // The ranges from a start join the search only when the queue has come to the least time that they can have.
  std::multimap<double, Knobs> starts;
  for (const Knobs& start : ranges.starts()) starts.emplace(candidates.least_compute_seconds(start), start);
  Search search(limits, candidates, ranges.most_on_disk());
  std::optional<Knobs> best;
  for (const auto& [seconds, start] : starts) {
    best = search.fastest_below(std::min(seconds, frugal_seconds));
    if (best || seconds >= frugal_seconds) break;
    for (const KnobRange& range : ranges.from(start)) search.add(range);
  }
  if (!best) best = search.fastest_below(frugal_seconds);
  return best.value_or(*frugal);
}

// Searches without the disk, and then with it.
template <class Find>
std::optional<Knobs> on_disk_if_need_be(const Find& find, const Request& request, const Fixed& fixed,
                                        const Limits& limits, Candidates& candidates) {
  std::optional<Knobs> knobs;
  if (fixed.offload != Offload::disk) knobs = find(Ranges(request, fixed, candidates, false), limits, candidates);
  if (!knobs && candidates.most_on_disk() > 0)
    knobs = find(Ranges(request, fixed, candidates, true), limits, candidates);
  return knobs;
}

}  // namespace

PolicyFinder::PolicyFinder(Request request)
    : request_(std::move(request)), candidates_(std::make_unique<Candidates>(request_)) {}
PolicyFinder::~PolicyFinder() = default;

std::optional<Choice> PolicyFinder::fastest_that_fits(const Fixed& fixed, const Limits& limits) {
  const std::optional<Knobs> knobs = on_disk_if_need_be(fastest_in, request_, fixed, limits, *candidates_);
  if (!knobs) return std::nullopt;
  const Policy policy = candidates_->policy(*knobs);
  return Choice{policy, make_plan(request_, policy), candidates_->scheduled(*knobs).seconds};
}

std::optional<Policy> PolicyFinder::any_that_fits(const Fixed& fixed, const Limits& limits) {
  const std::optional<Knobs> knobs = on_disk_if_need_be(any_in, request_, fixed, limits, *candidates_);
  return knobs ? std::optional(candidates_->policy(*knobs)) : std::nullopt;
}

std::optional<int64_t> PolicyFinder::least_limit(const Fixed& fixed, Limits limits, int64_t Limits::*limit) {
  constexpr int64_t kAmple = int64_t{1} << 50;
  const Ranges all(request_, fixed, *candidates_, true);
  const std::vector<KnobRange> ranges = all.most_frugal();
  const auto search_in = [&](int64_t bytes) {
    limits.*limit = bytes;
    return Search(limits, *candidates_, all.most_on_disk(), ranges);
  };
  // The bounds alone rule out most values, at next to no cost. The answer is a little above the first that they allow.
  int64_t fails = least_above(0, kAmple, [&](int64_t bytes) { return !search_in(bytes).is_empty(); }) - 1;
  const auto fits_in = [&](int64_t bytes) { return search_in(bytes).fastest_below(INFINITY).has_value(); };
  for (int64_t stride = fails / 128 + 1; fails < kAmple; fails += stride, stride *= 4) {
    if (fits_in(fails + stride)) return least_above(fails, fails + stride, fits_in);
  }
  return std::nullopt;
}

}  // namespace snug
