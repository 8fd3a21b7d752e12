#include <algorithm>

#include "base/error.hpp"
#include "base/units.hpp"
#include "kernels/cuda/attention_layout.hpp"
#include "kernels/cuda/cudnn_layout.hpp"
#include "kernels/cuda/hopper_checks.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/shared_memory.hpp"
#include "ops/attention.hpp"

namespace snug::cuda {
namespace {

// TMA needs each head to start on a multiple of 16 bytes.
bool suits_sm90(const Machine& machine, const AttentionShape& shape, std::string_view file) {
  return machine.architecture == 90 && shape.head_size % 8 == 0 && has_kernel_for(shape) && why_disabled(file).empty();
}

// The backward pass may take 1.25 fp32 copies of dQ. A small shape may take more, as it has too few key tiles to fill
// a card with a part of them.
int64_t scratch_budget(int64_t copy_bytes) {
  return copy_bytes < 128 * kMiB ? 512 * kMiB : copy_bytes + copy_bytes / 4;
}

// The size of the largest part, if `count` things are cut evenly into the fewest parts of at most `most`.
int64_t even_part(int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); }

}  // namespace

// To save compile time, size 64 has no kernels for a soft cap or for heads that are not whole 16-byte chunks.
int padded_head_size(const AttentionShape& shape) {
  ensure(has_kernel_for(shape), "the CUDA kernels take this head size");
  if (shape.head_size > 128) return 256;
  return shape.head_size <= 64 && shape.head_size % 8 == 0 && shape.soft_cap == 0 ? 64 : 128;
}

AttentionBackwardLayout::AttentionBackwardLayout(const AttentionShape& shape)
    : length(shape.length), groups(shape.sequences * shape.kv_heads), group(shape.heads / shape.kv_heads) {
  const bool is_sm90 = shape.kernel.family == KernelVariant::Family::sm90;
  tile_keys = padded_head_size(shape) > 128 ? kKeys<256> : kKeys<128>;
  step_queries = is_sm90 ? sm90_step_queries(padded_head_size(shape)) : kQueries;
  padded_length = round_up(length, step_queries);

  const int64_t lines = shape.sequences * shape.heads, key_tiles = ceil_div(length, tile_keys);
  const int64_t row_bytes = padded_head_size(shape) * size_of(DType::f32), line_bytes = padded_length * row_bytes;
  statistics_bytes = round_up(lines * padded_length / kQueries * sizeof(Statistics), 256);
  const auto set_subset = [&](int64_t most_lines) {
    subset_lines = most_lines < group ? even_part(group, most_lines) : group * even_part(groups, most_lines / group);
  };
  const auto set_chunk = [&](int64_t most_queries) {
    chunk = std::min<int64_t>(most_queries, padded_length);
    has_shares = group > 1 || chunk < padded_length;
    shares_bytes = has_shares ? subset_lines * line_bytes : 0;
    planes_bytes = blocks * row_bytes * chunk;
  };

  if (shape.kernel.tiling > 0) {
    set_subset(shape.kernel.tiling);
    blocks = 2 * subset_lines;
    set_chunk(256);
    return;
  }

  // Two waves on 132 multiprocessors, each of which holds one block, or two of the sm80 kernel's at head size 64.
  const int64_t wanted_blocks = int64_t{2} * 132 * (!is_sm90 && padded_head_size(shape) == 64 ? 2 : 1);
  const int64_t budget = scratch_budget(lines * line_bytes);

  // One launch, if that fits. A power of two shares the key tiles of the usual lengths evenly.
  constexpr int kMostSplits = 16;
  int64_t splits = 1;
  while (splits < kMostSplits && lines * splits < wanted_blocks) splits *= 2;
  subset_lines = lines;
  blocks = lines * std::min(splits, key_tiles);
  set_chunk(padded_length);
  if (scratch_bytes() <= budget) return;

  // Otherwise subsets, whose shares take at most two fifths of the budget and whose splits come to about two waves.
  const int64_t most_lines = std::max<int64_t>(budget / (5 * line_bytes), 1);
  set_subset(most_lines < wanted_blocks ? wanted_blocks / ceil_div(wanted_blocks, most_lines) : most_lines);
  blocks = std::clamp<int64_t>(wanted_blocks, subset_lines, subset_lines * key_tiles);
  set_chunk(padded_length);
  if (scratch_bytes() <= budget) return;

  // And chunks, whose planes take the rest. With only one or two lines in all, the shares leave too little.
  const int64_t rest = std::max(budget - statistics_bytes - 2 * line_bytes * subset_lines, budget / 5);
  set_chunk(tile_keys * even_part(key_tiles, std::max<int64_t>(rest / (blocks * row_bytes * tile_keys), 1)));
}

