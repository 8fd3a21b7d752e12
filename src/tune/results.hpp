// What became of each variant, and what follows from that. Pure functions.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/operand.hpp"

namespace snug {

// Large results in a few numbers, so that those of two processes can be compared: for each block of elements, their
// sum under random signs, and their norm. The difference of two such sums is about the norm of the difference.
struct Sketch {
  std::vector<double> sums, norms;
};

struct TrialResult {
  enum class Outcome : uint8_t {
    passed,
    wrong,
    crashed,
    hung,
    skipped,  // there was nothing to learn: the device gives no times, or no results
    untried   // something else went wrong
  };
  KernelVariant variant;
  Outcome outcome;
  std::string why;
  std::optional<double> seconds;
  std::vector<Sketch> sketches;  // of its results at each real shape; an empty one where it did not run
  bool is_repeated = false;      // it crashed or hung in the run before too

  bool has_broken_down() const { return outcome == Outcome::crashed || outcome == Outcome::hung; }
  // A busy or troubled card can break a sound kernel down, so once proves nothing.
  bool is_in_doubt() const { return has_broken_down() && !is_repeated; }
  bool has_failed() const { return outcome == Outcome::wrong || has_broken_down(); }
};

std::string_view name_of(TrialResult::Outcome outcome);

// Fails those whose results are not the majority's. In a tie the library is believed first, and sm90 last.
void require_agreement(std::span<TrialResult> results);

// Moves the names that `earlier` has to the front, in its order.
void order_as(std::span<const std::string> earlier, std::vector<std::string>& names);

// The names of the variants that may run, the best first; none if all have failed. Of those that passed, the order of
// the verdicts holds unless one is clearly faster. `earlier`, the ranking of a run that is resumed, goes before both,
// and its first may run though it could not be tried today.
std::vector<std::string> rank_variants(std::span<const TrialResult> results, std::span<const std::string> earlier = {});

}  // namespace snug
