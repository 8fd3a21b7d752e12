#include "plan/passes/poison.hpp"

#include <utility>

#include "plan/passes/writer.hpp"

namespace snug {
namespace {

constexpr int64_t kGapBytes = 256;

class Poisoner {
 public:
  Poisoner(Plan& plan, const Request& request)
      : plan_(plan), writer_(plan, request), dying_at_(plan.instructions.size()) {
    const auto buffers = static_cast<int32_t>(plan.buffers.size());
    for (int32_t id = 0; id < buffers; ++id) {
      if (plan.buffers[id].space != Space::device) continue;
      plan.buffers[id].gap = kGapBytes;
      (plan.buffers[id].persistent ? persistent_ : dying_at_[plan.buffers[id].last_use]).push_back(id);
    }
    damaged_ = writer_.add_buffer({"damage counts", Kind::scratch, DType::i32, 1, buffers, Space::device, true});
    Buffer copy = writer_.buffer(damaged_);
    copy.space = Space::pinned;
    report_ = writer_.add_buffer(copy);
  }

  void rewrite() {
    Plan before{.instructions = std::exchange(plan_.instructions, {}), .loops = std::exchange(plan_.loops, {})};
    for (const Mode mode : writer_.request().modes()) {
      writer_.begin_mode(mode);
      rewrite_mode(before.loops_of(mode), before.instructions);
    }
  }

 private:
  void rewrite_mode(std::span<const OuterLoop> loops, std::vector<Instruction>& instructions) {
    for (const OuterLoop& outer_loop : loops) {
      writer_.begin_outer_loop(outer_loop.count);
      // A buffer that was born before a loop lives through all its turns, and is buried after it.
      const int first_in_outer_loop = outer_loop.count > 1 ? outer_loop.begin() : 0;
      for (const InnerLoop& inner_loop : outer_loop.inner_loops) {
        writer_.begin_inner_loop(inner_loop.count);
        for (int instruction = inner_loop.begin; instruction < inner_loop.end; ++instruction) {
          writer_.append(std::move(instructions[instruction]));
          bury(instruction, inner_loop.count > 1 ? inner_loop.begin : first_in_outer_loop);
        }
        writer_.begin_inner_loop(1);
        bury(inner_loop.end - 1, first_in_outer_loop);
      }
      writer_.begin_outer_loop(1);
      bury(outer_loop.end() - 1, 0);
    }

    for (const int32_t id : persistent_) check_gap(id);
    writer_.emit(op::Copy<>{damaged_, report_}, Stream::download);
    writer_.emit(op::GuardReport<>{report_}, Stream::caller);
  }

  void check_gap(int32_t id) {
    const Buffer& buffer = plan_.buffers[id];
    writer_.emit(
        op::GuardCheck<>{buffer.gap, Span{id, DType::bytes, buffer.bytes(), buffer.gap}, damaged_.slice(id, 1)});
  }

  // Buries the buffers that die at `step` and were born at `born_from` or later.
  void bury(int instruction, int born_from) {
    std::erase_if(dying_at_[instruction], [&](int32_t id) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.first_use < born_from) return false;
      check_gap(id);
      writer_.emit(op::Fill<>{kPoison, Span{.buffer = id, .bytes = buffer.bytes()}});
      return true;
    });
  }

  Plan& plan_;
  PlanWriter writer_;
  std::vector<std::vector<int32_t>> dying_at_;
  std::vector<int32_t> persistent_;
  Span damaged_, report_;
};

}  // namespace

void add_poison(Plan& plan, const Request& request) {
  Poisoner(plan, request).rewrite();
  plan.poisoned = true;
}

}  // namespace snug
