#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "base/units.hpp"
#include "kernels/cuda/attention_layout.hpp"
#include "runtime/cpu_device.hpp"
#include "tests/ops/device_run.hpp"
#include "tests/ops/op_case.hpp"
#include "tests/support/cuda_for_tests.hpp"
#include "tests/support/dice.hpp"

namespace snug::test {
namespace {

// As in AttentionShape.
struct Scores {
  int64_t window = 0;
  float scale = 0, soft_cap = 0;
};

struct AttentionRow {
  const char* name;
  int64_t sequences, length;
  int64_t heads, kv_heads, head_size;
  std::vector<int64_t> documents;
  float spread = 1;
  Scores scores = {};
};

const AttentionRow kAttentionRows[] = {
    {"one_token", 3, 1, 2, 2, 64},
    {"one_row_short_of_a_tile", 2, 63, 2, 2, 64},
    {"one_whole_tile", 1, 64, 1, 1, 64},
    {"one_row_past_a_tile", 2, 65, 3, 3, 64},
    {"length_200", 2, 200, 2, 2, 64},
    {"length_385", 1, 385, 1, 1, 64},
    {"head_128_one_token", 1, 1, 1, 1, 128},
    {"head_128_length_65", 2, 65, 1, 1, 128},
    {"head_128_length_200", 1, 200, 2, 2, 128},
    {"head_24_padded", 2, 65, 2, 2, 24},
    {"head_80_padded", 1, 130, 2, 2, 80},
    {"head_12_unaligned", 2, 70, 3, 3, 12},
    {"head_1", 1, 20, 2, 2, 1},
    {"head_67_unaligned", 1, 70, 2, 1, 67},
    {"grouped_kv", 2, 130, 6, 2, 64},
    {"one_kv_head_128", 1, 65, 3, 1, 128},
    {"documents_across_tiles", 2, 200, 2, 2, 64, {70, 1, 57, 130, 5}},
    {"documents_on_tile_edges", 1, 320, 2, 1, 64, {128, 64}},
    {"documents_of_one_token", 1, 65, 1, 1, 128, {1}},
    // A whole step of queries starts on the edge of a key tile; others see a tile's last key alone.
    {"documents_ending_beside_tile_edges", 1, 520, 1, 1, 64, {127, 130, 127, 136}},
    {"head_128_grouped_documents", 1, 300, 4, 2, 128, {150, 9}},
    // More key tiles than a head has blocks, so that a block adds to the dQ of its earlier tiles.
    {"two_key_tiles_a_block", 1, 2180, 1, 1, 8},
    {"head_72_two_key_tiles_a_block", 1, 2180, 1, 1, 72, {220}},
    {"three_key_tiles_a_block_with_documents", 1, 4250, 1, 1, 8, {300, 90, 420, 20}},
    // Scores of 30 and more, so that the running maximum matters.
    {"sharp_softmax", 1, 200, 2, 2, 64, {}, 3},
    {"given_scale", 2, 70, 2, 1, 64, {}, 1, {.scale = 1.0F / 64}},
    {"window_of_one_token", 1, 70, 1, 1, 64, {}, 1, {.window = 1}},
    {"window_within_a_tile", 2, 140, 2, 1, 64, {}, 1, {.window = 7}},
    {"window_longer_than_the_sequence", 1, 70, 1, 1, 64, {}, 1, {.window = 4096}},
    // The first query of a tile sees the last key of an earlier tile alone, and then none of it.
    {"window_one_key_into_a_tile", 1, 390, 1, 1, 64, {}, 1, {.window = 130}},
    {"head_128_window_to_a_tile_edge", 1, 300, 1, 1, 128, {}, 1, {.window = 129}},
    {"window_and_documents", 1, 400, 2, 1, 64, {150, 9, 60}, 1, {.window = 50, .scale = 0.1F}},
    {"unaligned_window", 1, 140, 1, 1, 12, {}, 1, {.window = 20}},
    // The scores spread about as far as the cap, so that it bends them.
    {"soft_cap", 2, 70, 2, 1, 24, {}, 1, {.soft_cap = 1}},
    {"soft_cap_of_50", 1, 70, 1, 1, 64, {}, 3, {.soft_cap = 50}},
    {"head_128_soft_cap_window_and_documents", 1, 300, 1, 1, 128, {200, 9}, 1, {100, 0.125F, 2}},
    {"head_256", 2, 70, 1, 1, 256},
    // More heads than the simulated card has multiprocessors, so that a block of Hopper's forward pass takes two.
    {"head_136_padded_grouped", 1, 33, 3, 1, 136},
    {"head_256_soft_cap_window_and_documents", 1, 200, 1, 1, 256, {150, 9}, 1, {66, 0.1F, 2}},
};

const AttentionRow kFullAttentionRows[] = {
    {"window_two_key_tiles_a_block", 1, 2400, 1, 1, 64, {}, 1, {.window = 300}},
    {"head_256_one_token", 3, 1, 2, 1, 256},
    {"head_256_two_key_tiles_a_block", 1, 1100, 1, 1, 256},
    {"head_192_grouped_documents", 2, 330, 4, 2, 192, {63, 130, 64, 1}},
    {"head_256_as_in_gemma_2", 1, 520, 2, 1, 256, {}, 2, {256, 1.0F / 16, 50}},
};

void record_attention(Case& t, const AttentionRow& row) {
  const Tensor qkv = t.input((row.heads + 2 * row.kv_heads) * row.head_size, normal(row.spread));
  const Tensor first = row.documents.empty() ? Tensor{} : t.first_visible(row.documents);
  const auto [window, scale, soft_cap] = row.scores;
  t.output(attention(t.scope(), qkv, {row.heads, row.kv_heads, first, window, scale, soft_cap}));
}

// The backward pass in several launches, as a large shape runs it. Chunks are 256 queries.
struct SubsetRow {
  AttentionRow attention;
  uint8_t most_heads;  // in a subset
  bool is_quick = true;
};

const SubsetRow kSubsetRows[] = {
    {{"uneven_subsets_of_one_chunk", 3, 70, 1, 1, 64}, 2},
    {{"uneven_subsets_of_whole_groups", 3, 40, 2, 1, 64}, 4},
    {{"uneven_last_chunk", 1, 530, 1, 1, 64}, 1},
    {{"uneven_parts_of_a_group", 1, 270, 3, 1, 64}, 2},
    // The second chunk sees nothing of the first key tile, and the third sees the last key of the third tile.
    {{"documents_across_chunks", 1, 600, 1, 1, 64, {130, 253, 150}}, 1},
    {{"head_128_grouped_documents", 1, 330, 2, 1, 128, {140, 150}}, 1},
    // The third chunk sees nothing of the first three key tiles.
    {{"window_across_chunks", 1, 600, 2, 1, 64, {}, 1, {.window = 100}}, 1},
    {{"head_256_window_across_chunks", 1, 290, 1, 1, 256, {}, 1, {.window = 70}}, 1},
    // One chunk and no grouped heads, so that a block stores dK and dV itself, between its key tiles.
    {{"head_136_without_shares", 1, 130, 1, 1, 136}, 1},
    {{"soft_cap_window_and_documents", 2, 800, 3, 1, 128, {500, 20}, 1, {200, 0.125F, 2}}, 2, false},
    {{"head_256_soft_cap_window_and_documents", 1, 600, 3, 1, 256, {400, 20}, 1, {130, 0.1F, 2}}, 2, false},
    {{"head_256_three_chunks", 1, 530, 2, 2, 256}, 2, false},
    {{"head_128_four_chunks", 1, 900, 2, 2, 128}, 1, false},
    {{"documents_on_chunk_edges", 2, 768, 4, 2, 64, {256, 255, 2, 511}}, 6, false},
    {{"documents_of_one_token", 1, 513, 2, 2, 128, {1}}, 2, false},
    {{"head_67_unaligned", 2, 400, 5, 1, 67, {300, 20}}, 3, false},
};

void PrintTo(const SubsetRow& row, std::ostream* out) { *out << row.attention.name; }

using CudaAttentionSubsets = ::testing::TestWithParam<SubsetRow>;

TEST_P(CudaAttentionSubsets, MatchTheCpu) {
  SNUG_NEEDS_CUDA();
  if (!GetParam().is_quick && !runs_in_full()) GTEST_SKIP() << "it needs SNUG_FULL_TESTS";
  const AttentionRow& row = GetParam().attention;
  const auto record_in = [&](DType dtype) {
    RecordSettings settings{.sequences = row.sequences, .length = row.length};
    settings.dtype = dtype;
    Case t(settings);
    record_attention(t, row);
    return t.finish();
  };
  const auto d_qkv = [](Device& device, const Case::Recorded& recorded, Allocations allocations) {
    return run_on_device(device, recorded.graph, recorded.start, allocations).at(recorded.gradients[0].second);
  };
  const std::vector<double> expected = d_qkv(*open_cpu(1), record_in(DType::f32), Allocations::bare);
  double square = 0;
  for (const double value : expected) square += value * value;
  const double typical_head = square * static_cast<double>(row.head_size) / static_cast<double>(std::ssize(expected));

  Device& card = *cuda_for_tests().device;
  Case::Recorded recorded = record_in(DType::bf16);
  Op& backward = recorded.graph.stages[0].backward.back();
  for (const KernelVariant variant : card.info().target.variants(backward)) {
    if (variant.family == KernelVariant::Family::library) continue;
    SCOPED_TRACE(name_of(variant));
    std::get<op::AttentionBackward<>>(backward).shape.kernel = {variant.family, GetParam().most_heads};
    const std::vector<double> actual = d_qkv(card, recorded, Allocations::guarded);
    EXPECT_TRUE(actual == d_qkv(card, recorded, Allocations::bare)) << "two runs differ";
    // The case table's tolerances, with each head of each token as a row.
    double error = 0;
    for (int64_t first = 0; first < std::ssize(expected); first += row.head_size) {
      double head_error = 0, head = 0;
      for (int64_t i = first; i < first + row.head_size; ++i) {
        head_error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
        head += expected[i] * expected[i];
      }
      ASSERT_LE(std::sqrt(head_error / std::max(head, typical_head)), 8 * OpCase{}.cuda_error) << "element " << first;
      error += head_error;
    }
    EXPECT_LE(std::sqrt(error / square), OpCase{}.cuda_error);
  }
}

INSTANTIATE_TEST_SUITE_P(, CudaAttentionSubsets, ::testing::ValuesIn(kSubsetRows),
                         [](const auto& row) { return std::string(row.param.attention.name); });

// Needs no card.
TEST(CpuAttentionLayout, KeepsTheCardsScratchNearOneCopyOfDq) {
  struct Heads {
    int64_t heads, kv_heads, size;
  };
  const std::pair<int64_t, int64_t> batches[] = {{1, 32'768}, {1, 65'536}, {1, 131'072},
                                                 {3, 50'001}, {32, 1024},  {999, 100}};
  for (const auto family : {KernelVariant::Family::sm80, KernelVariant::Family::sm90}) {
    for (const Heads h :
         {Heads{32, 8, 128}, {32, 32, 128}, {12, 2, 128}, {14, 2, 64}, {25, 25, 64}, {71, 1, 64}, {16, 8, 256}}) {
      for (const auto& [sequences, length] : batches) {
        SCOPED_TRACE(fmt::format("{} x {}, {}/{} heads of {}", sequences, length, h.heads, h.kv_heads, h.size));
        const cuda::AttentionBackwardLayout layout({sequences, length, h.heads, h.kv_heads, h.size, {family}});
        const int64_t copy = sequences * h.heads * layout.padded_length * h.size * size_of(DType::f32);
        EXPECT_LE(layout.scratch_bytes(), copy < 128 * kMiB ? 512 * kMiB : copy + copy / 4);
        int64_t queries = 0;
        for (const auto& launch : layout.launches()) {
          queries += int64_t{launch.lines} * (launch.end - launch.begin);
          ASSERT_LE(launch.lines * launch.splits, layout.blocks);
          // An H100 has 132 multiprocessors. The first chunks may see too few key tiles for them.
          ASSERT_GE(launch.lines * launch.splits, std::min<int64_t>(132, launch.lines * ceil_div(launch.end, 128)));
        }
        EXPECT_EQ(queries, sequences * h.heads * length);
      }
    }
  }
}

TEST(CpuAttentionLayout, GivesSmallShapesOneLaunch) {
  for (const AttentionShape& shape :
       {AttentionShape{32, 1024, 12, 12, 64}, {1, 1024, 32, 8, 128}, {8, 1024, 14, 2, 64}})
    EXPECT_EQ(cuda::AttentionBackwardLayout(shape).launches().size(), 1);
}

}  // namespace

std::vector<OpCase> attention_cases() {
  std::vector<OpCase> cases;
  const auto add = [&](const AttentionRow& row) {
    cases.push_back({std::string("attention_") + row.name,
                     {.sequences = row.sequences, .length = row.length},
                     [&row](Case& t) { record_attention(t, row); }});
  };
  std::ranges::for_each(kAttentionRows, add);
  if (runs_in_full()) std::ranges::for_each(kFullAttentionRows, add);
  return cases;
}

}  // namespace snug::test
