#include "tune/results.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "ops/op.hpp"

namespace snug {
namespace {

// Two roundings to bf16 differ by about 3e-3.
constexpr double kDigestTolerance = 0.05;
// A smaller gain may be noise, and would make the choice a matter of luck.
constexpr double kClearlyFaster = 0.97;

bool agree(const Digest& a, const Digest& b) {
  if (a.sums.size() != b.sums.size()) return false;
  for (size_t i = 0; i < a.sums.size(); ++i) {
    if (std::abs(a.sums[i] - b.sums[i]) > kDigestTolerance * std::max(a.norms[i], b.norms[i])) return false;
  }
  return true;
}

int trust_in(KernelVariant variant) {
  return variant.family == KernelVariant::Family::library ? 2 : variant.family == KernelVariant::Family::sm80 ? 1 : 0;
}

// A majority vote among the variants that ran at this shape.
void require_agreement_at(size_t shape, std::span<TrialResult> results) {
  std::vector<TrialResult*> voters;
  for (TrialResult& result : results) {
    const bool has_run = shape < result.digests.size() && !result.digests[shape].sums.empty();
    if (result.outcome == TrialResult::Outcome::passed && has_run) voters.push_back(&result);
  }
  if (voters.empty()) return;
  const auto support = [&](const TrialResult* one) {
    const auto agrees = [&](const TrialResult* other) { return agree(one->digests[shape], other->digests[shape]); };
    return std::pair(std::count_if(voters.begin(), voters.end(), agrees), trust_in(one->variant));
  };
  const TrialResult& believed =
      **std::max_element(voters.begin(), voters.end(),
                         [&](const TrialResult* a, const TrialResult* b) { return support(a) < support(b); });
  for (TrialResult* voter : voters) {
    if (agree(voter->digests[shape], believed.digests[shape])) continue;
    voter->outcome = TrialResult::Outcome::wrong;
    voter->why = "at a real shape its results are not those of " + name_of(believed.variant);
  }
}

std::vector<const TrialResult*> with_outcome(std::span<const TrialResult> results, TrialResult::Outcome outcome) {
  std::vector<const TrialResult*> found;
  for (const TrialResult& result : results) {
    if (result.outcome == outcome) found.push_back(&result);
  }
  return found;
}

// Moves the fastest to the front, then the fastest of the rest, and so on.
void order_by_time(std::span<const TrialResult*> order) {
  const auto seconds = [](const TrialResult* result) { return result->seconds.value_or(INFINITY); };
  for (auto place = order.begin(); place != order.end(); ++place) {
    const auto fastest = std::min_element(
        place, order.end(), [&](const TrialResult* a, const TrialResult* b) { return seconds(a) < seconds(b); });
    if (seconds(*fastest) < kClearlyFaster * seconds(*place)) std::rotate(place, fastest, fastest + 1);
  }
}

// Moves a family's variants to the front, and returns them.
std::span<const TrialResult*> put_first(KernelVariant::Family family, std::vector<const TrialResult*>& order) {
  const auto is_member = [&](const TrialResult* result) { return result->variant.family == family; };
  return {order.begin(), std::stable_partition(order.begin(), order.end(), is_member)};
}

// Orders the variants that passed. The library leads unless it has failed or lost a timing, even if it was not tried.
void order_behind_library(std::span<const TrialResult> results, std::vector<const TrialResult*>& order) {
  constexpr auto kLibrary = KernelVariant::Family::library;
  const std::span<const TrialResult*> library = put_first(kLibrary, order);
  order_by_time(library);
  if (!library.empty()) {
    if (library.front()->seconds) order_by_time(order);
    return;
  }
  order_by_time(order);
  const auto has_failed = [](const TrialResult& one) { return one.variant.family == kLibrary && one.has_failed(); };
  if (std::any_of(results.begin(), results.end(), has_failed)) return;
  std::vector<const TrialResult*> untried = with_outcome(results, TrialResult::Outcome::untried);
  const std::span<const TrialResult*> unchecked = put_first(kLibrary, untried);
  order.insert(order.begin(), unchecked.begin(), unchecked.end());
}

}  // namespace

std::string_view name_of(TrialResult::Outcome outcome) {
  constexpr std::array kNames = {"passed", "wrong", "crashed", "hung", "skipped", "untried"};
  return kNames.at(static_cast<size_t>(outcome));
}

void require_agreement(std::span<TrialResult> results) {
  size_t shapes = 0;
  for (const TrialResult& result : results) shapes = std::max(shapes, result.digests.size());
  for (size_t shape = 0; shape < shapes; ++shape) require_agreement_at(shape, results);
}

void list_last_if_timed(KernelVariant variant, std::span<TrialResult> results) {
  std::stable_partition(results.begin(), results.end(),
                        [&](const TrialResult& result) { return result.variant != variant || !result.seconds; });
}

void order_as(std::span<const std::string> earlier, std::vector<std::string>& names) {
  std::stable_sort(names.begin(), names.end(), [&](const std::string& a, const std::string& b) {
    return std::find(earlier.begin(), earlier.end(), a) < std::find(earlier.begin(), earlier.end(), b);
  });
}

std::vector<std::string> rank_variants(std::span<const TrialResult> results, std::span<const std::string> earlier,
                                       bool prefers_library) {
  std::vector<const TrialResult*> order = with_outcome(results, TrialResult::Outcome::passed);
  if (order.empty()) {
    // Without a check, the kernel that every card runs is the safest of snug's own.
    order = with_outcome(results, TrialResult::Outcome::untried);
    put_first(KernelVariant::Family::sm80, order);
    if (order.empty() && std::none_of(results.begin(), results.end(), std::mem_fn(&TrialResult::has_failed)))
      order = with_outcome(results, TrialResult::Outcome::skipped);
    if (prefers_library) put_first(KernelVariant::Family::library, order);
  } else {
    prefers_library ? order_behind_library(results, order) : order_by_time(order);
    for (const TrialResult& result : results) {
      const bool is_resumed = !earlier.empty() && name_of(result.variant) == earlier.front();
      if (is_resumed && !result.has_failed() && std::find(order.begin(), order.end(), &result) == order.end())
        order.push_back(&result);
    }
  }

  std::vector<std::string> names;
  names.reserve(order.size());
  for (const TrialResult* result : order) names.push_back(name_of(result->variant));
  order_as(earlier, names);
  return names;
}

}  // namespace snug
