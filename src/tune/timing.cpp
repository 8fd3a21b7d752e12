#include "tune/timing.hpp"

#include <algorithm>
#include <cmath>

#include "base/units.hpp"

namespace snug {
namespace {

std::optional<double> seconds_of(Device& device, int calls, const std::function<void()>& enqueue) {
  const std::unique_ptr<Timer> timer = device.timer(Stream::compute);
  timer->start();
  for (int call = 0; call < calls; ++call) enqueue();
  timer->stop();
  device.synchronize();
  const std::optional<std::vector<double>> laps = timer->laps();
  return laps ? std::optional(laps->front()) : std::nullopt;
}

}  // namespace

bool gives_times(Device& device) { return seconds_of(device, 0, nullptr).has_value(); }

double best_seconds(Device& device, const std::function<void()>& enqueue) {
  constexpr double kRepeatSeconds = 0.01;
  constexpr int kRepeats = 4;  // the first raises the clocks
  const double once = std::max(seconds_of(device, 1, enqueue).value(), 1e-6);
  const auto calls = static_cast<int>(std::clamp(kRepeatSeconds / once, 1.0, 200.0));
  double best = INFINITY;
  for (int repeat = 0; repeat < kRepeats; ++repeat)
    best = std::min(best, seconds_of(device, calls, enqueue).value() / calls);
  return best;
}

std::optional<CopyRates> measure_copy_rates(Device& card) {
  if (!gives_times(card)) return std::nullopt;
  // Far more than a cache holds.
  const int64_t bytes = std::min(256 * kMiB, card.free_bytes_now().value_or(512 * kMiB) / 4);
  const std::array memory = {card.allocate(Space::pinned, bytes), card.allocate(Space::device, bytes),
                             card.allocate(Space::device, bytes)};
  const std::array buffers = {memory[0].get(), memory[1].get(), memory[2].get()};
  const auto rate = [&](int32_t from, int32_t to) {
    const op::Copy<> copy{Span{.buffer = from, .bytes = bytes}, Span{.buffer = to, .bytes = bytes}};
    return static_cast<double>(bytes) /
           best_seconds(card, [&] { card.run(Stream::compute, copy, Addresses(buffers)); });
  };
  return CopyRates{rate(0, 1), rate(1, 0), 2 * rate(1, 2)};
}

}  // namespace snug
