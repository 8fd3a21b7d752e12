#include "plan/passes/waits.hpp"

#include <map>

namespace snug {
namespace {

// A vector clock: for each stream, one run of an instruction, numbered from 1 in the order of replay. 0 is none.
using Clock = std::array<int, kStreams>;

void advance(Clock& clock, const Clock& to) {
  for (size_t stream = 0; stream < kStreams; ++stream) clock[stream] = std::max(clock[stream], to[stream]);
}

// Who last touched each byte of an arena.
class ArenaHistory {
 public:
  // Notes a run's access to [begin, end), and adds the runs that must come before it to `needed`.
  void access(int64_t begin, int64_t end, bool writes, size_t stream, int run, Clock& needed) {
    const auto first = split_at(begin);
    const auto last = split_at(end);
    for (auto range = first; range != last; ++range) {
      advance(needed, range->second.writer);
      if (writes) advance(needed, range->second.readers);
      range->second.readers[stream] = run;
    }
    if (!writes) return;
    ranges_.erase(std::next(first), last);
    first->second = {};
    first->second.writer[stream] = run;
  }

 private:
  struct Uses {
    Clock writer{}, readers{};
  };

  std::map<int64_t, Uses>::iterator split_at(int64_t offset) {
    const auto before = std::prev(ranges_.upper_bound(offset));
    return ranges_.emplace_hint(before, offset, before->second);
  }

  std::map<int64_t, Uses> ranges_{{0, {}}};  // each runs from its key to the next
};

class WaitFinder {
 public:
  explicit WaitFinder(Plan& plan) : plan_(plan) {}

  void run(int index) {
    Instruction& instruction = plan_.instructions[index];
    const auto stream = static_cast<size_t>(instruction.stream);
    const auto this_run = static_cast<int>(runs_.size());
    Clock needed = note_accesses(instruction, this_run);

    Clock& finished = finished_[stream];
    finished[stream] = this_run;
    // The caller launches every later instruction, so whatever it has waited for has finished for all streams.
    advance(finished, finished_[static_cast<size_t>(Stream::caller)]);
    // The latest first: waiting for it often implies the others.
    std::sort(needed.begin(), needed.end(), std::greater());
    for (const int earlier : needed) {
      if (earlier == 0) break;
      const Run& other = runs_[earlier];
      if (earlier <= finished[other.stream]) continue;
      if (std::find(instruction.waits.begin(), instruction.waits.end(), other.instruction) == instruction.waits.end()) {
        instruction.waits.push_back(other.instruction);
      }
      plan_.instructions[other.instruction].awaited = true;
      advance(finished, other.finished);
    }
    runs_.push_back({index, stream, finished});
  }

 private:
  struct Run {
    int instruction;
    size_t stream;
    Clock finished;  // what is sure to have finished when it has
  };

  Clock note_accesses(const Instruction& instruction, int this_run) {
    Clock needed{};
    for (const auto& operand : operands(instruction.op)) {
      const Span& span = operand.span();
      const Buffer& buffer = plan_.buffers[span.buffer];
      // A span that moves with the loops stands for its whole buffer, so that every iteration looks the same.
      const bool moves = span.strides != Span{}.strides;
      const int64_t begin = buffer.offset + (moves ? 0 : span.offset);
      const int64_t end = begin + (moves ? buffer.bytes() : span.bytes);
      history_[static_cast<size_t>(buffer.space)].access(begin, end, operand.writes(),
                                                         static_cast<size_t>(instruction.stream), this_run, needed);
    }
    return needed;
  }

  Plan& plan_;
  std::array<ArenaHistory, kSpaces> history_;
  std::array<Clock, kStreams> finished_{};
  std::vector<Run> runs_{1};
};

}  // namespace

void derive_waits(Plan& plan) {
  // Two iterations find every wait: the third depends on the second as the second does on the first. Successive steps
  // count as a loop too.
  constexpr int kIterations = 2;
  for (const Mode mode : {Mode::training, Mode::evaluation, Mode::prefill, Mode::decode}) {
    WaitFinder finder(plan);
    const auto run = [&](int instruction, const Iteration&) { finder.run(instruction); };
    for (int iteration = 0; iteration < kIterations; ++iteration) for_each_run(plan.loops_of(mode), run, kIterations);
  }
}

}  // namespace snug
