// The checker must find planted faults, or its silence means nothing.
#include "tests/plan/checker.hpp"

#include <gmock/gmock.h>

#include <stdexcept>

#include "plan/planner.hpp"
#include "tests/plan/workload.hpp"

namespace snug::test {
namespace {

using ::testing::HasSubstr;

class Checker : public ::testing::Test {
 protected:
  Checker() {
    const Workload workload{{2, 64, 2, 100, 16}, 7};
    Policy policy = workload.policy(1, Recompute::all, Offload::all);
    policy.wave = 2;
    policy.offloads_activations = {true, true};
    plan_ = make_plan(workload.request(), policy);
  }

  void SetUp() override { ASSERT_EQ(find_fault(plan_), ""); }

  template <class OpType>
  Instruction& first_use() {
    return *std::find_if(plan_.instructions.begin(), plan_.instructions.end(),
                         [](const Instruction& instruction) { return std::holds_alternative<OpType>(instruction.op); });
  }
  template <class OpType>
  OpType& first() {
    return std::get<OpType>(first_use<OpType>().op);
  }

  Plan plan_;
};

TEST_F(Checker, FindsADroppedWait) {
  first_use<op::Embedding<>>().waits.clear();
  EXPECT_THAT(find_fault(plan_), HasSubstr("is read without a wait"));
}

// A wait that later waits imply can be dropped without harm.
TEST_F(Checker, MissesFewOfAllTheWaits) {
  int waits = 0;
  int missed = 0;
  for (Instruction& instruction : plan_.instructions) {
    const std::vector<int> all = instruction.waits;
    for (const int dropped : all) {
      std::erase(instruction.waits, dropped);
      ++waits;
      missed += find_fault(plan_).empty();
      instruction.waits = all;
    }
  }
  EXPECT_GT(waits, 50);
  EXPECT_LT(missed, waits / 3);
}

TEST_F(Checker, FindsAMovedBuffer) {
  const op::MatmulGelu<>& gelu = first<op::MatmulGelu<>>();
  plan_.buffers[gelu.out.buffer].offset = plan_.buffers[gelu.inner.buffer].offset;
  EXPECT_THAT(find_fault(plan_), HasSubstr("overlaps"));
  plan_.buffers[gelu.out.buffer].offset = plan_.device_bytes();
  EXPECT_THAT(find_fault(plan_), HasSubstr("outside its arena"));
}

TEST_F(Checker, FindsAShortenedLifetime) {
  --plan_.buffers[first<op::MatmulGelu<>>().inner.buffer].last_use;
  EXPECT_THAT(find_fault(plan_), HasSubstr("outside its lifetime"));
}

TEST_F(Checker, FindsAnOverrun) {
  ++first<op::MatmulGelu<>>().out.bytes;
  EXPECT_THAT(find_fault(plan_), HasSubstr("is overrun"));
}

TEST_F(Checker, FindsBytesThatNobodyWrote) {
  first<op::Fill<>>().out.bytes = 0;
  plan_.buffers[first<op::Fill<>>().out.buffer].persistent = false;
  EXPECT_THAT(find_fault(plan_), HasSubstr("is read before it is written"));
}

TEST_F(Checker, FindsAKernelOnTheWrongSide) {
  first_use<op::AdamW<>>().stream = Stream::compute;
  EXPECT_THAT(find_fault(plan_), HasSubstr("out of this stream's reach"));
}

TEST_F(Checker, FindsMicroBatchesThatAreMixedUp) {
  first<op::LossSum<>>().targets.strides = {};
  EXPECT_THAT(find_fault(plan_), HasSubstr("does not take each token once"));
  first<op::VocabGradients<>>().targets.strides = {};
  EXPECT_THAT(find_fault(plan_), HasSubstr("another micro-batch's"));
}

// Frozen weights in their files, and adapters and activations on disk.
class CheckerOfADisk : public Checker {
 protected:
  CheckerOfADisk() {
    const Workload workload{.sizes = {2, 64, 2, 100, 16}, .batch_size = 4, .lora_rank = 8, .file_dtype = DType::bf16};
    Policy policy = workload.policy(1, Recompute::all, Offload::disk);
    policy.wave = 2;
    policy.offloads_activations = {true, true};
    policy.stages_on_disk = 2;
    plan_ = make_plan(workload.request(), policy);
  }

  Instruction& first_copy(Space from, Space to) {
    for (Instruction& instruction : plan_.instructions) {
      const auto* copy = std::get_if<op::Copy<>>(&instruction.op);
      if (copy != nullptr && space_of(copy->from) == from && space_of(copy->to) == to) return instruction;
    }
    throw std::logic_error("there is no such copy");
  }
  Space& space_of(const Span& span) { return plan_.buffers[span.buffer].space; }
};

TEST_F(CheckerOfADisk, FindsADroppedWait) {
  first_copy(Space::pinned, Space::disk).waits.clear();
  EXPECT_THAT(find_fault(plan_), HasSubstr("is read without a wait"));
}

TEST_F(CheckerOfADisk, FindsAWriteToTheModelsFiles) {
  auto& copy = std::get<op::Copy<>>(first_copy(Space::files, Space::pinned).op);
  copy = {Span(copy.to), Span(copy.from)};
  EXPECT_THAT(find_fault(plan_), HasSubstr("is in the model's files, and is written"));
}

TEST_F(CheckerOfADisk, FindsWhatCannotReachIt) {
  const Plan sound = plan_;
  first_copy(Space::pinned, Space::disk).stream = Stream::download;
  EXPECT_THAT(find_fault(plan_), HasSubstr("out of this stream's reach"));
  plan_ = sound;
  first<op::AdamW<>>().gradient = std::get<op::Copy<>>(first_copy(Space::disk, Space::pageable).op).from;
  EXPECT_THAT(find_fault(plan_), HasSubstr("out of this stream's reach"));
}

TEST_F(CheckerOfADisk, FindsMemoryThatIsNotOnAPage) {
  const Span& staged = std::get<op::Copy<>>(first_copy(Space::pinned, Space::disk).op).from;
  int64_t& arena = plan_.arena_bytes[static_cast<size_t>(Space::pinned)];
  plan_.buffers[staged.buffer].offset = (arena / 4096 + 1) * 4096 + kBufferAlignment;
  arena += 2 * 4096 + staged.bytes;
  EXPECT_THAT(find_fault(plan_), HasSubstr("is not aligned for the disk"));
}

TEST(CheckerOfAnAscent, FindsWeightsThatStayBehindOrStayUp) {
  const Workload workload{.sizes = {2, 64, 2, 100, 16}, .batch_size = 4, .ascent = Ascent{0.05, 2}};
  const Plan sound = make_plan(workload.request(), {2});
  ASSERT_EQ(find_fault(sound), "");
  const auto fault_with_first = [&]<class From>(const auto& replace) {
    Plan plan = sound;
    Op& op = std::find_if(plan.instructions.begin(), plan.instructions.end(), [](const Instruction& instruction) {
               return std::holds_alternative<From>(instruction.op);
             })->op;
    op = replace(std::get<From>(op));
    return find_fault(plan);
  };
  const auto only_convert = [](const op::Ascend<>& o) { return op::Convert<>{o.count, o.master, o.out}; };
  EXPECT_THAT(fault_with_first.operator()<op::Ascend<>>(only_convert), HasSubstr("has not ascended"));
  const auto do_nothing = [](const op::Convert<>&) { return op::Convert<>{}; };
  EXPECT_THAT(fault_with_first.operator()<op::Convert<>>(do_nothing), HasSubstr("has not come back"));
}

}  // namespace
}  // namespace snug::test
