#include "base/json.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "train/evaluate.hpp"

namespace snug {

void eval_command(const World& world, const ConfigArguments& config, bool json) {
  const Evaluation result = evaluate_model(Job(config.load(), world, Job::Use::evaluation));
  if (!world.is_first()) return;
  if (json) {
    const Json fields = {{"loss", result.loss}, {"perplexity", result.perplexity()}, {"tokens", result.tokens}};
    return fmt::print("{}\n", fields.dump());
  }
  fmt::print("loss        {:.6f}\nperplexity  {:.6g}\ntokens      {}\n", result.loss, result.perplexity(),
             format_count(result.tokens));
}

}  // namespace snug
