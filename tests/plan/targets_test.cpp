// What plans must reach at real sizes, on a card that is not there.
#include <gtest/gtest.h>

#include <set>
#include <tuple>
#include <utility>

#include "base/units.hpp"
#include "plan/planner.hpp"
#include "plan/search/search.hpp"
#include "plan/summary.hpp"
#include "tests/plan/checker.hpp"
#include "tests/plan/workload.hpp"
#include "tests/support/dice.hpp"

namespace snug::test {
namespace {

int64_t largest_live_sum(const Plan& plan, Space space, Kind last_kind = Kind::scratch) {
  std::vector<int64_t> sums(plan.instructions.size());
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.space != space || buffer.kind > last_kind) continue;
    const int64_t bytes = buffer.bytes();
    for (int instruction = buffer.first_use; instruction <= buffer.last_use; ++instruction) sums[instruction] += bytes;
  }
  return *std::max_element(sums.begin(), sums.end());
}

TEST(Targets, Gpt2XlWithAdamWFitsSmallCards) {
  for (const int64_t budget : {7 * kGiB, 2 * kGiB}) {
    const std::optional<Choice> choice =
        PolicyFinder(Workload{kGpt2Xl}.request()).fastest_that_fits({}, {budget, 26 * kGiB});
    ASSERT_TRUE(choice) << format_bytes(budget);
    EXPECT_LE(choice->plan.device_bytes(), budget);
    EXPECT_LE(choice->plan.host_bytes(), 26 * kGiB);
    EXPECT_EQ(find_fault(choice->plan), "");
  }
}

TEST(Targets, TheBatchAndTheTotalsAreInTheFirstPinnedMebibyte) {
  const Workload workload{kGpt2Large};
  const Plan plan = make_plan(workload.request(), workload.policy(1, Recompute::all, Offload::all));
  ASSERT_GT(plan.bytes_in(Space::pinned), kGiB);
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.space != Space::pinned || buffer.kind != Kind::scratch) continue;
    EXPECT_LE(buffer.offset + buffer.bytes(), kMiB) << buffer.name;
  }
}

TEST(Targets, AModelThatIsTooLargeToTrainCanBeEvaluated) {
  Workload workload{kGpt2Large};
  const Limits limits{.device = 2 * kGiB, .host = 8 * kMiB};
  EXPECT_FALSE(PolicyFinder(workload.request()).any_that_fits({}, limits));
  workload.purpose = Purpose::evaluate;
  const std::optional<Choice> choice = PolicyFinder(workload.request()).fastest_that_fits({}, limits);
  ASSERT_TRUE(choice);
  for (const Buffer& buffer : choice->plan.buffers) {
    EXPECT_TRUE(buffer.kind != Kind::gradients && buffer.kind != Kind::optimizer) << buffer.name;
  }
}

// The table of this model has 512 MiB in fp32.
TEST(Targets, AGroupsBuffersAreNoLargePowerOfTwoApart) {
  const ModelSizes sizes{1, 4096, 32, 32768, 64};
  const Workload workload{.sizes = sizes, .llama = llama_of(sizes, 8, 14336)};
  const Plan plan = make_plan(workload.request(), workload.policy(1, Recompute::none, Offload::optimizer));
  const GroupBuffers& table = plan.groups.front();
  ASSERT_EQ(table.master.bytes, 512 * kMiB);
  std::set<int64_t> places;
  for (const Span& span : {table.master, table.state.at(0), table.state.at(1)}) {
    places.insert(plan.buffers[span.buffer].offset % (256 * kMiB));
  }
  EXPECT_EQ(places.size(), 3);
}

Workload llama3_8b(int64_t lora_rank, int64_t batch_size = 32, int64_t length = 1024) {
  const ModelSizes sizes{32, 4096, 32, 128256, length};
  return {.sizes = sizes, .batch_size = batch_size, .llama = llama_of(sizes, 8, 14336), .lora_rank = lora_rank};
}

Workload llama3_70b_with_lora(int64_t batch_size) {
  const ModelSizes sizes{80, 8192, 64, 128256, 1024};
  return {.sizes = sizes, .batch_size = batch_size, .llama = llama_of(sizes, 8, 28672), .lora_rank = 16};
}

