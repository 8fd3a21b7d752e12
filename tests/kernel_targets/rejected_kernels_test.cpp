// The variants of a build in which not all Hopper kernels have passed. This file stands in for the build's results.
#include <gmock/gmock.h>

#include "kernels/cuda/hopper_checks.hpp"
#include "kernels/cuda/kernels.hpp"
#include "ops/attention.hpp"
#include "ops/vocab.hpp"

namespace snug::cuda {
namespace {

std::vector<HopperCheck> results;

bool has_sm90(const std::vector<KernelVariant>& variants) {
  return std::any_of(variants.begin(), variants.end(),
                     [](KernelVariant one) { return one.family == KernelVariant::Family::sm90; });
}

std::vector<bool> offered() {
  constexpr Machine kH100{90};
  constexpr AttentionShape kAttention{2, 128, 4, 4, 64}, kLargeHeads{2, 128, 4, 4, 256};
  return {has_sm90(attention_variants(kH100, kAttention)), has_sm90(attention_backward_variants(kH100, kAttention)),
          has_sm90(attention_backward_variants(kH100, kLargeHeads)), has_sm90(vocab_variants(kH100, {.width = 64}))};
}

TEST(RejectedKernels, AreNotOfferedAndTheOthersAre) {
  for (size_t rejected = 0; rejected < 4; ++rejected) {
    results = {{"attention_sm90", ""},
               {"attention_backward_sm90", ""},
               {"attention_backward_256_sm90", ""},
               {"vocab_sm90", ""}};
    results[rejected].fault = "a planted fault";
    EXPECT_THAT(offered(), ::testing::ElementsAre(rejected != 0, rejected != 1, rejected != 2, rejected != 3));
  }
  results.clear();
  EXPECT_THAT(offered(), ::testing::Each(false));
}

}  // namespace

std::span<const HopperCheck> hopper_checks() { return results; }

}  // namespace snug::cuda
