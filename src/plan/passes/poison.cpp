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
    for (const OuterLoop& outer : loops) {
      writer_.begin_outer_loop(outer.count);
      // A buffer first used before a loop lives through all its iterations, and is poisoned after the loop.
      const int first_in_outer_loop = outer.count > 1 ? outer.begin() : 0;
      for (const InnerLoop& inner : outer.inner_loops) {
        writer_.begin_inner_loop(inner.count);
        for (int instruction = inner.begin; instruction < inner.end; ++instruction) {
          writer_.append(std::move(instructions[instruction]));
          poison_dead(instruction, inner.count > 1 ? inner.begin : first_in_outer_loop);
        }
        writer_.begin_inner_loop(1);
        poison_dead(inner.end - 1, first_in_outer_loop);
      }
      writer_.begin_outer_loop(1);
      poison_dead(outer.end() - 1, 0);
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

  // Checks and poisons the buffers last used at `instruction`, unless they were first used before `first_used_from`.
  void poison_dead(int instruction, int first_used_from) {
    std::erase_if(dying_at_[instruction], [&](int32_t id) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.first_use < first_used_from) return false;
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
