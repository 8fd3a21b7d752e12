// The choice of a variant from given times and results, and the room that a plan makes for it.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/units.hpp"
#include "job/fitting.hpp"
#include "plan/planner.hpp"
#include "runtime/cuda_device.hpp"
#include "tests/support/config_with.hpp"
#include "tune/cases.hpp"
#include "tune/results.hpp"
#include "tune/shrink.hpp"
#include "tune/tuning.hpp"

namespace snug::test {
namespace {

using Names = std::vector<std::string>;
using Result = TrialResult::Outcome;

constexpr KernelVariant kSm90{KernelVariant::Family::sm90}, kSm80{KernelVariant::Family::sm80},
    kLibrary{KernelVariant::Family::library};

TrialResult timed(KernelVariant variant, double seconds) { return {variant, Result::passed, "", seconds}; }

Names ranked(const std::vector<TrialResult>& results, const Names& earlier = {}) {
  return rank_variants(results, earlier);
}

TEST(Ranking, TakesTheFastestUnlessTheGainMayBeNoise) {
  EXPECT_EQ(ranked({timed(kSm90, 3), timed(kSm80, 2), timed(kLibrary, 1)}), (Names{"library", "sm80", "sm90"}));
  EXPECT_EQ(ranked({timed(kSm90, 1), timed(kSm80, 2), timed(kLibrary, 0.99)}), (Names{"sm90", "library", "sm80"}));
  EXPECT_EQ(ranked({{kSm90, Result::passed}, {kSm80, Result::passed}}), (Names{"sm90", "sm80"}));
}

TEST(Ranking, NeverTakesOneThatFailed) {
  for (const Result failure : {Result::wrong, Result::crashed, Result::hung}) {
    EXPECT_EQ(ranked({{kSm90, failure, "", 1}, timed(kSm80, 2)}, {"sm90", "sm80"}), Names{"sm80"});
    EXPECT_EQ(ranked({{kSm80, failure}, {kLibrary, Result::skipped}}), Names{});
  }
}

TEST(Ranking, KeepsACheckpointsChoice) {
  EXPECT_EQ(ranked({timed(kSm90, 1), timed(kSm80, 3), timed(kLibrary, 2)}, {"sm80"}),
            (Names{"sm80", "sm90", "library"}));
  EXPECT_EQ(ranked({{kSm90, Result::untried}, timed(kSm80, 3), {kLibrary, Result::untried}}, {"sm90", "library"}),
            (Names{"sm90", "sm80"}));
}

TEST(Ranking, WithoutACheckPrefersTheKernelOfEveryCard) {
  EXPECT_EQ(ranked({{kSm90, Result::untried}, {kSm80, Result::untried}}), (Names{"sm80", "sm90"}));
  EXPECT_EQ(ranked({{kSm90, Result::untried}, timed(kLibrary, 1)}), Names{"library"});
}

std::string leader(const std::vector<TrialResult>& results) { return rank_variants(results, {}, true).at(0); }

TEST(Ranking, AMatmulOfSnugsOwnMustBeClearlyFasterThanTheLibrary) {
  EXPECT_EQ(leader({timed(kSm90, 0.99), timed(kLibrary, 1)}), "library");
  EXPECT_EQ(leader({timed(kSm90, 0.9), timed(kLibrary, 1)}), "sm90");
  EXPECT_EQ(leader({timed(kSm90, 0.89), timed(kLibrary, 1), timed({kLibrary.family, 2}, 0.9)}), "library/2");
}

TEST(Ranking, WithoutATimingTheLibraryLeadsUnlessItFailed) {
  for (const Result outcome : {Result::passed, Result::untried, Result::skipped})
    EXPECT_EQ(leader({{kSm90, outcome}, {kSm80, outcome}, {kLibrary, outcome}}), "library") << name_of(outcome);
  EXPECT_EQ(leader({timed(kSm80, 1), {kLibrary, Result::untried}}), "library");
  EXPECT_EQ(leader({timed(kSm80, 1), {kLibrary, Result::wrong}}), "sm80");
  EXPECT_EQ(leader({{kSm90, Result::untried}, {kSm80, Result::untried}, {kLibrary, Result::crashed}}), "sm80");
}

TEST(Ranking, SkippingRowsMustWinItsTimingEvenIfListedFirst) {
  for (const auto& [seconds, expected] : {std::pair(0.99, "sm90"), std::pair(0.9, "sm80/1")}) {
    std::vector<TrialResult> results = {timed(kSkipsRows, seconds), timed(kSm90, 1)};
    list_last_if_timed(kSkipsRows, results);
    EXPECT_EQ(ranked(results).at(0), expected);
  }
}

// The variants that are left, each of which gave one number for a range of norm 10, at the last of its shapes.
Names agreeing(const std::vector<std::pair<KernelVariant, double>>& sums) {
  std::vector<TrialResult> results;
  results.reserve(sums.size());
  for (const auto& [variant, sum] : sums) {
    const Digest only_on_library = variant == kLibrary ? Digest{{3}, {10}} : Digest{};
    results.push_back({variant, Result::passed, "", {}, {only_on_library, Digest{{1, sum}, {10, 10}}}});
  }
  require_agreement(results);
  return ranked(results);
}

TEST(Agreement, BelievesTheMajorityAndThenTheBestTried) {
  EXPECT_EQ(agreeing({{kSm90, 5}, {kSm80, 5.1}, {kLibrary, 4.9}}), (Names{"sm90", "sm80", "library"}));
  EXPECT_EQ(agreeing({{kSm90, 5}, {kSm80, 5}, {kLibrary, 7}}), (Names{"sm90", "sm80"}));
  EXPECT_EQ(agreeing({{kSm90, 7}, {kSm80, 5}}), Names{"sm80"});
  EXPECT_EQ(agreeing({{kSm80, 7}, {kLibrary, 5}}), Names{"library"});
}

TEST(Agreement, AVariantThatLeftAShapeOutHasNoVoteThere) {
  const Digest common{{3}, {10}};
  std::vector<TrialResult> results = {{kSm90, Result::passed, "", {}, {common, Digest{{7}, {10}}}},
                                      {kSm80, Result::passed, "", {}, {common, Digest{{5}, {10}}}},
                                      {kLibrary, Result::passed, "", {}, {common, Digest{}}}};
  require_agreement(results);
  EXPECT_EQ(ranked(results), (Names{"sm80", "library"}));
}

// A model whose memory peaks in attention, on an H100 with cuDNN that need not be at hand.
struct OnH100 {
  explicit OnH100(int64_t budget)
      : job(config_with("configs/gpt2-124m.toml",
                        {"model.layers=1", "model.width=64", "model.heads=1", "model.vocab=512", "model.context=4096",
                         "data.seq_len=4096", "train.micro_batch=20", "memory.recompute=none", "memory.offload=none",
                         "memory.budget=" + std::to_string(budget) + "B"}),
            world, Job::Use::sizes_only),
        fit(fit_job(job, card)) {}

