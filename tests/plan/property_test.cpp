// Random models, policies and budgets. A failure names its seed.
#include <gtest/gtest.h>

#include "plan/passes/graph_cache.hpp"
#include "plan/planner.hpp"
#include "plan/search/bounds.hpp"
#include "plan/search/search.hpp"
#include "plan/summary.hpp"
#include "plan/timeline.hpp"
#include "tests/plan/checker.hpp"
#include "tests/plan/workload.hpp"
#include "tests/support/dice.hpp"

namespace snug::test {
namespace {

Workload random_gpt2(Dice& dice) {
  const int64_t heads = dice.between(1, 4);
  return {.sizes = {dice.between(1, 6), heads * 8 * dice.between(1, 16), heads, dice.between(2, 3000),
                    dice.between(1, dice.one_in(2) ? 20 : 400)},
          .batch_size = dice.between(1, 20),
          .on_cuda = dice.one_in(2),
          .tied_head = dice.one_in(2),
          .vocab_rows = dice.one_in(2) ? 2048 : 8 * dice.between(8, 40),
          .optimizer = static_cast<OptimizerName>(dice.between(0, 2)),
          .keep_gradients = dice.one_in(6),
          .poison = dice.one_in(4),
          .packed = dice.one_in(3),
          .purpose = static_cast<Purpose>(dice.between(0, 2))};
}

DecoderSpec random_llama(Dice& dice, const Workload& workload) {
  const ModelSizes& sizes = workload.sizes;
  DecoderSpec llama = llama_of(sizes, dice.one_in(2) ? 1 : sizes.heads, 8 * dice.between(1, 40));
  llama.tied_head = workload.tied_head;
  const bool qkv_bias = dice.one_in(2);
  const bool head_norms = dice.one_in(2);
  for (LayerSpec& layer : llama.layers) {
    layer.qkv_bias = qkv_bias;
    layer.head_norms = head_norms ? HeadNorms::each : HeadNorms::none;
  }
  if (dice.one_in(2)) return llama;
  // The first layer has experts, and so have most of the others.
  for (LayerSpec& layer : llama.layers) layer.is_sparse = &layer == &llama.layers.front() || !dice.one_in(4);
  llama.experts = {.layers = std::ranges::count(llama.layers, true, &LayerSpec::is_sparse),
                   .experts = dice.between(2, 6),
                   .top_k = dice.between(1, 2),
                   .inner = llama.layers.front().inner};
  return llama;
}

Workload random_workload(Dice& dice) {
  Workload workload = random_gpt2(dice);
  if (dice.one_in(2)) workload.llama = random_llama(dice, workload);
  if (dice.one_in(4)) workload.lora_rank = 8;
  workload.varies_lora = workload.lora_rank > 0 && dice.one_in(2);
  if (dice.one_in(3)) workload.ascent = {0.05, dice.between(1, workload.batch_size)};
  workload.nf4 = (workload.lora_rank > 0 || workload.purpose == Purpose::evaluate) && dice.one_in(2);
  workload.compact = workload.optimizer == OptimizerName::adamw && !workload.ascent && dice.one_in(2);
  if (dice.one_in(2)) workload.file_dtype = dice.one_in(2) ? DType::bf16 : DType::f32;
  return workload;
}

void use_fp8(Workload& workload) {
  workload.fp8 = true;
  workload.nf4 = false;
}

void add_ranks(Dice& dice, Workload& workload) {
  const int64_t count = dice.between(1, dice.one_in(8) ? 64 : 8);
  workload.rank = {static_cast<int>(dice.between(0, count - 1)), static_cast<int>(count), true};
  workload.split_vocab = dice.one_in(2) && workload.sizes.vocab >= 16 * count;  // the least slice at some widths
}

// `with_ranks` gives the workload some, and the policy a way to shard.
Policy random_policy(Dice& dice, Workload& workload, bool with_ranks) {
  Policy policy = dice.policy(workload.batch_size, workload.sizes.layers);
  if (!with_ranks) return policy;
  add_ranks(dice, workload);
  policy.shard = static_cast<Shard>(dice.between(0, 2));
  return policy;
}

Fixed random_fixed(Dice& dice, const Request& request) {
  Fixed fixed{.prefetch = dice.one_in(2) ? 1 : dice.between(0, 5)};
  if (dice.one_in(4)) fixed.micro_batch = dice.between(1, request.batch_size);
  if (dice.one_in(4))
    fixed.recompute = std::array{Recompute::none, Recompute::all_but_attention, Recompute::all}[dice.between(0, 2)];
  if (dice.one_in(4)) fixed.offload = dice.up_to(request.has_disk ? Offload::disk : Offload::all);
  if (dice.one_in(4)) fixed.mlp_tiles = dice.between(1, 3);
  return fixed;
}

void expect_sound(const Choice& choice, const Fixed& fixed, const Limits& limits) {
  EXPECT_EQ(find_fault(choice.plan), "");
  EXPECT_LE(choice.plan.device_bytes(), limits.device);
  EXPECT_LE(choice.plan.host_bytes(), limits.host);
  EXPECT_LE(choice.plan.device_bytes() + choice.plan.host_bytes(), limits.together);
  EXPECT_LE(choice.plan.bytes_in(Space::disk), limits.disk);
  const Policy& policy = choice.policy;
  EXPECT_EQ(policy.mlp_tiles, fixed.mlp_tiles.value_or(policy.mlp_tiles));
  EXPECT_EQ(policy.prefetch, fixed.prefetch);
  EXPECT_EQ(policy.micro_batch, fixed.micro_batch.value_or(policy.micro_batch));
  for (const Recompute recompute : policy.recompute) EXPECT_EQ(recompute, fixed.recompute.value_or(recompute));
  for (const Offload offload : policy.offload) {
    // What is all offloaded may go on to a disk, if the host is too small for it.
    EXPECT_EQ(fixed.offload == Offload::all ? std::min(offload, Offload::all) : offload,
              fixed.offload.value_or(offload));
  }
}

bool uses_a_disk(const Plan& plan) { return plan.bytes_in(Space::disk) + plan.bytes_in(Space::files) > 0; }

TEST(Property, EveryPolicyGivesASoundPlan) {
  for (int seed = 0; seed < (runs_in_full() ? 5000 : 300); ++seed) {
    Dice dice(seed);
    const Workload workload = random_workload(dice);
    const Plan plan = make_plan(workload.request(), dice.policy(workload.batch_size, workload.sizes.layers));
    ASSERT_EQ(find_fault(plan), "") << "seed " << seed;
  }
}

TEST(Property, EveryPolicyGivesASoundPlanInFp8) {
  for (int seed = 0; seed < (runs_in_full() ? 2000 : 60); ++seed) {
    Dice dice(seed);
    Workload workload = random_workload(dice);
    use_fp8(workload);
    const Policy policy = random_policy(dice, workload, seed % 2 == 1);
    ASSERT_EQ(find_fault(make_plan(workload.request(), policy)), "") << "seed " << seed;
  }
}

TEST(Property, AllRanksGetSoundPlansWithTheSameCollectives) {
  for (int seed = 0; seed < (runs_in_full() ? 3000 : 200); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    Workload workload = random_workload(dice);
    add_ranks(dice, workload);
    Policy policy = dice.policy(workload.batch_size, workload.sizes.layers);
    policy.shard = static_cast<Shard>(dice.between(0, 2));
    const Plan plan = make_plan(workload.request(), policy);
    ASSERT_EQ(find_fault(plan), "");
    const std::vector<std::string> collectives = list_collectives(plan);
    ASSERT_FALSE(collectives.empty());
    for (const int index : {0, workload.rank.count - 1}) {
      workload.rank.index = index;
      ASSERT_EQ(list_collectives(make_plan(workload.request(), policy)), collectives) << "rank " << index;
    }
  }
}

// The search judges a policy by its cost, and the run gets its plan.
TEST(Property, AnOutlineHasTheEstimateAndTheBuffersOfTheDraft) {
  const auto lives = [](const Plan& plan) {
    std::vector<std::tuple<Space, int64_t, int, int>> all;
    all.reserve(plan.buffers.size());
    for (const Buffer& b : plan.buffers) all.emplace_back(b.space, b.footprint(), b.first_use, b.last_use);
    return all;
  };
  for (int seed = 0; seed < (runs_in_full() ? 3000 : 200); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    Workload workload = random_workload(dice);
    const Policy policy = random_policy(dice, workload, seed % 2 == 1);
    const Request request = workload.request();
    GraphCache graphs(request);
    const Cost cost = cost_of(request, policy, graphs);
    ASSERT_EQ(lives(cost.plan), lives(draft_plan(request, policy)));
    workload.poison = false;  // whose time does not count
    ASSERT_EQ(cost.seconds, timeline_of(draft_plan(workload.request(), policy), request.rates()).seconds);
  }
}

// The search never schedules a policy that its bounds rule out.
TEST(Property, NoBoundExceedsWhatThePlanNeeds) {
  for (int seed = 0; seed < (runs_in_full() ? 5000 : 300); ++seed) {
    Dice dice(seed);
    Workload workload = random_workload(dice);
    workload.poison = false;
    if (seed % 5 == 0) use_fp8(workload);
    if (dice.one_in(2)) workload.card = &known_cards()[dice.between(0, std::ssize(known_cards()) - 1)];
    const Policy policy = random_policy(dice, workload, seed % 2 == 1);
    const Request request = workload.request();
    const Plan plan = draft_plan(request, policy);
    const double seconds = timeline_of(plan, request.rates()).seconds;
    Bounds bounds(request);
    const Bytes least = bounds.least_bytes(policy);
    SCOPED_TRACE("seed " + std::to_string(seed));
    EXPECT_LE(with_price_of_offload(bounds.least_seconds(policy), least.host, request.targets.device.rates), seconds);
    EXPECT_LE(bounds.least_compute_seconds(policy), seconds);
    EXPECT_LE(least.device, total(peak_of(plan, Tier::device).bytes));
    EXPECT_LE(least.host, total(peak_of(plan, Tier::host).bytes));
    EXPECT_LE(least.disk, total(peak_of(plan, Tier::disk).bytes));
  }
}

// The search relies on it: its outlines leave the evaluation out.
TEST(Property, AnEvaluationHoldsNoMoreThanTheTrainingBesideIt) {
  for (int seed = 0; seed < (runs_in_full() ? 3000 : 200); ++seed) {
    Dice dice(seed);
    Workload workload = random_workload(dice);
    workload.poison = false;  // which counts the damage of each buffer
    workload.nf4 &= workload.lora_rank > 0;
    if (seed % 5 == 0) use_fp8(workload);
    const Policy policy = random_policy(dice, workload, seed % 2 == 1);
    const auto peaks = [&](Purpose purpose) {
      workload.purpose = purpose;
      const Plan plan = draft_plan(workload.request(), policy);
      return std::array{total(peak_of(plan, Tier::device).bytes), total(peak_of(plan, Tier::host).bytes),
                        total(peak_of(plan, Tier::disk).bytes)};
    };
    EXPECT_EQ(peaks(Purpose::train_and_evaluate), peaks(Purpose::train)) << "seed " << seed;
  }
}

// `snug plan` reads no data, and so cannot know whether the rows are packed.
TEST(Property, PackedRowsChangeNoSize) {
  for (int seed = 0; seed < (runs_in_full() ? 2000 : 100); ++seed) {
    Dice dice(seed);
    Workload workload = random_workload(dice);
    const Policy policy = random_policy(dice, workload, seed % 2 == 1);
    const auto arenas = [&](bool packed) {
      workload.packed = packed;
      return make_plan(workload.request(), policy).arena_bytes;
    };
    EXPECT_EQ(arenas(true), arenas(false)) << "seed " << seed;
  }
}

TEST(Property, EveryBudgetFromTheLeastUpIsMet) {
  for (int seed = 0; seed < (runs_in_full() ? 300 : 20); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    Workload workload = random_workload(dice);
    if (seed % 4 == 3) add_ranks(dice, workload);
    workload.has_disk = seed % 3 == 1;
    PolicyFinder finder(workload.request());
    workload.has_disk = false;
    workload.file_dtype.reset();
    PolicyFinder without_disk(workload.request());
    Fixed fixed = random_fixed(dice, finder.request());
    if (!finder.request().trains()) fixed.recompute = Recompute::none;

    // One limit varies. The device's or the host's may stand beside it, between its least and three times that.
    const auto limit = std::array{&Limits::device, &Limits::host, &Limits::together}[dice.between(0, 2)];
    const auto other = limit == &Limits::device ? &Limits::host : &Limits::device;
    Limits limits;
    if (!finder.request().has_disk) limits.disk = 0;
    if (limit == &Limits::host || dice.one_in(2)) {
      limits.*other = finder.least_limit(fixed, {}, other).value() * dice.between(100, 300) / 100;
    }
    const int64_t least = finder.least_limit(fixed, limits, limit).value();
    limits.*limit = least - 1;
    EXPECT_FALSE(finder.fastest_that_fits(fixed, limits));

    // A plan with no disk is taken even if it is slower, so the two kinds are compared apart.
    std::array<double, 2> fastest_of_kind = {INFINITY, INFINITY};
    int64_t bytes = least;
    for (int64_t percent = 1; percent <= 128; percent *= 2) {
      SCOPED_TRACE(std::to_string(bytes) + " bytes; the least is " + std::to_string(least));
      limits.*limit = bytes;
      const std::optional<Choice> choice = finder.fastest_that_fits(fixed, limits);
      ASSERT_TRUE(choice);
      expect_sound(*choice, fixed, limits);
      if (fixed.offload != Offload::disk && uses_a_disk(choice->plan)) {
        EXPECT_FALSE(without_disk.any_that_fits(fixed, limits));
      }
      double& fastest = fastest_of_kind[uses_a_disk(choice->plan) ? 1 : 0];
      EXPECT_LE(choice->seconds, 1.1 * fastest);
      fastest = std::min(fastest, choice->seconds);
      bytes += dice.between(1, 1 + bytes * percent / 100);
    }
    // What it has tried since changes no answer.
    EXPECT_EQ(finder.least_limit(fixed, limits, limit), least);
  }
}

}  // namespace
}  // namespace snug::test
