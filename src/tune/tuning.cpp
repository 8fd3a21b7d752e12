#include "tune/tuning.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "runtime/cuda_device.hpp"
#include "tune/result_cache.hpp"
#include "tune/worker.hpp"

namespace snug {
namespace {

void add_trials(const TuningCase& tuning_case, std::vector<Trial>& trials) {
  for (const KernelVariant variant : tuning_case.variants) {
    const bool is_algorithm = variant.family == KernelVariant::Family::library && variant.tiling > 0;
    trials.push_back(
        {variant, is_algorithm && variant.tiling != cuda_unsplit_algorithm(), tuning_case.reduced, tuning_case.real});
  }
}

// Whether the results may be cached. If every variant failed, the cause may be a passing fault of the machine.
bool is_cacheable(const std::vector<TrialResult>& results) {
  const auto is_untried = [](const TrialResult& result) { return result.outcome == TrialResult::Outcome::untried; };
  return std::none_of(results.begin(), results.end(), is_untried) && !rank_variants(results).empty();
}

bool is_conclusive(const std::vector<TrialResult>& results) {
  return std::none_of(results.begin(), results.end(), std::mem_fn(&TrialResult::is_in_doubt));
}

void mark_repeats(std::vector<TrialResult>& results, const std::vector<TrialResult>& before) {
  for (size_t index = 0; index < std::min(results.size(), before.size()); ++index)
    results[index].is_repeated = results[index].crashed_or_hung() && before[index].crashed_or_hung();
}

std::vector<TunedCase> in_order_of_preference(std::vector<TunedCase> tuned_cases,
                                              const std::vector<TuningCase>& cases) {
  for (size_t index = 0; index < cases.size(); ++index) {
    TunedCase& tuned = tuned_cases[index];
    tuned.prefers_library = cases[index].prefers_library;
    // kernels.vocab = "fused" lists the kernels that skip rows first. Where there are times, they must still win.
    if (tuned.op == op::VocabStatistics<>::kInfo.name || tuned.op == op::VocabGradients<>::kInfo.name)
      list_last_if_timed(kSkipsRows, tuned.results);
  }
  return tuned_cases;
}

void warn_of_change(std::string_view op, std::string_view before, std::string_view now, std::string_view remedy = "") {
  log::warn(
      "the checkpoint ran {} on {} and this runs it on {}, so the results will differ from an unbroken run's by "
      "rounding{}",
      op, before, now, remedy);
}

std::string describe_failure(const TunedCase& tuned, const TrialResult& result) {
  return fmt::format("the {} kernel of {}{} {}{}: {}", name_of(result.variant), tuned.op,
                     tuned.shape.empty() ? "" : " (" + tuned.shape + ")",
                     result.outcome == TrialResult::Outcome::wrong ? "is " : "", name_of(result.outcome), result.why);
}

}  // namespace

std::vector<TunedCase> run_tuning_cases(const std::vector<TuningCase>& cases, const DeviceInfo& card, double timeout_s,
                                        CacheUse wanted) {
  ResultCache cache(card);
  std::vector<TunedCase> tuned_cases;
  std::vector<Trial> trials;
  for (const TuningCase& tuning_case : cases) {
    const auto cached = cache.find(tuning_case);
    const bool is_cached = wanted == CacheUse::cached && cached && is_conclusive(*cached);
    tuned_cases.push_back(
        {tuning_case.key, tuning_case.op, tuning_case.shape, is_cached ? *cached : std::vector<TrialResult>()});
    if (!is_cached) add_trials(tuning_case, trials);
  }
  if (trials.empty()) return in_order_of_preference(std::move(tuned_cases), cases);

  log::info("checking and timing the kernels on {}, once for these shapes", card.name);
  const std::optional<std::vector<TrialResult>> results = run_in_workers(trials, timeout_s);
  size_t next = 0;
  for (size_t index = 0; index < cases.size(); ++index) {
    std::vector<TrialResult>& own = tuned_cases[index].results;
    if (!own.empty()) continue;
    for (const KernelVariant variant : cases[index].variants) {
      own.push_back(results ? results->at(next++)
                            : TrialResult{variant, TrialResult::Outcome::skipped, "this device gives no results"});
    }
    require_agreement(own);
    if (const auto before = cache.find(cases[index])) mark_repeats(own, *before);
    is_cacheable(own) ? cache.put(cases[index], own) : cache.forget(cases[index]);
  }
  if (results) cache.save();
  return in_order_of_preference(std::move(tuned_cases), cases);
}

KernelChoices choose_variants(const std::vector<TunedCase>& tuned_cases, const DeviceInfo& card,
                              const KernelChoices& earlier) {
  KernelChoices choices;
  std::set<std::string> obstacles;
  for (const TunedCase& tuned : tuned_cases) {
    const auto before = earlier.contains(tuned.key) ? earlier.at(tuned.key) : std::vector<std::string>();
    const std::vector<std::string> ranking = rank_variants(tuned.results, before, tuned.prefers_library);
    std::vector<std::string> failures;
    for (const TrialResult& result : tuned.results) {
      if (result.has_failed()) failures.push_back(describe_failure(tuned, result));
      if (result.outcome == TrialResult::Outcome::untried) obstacles.insert(result.why);
    }
    if (ranking.empty()) {
      run_failed(
          "no kernel for {} works on {}:\n  {}\n  If the card was busy, run it again. If not, this is a bug in snug or "
          "a fault of the card; please report it, with what `snug doctor` prints. kernels.tune = false runs without "
          "this check.",
          tuned.op, card.name, fmt::join(failures, "\n  "));
    }
    for (const TrialResult& result : tuned.results) {
      if (!result.has_failed()) continue;
      log::warn("{}. On {} it is passed over for {}. {}", describe_failure(tuned, result), card.name, ranking.front(),
                result.is_in_doubt() ? "The card may have been busy, so the next run tries it again."
                                     : "Please report this; `snug doctor CONFIG` tries it again.");
    }
    if (!before.empty() && before.front() != ranking.front()) warn_of_change(tuned.op, before.front(), ranking.front());
    if (!tuned.shape.empty()) choices[tuned.key] = ranking;
  }
  for (const std::string& obstacle : obstacles)
    log::warn("not all kernels were checked, so the most common ones stand in: {}.", obstacle);
  return choices;
}

KernelChoices choose_unchecked(const Plan& plan, const Target& target, const KernelChoices& earlier) {
  KernelChoices choices;
  for (const Instruction& instruction : plan.instructions) {
    if (describe_shape(instruction.op).empty()) continue;
    std::vector<std::string>& names = choices[choice_key(instruction.op)];
    for (const KernelVariant variant : candidates_for(instruction.op, target)) {
      if (std::find(names.begin(), names.end(), name_of(variant)) == names.end()) names.push_back(name_of(variant));
    }
  }
  for (auto& [key, names] : choices) {
    const auto before = earlier.find(key);
    if (before == earlier.end() || before->second.empty()) continue;
    order_as(before->second, names);
    if (names.front() != before->second.front()) {
      warn_of_change(key, before->second.front(), names.front(),
                     ". To keep the bits, resume with the checkpoint's [kernels] settings");
    }
  }
  return choices;
}

}  // namespace snug
