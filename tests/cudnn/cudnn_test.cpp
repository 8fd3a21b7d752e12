// All of cuDNN's attention that can be checked without running it.
#include "kernels/cuda/cudnn.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/error.hpp"
#include "base/units.hpp"
#include "kernels/cuda/cudnn_layout.hpp"
#include "ops/attention.hpp"

namespace snug::cuda {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr KernelVariant kLibrary{KernelVariant::Family::library};
constexpr AttentionShape kGpt2{32, 1024, 12, 12, 64, kLibrary};        // in slices of sequences, the last one short
constexpr AttentionShape kLongGrouped{2, 4096, 28, 7, 128, kLibrary};  // in slices of heads, likewise
constexpr AttentionShape kOdd{2, 65, 6, 2, 24, kLibrary};

int64_t element(const CudnnView& view, int64_t sequence, int64_t head, int64_t token) {
  return view.start + sequence * view.strides[0] + head * view.strides[1] + token * view.strides[2];
}

// Against the layout that src/ops/attention.hpp states.
void expect_each_head_once(const AttentionShape& s, const std::vector<CudnnSlice>& slices) {
  const int64_t row = (s.heads + 2 * s.kv_heads) * s.head_size, last = s.length - 1;
  std::map<int64_t, int> seen;
  for (const CudnnSlice& slice : slices) {
    EXPECT_EQ(slice.log_sum_exp.start % 4, 0);
    const int64_t group = slice.query.sizes[1] / slice.key.sizes[1];
    for (int64_t b = 0; b < slice.query.sizes[0]; ++b) {
      for (int64_t h = 0; h < slice.query.sizes[1]; ++h) {
        const int64_t line = element(slice.log_sum_exp, b, h, 0) / s.length;
        const int64_t token = line / s.heads * s.length + last, head = line % s.heads;
        const int64_t kv_head = head / (s.heads / s.kv_heads);
        ++seen[line];
        ASSERT_EQ(element(slice.log_sum_exp, b, h, last), line * s.length + last);
        ASSERT_EQ(element(slice.query, b, h, last), token * row + head * s.head_size);
        ASSERT_EQ(element(slice.key, b, h / group, last), token * row + (s.heads + kv_head) * s.head_size);
        ASSERT_EQ(element(slice.value, b, h / group, last),
                  token * row + (s.heads + s.kv_heads + kv_head) * s.head_size);
        ASSERT_EQ(element(slice.out, b, h, last), (token * s.heads + head) * s.head_size);
      }
    }
  }
  EXPECT_EQ(std::ssize(seen), s.sequences * s.heads);
  EXPECT_EQ(seen.rbegin()->first, s.sequences * s.heads - 1);
  EXPECT_THAT(seen, ::testing::Each(::testing::Pair(::testing::_, 1)));
}

TEST(CudnnLayout, SlicesHoldEachHeadOnce) {
  for (const AttentionShape& shape : {kGpt2, kLongGrouped, kOdd, AttentionShape{33, 1023, 13, 13, 64, kLibrary}}) {
    expect_each_head_once(shape, {cudnn_forward_slice(shape)});
    expect_each_head_once(shape, cudnn_backward_slices(shape));
  }
}

TEST(CudnnLayout, SlicesBoundTheWorkspace) {
  for (const AttentionShape& shape : {kGpt2, kLongGrouped}) {
    EXPECT_GT(2 * shape.sequences * shape.heads * shape.length * shape.length, 600 * kMiB);
    EXPECT_LE(scratch_bytes({90, 91900}, op::AttentionBackward<>{shape}), 513 * kMiB);
  }
}

TEST(CudnnLayout, IsListedOnlyWhereItCanRun) {
  for (const auto variants : {attention_variants, attention_backward_variants}) {
    const auto is_listed = [&](const Machine& machine, const AttentionShape& shape) {
      const std::vector<KernelVariant> listed = variants(machine, shape);
      return std::count(listed.begin(), listed.end(), kLibrary) == 1;
    };
    EXPECT_TRUE(is_listed({80, 91002}, kGpt2));
    EXPECT_TRUE(is_listed({90, 91900}, kOdd));
    EXPECT_FALSE(is_listed({90, 91500}, kOdd));
    EXPECT_FALSE(is_listed({90, 0}, kGpt2));
    EXPECT_FALSE(is_listed({90, 91900}, {2, 1, 2, 2, 64}));
    EXPECT_FALSE(is_listed({90, 91900}, {2, 128, 2, 2, 12}));
  }
}

// As TransformerEngine and cudnn-frontend have it.
TEST(CudnnLayout, IsListedOnBlackwellOnlyWhereItRunsAndRepeats) {
  for (const auto& [machine, forward, backward] : {std::tuple{Machine{89, 91002}, true, true},
                                                   {{100, 91700}, true, false},
                                                   {{100, 91800}, true, true},
                                                   {{120, 91800}, false, false},
                                                   {{120, 91801}, true, false},
                                                   {{121, 92500}, true, false}}) {
    SCOPED_TRACE(fmt::format("sm_{} with {}", machine.architecture, machine.cudnn_version));
    EXPECT_EQ(attention_variants(machine, kGpt2).back() == kLibrary, forward);
    EXPECT_EQ(attention_backward_variants(machine, kGpt2).back() == kLibrary, backward);
  }
}

struct Card {
  int architecture, multiprocessors, shared_kib;

