#include "tune/tuning.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "graph/variants.hpp"
#include "runtime/cuda_device.hpp"
#include "tune/verdict_cache.hpp"
#include "tune/worker.hpp"

namespace snug {
namespace {

void add_attempts(const Contest& contest, std::vector<Attempt>& attempts) {
  for (const KernelVariant variant : contest.variants) {
    const bool is_algorithm = variant.family == KernelVariant::Family::library && variant.tiling > 0;
    attempts.push_back(
        {variant, is_algorithm && variant.tiling != cuda_unsplit_algorithm(), contest.reduced, contest.real});
  }
}

// A failure of all may be the machine's, and pass.
bool is_lasting(const std::vector<Verdict>& verdicts) {
  const auto is_untried = [](const Verdict& verdict) { return verdict.outcome == Verdict::Outcome::untried; };
  return std::none_of(verdicts.begin(), verdicts.end(), is_untried) && !rank_variants(verdicts).empty();
}

bool is_settled(const std::vector<Verdict>& verdicts) {
  return std::none_of(verdicts.begin(), verdicts.end(), std::mem_fn(&Verdict::is_in_doubt));
}

void mark_repeats(std::vector<Verdict>& verdicts, const std::vector<Verdict>& before) {
  for (size_t index = 0; index < std::min(verdicts.size(), before.size()); ++index)
    verdicts[index].is_repeated = verdicts[index].has_broken_down() && before[index].has_broken_down();
}

void warn_of_change(std::string_view op, std::string_view before, std::string_view now, std::string_view remedy = "") {
  log::warn(
      "the checkpoint ran {} on {} and this runs it on {}, so the results will differ from an unbroken run's by "
      "rounding{}",
      op, before, now, remedy);
}

std::string describe_failure(const Standing& standing, const Verdict& verdict) {
  return fmt::format("the {} kernel of {}{} {}{}: {}", name_of(verdict.variant), standing.op,
                     standing.shape.empty() ? "" : " (" + standing.shape + ")",
                     verdict.outcome == Verdict::Outcome::wrong ? "is " : "", name_of(verdict.outcome), verdict.why);
}

}  // namespace

std::vector<Standing> hold_contests(const std::vector<Contest>& contests, const DeviceInfo& card, double timeout_s,
                                    Verdicts wanted) {
  VerdictCache cache(card);
  std::vector<Standing> standings;
  std::vector<Attempt> attempts;
  for (const Contest& contest : contests) {
    const auto known = cache.find(contest);
    const bool stands = wanted == Verdicts::cached && known && is_settled(*known);
    standings.push_back({contest.key, contest.op, contest.shape, stands ? *known : std::vector<Verdict>()});
    if (!stands) add_attempts(contest, attempts);
  }
  if (attempts.empty()) return standings;

  log::info("checking and timing the kernels on {}, once for these shapes", card.name);
  const std::optional<std::vector<Verdict>> verdicts = attempt_in_workers(attempts, timeout_s);
  size_t next = 0;
  for (size_t index = 0; index < contests.size(); ++index) {
    std::vector<Verdict>& own = standings[index].verdicts;
    if (!own.empty()) continue;
    for (const KernelVariant variant : contests[index].variants) {
      own.push_back(verdicts ? verdicts->at(next++)
                             : Verdict{variant, Verdict::Outcome::skipped, "this device gives no results"});
    }
    require_agreement(own);
    if (const auto before = cache.find(contests[index])) mark_repeats(own, *before);
    is_lasting(own) ? cache.put(contests[index], own) : cache.forget(contests[index]);
  }
  if (verdicts) cache.save();
  return standings;
}

KernelChoices choose_variants(const std::vector<Standing>& standings, const DeviceInfo& card,
                              const KernelChoices& earlier) {
  KernelChoices choices;
  std::set<std::string> obstacles;
  for (const Standing& standing : standings) {
    const auto before = earlier.contains(standing.key) ? earlier.at(standing.key) : std::vector<std::string>();
    const std::vector<std::string> ranking = rank_variants(standing.verdicts, before);
    std::vector<std::string> failures;
    for (const Verdict& verdict : standing.verdicts) {
      if (verdict.has_failed()) failures.push_back(describe_failure(standing, verdict));
      if (verdict.outcome == Verdict::Outcome::untried) obstacles.insert(verdict.why);
    }
    if (ranking.empty()) {
      run_failed(
          "no kernel for {} works on {}:\n  {}\n  If the card was busy, run it again. If not, this is a bug in snug or "
          "a fault of the card; please report it, with what `snug doctor` prints. kernels.tune = false runs without "
          "this check.",
          standing.op, card.name, fmt::join(failures, "\n  "));
    }
    for (const Verdict& verdict : standing.verdicts) {
      if (!verdict.has_failed()) continue;
      log::warn("{}. On {} it is passed over for {}. {}", describe_failure(standing, verdict), card.name,
                ranking.front(),
                verdict.is_in_doubt() ? "The card may have been busy, so the next run tries it again."
                                      : "Please report this; `snug doctor CONFIG` tries it again.");
    }
    if (!before.empty() && before.front() != ranking.front())
      warn_of_change(standing.op, before.front(), ranking.front());
    if (!standing.shape.empty()) choices[standing.key] = ranking;
  }
  for (const std::string& obstacle : obstacles)
    log::warn("not all kernels were checked, so the most common ones stand in: {}.", obstacle);
  return choices;
}

KernelChoices choose_unchecked(const Plan& plan, const Config& config, const Target& target,
                               const KernelChoices& earlier) {
  KernelChoices choices;
  for (const Step& step : plan.steps) {
    if (describe_shape(step.op).empty()) continue;
    std::vector<std::string>& names = choices[choice_key(step.op)];
    for (const KernelVariant variant : candidates_for(step.op, config, target)) {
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