  std::map<std::string, std::string> choose(const KernelChoices& choices) {
    apply_choices(fit.choice.plan, choices, card.target);
    for (const Instruction& instruction : fit.choice.plan.instructions) {
      const Span* scratch = scratch_of(instruction.op);
      EXPECT_GE(scratch != nullptr ? scratch->bytes : 0, card.target.scratch_bytes(instruction.op))
          << name_of(instruction.op);
    }
    return variants_in(fit.choice.plan);
  }

  World world;
  DeviceInfo card{.is_cuda = true, .name = "H100", .target = cuda_target(90, 91900)};
  Job job;
  Fit fit;
};

TEST(RoomForVariants, HoldsWhicheverIsChosen) {
  OnH100 roomy(80 * kGiB);
  for (const char* variant : {"library", "sm80", "sm90"}) {
    const Names only = {variant};
    for (const auto& [op, chosen] :
         roomy.choose({{"attention", only}, {"attention_backward", only}, {"vocab_statistics", only}}))
      EXPECT_EQ(chosen, variant) << op;
  }
}

TEST(RoomForVariants, LeavesCudnnOutOfATightBudget) {
  const int64_t budget = OnH100(80 * kGiB).fit.choice.plan.device_bytes() - 1;
  OnH100 tight(budget);
  EXPECT_LE(tight.fit.choice.plan.device_bytes(), budget);
  EXPECT_EQ(tight.choose({{"attention_backward", {"library", "sm80"}}}).at("attention_backward"), "sm80");
}

int64_t bytes_of(const Program& program) {
  int64_t bytes = 0;
  for (const Slot& slot : program.slots) bytes += slot.bytes();
  return bytes;
}

TEST(TuningCases, ReachEveryShapeOfEveryRank) {
  const World world;
  const Job job(config_with("tests/train/policy.toml",
                            {"kernels.vocab_rows=16", "optimizer.sam_rho=0.05", "optimizer.sam_fraction=0.2"}),
                world, Job::Use::sizes_only);
  const Target card = cuda_target(90, 91900);
  Request request = job.request(card);
  request.rank = {.count = 3};
  request.split_vocab = true;
  const Policy policy{.micro_batch = 4};
  const auto record = [&](Mode mode, int64_t sequences, int64_t length) {
    return job.record(DType::bf16, sequences, length, mode);
  };
  std::map<std::string, std::set<std::string>> tried, planned;
  for (const TuningCase& tuning_case : tuning_cases_for(make_plan(request, policy), request, record)) {
    for (const Program& real : tuning_case.real) tried[tuning_case.key].insert(describe_shape(real.ops.front()));
  }
  for (; request.rank.index < request.rank.count; ++request.rank.index) {
    for (const Instruction& instruction : make_plan(request, policy).instructions) {
      if (tried.contains(choice_key(instruction.op)))
        planned[choice_key(instruction.op)].insert(describe_shape(instruction.op));
    }
  }
  EXPECT_EQ(tried, planned);
  EXPECT_EQ(planned["attention"].size(), 3);
}

TEST(TuningCases, FitTheMemoryOfTheRunAndReachItsMatmuls) {
  OnH100 run(80 * kGiB);
  Plan& plan = run.fit.choice.plan;
  const auto record = [&](Mode mode, int64_t sequences, int64_t length) {
    return run.job.record(DType::bf16, sequences, length, mode);
  };
  KernelChoices choices;
  for (const TuningCase& tuning_case : tuning_cases_for(plan, run.job.request(run.card.target), record)) {
    EXPECT_LE(bytes_of(tuning_case.reduced), 16 * kMiB) << tuning_case.key;
    for (const Program& real : tuning_case.real) EXPECT_LE(bytes_of(real), plan.device_bytes()) << tuning_case.key;
    if (!tuning_case.real.empty() && kind_of(tuning_case.real.front().ops.front()) == OpKind::matmul)
      choices[tuning_case.key] = {"library/2"};
  }
  ASSERT_FALSE(choices.empty());
  run.choose(choices);
  for (Instruction& instruction : plan.instructions) {
    if (kind_of(instruction.op) != OpKind::matmul) continue;
    EXPECT_EQ(name_of(*variant_of(instruction.op)), "library/2") << choice_key(instruction.op);
  }
}

Names variants_on_h100(const Op& op) {
  Names names;
  for (const KernelVariant variant : cuda_target(90, 91900).variants(op)) names.push_back(name_of(variant));
  return names;
}

TEST(AttentionKinds, AreOfferedOnlyTheVariantsThatComputeThem) {
  const std::pair<AttentionShape, Names> rows[] = {{{1, 1024, 4, 2, 128, {}, 0, 0.5F}, {"sm90", "sm80", "library"}},
                                                   {{1, 1024, 4, 2, 128, {}, 512}, {"sm90", "sm80"}},
                                                   {{1, 1024, 4, 2, 128, {}, 0, 0, 50}, {"sm90", "sm80"}},
                                                   {{1, 1024, 4, 2, 256}, {"sm90", "sm80"}}};
  for (const auto& [shape, expected] : rows) {
    EXPECT_EQ(variants_on_h100(op::Attention<>{shape}), expected);
    EXPECT_EQ(variants_on_h100(op::AttentionBackward<>{shape}), expected);
  }
}

TEST(AttentionKinds, WithoutAKernelAreRefused) {
  for (const AttentionShape& shape :
       {AttentionShape{1, 64, 4, 2, 264}, {1, 64, 4, 2, 132}, {1, 64, 4, 2, 12, {}, 0, 0, 50}}) {
    EXPECT_THROW(cuda_target(80, 0).scratch_bytes(op::Attention<>{shape}), Error) << shape.head_size;
  }
}

TEST(AttentionKinds, HaveKeysOfTheirOwnAndKeepThemWhenShrunk) {
  std::set<std::string> keys;
  for (const int32_t window : {0, 4096}) {
    for (const float soft_cap : {0.0F, 50.0F}) {
      Op op = op::AttentionBackward<>{{2, 384, 8, 4, 256, {}, window, 0, soft_cap}};
      const std::string key = choice_key(op);
      EXPECT_TRUE(keys.insert(key).second) << key;
      shrink(op);
      EXPECT_EQ(choice_key(op), key);
      // The window leaves out a whole key tile, and the cap bends scores of unit variance.
      const AttentionShape& reduced = std::get<op::AttentionBackward<>>(op).shape;
      EXPECT_LE(reduced.window, 128);
      EXPECT_LE(reduced.soft_cap, 1);
    }
  }
}

// LoRA on an H100, on data in which half the tokens have no target.
struct MaskedLora {
  explicit MaskedLora(Names settings) : job(config_of(std::move(settings)), world, Job::Use::sizes_only) {
    job.target_share = 0.5;
  }