  std::string description() const {
    return fmt::format(
        R"({{"deviceName": "sm_{0}", "deviceVer": {0}0, "multiProcessorCount": {1}, "maxSharedMemoryPerBlockOptin": {2},
        "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1,
        "totalGlobalMem": 85899345920, "l2CacheSize": 41943040, "smClockRateKHz": 1410000, "memClockRateKHz": 1593000,
        "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64], "warpSize": 32,
        "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxCtasPerSM": 32, "regsPerBlock": 65536,
        "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024}})",
        architecture, multiprocessors, shared_kib * kKiB);
  }
};

struct CudnnGraphs : ::testing::TestWithParam<Card> {
  void SetUp() override {
    if (find_cudnn().version == 0) GTEST_SKIP() << find_cudnn().why_not;
  }
};

TEST_P(CudnnGraphs, AreValid) {
  for (const AttentionShape& shape : {kGpt2, kLongGrouped, kOdd}) validate_cudnn_graphs(GetParam().architecture, shape);
}

TEST_P(CudnnGraphs, AreRefusedForTheShapesThatAreNotListed) {
  const auto validating = [](AttentionShape shape) {
    return [shape] { validate_cudnn_graphs(GetParam().architecture, shape); };
  };
  EXPECT_THAT(validating({2, 1, 2, 2, 64, kLibrary}), ThrowsMessage<Error>(HasSubstr("s_q = s_kv = 1")));
  EXPECT_THAT(validating({2, 128, 2, 2, 12, kLibrary}), ThrowsMessage<Error>(HasSubstr("multiple of 8")));
}

// A graph takes about a second.
TEST_P(CudnnGraphs, HaveEnginesWithinThePlannedWorkspace) {
  const auto compile = [](AttentionShape shape, CudnnMode mode) {
    shape.kernel.tiling = static_cast<uint8_t>(mode);
    compile_cudnn_graphs(GetParam().architecture, shape, GetParam().description());
  };
  compile({8, 1024, 14, 2, 64, kLibrary}, CudnnMode::sliced);
  if (std::getenv("SNUG_FULL_TESTS") == nullptr) return;
  for (const AttentionShape& shape : {kGpt2, kLongGrouped, kOdd}) {
    for (const CudnnMode mode : {CudnnMode::sliced, CudnnMode::whole, CudnnMode::unordered}) compile(shape, mode);
  }
}

INSTANTIATE_TEST_SUITE_P(, CudnnGraphs, ::testing::Values(Card{80, 108, 163}, Card{90, 132, 227}),
                         [](const auto& card) { return "sm_" + std::to_string(card.param.architecture); });

}  // namespace
}  // namespace snug::cuda
