#include "tests/plan/replay.hpp"

namespace snug::test {
namespace {

class Unroller {
 public:
  Unroller(const Plan& plan, Ordering ordering)
      : plan_(plan), ordering_(ordering), latest_run_(plan.instructions.size(), -1) {
    latest_on_stream_.fill(-1);
    known_to_caller_.fill(-1);
  }

  void launch(int optimizer_step, Mode mode, int64_t outer, int64_t inner, int index) {
    const Instruction& instruction = plan_.instructions[index];
    Event event{std::ssize(events), optimizer_step, mode, outer, inner, &instruction, index, known_to_caller_};
    learn(event.finished, latest_on_stream_[event.stream()]);
    for (const int awaited : instruction.waits) {
      learn(event.finished, latest_run_[awaited]);
      if (ordering_ == Ordering::executed && tier_of(instruction.stream) == Tier::device &&
          tier_of(plan_.instructions[awaited].stream) == Tier::host) {
        learn(known_to_caller_, latest_run_[awaited]);
      }
    }
    events.push_back(event);
    latest_run_[index] = latest_on_stream_[event.stream()] = event.index;
    if (instruction.stream == Stream::caller) learn(known_to_caller_, event.index);
  }

  void finish() {
    for (const int64_t latest : latest_on_stream_) learn(known_to_caller_, latest);
  }

  std::vector<Event> events;

 private:
  void learn(std::array<int64_t, kStreams>& finished, int64_t index) const {
    if (index < 0) return;
    const Event& done = events[index];
    for (size_t stream = 0; stream < kStreams; ++stream) {
      finished[stream] = std::max(finished[stream], stream == done.stream() ? index : done.finished[stream]);
    }
  }

  const Plan& plan_;
  Ordering ordering_;
  std::vector<int64_t> latest_run_;
  std::array<int64_t, kStreams> latest_on_stream_{}, known_to_caller_{};
};

}  // namespace

std::vector<Mode> list_replays(const Plan& plan, int optimizer_steps) {
  std::vector modes(optimizer_steps, plan.loops.front().mode);
  if (plan.loops.back().mode != plan.loops.front().mode) {
    modes.insert(modes.end(), {Mode::evaluation, Mode::evaluation, Mode::training});
  }
  return modes;
}

std::vector<Event> unroll(const Plan& plan, int optimizer_steps, Ordering ordering) {
  Unroller unroller(plan, ordering);
  int optimizer_step = 0;
  for (const Mode mode : list_replays(plan, optimizer_steps)) {
    if (mode == Mode::evaluation) unroller.finish();
    for (const OuterLoop& outer_loop : plan.loops) {
      if (outer_loop.mode != mode) continue;
      for (int64_t outer = 0; outer < outer_loop.count; ++outer) {
        for (const auto& [begin, end, count] : outer_loop.inner_loops) {
          for (int64_t run = 0; run < count * (end - begin); ++run) {
            unroller.launch(optimizer_step, mode, outer, run / (end - begin), begin + run % (end - begin));
          }
        }
      }
    }
    if (mode == Mode::evaluation) unroller.finish();
    ++optimizer_step;
  }
  return std::move(unroller.events);
}

}  // namespace snug::test