Workload qwen25_7b() {
  const ModelSizes sizes{28, 3584, 28, 152064, 1024};
  DecoderSpec qwen = llama_of(sizes, 4, 18944);
  for (LayerSpec& layer : qwen.layers) layer.qkv_bias = true;
  return {.sizes = sizes, .llama = qwen};
}

Workload with(bool Workload::*setting, Workload workload) {
  workload.*setting = true;
  return workload;
}

// `parameters` is the count on the model's card. The plan has a disk only if the workload has one, or its own files.
void expect_fits(Workload workload, int64_t parameters, const char* card, int64_t device_gib, int64_t host_gib) {
  workload.card = find_card(card);
  workload.vocab_rows.reset();
  const Request request = workload.request();
  ASSERT_EQ(request.record(Mode::training, 1, kUsualVocabRows).parameter_count(), parameters);
  const std::optional<Choice> choice =
      PolicyFinder(request).fastest_that_fits({}, {device_gib * kGiB, host_gib * kGiB});
  ASSERT_TRUE(choice);
  EXPECT_LE(choice->plan.device_bytes(), device_gib * kGiB);
  EXPECT_LE(choice->plan.host_bytes(), host_gib * kGiB);
  EXPECT_EQ(choice->plan.bytes_in(Space::disk) > 0, workload.has_disk);
  EXPECT_EQ(choice->plan.bytes_in(Space::files) > 0, workload.file_dtype.has_value());
  if (runs_in_full()) {
    EXPECT_EQ(find_fault(choice->plan), "");
  }
}

constexpr int64_t kLlama8b = 8'030'261'248, kLlama70b = 70'553'706'496, kQwen7b = 7'615'616'512;

TEST(Targets, ACompactStateFitsASmallHostOrOneLargeCard) {
  expect_fits(with(&Workload::compact, llama3_8b(0)), kLlama8b, "rtx4060ti", 7, 56);
  expect_fits(with(&Workload::compact, qwen25_7b()), kQwen7b, "h100", 78, 1);
}

// The fastest plan has two large micro-batches, which fit only in tiles.
TEST(Targets, AutoTilesTheMlpWhereThatBeatsASmallerMicroBatch) {
  Workload workload = qwen25_7b();
  workload.card = find_card("rtx4090");
  workload.vocab_rows.reset();
  PolicyFinder finder(workload.request());
  const auto seconds = [&](const Fixed& fixed) { return finder.fastest_that_fits(fixed, {23 * kGiB}).value().seconds; };
  EXPECT_LE(seconds({}), seconds({.micro_batch = 17}));
  EXPECT_LT(seconds({}), 0.97 * seconds({.mlp_tiles = 1}));
}

TEST(Targets, WithADiskLlama3TrainsInFullOnALaptopsMemory) {
  expect_fits(with(&Workload::has_disk, llama3_8b(0)), kLlama8b, "rtx4060ti", 7, 14);
}

TEST(Targets, Nf4FitsOneCardAndASmallHost) {
  expect_fits(with(&Workload::nf4, llama3_8b(16, 8)), kLlama8b, "rtx4060ti", 7, 3);
  expect_fits(with(&Workload::nf4, llama3_70b_with_lora(8)), kLlama70b, "rtx4090", 23, 28);
}

TEST(Targets, Llama70bTrainsAdaptersFromItsOwnFiles) {
  Workload workload = llama3_70b_with_lora(8);
  workload.file_dtype = DType::bf16;
  expect_fits(workload, kLlama70b, "rtx4060ti", 7, 14);
}

