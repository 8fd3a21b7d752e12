#include <algorithm>

#include "base/json.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "train/evaluate.hpp"

namespace snug {
namespace {

// The config of the run whose result `--set model.from` names: all but that one flag.
Config without_last_model(ConfigArguments config) {
  std::vector<Assignment>& overrides = config.overrides;
  const auto last =
      std::find_if(overrides.rbegin(), overrides.rend(), [](const Assignment& one) { return one.key == "model.from"; });
  if (last != overrides.rend()) overrides.erase(std::next(last).base());
  try {
    return config.load();
  } catch (const Error& error) {
    bad_input("DPO's reference is the model that the config names without the last --set model.from, but: {}",
              error.what());
  }
}

void print_rewards(const Evaluation& result, const Rewards& rewards, bool json) {
  if (json) {
    const Json fields = {{"loss", result.loss},
                         {"reward_accuracy", rewards.accuracy},
                         {"reward_margin", rewards.margin},
                         {"pairs", result.terms}};
    return fmt::print("{}\n", fields.dump());
  }
  fmt::print("loss             {:.6f}\nreward accuracy  {:.4f}\nreward margin    {:.6f}\npairs            {}\n",
             result.loss, rewards.accuracy, rewards.margin, format_count(result.terms));
}

}  // namespace

void eval_command(const World& world, const ConfigArguments& config, bool json) {
  const Evaluation result =
      evaluate_model(Job(config.load(), world, Job::Use::evaluation), [&] { return without_last_model(config); });
  if (!world.is_first()) return;
  if (result.rewards) return print_rewards(result, *result.rewards, json);
  if (json) {
    const Json fields = {{"loss", result.loss}, {"perplexity", result.perplexity()}, {"tokens", result.terms}};
    return fmt::print("{}\n", fields.dump());
  }
  fmt::print("loss        {:.6f}\nperplexity  {:.6g}\ntokens      {}\n", result.loss, result.perplexity(),
             format_count(result.terms));
}

}  // namespace snug
