// Kernels earn their place on the card: each is checked before it trains, and the fastest variant runs.
#pragma once

#include "runtime/device.hpp"
#include "tune/cases.hpp"
#include "tune/results.hpp"

namespace snug {

// How a contest came out.
struct TunedCase {
  std::string key, op, shape;
  std::vector<TrialResult> results;  // in the order of its variants
};

enum class CacheUse : uint8_t { cached, fresh };

// `card` is the first that this process sees. Nothing is kept of a contest that had no winner or could not be
// finished, and one with a verdict in doubt is held again.
std::vector<TunedCase> run_tuning_cases(const std::vector<TuningCase>& cases, const DeviceInfo& card, double timeout_s,
                                        CacheUse wanted);

// Warns of every variant that is passed over. An op that has none left fails the run.
KernelChoices choose_variants(const std::vector<TunedCase>& tuned_cases, const DeviceInfo& card,
                              const KernelChoices& earlier = {});

// Without trials: the first variants that the config allows, behind those of `earlier` that it allows too.
KernelChoices choose_unchecked(const Plan& plan, const Target& target, const KernelChoices& earlier);

}  // namespace snug
