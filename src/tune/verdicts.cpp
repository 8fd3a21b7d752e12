#include "tune/verdicts.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "graph/variants.hpp"

namespace snug {
namespace {

// Two roundings to bf16 differ by about 3e-3.
constexpr double kSketchTolerance = 0.05;
// A smaller gain may be noise, and would make the choice a matter of luck.
constexpr double kClearlyFaster = 0.97;

bool agree(const Sketch& a, const Sketch& b) {
  if (a.sums.size() != b.sums.size()) return false;
  for (size_t i = 0; i < a.sums.size(); ++i) {
    if (std::abs(a.sums[i] - b.sums[i]) > kSketchTolerance * std::max(a.norms[i], b.norms[i])) return false;
  }
  return true;
}

int trust_in(KernelVariant variant) {
  return variant.family == KernelVariant::Family::library ? 2 : variant.family == KernelVariant::Family::sm80 ? 1 : 0;
}

// A vote among those that ran at this shape.
void require_agreement_at(size_t shape, std::span<Verdict> verdicts) {
  std::vector<Verdict*> voters;
  for (Verdict& verdict : verdicts) {
    const bool has_run = shape < verdict.sketches.size() && !verdict.sketches[shape].sums.empty();
    if (verdict.outcome == Verdict::Outcome::passed && has_run) voters.push_back(&verdict);
  }
  if (voters.empty()) return;
  const auto support = [&](const Verdict* one) {
    const auto agrees = [&](const Verdict* other) { return agree(one->sketches[shape], other->sketches[shape]); };
    return std::pair(std::count_if(voters.begin(), voters.end(), agrees), trust_in(one->variant));
  };
  const Verdict& believed = **std::max_element(
      voters.begin(), voters.end(), [&](const Verdict* a, const Verdict* b) { return support(a) < support(b); });
  for (Verdict* voter : voters) {
    if (agree(voter->sketches[shape], believed.sketches[shape])) continue;
    voter->outcome = Verdict::Outcome::wrong;
    voter->why = "at a real shape its results are not those of " + name_of(believed.variant);
  }
}

std::vector<const Verdict*> with_outcome(std::span<const Verdict> verdicts, Verdict::Outcome outcome) {
  std::vector<const Verdict*> found;
  for (const Verdict& verdict : verdicts) {
    if (verdict.outcome == outcome) found.push_back(&verdict);
  }
  return found;
}

// Moves the fastest to the front, then the fastest of the rest, and so on.
void order_by_time(std::vector<const Verdict*>& order) {
  const auto seconds = [](const Verdict* verdict) { return verdict->seconds.value_or(INFINITY); };
  for (auto place = order.begin(); place != order.end(); ++place) {
    const auto fastest = std::min_element(place, order.end(),
                                          [&](const Verdict* a, const Verdict* b) { return seconds(a) < seconds(b); });
    if (seconds(*fastest) < kClearlyFaster * seconds(*place)) std::rotate(place, fastest, fastest + 1);
  }
}

}  // namespace

std::string_view name_of(Verdict::Outcome outcome) {
  constexpr std::array kNames = {"passed", "wrong", "crashed", "hung", "skipped", "untried"};
  return kNames.at(static_cast<size_t>(outcome));
}

void require_agreement(std::span<Verdict> verdicts) {
  size_t shapes = 0;
  for (const Verdict& verdict : verdicts) shapes = std::max(shapes, verdict.sketches.size());
  for (size_t shape = 0; shape < shapes; ++shape) require_agreement_at(shape, verdicts);
}

void order_as(std::span<const std::string> earlier, std::vector<std::string>& names) {
  std::stable_sort(names.begin(), names.end(), [&](const std::string& a, const std::string& b) {
    return std::find(earlier.begin(), earlier.end(), a) < std::find(earlier.begin(), earlier.end(), b);
  });
}

std::vector<std::string> rank_variants(std::span<const Verdict> verdicts, std::span<const std::string> earlier) {
  std::vector<const Verdict*> order = with_outcome(verdicts, Verdict::Outcome::passed);
  order_by_time(order);
  if (order.empty()) {
    // Without a check, the kernel that every card runs is the safest.
    order = with_outcome(verdicts, Verdict::Outcome::untried);
    std::stable_partition(order.begin(), order.end(),
                          [](const Verdict* one) { return one->variant.family == KernelVariant::Family::sm80; });
  } else if (!earlier.empty()) {
    for (const Verdict& verdict : verdicts) {
      const bool has_run = verdict.outcome == Verdict::Outcome::passed || verdict.has_failed();
      if (!has_run && name_of(verdict.variant) == earlier.front()) order.push_back(&verdict);
    }
  }
  if (order.empty() && std::none_of(verdicts.begin(), verdicts.end(), std::mem_fn(&Verdict::has_failed)))
    order = with_outcome(verdicts, Verdict::Outcome::skipped);

  std::vector<std::string> names;
  names.reserve(order.size());
  for (const Verdict* verdict : order) names.push_back(name_of(verdict->variant));
  order_as(earlier, names);
  return names;
}

}  // namespace snug