std::vector<AttentionBackwardLayout::Launch> AttentionBackwardLayout::launches() const {
  // The groups are cut into ranges. A range is one subset, or else one group whose subsets add to the same shares.
  const int ranges = ceil_div(groups, std::max(subset_lines / group, 1)), subsets = ceil_div(group, subset_lines);
  // No part is larger than the first, so a group's first subset writes all of its shares.
  const auto start = [](int64_t part, int parts, int count) -> int { return ceil_div(part * count, parts); };
  std::vector<Launch> all;
  for (int range = 0; range < ranges; ++range) {
    const int first_group = start(range, ranges, groups), range_groups = start(range + 1, ranges, groups) - first_group;
    for (int subset = 0; subset < subsets; ++subset) {
      const int offset = start(subset, subsets, range_groups * group);
      const int lines = start(subset + 1, subsets, range_groups * group) - offset;
      for (int begin = 0; begin < length; begin += chunk) {
        const int end = std::min(begin + chunk, length);
        all.push_back({.first_line = first_group * group + offset,
                       .lines = lines,
                       .begin = begin,
                       .end = end,
                       .splits = std::min<int>(blocks / lines, ceil_div(end, tile_keys)),
                       .summed_keys = subset == 0 ? begin : padded_length,
                       .first_group = first_group,
                       .finished_groups = 0});
      }
    }
    if (has_shares) all.back().finished_groups = range_groups;
  }
  return all;
}

std::vector<KernelVariant> attention_variants(const Machine& machine, const AttentionShape& shape) {
  std::vector<KernelVariant> variants;
  if (suits_sm90(machine, shape, "attention_sm90")) variants.push_back({KernelVariant::Family::sm90});
  if (has_little_shared_memory(machine) && has_kernel_for(shape) && padded_head_size(shape) == 128 &&
      shape.soft_cap == 0) {
    variants.push_back({KernelVariant::Family::sm80, 1});
  }
  variants.push_back({KernelVariant::Family::sm80});
  if (cudnn_takes(machine, shape)) variants.push_back({KernelVariant::Family::library});
  return variants;
}

std::vector<KernelVariant> attention_backward_variants(const Machine& machine, const AttentionShape& shape) {
  std::vector<KernelVariant> variants;
  const char* file = shape.head_size > 128 ? "attention_backward_256_sm90" : "attention_backward_sm90";
  if (suits_sm90(machine, shape, file)) variants.push_back({KernelVariant::Family::sm90});
  variants.push_back({KernelVariant::Family::sm80});
  if (cudnn_takes_backward(machine, shape)) variants.push_back({KernelVariant::Family::library});
  return variants;
}

template <>
int64_t scratch_bytes(const Machine& /*machine*/, const op::Attention<>& args) {
  return args.shape.kernel.family == KernelVariant::Family::library ? cudnn_forward_scratch() : 0;
}

template <>
int64_t scratch_bytes(const Machine& /*machine*/, const op::AttentionBackward<>& args) {
  if (args.shape.kernel.family == KernelVariant::Family::library) return cudnn_backward_scratch(args.shape);
  return AttentionBackwardLayout(args.shape).scratch_bytes();
}

}  // namespace snug::cuda
