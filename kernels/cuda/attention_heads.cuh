// What attention's forward and backward kernels share: where a head's data lie, and which keys a query sees.
#pragma once

#include <cmath>

#include "kernels/cuda/attention_layout.hpp"
#include "kernels/cuda/ptx/shared_tile.cuh"
#include "kernels/cuda/ptx/tanh.cuh"
#include "kernels/cuda/ptx/tile_launch.cuh"
#include "ops/attention.hpp"

namespace snug::cuda {

// A padded head size, its alignment, and whether the scores have a soft cap. The kernels are instantiated for six such
// forms.
template <int kPaddedSize, bool kWholeChunks, bool kSoftCap = false>
struct HeadForm {
  static constexpr int kSize = kPaddedSize;
  static constexpr bool kAligned = kWholeChunks;
  static constexpr bool kCapped = kSoftCap;
  using Uncapped = HeadForm<kSize, kAligned>;
};

template <class Run>
void with_head_form(const AttentionShape& shape, Run run) {
  const int size = padded_head_size(shape);
  if (shape.soft_cap > 0) return size == 256 ? run(HeadForm<256, true, true>{}) : run(HeadForm<128, true, true>{});
  if (size == 256) return run(HeadForm<256, true>{});
  if (size == 64) return run(HeadForm<64, true>{});
  if (shape.head_size % kBf16Pack == 0) return run(HeadForm<128, true>{});
  run(HeadForm<128, false>{});
}

// Hopper's kernels take the aligned ones.
template <class Run>
void with_sm90_head_form(const AttentionShape& shape, Run run) {
  with_head_form(shape, [&]<class Form>(Form form) {
    if constexpr (Form::kAligned) run(form);
  });
}

// One query head of one sequence. A slot is a head's index within a row of qkv.
struct Head {
  int line;  // its number among those of all sequences
  int sequence;
  int slot, key_slot, value_slot;
};

// An AttentionShape in the 32 bits that a kernel computes with, and what follows from it.
struct AttentionSizes {
  int length, heads, kv_heads, head_size;
  int group;  // query heads to a KV head
  Divisor by_heads, by_group;
  int qkv_stride, out_stride;
  int reach;           // how many keys before its own a query's window holds
  float scale;         // of the scores
  float tanh_scale;    // with a soft cap: from a score to the argument of tanh_from_exponent
  float base_2_scale;  // from a score, or with a soft cap from its tanh, to a power of 2

  explicit AttentionSizes(const AttentionShape& shape)
      : length(shape.length),
        heads(shape.heads),
        kv_heads(shape.kv_heads),
        head_size(shape.head_size),
        group(shape.heads / shape.kv_heads),
        by_heads(heads),
        by_group(group),
        qkv_stride(slots() * head_size),
        out_stride(heads * head_size),
        reach(shape.window > 0 ? shape.window - 1 : length),
        scale(shape.score_scale()),
        tanh_scale(shape.soft_cap > 0 ? 2 * kLog2E * scale / shape.soft_cap : 0),
        base_2_scale((shape.soft_cap > 0 ? shape.soft_cap : scale) * kLog2E) {}

  __host__ __device__ int slots() const { return heads + 2 * kv_heads; }
  __device__ Head head_of(int line) const {
    const int sequence = line / by_heads, head = line - sequence * heads;
    const int key_slot = heads + head / by_group;
    return {line, sequence, head, key_slot, key_slot + kv_heads};
  }

  // A query sees the keys from this one to itself. A query past the end, in a tile's padding, counts as the last query.
  // It never decreases along a sequence, which is all that the kernels need to know of documents and windows.
  __device__ int first_key(const int32_t* first_visible, int sequence, int query) const {
    const int of_document = first_visible ? first_visible[int64_t{sequence} * length + min(query, length - 1)] : 0;
    return max(of_document, min(ptx::opaque(query), length - 1) - reach);
  }

  // One slot of qkv or its gradient, from a sequence's `row` to its end.
  template <class Form, class T>
  __device__ __forceinline__ auto in_qkv(T* qkv, int sequence, int slot, int row) const {
    return tile_of<Form>(qkv, qkv_stride, sequence, slot, row);
  }

  // The same in the output or its gradient.
  template <class Form, class T>
  __device__ __forceinline__ auto in_out(T* out, int sequence, int slot, int row) const {
    return tile_of<Form>(out, out_stride, sequence, slot, row);
  }

 private:
  template <class Form, class T>
  __device__ __forceinline__ GlobalTile<T, Form::kAligned> tile_of(T* data, int stride, int sequence, int slot,
                                                                   int row) const {
    const int64_t token = int64_t{sequence} * length + row;
    return {data + (token * stride + slot * head_size), stride, length - row, head_size};
  }
};

// Lines are the heads of all sequences. Each of a head's blocks streams two of its [length, head_size] matrices, so a
// band is as many heads as keep those in L2.
inline BandedOrder head_order(const AttentionShape& shape, int64_t blocks_per_head) {
  const int64_t streamed_bytes = 2 * shape.length * shape.head_size * sizeof(Bf16);
  return BandedOrder(shape.sequences * shape.heads, blocks_per_head, 16 * kMiB / streamed_bytes);
}

void attention_sm90(Context& context, const op::Attention<Bf16>& args);

// With a soft cap, turns scores into their tanh. It must come before the mask, whose -infinity would become -1.
template <class Form, class Scores>
__device__ __forceinline__ void apply_cap(Scores& scores, const AttentionSizes& sizes) {
  if constexpr (Form::kCapped) {
    scores.for_each([&](float& score, int, int) { score = ptx::tanh_from_exponent(score * sizes.tanh_scale); });
  }
}

// The cap's derivative, from a score that has passed apply_cap. It is finite for a masked score too.
template <class Form>
__device__ __forceinline__ float cap_slope(float score) {
  return Form::kCapped ? __saturatef(fmaf(-score, score, 1)) : 1;
}

enum class KeysAre { rows, columns };

// Sets a warp's masked scores to -infinity: first the causal mask, then that of documents and the window. Most tiles
// need neither. The scores start at `query` and `key`. `first_keys` is in shared memory and starts at `query`.
template <KeysAre kKeysAre, int kRows, int kColumns, class FirstKeys>
__device__ __forceinline__ void apply_mask(Accumulator<kRows, kColumns>& scores, int query, int key,
                                           const FirstKeys& first_keys) {
  constexpr bool kKeyRows = kKeysAre == KeysAre::rows;
  const auto query_of = [](int i, int j) { return kKeyRows ? tile_column(j) : tile_row(i); };
  const auto key_of = [](int i, int j) { return kKeyRows ? tile_row(i) : tile_column(j); };
  // Relative to this lane's first score, the indices are compile-time constants: a score costs one comparison at most.
  if (key + (kKeyRows ? kRows : kColumns) - 1 > query) {
    const int behind = ptx::opaque(query - key) + (query_of(0, 0) - key_of(0, 0));
    scores.for_each([&](float& score, int i, int j) {
      const int ahead = (key_of(i, j) - key_of(0, 0)) - (query_of(i, j) - query_of(0, 0));
      if (ahead > behind) score = -INFINITY;
    });
  }
  if (key < first_keys[(kKeyRows ? kColumns : kRows) - 1]) {
    const int lane_key = key + key_of(0, 0);
    scores.for_each([&](float& score, int i, int j) {
      if (key_of(i, j) - key_of(0, 0) < first_keys[query_of(i, j)] - lane_key) score = -INFINITY;
    });
  }
}

}  // namespace snug::cuda
