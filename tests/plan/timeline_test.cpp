// The estimate of a step's time, and the choices that `auto` makes by it, on the cards of the table.
#include "plan/timeline.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "base/units.hpp"
#include "plan/planner.hpp"
#include "plan/search/bounds.hpp"
#include "plan/search/search.hpp"
#include "plan/summary.hpp"
#include "tests/plan/replay.hpp"
#include "tests/plan/workload.hpp"
#include "tests/support/dice.hpp"

namespace snug::test {
namespace {

// The third of three steps, with every iteration of every loop, held up only by the waits of the packed plan.
double replayed_seconds(const Plan& plan, const PerTier<Rates>& rates) {
  std::vector<double> ends;
  std::array<double, 3> step_ends{};
  for (const Event& event : unroll(plan, 3, Ordering::executed)) {
    const auto& [op, stream, part, holds, waits, awaited] = *event.instruction;
    double start = event.optimizer_step > 0 ? step_ends[event.optimizer_step - 1] : 0;
    for (const int64_t earlier : event.finished) start = std::max(start, earlier < 0 ? 0 : ends[earlier]);
    const op::Copy<>* copy = copy_over_the_bus(plan, op);
    ends.push_back(start + (copy != nullptr     ? static_cast<double>(copy->to.bytes) / rates.device.bus_bytes
                            : is_collective(op) ? collective_seconds(wire_bytes(op, plan.rank.count), rates.device)
                                                : op_seconds(op, rates[tier_of(stream)])));
    if (stream == Stream::compute) step_ends[event.optimizer_step] = ends.back();
  }
  return step_ends[2] - step_ends[1];
}

TEST(Timeline, FollowsThePackedPlansOwnWaits) {
  struct Row {
    const char* card;
    Recompute recompute;
    Offload offload;
    int64_t wave;
    bool offloads_activations;
    Resource limit;
    int64_t prefetch = 1;
    int ranks = 1;
    Shard shard = Shard::none;
  };
  constexpr Recompute kKept = Recompute::none, kAgain = Recompute::all;
  for (const Row& row : {Row{"rtx3060", kKept, Offload::none, 1, false, Resource::compute},
                         Row{"h100", kKept, Offload::optimizer, 1, false, Resource::host},
                         Row{"rtx3060", kAgain, Offload::all, 16, true, Resource::compute},
                         Row{"h100", kKept, Offload::all, 16, true, Resource::bus},
                         Row{"h100", kKept, Offload::none, 1, true, Resource::bus},
                         Row{"rtx4090", kAgain, Offload::all, 1, false, Resource::bus},
                         Row{"rtx4090", kAgain, Offload::all, 2, true, Resource::bus, 0},
                         Row{"rtx4090", kAgain, Offload::none, 2, false, Resource::network, 1, 4, Shard::all}}) {
    const Workload workload{
        .sizes = {6, 2048, 16, 8192, 1024}, .batch_size = 16, .rank = {0, row.ranks}, .card = find_card(row.card)};
    Policy policy = workload.policy(1, row.recompute, row.offload);
    policy.wave = row.wave;
    policy.offloads_activations.assign(policy.recompute.size(), row.offloads_activations);
    policy.prefetch = row.prefetch;
    policy.shard = row.shard;
    policy.keeps_rounded_weights = true;
    const Request request = workload.request();
    const Plan plan = make_plan(request, policy);
    const Timeline timeline = timeline_of(plan, request.rates());
    SCOPED_TRACE(testing::Message() << row.card << " in " << timeline.seconds << " s");
    const double replayed = replayed_seconds(plan, request.rates());
    const bool offloads = total(traffic_of(plan).to_device) > kMiB;
    EXPECT_NEAR(
        timeline.seconds / with_price_of_offload(replayed, offloads ? plan.host_bytes() : 0, request.rates().device), 1,
        0.05);
    EXPECT_EQ(name_of(timeline.limit), name_of(row.limit));
  }
}

// Activations leave only during the forward pass and return only during the backward pass, so the bus's two directions
// cannot hide behind each other.
TEST(Timeline, ActivationsLeaveAndReturnInTurn) {
  const Workload workload{.sizes = {6, 1024, 16, 1024, 1024}, .batch_size = 64, .card = find_card("h100")};
  const Request request = workload.request();
  const Plan plan = draft_plan(request, {.micro_batch = 4, .offloads_activations = std::vector(8, true)});
  const Traffic traffic = traffic_of(plan);
  const double on_the_bus = static_cast<double>(total(traffic.to_host) + total(traffic.to_device)) / 50e9;
  EXPECT_NEAR(timeline_of(plan, request.rates()).seconds / on_the_bus, 1, 0.05);
}

TEST(Timeline, Fp8MatmulsGoAtTheCardsFp8Rate) {
  Workload workload{.sizes = {2, 4096, 32, 128, 128}, .card = find_card("h100")};
  const auto in_matmuls = [&] {
    const Request request = workload.request();
    return timeline_of(draft_plan(request, {32}), request.rates()).matmul_seconds;
  };
  const double in_bf16 = in_matmuls();
  workload.fp8 = true;
  EXPECT_NEAR(in_matmuls() / in_bf16, 700.0 / 1300, 0.01);
}

TEST(Timeline, TheHostCanRoundEachWeightOnceAStep) {
  const Workload workload{{4, 256, 4, 1000, 128}, 8};
  const auto roundings = [&](bool keeps_rounded_weights) {
    Policy policy = workload.policy(1, Recompute::none, Offload::all);
    policy.wave = 2;
    policy.keeps_rounded_weights = keeps_rounded_weights;
    const Plan plan = draft_plan(workload.request(), policy);
    double rounded = 0, weights = 0;
    for_each_instruction(plan, plan.main_loops(), [&](const Instruction& instruction, int64_t runs) {
      if (const auto* convert = std::get_if<op::Convert<>>(&instruction.op)) rounded += runs * convert->count;
      if (const auto* update = std::get_if<op::AdamW<>>(&instruction.op)) {
        rounded += update->rounded ? update->count : 0;
        weights += update->count;
      }
    });
    return rounded / weights;
  };
  EXPECT_GT(roundings(false), 7);  // nearly twice in each of four waves
  EXPECT_EQ(roundings(true), 1);
}

Workload random_model(Dice& dice, const Card& card) {
  const int64_t heads = 4 << dice.between(0, 3);
  const ModelSizes sizes{dice.between(2, 6), 128 * heads, heads, 1000 * dice.between(4, 150),
                         128 << dice.between(0, 4)};
  Workload workload{.sizes = sizes,
                    .batch_size = dice.between(1, 24),
                    .tied_head = dice.one_in(2),
                    .vocab_rows = std::nullopt,
                    .optimizer = static_cast<OptimizerName>(dice.one_in(2) ? 0 : dice.between(1, 2)),
                    .lora_rank = dice.one_in(4) ? 16 : 0,
                    .card = &card,
                    .fp8 = card.rates.device.fp8_flops > 0 && dice.one_in(3)};
  if (dice.one_in(2)) workload.llama = llama_of(sizes, heads / 4, 3 * sizes.width);
  if (dice.one_in(4)) workload.rank = {0, 4};
  if (dice.one_in(6)) workload.ascent = {0.05, dice.between(1, workload.batch_size)};
  workload.nf4 = workload.lora_rank > 0 && !workload.fp8 && dice.one_in(2);
  workload.compact = workload.optimizer == OptimizerName::adamw && !workload.ascent && dice.one_in(3);
  return workload;
}

// In a tiny model every op takes about its launch. At these sizes the copies and the compute race each other.
TEST(Timeline, IsNeverBelowItsBound) {
  for (int seed = 0; seed < (runs_in_full() ? 5000 : 200); ++seed) {
    Dice dice(seed);
    Workload workload = random_model(dice, known_cards()[seed % known_cards().size()]);
    if (dice.one_in(2)) workload.file_dtype = DType::bf16;
    Policy policy = dice.policy(workload.batch_size, workload.sizes.layers);
    if (workload.rank.has_collectives) policy.shard = static_cast<Shard>(dice.between(0, 2));
    const Request request = workload.request();
    const Plan plan = draft_plan(request, policy);
    Bounds bounds(request);
    const Bytes bytes = bounds.least_bytes(policy);
    const double least = with_price_of_offload(bounds.least_seconds(policy), bytes.host, request.rates().device);
    SCOPED_TRACE("seed " + std::to_string(seed));
    EXPECT_LE(least, timeline_of(plan, request.rates()).seconds);
    EXPECT_LE(bytes.device, total(peak_of(plan, Tier::device).bytes));
    EXPECT_LE(bytes.host, total(peak_of(plan, Tier::host).bytes));
    EXPECT_LE(bytes.disk, total(peak_of(plan, Tier::disk).bytes));
  }
}

// Calls `use` with a model, and with limits a little above the least in which it fits.
template <class Use>
void for_each_card_and_seed(const Use& use) {
  int seed = 0;
  for (int turn = 0; turn < (runs_in_full() ? 30 : 1); ++turn) {
    for (const Card& card : known_cards()) {
      SCOPED_TRACE(testing::Message() << card.name << ", seed " << ++seed);
      Dice dice(seed);
      PolicyFinder finder(random_model(dice, card).request());
      Limits limits{finder.least_limit({}, {}, &Limits::device).value() * dice.between(100, 200) / 100};
      limits.host = finder.least_limit({}, limits, &Limits::host).value();
      use(dice, finder, limits);
    }
  }
}

TEST(Auto, MoreMemoryNeverGivesASlowerEstimate) {
  for_each_card_and_seed([](Dice& dice, PolicyFinder& finder, Limits limits) {
    double before = INFINITY;
    for (int turn = 0; turn < (runs_in_full() ? 24 : 8); ++turn) {
      const Choice choice = finder.fastest_that_fits({}, limits).value();
      const double seconds = timeline_of(choice.plan, finder.request().rates()).seconds;
      ASSERT_LE(seconds, before) << limits.device << " bytes on the device and " << limits.host << " on the host";
      before = seconds;
      (dice.one_in(2) ? limits.device : limits.host) += limits.device * dice.between(1, 5 * turn + 5) / 100;
    }
  });
}

TEST(Auto, IsWithinThreePercentOfAnyForcedPlan) {
  for_each_card_and_seed([](Dice& dice, PolicyFinder& finder, Limits limits) {
    limits.device += limits.device * dice.between(0, 200) / 100;
    limits.host += limits.device * dice.between(0, 200) / 100;
    // memory.prefetch has no `auto`, so both sides get the same.
    const Fixed free{.prefetch = dice.one_in(3) ? dice.between(0, 3) : 1};
    const std::optional<Choice> choice = finder.fastest_that_fits(free, limits);
    const double chosen = choice ? choice->seconds : INFINITY;
    for (int turn = 0; turn < (runs_in_full() ? 60 : 6); ++turn) {
      Fixed fixed = free;
      if (!dice.one_in(3)) fixed.micro_batch = dice.between(1, finder.request().batch_size);
      if (dice.one_in(3)) fixed.recompute = dice.one_in(2) ? Recompute::none : Recompute::all;
      if (dice.one_in(2)) fixed.offload = static_cast<Offload>(dice.between(0, 2));
      if (dice.one_in(3)) fixed.shard = static_cast<Shard>(dice.between(0, 2));
      const std::optional<Choice> forced = finder.fastest_that_fits(fixed, limits);
      EXPECT_LE(chosen, 1.03 * (forced ? forced->seconds : INFINITY)) << "turn " << turn;
    }
  });
}

TEST(Auto, TakesNoHostMemoryWhereEverythingFitsTheCard) {
  for (const Card& card : known_cards()) {
    const Workload workload{.sizes = {4, 1024, 16, 50257, 1024}, .batch_size = 2, .card = &card};
    EXPECT_LT(PolicyFinder(workload.request()).fastest_that_fits({}, {card.budget}).value().plan.host_bytes(), kMiB)
        << card.name;
  }
}

TEST(Auto, QuantizesWeightsOnceAStepIfTheirCopiesFit) {
  const Workload workload{.sizes = {2, 1024, 16, 1024, 128}, .card = find_card("h100"), .fp8 = true};
  PolicyFinder finder(workload.request());
  const Fixed fixed{.micro_batch = 1, .offload = Offload::none};
  EXPECT_TRUE(finder.fastest_that_fits(fixed, {}).value().policy.keeps_fp8_weights);
  const int64_t least = finder.least_limit(fixed, {}, &Limits::device).value();
  EXPECT_FALSE(finder.fastest_that_fits(fixed, {least}).value().policy.keeps_fp8_weights);
}

// Offloading would let these take a larger micro-batch, which gains less than 1%.
TEST(Auto, DoesNotOffloadASmallModelForNextToNothing) {
  for (const char* name : {"rtx3060", "rtx4060ti"}) {
    const Workload workload{.sizes = kGpt2Small, .vocab_rows = std::nullopt, .card = find_card(name)};
    const Choice choice = PolicyFinder(workload.request()).fastest_that_fits({}, {workload.card->budget}).value();
    EXPECT_LT(choice.plan.host_bytes(), kMiB) << name;
  }
}

TEST(Auto, SizesTheChunksOfTheLossToTheMemory) {
  const Workload workload{.sizes = {2, 896, 14, 151936, 1024}, .vocab_rows = std::nullopt, .card = find_card("h100")};
  PolicyFinder finder(workload.request());
  EXPECT_EQ(finder.fastest_that_fits({}, {78 * kGiB}).value().plan.vocab_rows, 8192);
  const int64_t least = finder.least_limit({}, {}, &Limits::device).value();
  EXPECT_EQ(finder.fastest_that_fits({}, {least}).value().plan.vocab_rows, 512);
}

}  // namespace
}  // namespace snug::test
