// The bytes that a step moves on the device.
#include <gtest/gtest.h>

#include "plan/planner.hpp"
#include "tests/plan/workload.hpp"

namespace snug::test {
namespace {

constexpr ModelSizes kTwoBlocks{2, 256, 4, 1000, 128};

template <class OpType>
double bytes_of(const Plan& plan) {
  double bytes = 0;
  for_each_instruction(plan, plan.main_loops(), [&](const Instruction& instruction, int64_t runs) {
    if (std::holds_alternative<OpType>(instruction.op))
      bytes += static_cast<double>(runs) * moved_bytes(instruction.op);
  });
  return bytes;
}

// GPT-2's sizes at kTwoBlocks, with the vocab padded to 1,024.
constexpr double kMatrices = 2 * 12 * 256 * 256 + 1024 * 256;
constexpr double kOthers = 2 * 13 * 256 + 2 * 256 + 128 * 256;  // biases, norms and positions
constexpr double kGroups = 5;

TEST(MovedBytes, AreThoseOfTheKernelsOwnCounts) {
  const Plan plan = make_plan(Workload{kTwoBlocks, 1}.request(), {1});
  EXPECT_EQ(bytes_of<op::AdamW<>>(plan),
            30 * (kMatrices + kOthers) + kGroups * (sizeof(StepScalars) + sizeof(StepTotals)));
  EXPECT_EQ(bytes_of<op::SquareSum<>>(plan), 4 * (kMatrices + kOthers) + kGroups * 2 * sizeof(StepTotals));
  // An id, a row of each table and the result.
  EXPECT_EQ(bytes_of<op::Embedding<>>(plan), 128 * (4 + 3 * 256 * 2));
}

TEST(MovedBytes, NoneZeroAGradientThatAProductStarts) {
  for (const int64_t micro_batches : {1, 4}) {
    const Plan plan = make_plan(Workload{kTwoBlocks, micro_batches}.request(), {1});
    EXPECT_EQ(bytes_of<op::Fill<>>(plan), 4 * kOthers + sizeof(StepTotals));
  }
}

}  // namespace
}  // namespace snug::test
