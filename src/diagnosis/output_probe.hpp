#pragma once

#include <vector>

#include "runtime/device.hpp"

namespace snug {

// Passes every call on to a device.
class ForwardingDevice : public Device {
 public:
  explicit ForwardingDevice(Device& inner) : inner_(inner) {}

  const DeviceInfo& info() const override { return inner_.info(); }
  std::optional<int64_t> free_bytes_now() const override { return inner_.free_bytes_now(); }
  Memory allocate(Space space, int64_t bytes) override { return inner_.allocate(space, bytes); }
  void join(const World& world) override { inner_.join(world); }
  void run(Stream stream, const Op& op, const Addresses& at) override { inner_.run(stream, op, at); }
  void reserve_events(int count) override { inner_.reserve_events(count); }
  void signal(Stream stream, int event) override { inner_.signal(stream, event); }
  void wait(Stream stream, int event) override { inner_.wait(stream, event); }
  void wait_on_host(int event) override { inner_.wait_on_host(event); }
  void synchronize() override { inner_.synchronize(); }
  void copy(void* to, const void* from, int64_t bytes) override { inner_.copy(to, from, bytes); }
  void fill(void* to, std::byte value, int64_t bytes) override { inner_.fill(to, value, bytes); }

 private:
  Device& inner_;
};

// Fingerprints each position's output as the loss reads it: the last hidden state, and the logits' log-sum-exp. It
// wraps the device and leaves the plan unchanged, so it watches the same ops that a real run launches.
class OutputProbe final : public ForwardingDevice {
 public:
  OutputProbe(Device& inner, int rank) : ForwardingDevice(inner), rank_(rank) {}

  void run(Stream stream, const Op& op, const Addresses& at) override;

  // The fingerprints of this rank's positions since the last call, in the order of the batch.
  std::vector<uint64_t> take_outputs();

 private:
  int rank_;
  std::vector<std::byte> hidden_;  // of the latest chunk of the loss
  int64_t hidden_rows_ = 0;
  std::vector<uint64_t> outputs_;
};

}  // namespace snug
