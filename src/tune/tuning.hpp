// Autotuning: each kernel is checked on the card before it trains, and the fastest variant that passes runs.
#pragma once

#include "runtime/device.hpp"
#include "tune/cases.hpp"
#include "tune/results.hpp"

namespace snug {

// The results of one tuning case.
struct TunedCase {
  std::string key, op, shape;
  std::vector<TrialResult> results;  // in the order of its variants
  bool prefers_library = false;      // as in TuningCase
};

enum class CacheUse : uint8_t { cached, fresh };

// `card` is the first that this process sees. A case is not cached if no variant passed or a trial could not run. A
// case in which a variant crashed or hung for the first time is tried again by the next run.
std::vector<TunedCase> run_tuning_cases(const std::vector<TuningCase>& cases, const DeviceInfo& card, double timeout_s,
                                        CacheUse wanted);

// Ranks each case's variants, and warns of every one that failed. An op with no variant left fails the run.
KernelChoices choose_variants(const std::vector<TunedCase>& tuned_cases, const DeviceInfo& card,
                              const KernelChoices& earlier = {});

// Without trials: the variants that the config allows, in their default order, but with those in `earlier` first.
KernelChoices choose_unchecked(const Plan& plan, const Target& target, const KernelChoices& earlier);

}  // namespace snug
