#pragma once

#include "runtime/device.hpp"

namespace snug {

// How long each instruction of a plan has taken, waits excluded. Each stream's thread may time its own instructions.
class InstructionTimes {
 public:
  InstructionTimes(const Plan& plan, Device& device);

  void start(int instruction);
  void stop(int instruction);

  // Summed over the runs of each, once all streams are idle. Nothing if the device gives no times.
  std::optional<std::vector<double>> seconds() const;

 private:
  struct TimedStream {
    std::unique_ptr<Timer> timer;
    std::vector<int> instructions;  // of each lap
  };
  TimedStream& stream_of(int instruction) {
    return streams_[static_cast<size_t>(plan_.instructions[instruction].stream)];
  }

  const Plan& plan_;
  std::array<TimedStream, kStreams> streams_;
};

}  // namespace snug
