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
  return machine.architecture == 90 && shape.head_size % 8 == 0 && why_disabled(file).empty();
}

}  // namespace

// Heads that are not whole 16-byte chunks share one slow kernel, of the larger size.
int padded_head_size(const AttentionShape& shape) {
  ensure(shape.head_size <= kLargestHeadSize, "a head's size is at most 128");
  return shape.head_size <= 64 && shape.head_size % 8 == 0 ? 64 : kLargestHeadSize;
}

AttentionBackwardLayout::AttentionBackwardLayout(const AttentionShape& shape) {
  const bool is_sm90 = shape.kernel.family == KernelVariant::Family::sm90;
  step_queries = is_sm90 ? sm90_step_queries(padded_head_size(shape)) : kQueries;
  padded_length = round_up(shape.length, step_queries);

  // Two waves on 132 multiprocessors, each of which holds one block, or two of the sm80 kernel's at head size 64.
  const int64_t wanted_blocks = int64_t{2} * 132 * (is_sm90 ? 1 : kLargestHeadSize / padded_head_size(shape));
  const int64_t heads = shape.sequences * shape.heads;
  // A power of two shares the key tiles of the usual lengths evenly.
  int64_t doubled = 1;
  while (doubled < kMostSplits && heads * doubled < wanted_blocks) doubled *= 2;
  splits = std::min(doubled, ceil_div(shape.length, kKeys));

  statistics_bytes = round_up(heads * padded_length / kQueries * sizeof(Statistics), 256);
  plane_bytes = heads * padded_length * padded_head_size(shape) * size_of(DType::f32);
  planes = splits + (shape.heads > shape.kv_heads ? 2 : 0);
}

std::vector<KernelVariant> attention_variants(const Machine& machine, const AttentionShape& shape) {
  std::vector<KernelVariant> variants;
  if (suits_sm90(machine, shape, "attention_sm90")) variants.push_back({KernelVariant::Family::sm90});
  if (has_little_shared_memory(machine) && shape.head_size <= kLargestHeadSize && padded_head_size(shape) > 64) {
    variants.push_back({KernelVariant::Family::sm80, 1});
  }
  variants.push_back({KernelVariant::Family::sm80});
  if (cudnn_takes(machine, shape)) variants.push_back({KernelVariant::Family::library});
  return variants;
}

std::vector<KernelVariant> attention_backward_variants(const Machine& machine, const AttentionShape& shape) {
  std::vector<KernelVariant> variants;
  if (suits_sm90(machine, shape, "attention_backward_sm90")) variants.push_back({KernelVariant::Family::sm90});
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
  const AttentionBackwardLayout layout(args.shape);
  return layout.statistics_bytes + layout.planes * layout.plane_bytes;
}

}  // namespace snug::cuda
