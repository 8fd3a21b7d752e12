// How attention is cut into tasks, and what a thread keeps in scratch.
#pragma once

#include <algorithm>

#include "kernels/cpu/threads.hpp"
#include "ops/attention.hpp"

namespace snug::cpu {

// Queries, and keys, in a block. It is a multiple of every register tile's width.
inline constexpr int64_t kBlock = 64;

// One head's block of queries, against all the keys that it sees.
struct QueryBlock {
  int64_t first_token;   // of the sequence
  int64_t begin, count;  // within the sequence
  int64_t key_begin;     // of the first block of keys that any of the queries sees
  // Offsets: in qkv, of the block's queries and of the sequence's keys and values; in out; in log_sum_exp.
  int64_t queries, keys, values, out, statistics;
};

struct AttentionBlocks {
  AttentionShape shape;
  int64_t qkv_stride = (shape.heads + 2 * shape.kv_heads) * shape.head_size;
  int64_t out_stride = shape.heads * shape.head_size;
  int64_t padded_head = round_up(shape.head_size, kBlock);
  float scale = shape.score_scale();

  int64_t head_tasks = ceil_div(shape.length, kBlock);
  int64_t group_tasks = shape.heads / shape.kv_heads * head_tasks;  // consecutive tasks that share keys and values
  int64_t tasks = shape.sequences * shape.heads * head_tasks;

  // Floats of a block of one head, of a block of scores, and of the gradient of a whole sequence's keys or values.
  int64_t panel = kBlock * padded_head;
  int64_t scores = kBlock * kBlock;
  int64_t sequence = head_tasks * panel;

  // A query sees the keys from this one to itself. Both count from the start of the sequence, which is `first_token`.
  int64_t first_key(const int32_t* first_visible, int64_t first_token, int64_t query) const {
    const int64_t of_document = first_visible != nullptr ? first_visible[first_token + query] : 0;
    return shape.window > 0 ? std::max(of_document, query + 1 - shape.window) : of_document;
  }

  // A head's blocks alternate from both ends, so that any range of tasks has as many short as long ones.
  QueryBlock task(int64_t index, const int32_t* first_visible) const {
    const int64_t turn = index % head_tasks;
    const int64_t begin = (turn % 2 == 0 ? turn / 2 : head_tasks - 1 - turn / 2) * kBlock;
    const int64_t head = index / head_tasks % shape.heads;
    const int64_t kv_head = index / group_tasks % shape.kv_heads;
    const int64_t first_token = index / head_tasks / shape.heads * shape.length;
    const int64_t keys = first_token * qkv_stride + (shape.heads + kv_head) * shape.head_size;
    return {.first_token = first_token,
            .begin = begin,
            .count = std::min(kBlock, shape.length - begin),
            .key_begin = first_key(first_visible, first_token, begin) / kBlock * kBlock,
            .queries = (first_token + begin) * qkv_stride + head * shape.head_size,
            .keys = keys,
            .values = keys + shape.kv_heads * shape.head_size,
            .out = (first_token + begin) * out_stride + head * shape.head_size,
            .statistics = index / head_tasks * shape.length + begin};
  }
};

// A bump allocator over scratch.
struct BumpAllocator {
  float* base = nullptr;  // null to only count
  int64_t used = 0;
  float* take(int64_t floats) {
    used += floats;
    return base != nullptr ? base + used - floats : nullptr;
  }
};

// A name that ends in _t is stored transposed, with one query a column.
struct ForwardScratch {
  ForwardScratch(const AttentionBlocks& blocks, BumpAllocator& bump)
      : queries_t(bump.take(blocks.panel)),
        keys(bump.take(blocks.panel)),
        values(bump.take(blocks.panel)),
        weights_t(bump.take(blocks.scores)),
        result_t(bump.take(blocks.panel)) {}

  float *queries_t, *keys, *values, *weights_t;
  float* result_t;  // out, or in the backward pass the queries' gradient
};

struct BackwardScratch : ForwardScratch {
  BackwardScratch(const AttentionBlocks& blocks, BumpAllocator& bump)
      : ForwardScratch(blocks, bump),
        queries(bump.take(blocks.panel)),
        d_out(bump.take(blocks.panel)),
        d_out_t(bump.take(blocks.panel)),
        d_scores_t(bump.take(blocks.scores)),
        begun(bump.take(2 * blocks.sequence)),
        joined(bump.take(2 * blocks.sequence)) {}

  float *queries, *d_out, *d_out_t, *d_scores_t;
  // The gradients of keys, then values: of a group that this thread began, and of one that an earlier thread began.
  float *begun, *joined;
};

template <class Scratch>
int64_t floats_of(const AttentionBlocks& blocks) {
  BumpAllocator counter;
  const Scratch unplaced(blocks, counter);
  return counter.used;
}

template <class Scratch>
Scratch scratch_of(const AttentionBlocks& blocks, std::byte* scratch, int thread) {
  BumpAllocator bump{reinterpret_cast<float*>(scratch) + thread * floats_of<Scratch>(blocks)};
  return {blocks, bump};
}

}  // namespace snug::cpu
