#include <algorithm>

#include "base/units.hpp"
#include "kernels/cuda/cudnn_layout.hpp"
#include "ops/attention.hpp"

namespace snug::cuda {
namespace {

constexpr int64_t kCudnnTile = 128;
constexpr int64_t kCudnnBaseBytes = kMiB;
// Some 200 heads of 1,024 tokens: enough blocks for a dozen waves on an H100.
constexpr int64_t kCudnnSliceBytes = 512 * kMiB;

// The deterministic backward pass keeps a head's whole dS in bf16. Either kind may keep a row's dQ, dK, dV and two
// statistics in fp32.
int64_t workspace_of_a_head(const AttentionShape& shape) {
  const int64_t rows = round_up(shape.length, kCudnnTile);
  const int64_t square = mode_of(shape) == CudnnMode::unordered ? 0 : rows * size_of(DType::bf16);
  return rows * (square + (3 * round_up(shape.head_size, 64) + 2) * size_of(DType::f32));
}

struct SliceSize {
  int64_t sequences, kv_heads;
};

SliceSize backward_slice_size(const AttentionShape& shape) {
  // Each slice's statistics must start on 16 bytes.
  if (mode_of(shape) != CudnnMode::sliced || shape.length % 4 != 0) return {shape.sequences, shape.kv_heads};
  const int64_t group_bytes = shape.heads / shape.kv_heads * workspace_of_a_head(shape);
  const int64_t groups = std::max<int64_t>(1, kCudnnSliceBytes / group_bytes);
  const auto even_share = [](int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); };
  if (groups < shape.kv_heads) return {1, even_share(shape.kv_heads, groups)};
  return {even_share(shape.sequences, groups / shape.kv_heads), shape.kv_heads};
}

CudnnSlice slice_at(const AttentionShape& shape, int64_t sequence, int64_t kv_head, SliceSize size) {
  const int64_t group = shape.heads / shape.kv_heads, slots = shape.heads + 2 * shape.kv_heads;
  const int64_t head = kv_head * group, heads = size.kv_heads * group;
  const int64_t length = shape.length, head_size = shape.head_size;
  const auto in_rows = [&](int64_t slots_in_a_row, int64_t first, int64_t count) {
    const int64_t row = slots_in_a_row * head_size;
    return CudnnView{sequence * length * row + first * head_size,
                     {size.sequences, count, length, head_size},
                     {length * row, head_size, row, 1}};
  };
  return {.query = in_rows(slots, head, heads),
          .key = in_rows(slots, shape.heads + kv_head, size.kv_heads),
          .value = in_rows(slots, shape.heads + shape.kv_heads + kv_head, size.kv_heads),
          .out = in_rows(shape.heads, head, heads),
          // Packed: a slice of some heads has one sequence.
          .log_sum_exp = {(sequence * shape.heads + head) * length,
                          {size.sequences, heads, length, 1},
                          {heads * length, length, 1, 1}}};
}

}  // namespace

bool cudnn_takes(const Machine& machine, const AttentionShape& shape) {
  // Up to 9.15 the frontend masks a partial tile with lengths that it copies from a temporary, which no CUDA graph
  // could replay.
  const bool takes_length = shape.length > 1 && (shape.length % kCudnnTile == 0 || machine.cudnn_version > 91500);
  const bool takes_card = machine.cudnn_version >= (machine.architecture >= 110 ? 91801 : 1);
  const bool takes_heads = shape.head_size % 8 == 0 && shape.head_size <= 128;
  return takes_card && takes_length && takes_heads && shape.window == 0 && shape.soft_cap == 0;
}

bool cudnn_takes_backward(const Machine& machine, const AttentionShape& shape) {
  // Of Blackwell's cards only sm_100 and sm_103 have a deterministic one, from 9.18 on.
  const bool repeats = machine.architecture < 100 || (machine.architecture < 110 && machine.cudnn_version >= 91800);
  return repeats && cudnn_takes(machine, shape);
}

CudnnSlice cudnn_forward_slice(const AttentionShape& shape) {
  return slice_at(shape, 0, 0, {shape.sequences, shape.kv_heads});
}

std::vector<CudnnSlice> cudnn_backward_slices(const AttentionShape& shape) {
  const SliceSize most = backward_slice_size(shape);
  std::vector<CudnnSlice> slices;
  for (int64_t sequence = 0; sequence < shape.sequences; sequence += most.sequences) {
    for (int64_t kv_head = 0; kv_head < shape.kv_heads; kv_head += most.kv_heads) {
      const SliceSize size{std::min(most.sequences, shape.sequences - sequence),
                           std::min(most.kv_heads, shape.kv_heads - kv_head)};
      slices.push_back(slice_at(shape, sequence, kv_head, size));
    }
  }
  return slices;
}

int64_t cudnn_forward_scratch() { return kCudnnBaseBytes; }

int64_t cudnn_backward_scratch(const AttentionShape& shape) {
  const SliceSize size = backward_slice_size(shape);
  const int64_t heads = size.sequences * size.kv_heads * (shape.heads / shape.kv_heads);
  return kCudnnBaseBytes + heads * workspace_of_a_head(shape);
}

}  // namespace snug::cuda