TEST(Targets, OneLongSequenceFits) {
  expect_fits(llama3_8b(16, 1, 131'072), kLlama8b, "rtx4090", 23, 64);
  expect_fits(llama3_8b(16, 1, 32'768), kLlama8b, "rtx4060ti", 7, 32);
}

TEST(Targets, Llama3FitsAnEightGigabyteCard) {
  for (const auto& [lora_rank, host_budget] : {std::pair{0, 128 * kGiB}, {16, 24 * kGiB}}) {
    SCOPED_TRACE("LoRA rank " + std::to_string(lora_rank));
    const Request request = llama3_8b(lora_rank).request();
    ASSERT_EQ(request.record(Mode::training, 1, kUsualVocabRows).parameter_count(), kLlama8b);
    const std::optional<Choice> choice = PolicyFinder(request).fastest_that_fits({}, {7 * kGiB, host_budget});
    ASSERT_TRUE(choice);
    EXPECT_LE(choice->plan.device_bytes(), 7 * kGiB);
    EXPECT_LE(choice->plan.host_bytes(), host_budget);
    EXPECT_LE(choice->plan.device_bytes(), 1.03 * largest_live_sum(choice->plan, Space::device));
    EXPECT_EQ(find_fault(choice->plan), "");
  }
}

// Adapters of rank 16 on all seven linear layers are 41,943,040 parameters.
TEST(Targets, AFrozenWeightTakesTwoBytesAndNeverGoesToTheHost) {
  constexpr double kFrozenBytes = 2 * 8'030'261'248.0;
  Workload workload = llama3_8b(16);
  workload.batch_size = 1;
  workload.rank = {0, 4};
  for (const auto& [offload, shard, on_device, pinned] : {std::tuple{Offload::none, Shard::none, 1.0, 0.0},
                                                          {Offload::optimizer, Shard::optimizer, 1, 0},
                                                          {Offload::none, Shard::all, 0.25, 0},
                                                          {Offload::all, Shard::optimizer, 0, 1},
                                                          {Offload::all, Shard::all, 0, 0.25}}) {
    Policy policy = workload.policy(1, Recompute::all, offload);
    policy.shard = shard;
    const Plan plan = draft_plan(workload.request(), policy);
    std::array<double, kSpaces> shares{};
    for (const GroupBuffers& home : plan.groups) {
      if (!home.group.is_frozen) continue;
      const Buffer& buffer = plan.buffers.at(home.weights.buffer);
      shares[static_cast<size_t>(buffer.space)] += static_cast<double>(buffer.bytes()) / kFrozenBytes;
    }
    EXPECT_NEAR(shares[static_cast<size_t>(Space::device)], on_device, 1e-4);
    EXPECT_NEAR(shares[static_cast<size_t>(Space::pinned)], pinned, 1e-4);
    EXPECT_LE(total(traffic_of(plan).to_host), 4 * 41'943'040 + kKiB);
    EXPECT_EQ(std::count(plan.parts.begin(), plan.parts.end(), "embedding, backward"), 0);
  }
}

// What docs/dev/models.md says, in bytes a parameter. A little is left for the staging of a few groups.
TEST(Targets, AnAscentTakesMemoryOnlyForWeightsThatAreStreamed) {
  constexpr double kParameters = 354'823'168;
  for (const auto& [offload, on_host] : {std::pair{Offload::none, 0}, {Offload::optimizer, 0}, {Offload::all, 2}}) {
    Workload workload{kGpt2Medium, 8};
    const Policy policy = workload.policy(4, Recompute::none, offload);
    const Plan plain = make_plan(workload.request(), policy);
    workload.ascent = {0.05, 8};
    const Plan sam = make_plan(workload.request(), policy);
    EXPECT_NEAR((sam.device_bytes() - plain.device_bytes()) / kParameters, 0, 0.25);
    EXPECT_LE((sam.host_bytes() - plain.host_bytes()) / kParameters, on_host + 0.25);
  }
}

TEST(Targets, PackingWastesUnderThreePercent) {
  for (const ModelSizes& sizes : {kGpt2Small, kGpt2Medium, kGpt2Large, kGpt2Xl}) {
    const Request request = Workload{sizes}.request();
    const int64_t growth = runs_in_full() ? 115 : 300;
    for (int64_t budget = sizes.width * kMiB * 4 / 5; budget < 80 * kGiB; budget = budget * growth / 100) {
      const std::optional<Choice> choice = PolicyFinder(request).fastest_that_fits({}, {budget});
      SCOPED_TRACE(std::to_string(sizes.layers) + " layers in " + format_bytes(budget));
      ASSERT_TRUE(choice);
      const Plan& plan = choice->plan;
      EXPECT_LE(plan.device_bytes(), 1.03 * largest_live_sum(plan, Space::device));
      const int64_t host = largest_live_sum(plan, Space::pinned) + largest_live_sum(plan, Space::pageable);
      EXPECT_LE(plan.host_bytes(), 1.03 * host + kKiB);
    }
  }
}

TEST(Targets, TheLossHeadNeedsAThirtySecondOfItsLogits) {
  const Workload workload{{1, 768, 12, 50432, 2048}};
  const Plan plan = make_plan(workload.request(), {32});
  int64_t most = 0;
  for (int instruction = 0; instruction < std::ssize(plan.instructions); ++instruction) {
    int64_t scratch = 0;
    for (const Buffer& buffer : plan.buffers) {
      if (buffer.kind == Kind::scratch && buffer.first_use <= instruction && instruction <= buffer.last_use) {
        scratch += buffer.bytes();
      }
    }
    if (plan.parts[plan.instructions[instruction].part] == "head") most = std::max(most, scratch);
  }
  EXPECT_GT(most, 0);
  EXPECT_LE(most, int64_t{32} * 2048 * 50432 * 4 / 32);
}

TEST(Targets, WeightsCrossTheBusNoMoreOftenWithMoreMicroBatches) {
  for (const Offload offload : {Offload::optimizer, Offload::all}) {
    const auto weight_bytes = [&](int64_t micro_batches) {
      const Request request = Workload{kGpt2Xl, micro_batches}.request();
      const Choice choice = PolicyFinder(request).fastest_that_fits({1, {}, offload}, {12 * kGiB}).value();
      return traffic_of(choice.plan).to_device[static_cast<size_t>(Kind::weights)];
    };
    EXPECT_EQ(weight_bytes(64), weight_bytes(1));
  }
}

// Master weights, their bf16 copy and the gradient are 10 bytes a parameter, and AdamW's moments 8 more.
TEST(Targets, ShardingAllLeavesEachRankItsShareOfTheState) {
  constexpr double kParameters = 1'557'611'200;
  // In bf16 with an fp32 gradient: the token and position tables, and the block that runs with its two neighbours.
  constexpr double kStagedBytes = 6.0 * 1600 * (50432 + 1024 + 3 * (12 * 1600 + 13));
  for (const OptimizerName optimizer : {OptimizerName::adamw, OptimizerName::adafactor}) {
    for (int count = 64; count > 1; count = runs_in_full() ? count - 1 : count / 3) {
      SCOPED_TRACE(std::to_string(count) + " ranks");
      const Workload workload{.sizes = kGpt2Xl, .batch_size = 2, .optimizer = optimizer, .rank = {count - 1, count}};
      const Plan plan = make_plan(workload.request(), {.micro_batch = 1, .shard = Shard::all});
      const double share = kParameters * (optimizer == OptimizerName::adamw ? 18 : 10) / count;
      int64_t kept = 0;
      for (const GroupBuffers& home : plan.groups) {
        kept += home.master.bytes + home.weight_copy().bytes + home.gradient.bytes;
        for (const Span& state : home.state) kept += state.bytes;
      }
      EXPECT_NEAR(kept / share, 1, 0.1);
      EXPECT_LE(largest_live_sum(plan, Space::device, Kind::optimizer), kept + kStagedBytes);
    }
  }
}

// GPT-2 XL's state is 26.1 GiB. Of 8 ranks, each keeps 12 GiB with a sharded optimizer, and 3.3 GiB with all sharded.
TEST(Targets, AutoTakesTheFastestShardingThatFits) {
  const Request request = Workload{.sizes = kGpt2Xl, .batch_size = 8, .rank = {0, 8}}.request();
  for (const auto& [budget, fitting] : {std::pair{80 * kGiB, 3}, {20 * kGiB, 2}, {7 * kGiB, 1}}) {
    SCOPED_TRACE(format_bytes(budget));
    Fixed fixed{.micro_batch = 1, .offload = Offload::none};
    const Choice chosen = PolicyFinder(request).fastest_that_fits(fixed, {budget}).value();
    EXPECT_LE(chosen.plan.device_bytes(), budget);
    int found = 0;
    for (const Shard shard : {Shard::none, Shard::optimizer, Shard::all}) {
      fixed.shard = shard;
      const std::optional<Choice> choice = PolicyFinder(request).fastest_that_fits(fixed, {budget});
      if (!choice) continue;
      ++found;
      EXPECT_LE(chosen.seconds, choice->seconds) << name_of(shard);
    }
    EXPECT_EQ(found, fitting);
    EXPECT_TRUE(fitting > 1 || chosen.policy.shard == Shard::all);
  }
}

}  // namespace
}  // namespace snug::test
