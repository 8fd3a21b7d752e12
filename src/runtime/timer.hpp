#pragma once

#include <memory>
#include <optional>
#include <vector>

namespace snug {

// Times intervals of one stream's work, without holding it up. For one thread at a time.
class Timer {
 public:
  virtual ~Timer() = default;
  virtual void start() = 0;
  virtual void stop() = 0;
  // The seconds of each interval, once the stream is idle. Nothing if the device gives no times.
  virtual std::optional<std::vector<double>> laps() const = 0;
};

// For work that is over when the call that launched it returns.
std::unique_ptr<Timer> host_timer();

}  // namespace snug
