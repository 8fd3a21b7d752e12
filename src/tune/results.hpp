// The result of each variant's trial, and the ranking that follows from the results. Pure functions.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/operand.hpp"

namespace snug {

// A large output in a few numbers, so that the outputs of two processes can be compared: for each block of elements,
// their sum under random signs, and their norm. The difference of two such sums is about the norm of the difference.
struct Digest {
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
  std::vector<Digest> digests;  // of its outputs at each real shape; empty where it did not run
  bool is_repeated = false;     // it crashed or hung in the run before too

  bool crashed_or_hung() const { return outcome == Outcome::crashed || outcome == Outcome::hung; }
  // A busy or faulty card can make a correct kernel crash or hang, so a single time proves nothing.
  bool is_in_doubt() const { return crashed_or_hung() && !is_repeated; }
  bool has_failed() const { return outcome == Outcome::wrong || crashed_or_hung(); }
};

std::string_view name_of(TrialResult::Outcome outcome);

// Marks as wrong the variants whose outputs differ from the majority's. A tie trusts the library most, and sm90 least.
void require_agreement(std::span<TrialResult> results);

// If `variant` has a time, lists it last, so that it must be clearly faster than the first to be chosen.
void list_last_if_timed(KernelVariant variant, std::span<TrialResult> results);

// Moves the names that `earlier` has to the front, in its order.
void order_as(std::span<const std::string> earlier, std::vector<std::string>& names);

// The names of the variants that may run, the best first; none if all have failed. Those that passed keep the order of
// `results` unless one is clearly faster. `earlier`, the ranking of a resumed run, overrides both order and times, and
// its first variant may run even if it could not be tried today. With `prefers_library`, snug's own kernel leads only
// if it is clearly faster than the library, or the library has failed.
std::vector<std::string> rank_variants(std::span<const TrialResult> results, std::span<const std::string> earlier = {},
                                       bool prefers_library = false);

}  // namespace snug
