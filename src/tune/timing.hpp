// Times by a card's own clock.
#pragma once

#include <functional>
#include <optional>

#include "runtime/device.hpp"

namespace snug {

// Whether its timers measure anything.
bool gives_times(Device& device);

// What one call of `enqueue` takes on the compute stream: the best of a few short repeats. It needs gives_times().
double best_seconds(Device& device, const std::function<void()>& enqueue);

// In bytes a second.
struct CopyRates {
  double to_card, to_host;  // from and to pinned memory
  double on_card;           // what is read and what is written
};
std::optional<CopyRates> measure_copy_rates(Device& card);

}  // namespace snug
