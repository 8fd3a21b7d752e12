#include "gpusim/runtime/failures.hpp"

#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "gpusim/core/call_counts.hpp"
#include "gpusim/core/fault.hpp"
#include "gpusim/runtime/sabotage.hpp"

namespace gpusim {

std::optional<Failure::How> enter_call(std::string_view name, bool queues) {
  using enum Failure::How;
  constexpr unsigned kSlowSeconds = 6;
  if (call_settings().failures.empty() && call_settings().calls_file.empty()) return std::nullopt;
  const uint64_t use = count_use(name);
  for (const Failure& failure : call_settings().failures) {
    if (failure.name != name || failure.use != use) continue;
    std::fprintf(stderr, "gpusim: failing %s:%lu, as asked\n", failure.name.c_str(), use);
    if (failure.how == async && !queues) stop(fmt::format("--fail {}: only a collective can fail as async", name));
    if (failure.how == slow) {
      sleep(kSlowSeconds);
      continue;
    }
    if (failure.how == kill) std::raise(SIGKILL);
    if (failure.how == sticky) Sabotage::crash();
    while (failure.how == hang && !queues) pause();
    return failure.how;
  }
  return std::nullopt;
}

std::optional<Failure::How> enter_launch(std::string_view kernel) {
  for (const Failure& failure : call_settings().failures) {
    if (kernel.find(failure.name) != std::string_view::npos) return enter_call(failure.name);
  }
  return std::nullopt;
}

}  // namespace gpusim
