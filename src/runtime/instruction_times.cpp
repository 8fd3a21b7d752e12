#include "runtime/instruction_times.hpp"

namespace snug {

InstructionTimes::InstructionTimes(const Plan& plan, Device& device) : plan_(plan) {
  for (size_t index = 0; index < kStreams; ++index) {
    const auto stream = static_cast<Stream>(index);
    streams_[index].timer = tier_of(stream) == Tier::host ? host_timer() : device.timer(stream);
  }
}

void InstructionTimes::start(int instruction) {
  stream_of(instruction).instructions.push_back(instruction);
  stream_of(instruction).timer->start();
}

void InstructionTimes::stop(int instruction) { stream_of(instruction).timer->stop(); }

std::optional<std::vector<double>> InstructionTimes::seconds() const {
  std::vector<double> sums(plan_.instructions.size());
  for (const TimedStream& stream : streams_) {
    const std::optional<std::vector<double>> laps = stream.timer->laps();
    if (!laps) return std::nullopt;
    for (size_t lap = 0; lap < laps->size(); ++lap) sums[stream.instructions[lap]] += (*laps)[lap];
  }
  return sums;
}

}  // namespace snug
