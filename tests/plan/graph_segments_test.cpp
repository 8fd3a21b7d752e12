#include "plan/graph_segments.hpp"

#include <gtest/gtest.h>

#include "plan/planner.hpp"
#include "plan/timeline.hpp"
#include "tests/plan/replay.hpp"
#include "tests/plan/workload.hpp"

namespace snug::test {
namespace {

Plan plan_to_cut(Offload offload, int ranks = 1, bool has_ascent = false) {
  Workload workload{.sizes = {3, 64, 2, 300, 16}, .batch_size = 7, .rank = {0, ranks, ranks > 1}};
  if (has_ascent) workload.ascent = {0.05, 3};
  return make_plan(workload.request(), workload.policy(2, Recompute::none, offload));
}

int64_t runs_in(const std::vector<GraphSegment>& segments) {
  int64_t runs = 0;
  for (const GraphSegment& segment : segments) runs += std::ssize(segment.runs);
  return runs;
}

TEST(GraphSegments, AResidentStepIsOneBetweenTheBatchAndTheReport) {
  for (const int ranks : {1, 4}) {
    for (const bool has_ascent : {false, true}) {
      const Plan plan = plan_to_cut(Offload::none, ranks, has_ascent);
      ASSERT_TRUE(can_stay_whole(plan));
      const std::vector<GraphSegment> segments = cut_into_graph_segments(plan, Cut::whole);
      ASSERT_EQ(segments.size(), 1);
      // Feeding and the upload come before it, and the report and its copy after.
      EXPECT_EQ(segments[0].first, 2);
      EXPECT_EQ(runs_in(segments), std::ssize(unroll(plan, 1)) - 4);
      EXPECT_EQ(segments[0].waits, std::vector{1});
      EXPECT_EQ(segments[0].signals, plan.instructions[1].waits);
    }
  }
}

TEST(GraphSegments, MoveNoWaitOfAnOffloadedStep) {
  for (const Offload offload : {Offload::optimizer, Offload::all}) {
    const Plan plan = plan_to_cut(offload, 2);
    ASSERT_FALSE(can_stay_whole(plan));
    const std::vector<Event> events = unroll(plan, 1);
    const std::vector<GraphSegment> segments = cut_into_graph_segments(plan, Cut::at_waits);
    for (const GraphSegment& segment : segments) {
      const Event* event = &events.at(segment.first);
      EXPECT_TRUE(std::is_permutation(segment.waits.begin(), segment.waits.end(), event->instruction->waits.begin(),
                                      event->instruction->waits.end()));
      for (const GraphSegment::Run& run : segment.runs) {
        EXPECT_EQ(run.instruction, event->instruction_index);
        EXPECT_EQ(run.iteration, (Iteration{event->outer, event->inner}));
        EXPECT_EQ(event->instruction->stream, Stream::compute);
        EXPECT_TRUE(event->instruction->waits.empty() || &run == &segment.runs.front());
        EXPECT_TRUE(!event->instruction->awaited || &run == &segment.runs.back());
        ++event;
      }
      const int last = segment.runs.back().instruction;
      EXPECT_EQ(segment.signals, plan.instructions[last].awaited ? std::vector{last} : std::vector<int>{});
    }
    const auto computes = [](const Event& event) { return event.instruction->stream == Stream::compute; };
    EXPECT_GT(runs_in(segments), std::count_if(events.begin(), events.end(), computes) / 2);
  }
}

TEST(GraphSegments, StopAtTheirLimit) {
  const Plan plan = plan_to_cut(Offload::none);
  const GraphSegmentLimits limits{.most_launches = 50};
  EXPECT_FALSE(can_stay_whole(plan, limits));
  EXPECT_EQ(runs_in(cut_into_graph_segments(plan, Cut::at_waits, limits)), 50);
}

// 2,000 matrices take 34,000 launches.
TEST(GraphSegments, NewtonSchulzCountsAsAllItsLaunchesAsInTheEstimate) {
  Plan plan = plan_to_cut(Offload::none);
  const std::vector<GraphSegment> before = cut_into_graph_segments(plan, Cut::whole);
  const int replaced = before.at(0).runs.back().instruction;
  op::NewtonSchulz<> many{};
  many.shape = {2000, 8, 8};
  plan.instructions[replaced].op = many;
  EXPECT_FALSE(can_stay_whole(plan));
  const std::vector<GraphSegment> segments = cut_into_graph_segments(plan, Cut::at_waits);
  EXPECT_FALSE(segments.empty());
  for (const GraphSegment& segment : segments) {
    for (const GraphSegment::Run& run : segment.runs) EXPECT_NE(run.instruction, replaced);
  }

  many.x = Span{.buffer = 0, .dtype = DType::bf16};  // whose dtype picks the rate
  Rates rates{};
  rates.flops = rates.memory_bytes = 1e30;
  rates.op_seconds = 1;
  EXPECT_NEAR(op_seconds(many, rates), 34'000, 1e-6);
}

}  // namespace
}  // namespace snug::test