  static Config config_of(Names settings) {
    settings.emplace_back("model.layers=1");
    return config_with("configs/llama3-8b-lora-8gb.toml", settings);
  }

  // The variants that run without tuning: of the fused matmuls, the vocab's statistics, and its gradients.
  std::vector<std::set<std::string>> untuned() const {
    const Request request = job.request(card);
    const Target& target = request.targets.device;
    Plan plan = make_plan(request, {.micro_batch = 1});
    apply_choices(plan, choose_unchecked(plan, target, {}), target);
    std::vector<std::set<std::string>> found(3);
    for (const Instruction& instruction : plan.instructions) {
      const Op& op = instruction.op;
      if (variant_of(op) == nullptr) continue;
      EXPECT_GE(scratch_of(op)->bytes, card.scratch_bytes(op)) << name_of(op);
      if (is_fused_by_snug(op)) found[0].insert(name_of(*variant_of(op)));
      if (name_of(op) == "vocab_statistics") found[1].insert(name_of(*variant_of(op)));
      if (name_of(op) == "vocab_gradients") found[2].insert(name_of(*variant_of(op)));
    }
    return found;
  }

  World world;
  Target card = cuda_target(90);
  Job job;
};

TEST(WithoutTuning, MatmulsTakeTheLibraryUnlessAskedOtherwise) {
  const std::set<std::string> library = {"library"}, sm90 = {"sm90"}, skipping = {"sm80/1"};
  const std::set<std::string> own = {"sm80", "sm90"};  // adapter_backward has no sm90
  const auto untuned = [](const char* setting) { return MaskedLora(Names{"kernels.tune=false", setting}).untuned(); };
  EXPECT_EQ(untuned("kernels.matmul=auto"), (std::vector{library, sm90, library}));
  EXPECT_EQ(untuned("kernels.matmul=fused"), (std::vector{own, sm90, library}));
  EXPECT_EQ(untuned("kernels.vocab=fused"), (std::vector{library, sm90, skipping}));
}

TEST(TuningCases, SkippingRowsMustWinAndIsCheckedAgainstTheCpu) {
  const MaskedLora run(Names{});
  const Request request = run.job.request(run.card);
  const auto record = [&](Mode mode, int64_t sequences, int64_t length) {
    return run.job.record(DType::bf16, sequences, length, mode);
  };
  std::set<std::string> seen;
  for (const TuningCase& one : tuning_cases_for(make_plan(request, {.micro_batch = 1}), request, record)) {
    if (one.op != "vocab_statistics" && one.op != "vocab_gradients") continue;
    seen.insert(one.op);
    EXPECT_EQ(std::ranges::count(one.variants, kSkipsRows), 1) << one.key;
    EXPECT_NE(name_of(one.variants.front()), "sm80/1") << one.key;
    EXPECT_EQ(one.prefers_library, one.op == "vocab_gradients") << one.key;
    ASSERT_EQ(one.reduced.ops.size(), 2) << one.key;
    EXPECT_EQ(name_of(one.reduced.ops.back()), "vocab_gradients");
  }
  EXPECT_EQ(seen.size(), 2);
}

}  // namespace
}  // namespace snug::test
