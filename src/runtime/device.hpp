#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "plan/request.hpp"
#include "runtime/addresses.hpp"
#include "runtime/timer.hpp"
#include "runtime/world.hpp"

namespace snug {

struct DeviceInfo {
  bool is_cuda;
  std::string name;
  std::string details;                // architecture and libraries
  std::optional<int64_t> free_bytes;  // of a card, when it was opened
  std::optional<double> peak_flops;   // dense, in the device's working precision
  Target target;
  std::string identity;  // of a card, the same in every process
};

using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// Where ops run. Work on a stream may go on after the call that launched it has returned.
class Device {
 public:
  virtual ~Device() = default;
  virtual const DeviceInfo& info() const = 0;

  virtual std::optional<int64_t> free_bytes_now() const { return std::nullopt; }
  virtual Memory allocate(Space space, int64_t bytes) = 0;

  // Readies it for collectives. Every rank calls it at the same point.
  virtual void join(const World& world) = 0;

  virtual void run(Stream stream, const Op& op, const Addresses& at) = 0;

  // Events are numbered from 0. A wait is for the event's latest signal, and passes if there was none.
  virtual void reserve_events(int count) = 0;
  virtual void signal(Stream stream, int event) = 0;
  virtual void wait(Stream stream, int event) = 0;
  virtual void wait_on_host(int event) = 0;  // from any thread

  // Captures the work that `enqueue` launches on the compute and the network stream, without running it. Returns a
  // function that launches it all as one graph on the compute stream. An event that `enqueue` signals cannot be waited
  // for outside the graph. Only a CUDA device can capture.
  virtual std::function<void()> capture(const std::function<void()>& /*enqueue*/) { return nullptr; }

  virtual std::unique_ptr<Timer> timer(Stream /*stream*/) { return host_timer(); }

  // Each of these waits for all earlier work, and for its own.
  virtual void synchronize() = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void fill(void* to, std::byte value, int64_t bytes) = 0;
};

}  // namespace snug
