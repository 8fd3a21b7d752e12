// Copies, collectives and the host's update must be free to run beside the kernels.
#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "plan/planner.hpp"
#include "tests/plan/replay.hpp"
#include "tests/plan/workload.hpp"

namespace snug::test {
namespace {

struct Streaming {
  const char* name;
  Offload offload;
  int64_t wave, prefetch;
  bool offloads_activations;
  int ranks = 1;
  Shard shard = Shard::none;
};

void PrintTo(const Streaming& streaming, std::ostream* out) { *out << streaming.name; }

// Two steps of GPT-2 355M on eight micro-batches, cut into visits: a wave's stay at one stage.
class Overlap : public ::testing::TestWithParam<Streaming> {
 protected:
  struct Visit {
    std::vector<const Event*> kernels;
    bool starts_wave;
  };

  Overlap() {
    const Workload workload{.sizes = kGpt2Medium, .batch_size = 8, .rank = {0, GetParam().ranks}};
    Policy policy = workload.policy(1, Recompute::all, GetParam().offload);
    policy.shard = GetParam().shard;
    policy.wave = GetParam().wave;
    policy.prefetch = GetParam().prefetch;
    policy.offloads_activations.assign(policy.recompute.size(), GetParam().offloads_activations);
    policy.offloads_activation_gradients = GetParam().offloads_activations;
    plan_ = make_plan(workload.request(), policy);
    events_ = unroll(plan_, 2, Ordering::executed);

    int part = -1;
    for (const Event& event : events_) {
      const std::string& name = plan_.parts[event.instruction->part];
      const bool is_in_a_visit = name != "batch" && name != "update";
      if (is_in_a_visit && std::exchange(part, event.instruction->part) != event.instruction->part) {
        visits_.push_back({.starts_wave = name == "embedding, forward"});
      }
      visit_of_.push_back(std::ssize(visits_) - 1);
      const bool is_kernel =
          event.instruction->stream == Stream::compute && !std::holds_alternative<op::Fill<>>(event.instruction->op);
      if (is_in_a_visit && is_kernel) visits_.back().kernels.push_back(&event);
    }
  }

  // What a copy on this stream writes, if the event is one.
  const Buffer* destination(const Event& event, Stream stream) const {
    if (event.instruction->stream != stream) return nullptr;
    return &plan_.buffers[std::get<op::Copy<>>(event.instruction->op).to.buffer];
  }

  const Event& first_reader(const Event& upload) const {
    const int32_t buffer = std::get<op::Copy<>>(upload.instruction->op).to.buffer;
    return *std::find_if(events_.begin() + upload.index + 1, events_.end(), [&](const Event& event) {
      const auto spans = operands(event.instruction->op);
      return std::any_of(spans.begin(), spans.end(), [&](const auto& one) { return one.span().buffer == buffer; });
    });
  }

