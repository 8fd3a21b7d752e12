#include "base/log.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "train/stop_request.hpp"
#include "train/train.hpp"

namespace snug {

ExitStatus train_command(const World& world, const ConfigArguments& config, bool allows_changes) {
  const Stopwatch stopwatch;
  exit_on_stop_signals();  // again, in case one of MPI's plug-ins has set handlers of its own
  Job job(config.load(), world);
  const std::optional<fs::path> model = train(job, allows_changes, stopwatch);
  if (!model) {
    log::info("stopped after {}; the same command goes on from here", format_duration(stopwatch.seconds()));
    return ExitStatus::stopped;
  }
  log::info("done in {}", format_duration(stopwatch.seconds()));
  if (world.is_first()) fmt::print("{}\n", model->string());
  return ExitStatus::done;
}

}  // namespace snug