  Plan plan_;
  std::vector<Event> events_;
  std::vector<Visit> visits_;
  std::vector<int64_t> visit_of_;  // each event
};

// Of weights and gradients. A offloaded activation may be that stage's own result.
TEST_P(Overlap, AStagesUploadsDoNotWaitForTheStageBefore) {
  int uploads = 0;
  for (const Event& event : events_) {
    const Buffer* buffer = destination(event, Stream::upload);
    if (buffer == nullptr || buffer->kind == Kind::scratch || buffer->kind == Kind::activations) continue;
    const int64_t visit = visit_of_[first_reader(event).index];
    if (visits_[visit].starts_wave) continue;
    ++uploads;
    ASSERT_FALSE(event.is_after(*visits_[visit - 1].kernels.front())) << buffer->name << " for visit " << visit;
  }
  EXPECT_GE(uploads, 2 * kGpt2Medium.layers);
}

// Offloaded gradients queue behind it on their stream, so with them the next stage has one micro-batch's slack.
TEST_P(Overlap, AGradientsDownloadDoesNotHoldUpTheNextStage) {
  int downloads = 0;
  for (const Event& event : events_) {
    const Buffer* buffer = destination(event, Stream::download);
    const int64_t next = visit_of_[event.index] + 1;
    if (buffer == nullptr || buffer->kind != Kind::gradients) continue;
    if (next == std::ssize(visits_) || visits_[next].starts_wave) continue;
    ++downloads;
    for (const Event* kernel : visits_[next].kernels) {
      if (GetParam().offloads_activations && kernel->inner > 0) break;
      ASSERT_FALSE(kernel->is_after(event)) << buffer->name << " before visit " << next;
    }
  }
  EXPECT_GE(downloads, 2 * kGpt2Medium.layers);
}

TEST_P(Overlap, TheNextStepFollowsCloseBehindTheHostsUpdate) {
  std::vector<const Event*> updates;  // the embedding's two groups, the blocks and the head
  for (const Event& event : events_) {
    if (event.optimizer_step == 0 && event.instruction->stream == Stream::host_update) updates.push_back(&event);
  }
  ASSERT_EQ(std::ssize(updates), kGpt2Medium.layers + 3);
  for (size_t stage = 0, ahead = GetParam().prefetch + 2; ahead < updates.size(); ++stage, ++ahead) {
    const Visit& visit = visits_[visits_.size() / 2 + stage];
    EXPECT_TRUE(visit.kernels.front()->is_after(*updates[stage + 1])) << "stage " << stage;
    EXPECT_FALSE(visit.kernels.back()->is_after(*updates[ahead])) << "stage " << stage;
  }
}

const Streaming kStreamings[] = {
    {"optimizer", Offload::optimizer, 1, 1, false},   {"one_wave", Offload::all, 8, 1, false},
    {"four_waves", Offload::all, 2, 1, false},        {"activations", Offload::all, 8, 1, true},
    {"activations_singly", Offload::all, 1, 1, true}, {"far_ahead", Offload::all, 3, 3, true},
};
INSTANTIATE_TEST_SUITE_P(, Overlap, ::testing::ValuesIn(kStreamings), [](const auto& row) { return row.param.name; });

using Buckets = Overlap;

// The embedding's own buckets are the last of a wave, and have nothing left to overlap.
TEST_P(Buckets, TravelBesideTheNextStageOfTheBackwardPass) {
  int buckets = 0;
  for (const Event& event : events_) {
    if (!is_collective(event.instruction->op)) continue;
    const Buffer& buffer = plan_.buffers[operands(event.instruction->op).begin()->span().buffer];
    if (buffer.kind != Kind::gradients || plan_.parts[event.instruction->part] == "embedding, backward") continue;
    ++buckets;
    const Visit& next = visits_.at(visit_of_[event.index] + 1);
    ASSERT_FALSE(next.starts_wave) << buffer.name;
    ASSERT_FALSE(event.is_after(*next.kernels.front())) << buffer.name << " starts late";
    ASSERT_FALSE(next.kernels.back()->is_after(event)) << buffer.name << " holds up the next stage";
  }
  EXPECT_GE(buckets, 2 * kGpt2Medium.layers);
}

const Streaming kShardings[] = {
    {"all_reduce", Offload::none, 1, 1, false, 8},
    {"all_reduce_offloaded", Offload::optimizer, 1, 1, false, 8},
    {"all_reduce_streamed", Offload::all, 8, 1, false, 8},
    {"optimizer", Offload::none, 1, 1, false, 8, Shard::optimizer},
    {"optimizer_offloaded", Offload::optimizer, 1, 1, false, 3, Shard::optimizer},
    {"all", Offload::none, 8, 1, false, 8, Shard::all},
    {"all_in_four_waves", Offload::none, 2, 1, false, 8, Shard::all},
    {"all_streamed", Offload::all, 4, 2, false, 3, Shard::all},
};
INSTANTIATE_TEST_SUITE_P(, Buckets, ::testing::ValuesIn(kShardings), [](const auto& row) { return row.param.name; });

}  // namespace
}  // namespace snug::test
