// out = P V, with P = softmax(S) over the visible keys and S = Q K^T * scale, or with a soft cap, cap * tanh(S / cap).
// Backward rebuilds P = exp(S - log_sum_exp); then dV = P^T dO, dS = P * (dO V^T - rowsum(dO * out)), dQ = dS K and
// dK = dS^T Q, the last two scaled like S. A soft cap multiplies dS by its derivative, 1 - tanh^2.
//
// A task is 64 queries of one head. It loops over its visible keys in blocks of 64 with an online softmax, so no more
// than 64 x 64 scores exist. Each SIMD lane holds one query, so the softmax needs no horizontal sums.
// In the backward pass a thread sums dK and dV over its range of tasks. Where several threads share a KV head, their
// sums are added in order at the end, so even one sequence with one KV head fills every thread.
// Bound by the FMA units: per pair of blocks, two matmuls forward, five backward.
#include <cmath>
#include <limits>

#include "kernels/cpu/attention_blocks.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/rows.hpp"
#include "ops/attention.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

// A register tile takes half of the registers: 16 of AVX-512's 32, and 8 elsewhere.
constexpr int kTileRows = 4;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;

// The left operand is read an element at a time, so it may be row-major or column-major.
struct Left {
  const float* data;
  int64_t row_step, depth_step;
};

enum class Into : bool { fresh, sum };

// c[rows, columns] = or += a[rows, depth] * b[depth, columns]. Rows are rounded up to whole tiles.
HWY_NOINLINE void multiply(Left a, const float* b, int64_t rows, int64_t columns, int64_t depth, Into into, float* c) {
  for (int64_t column = 0; column < columns; column += kTileVectors * kLanes) {
    for (int64_t row = 0; row < rows; row += kTileRows) {
      const auto slot_of = [=](int cell) {
        return Slot{(row + cell / kTileVectors) * columns + column + cell % kTileVectors * kLanes};
      };
      Vector tile[kTileRows * kTileVectors];
#pragma GCC unroll 16
      for (Vector& cell : tile) cell = splat(0);
#pragma GCC unroll 4
      for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 16
        for (int cell = 0; cell < kTileRows * kTileVectors; ++cell) {
          const Vector left = splat(a.data[(row + cell / kTileVectors) * a.row_step + k * a.depth_step]);
          tile[cell] = hn::MulAdd(left, load(b, {k * columns + column + cell % kTileVectors * kLanes}), tile[cell]);
        }
      }
#pragma GCC unroll 16
      for (int cell = 0; cell < kTileRows * kTileVectors; ++cell) {
        store(into == Into::sum ? tile[cell] + load(c, slot_of(cell)) : tile[cell], c, slot_of(cell));
      }
    }
  }
}

// Copies `count` rows of one head into a panel, times `factor`, and fills the rest with zeros.
// Rows of qkv lie so far apart that they would evict each other from L1.
void pack(const AttentionBlocks& blocks, const float* rows, int64_t stride, int64_t count, float factor, float* panel) {
  if (count < kBlock || blocks.shape.head_size < blocks.padded_head) std::fill_n(panel, blocks.panel, 0.0f);
  for (int64_t row = 0; row < count; ++row) {
    for_each_slot(0, blocks.shape.head_size, [&](Slot slot) HWY_ATTR {
      store(load(rows + row * stride, slot) * splat(factor), panel + row * blocks.padded_head, slot);
    });
  }
}

void transpose(const AttentionBlocks& blocks, const float* panel, float* panel_t) {
  for (int64_t feature = 0; feature < blocks.shape.head_size; ++feature) {
    for (int64_t row = 0; row < kBlock; ++row)
      panel_t[feature * kBlock + row] = panel[row * blocks.padded_head + feature];
  }
}

// Writes result_t back as rows, each times factor(row).
template <class Factor>
void unpack(const AttentionBlocks& blocks, const float* result_t, int64_t count, Factor factor, float* rows,
            int64_t stride) {
  for (int64_t row = 0; row < count; ++row) {
    const float scale = factor(row);
    for (int64_t feature = 0; feature < blocks.shape.head_size; ++feature) {
      rows[row * stride + feature] = result_t[feature * kBlock + row] * scale;
    }
  }
}

// The difference of the sigmoids would cancel near 0, which is where most scores lie under a cap. There it is a series.
HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector square = x * x;
  Vector series = splat(62.0f / 2835);
#pragma GCC unroll 4
  for (const float term : {-17.0f / 315, 2.0f / 15, -1.0f / 3, 1.0f}) series = hn::MulAdd(series, square, splat(term));
  const Sigmoid twice = sigmoid(x + x);
  return hn::IfThenElse(square < splat(1.0f / 16), x * series, twice.value - twice.complement);
}

// Packs the keys and values from `key_begin`, and leaves their scores in weights_t: -infinity where a key is hidden.
// Returns how many keys there are.
int64_t score_keys(const AttentionBlocks& blocks, const QueryBlock& block, int64_t key_begin, const float* qkv,
                   const int32_t* first_visible, const ForwardScratch& scratch) {
  const int64_t keys = std::min(kBlock, blocks.shape.length - key_begin);
  const float* rows = qkv + key_begin * blocks.qkv_stride;
  pack(blocks, rows + block.keys, blocks.qkv_stride, keys, 1, scratch.keys);
  pack(blocks, rows + block.values, blocks.qkv_stride, keys, 1, scratch.values);
  multiply({scratch.keys, blocks.padded_head, 1}, scratch.queries_t, keys, kBlock, blocks.shape.head_size, Into::fresh,
           scratch.weights_t);
  if (const float cap = blocks.shape.soft_cap; cap > 0) {
    for_each_slot(0, keys * kBlock, [&](Slot slot) HWY_ATTR {
      store(splat(cap) * hyperbolic_tangent(load(scratch.weights_t, slot) * splat(1 / cap)), scratch.weights_t, slot);
    });
  }

  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  if (key_begin == block.begin) {
    for (int64_t key = 1; key < keys; ++key) std::fill_n(scratch.weights_t + key * kBlock, key, kHidden);
  }
  for (int64_t query = 0; query < block.count; ++query) {
    const int64_t first_key = blocks.first_key(first_visible, block.first_token, block.begin + query);
    const int64_t hidden = std::min(keys, first_key - key_begin);
    for (int64_t key = 0; key < hidden; ++key) scratch.weights_t[key * kBlock + query] = kHidden;
  }
  return keys;
}

// Turns a block's scores into exp(score - largest), and rescales the running sums to the new maximum.
void update_softmax(int64_t keys, int64_t head_size, const ForwardScratch& scratch, float* largest, float* total) {
  for_each_slot(0, kBlock, [&](Slot queries) HWY_ATTR {
    const Vector before = load(largest, queries);
    Vector now = before;
    for (int64_t key = 0; key < keys; ++key) now = hn::Max(now, load(scratch.weights_t + key * kBlock, queries));
    Vector sum = splat(0);
    for (int64_t key = 0; key < keys; ++key) {
      const Vector weight = exp_or_zero(load(scratch.weights_t + key * kBlock, queries) - now);
      store(weight, scratch.weights_t + key * kBlock, queries);
      sum = sum + weight;
    }
    const Vector rescale = exp_or_zero(before - now);
    store(now, largest, queries);
    store(hn::MulAdd(load(total, queries), rescale, sum), total, queries);
    for (int64_t feature = 0; feature < head_size; ++feature) {
      float* result = scratch.result_t + feature * kBlock;
      store(load(result, queries) * rescale, result, queries);
    }
  });
}

void attend(const op::Attention<float>& args, const AttentionBlocks& blocks, const QueryBlock& block,
            const ForwardScratch& scratch) {
  const int64_t head_size = blocks.shape.head_size;
  pack(blocks, args.qkv + block.queries, blocks.qkv_stride, block.count, blocks.scale, scratch.result_t);
  transpose(blocks, scratch.result_t, scratch.queries_t);
  std::fill_n(scratch.result_t, blocks.panel, 0.0f);
  // Finite, because a query may see no key of its first blocks, and -infinity minus -infinity is NaN.
  float largest[kBlock];
  std::fill_n(largest, kBlock, std::numeric_limits<float>::lowest());
  float total[kBlock] = {};

  for (int64_t key_begin = block.key_begin; key_begin <= block.begin; key_begin += kBlock) {
    const int64_t keys = score_keys(blocks, block, key_begin, args.qkv, args.first_visible, scratch);
    update_softmax(keys, head_size, scratch, largest, total);
    multiply({scratch.values, 1, blocks.padded_head}, scratch.weights_t, head_size, kBlock, keys, Into::sum,
             scratch.result_t);
  }
  unpack(
      blocks, scratch.result_t, block.count, [&](int64_t query) { return 1 / total[query]; }, args.out + block.out,
      blocks.out_stride);
  for (int64_t query = 0; query < block.count; ++query) {
    args.log_sum_exp[block.statistics + query] = largest[query] + std::log(total[query]);
  }
}

// Writes the block's dQ, and adds to `d_keys` and to the values' gradient that follows it.
void attend_backward(const op::AttentionBackward<float>& args, const AttentionBlocks& blocks, const QueryBlock& block,
                     const BackwardScratch& scratch, float* d_keys) {
  const int64_t head_size = blocks.shape.head_size;
  const int64_t padded_head = blocks.padded_head;
  const float cap = blocks.shape.soft_cap;
  pack(blocks, args.qkv + block.queries, blocks.qkv_stride, block.count, blocks.scale, scratch.queries);
  pack(blocks, args.d_out + block.out, blocks.out_stride, block.count, 1, scratch.d_out);
  transpose(blocks, scratch.queries, scratch.queries_t);
  transpose(blocks, scratch.d_out, scratch.d_out_t);
  std::fill_n(scratch.result_t, blocks.panel, 0.0f);
  float log_sum_exp[kBlock] = {};
  float mean_d_weight[kBlock] = {};  // rowsum(dO * out)
  for (int64_t query = 0; query < block.count; ++query) {
    const int64_t row = block.out + query * blocks.out_stride;
    log_sum_exp[query] = args.log_sum_exp[block.statistics + query];
    mean_d_weight[query] = static_cast<float>(sum_slots(
        head_size, [&](Slot slot) HWY_ATTR { return load(args.d_out + row, slot) * load(args.out + row, slot); }));
  }

  for (int64_t key_begin = block.key_begin; key_begin <= block.begin; key_begin += kBlock) {
    const int64_t keys = score_keys(blocks, block, key_begin, args.qkv, args.first_visible, scratch);
    multiply({scratch.values, padded_head, 1}, scratch.d_out_t, keys, kBlock, head_size, Into::fresh,
             scratch.d_scores_t);
    for_each_slot(0, keys * kBlock, [&](Slot slot) HWY_ATTR {
      const Slot queries{slot.offset % kBlock};
      const Vector score = load(scratch.weights_t, slot);
      Vector weight = exp_or_zero(score - load(log_sum_exp, queries));
      store(weight, scratch.weights_t, slot);
      if (cap > 0) {
        const Vector tangent = score * splat(1 / cap);  // -infinity where the key is hidden
        weight = weight * hn::Max(hn::NegMulAdd(tangent, tangent, splat(1)), splat(0));
      }
      store(weight * (load(scratch.d_scores_t, slot) - load(mean_d_weight, queries)), scratch.d_scores_t, slot);
    });
    float* d_block = d_keys + key_begin * padded_head;
    multiply({scratch.d_scores_t, kBlock, 1}, scratch.queries, keys, padded_head, block.count, Into::sum, d_block);
    multiply({scratch.weights_t, kBlock, 1}, scratch.d_out, keys, padded_head, block.count, Into::sum,
             d_block + blocks.sequence);
    multiply({scratch.keys, 1, padded_head}, scratch.d_scores_t, head_size, kBlock, keys, Into::sum, scratch.result_t);
  }
  unpack(
      blocks, scratch.result_t, block.count, [&](int64_t) { return blocks.scale; }, args.d_qkv + block.queries,
      blocks.qkv_stride);
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(attend);
HWY_EXPORT(attend_backward);

namespace {

// Copies one thread's sums of dK and dV into d_qkv, or adds them to it, for the group of `task` and the given keys.
void write_d_kv(const AttentionBlocks& blocks, int64_t task, const float* sums, Share keys, bool adds, float* d_qkv) {
  const QueryBlock block = blocks.task(task, nullptr);
  for (int64_t key = keys.begin; key < keys.end; ++key) {
    const float* sum = sums + key * blocks.padded_head;
    float* d_key = d_qkv + block.keys + key * blocks.qkv_stride;
    float* d_value = d_qkv + block.values + key * blocks.qkv_stride;
    add(sum, adds ? d_key : nullptr, d_key, blocks.shape.head_size);
    add(sum + blocks.sequence, adds ? d_value : nullptr, d_value, blocks.shape.head_size);
  }
}

void attend_backward_share(const op::AttentionBackward<float>& args, const AttentionBlocks& blocks, Share tasks) {
  const auto scratch = scratch_of<BackwardScratch>(blocks, args.scratch, tasks.index);
  for (int64_t task = tasks.begin; task < tasks.end;) {
    const int64_t first = task;
    const bool begins_group = first % blocks.group_tasks == 0;
    float* sums = begins_group ? scratch.begun : scratch.joined;
    std::fill_n(sums, 2 * blocks.sequence, 0.0f);
    for (; task < std::min(tasks.end, round_up(first + 1, blocks.group_tasks)); ++task) {
      HWY_DYNAMIC_DISPATCH(attend_backward)(args, blocks, blocks.task(task, args.first_visible), scratch, sums);
    }
    if (begins_group) write_d_kv(blocks, first, sums, {.begin = 0, .end = blocks.shape.length}, false, args.d_qkv);
  }
}

template <class Scratch>
int64_t bytes_for(const Machine& machine, const AttentionBlocks& blocks) {
  return Split{machine.threads, blocks.tasks}.shares() * floats_of<Scratch>(blocks) * size_of(DType::f32);
}

}  // namespace

template <>
int64_t scratch_bytes(const Machine& machine, const op::Attention<>& args) {
  return bytes_for<ForwardScratch>(machine, {args.shape});
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::AttentionBackward<>& args) {
  return bytes_for<BackwardScratch>(machine, {args.shape});
}

template <>
void run(Context& context, const op::Attention<float>& args) {
  const AttentionBlocks blocks{args.shape};
  for_each_share({context.machine.threads, blocks.tasks}, [&](Share tasks) {
    const auto scratch = scratch_of<ForwardScratch>(blocks, args.scratch, tasks.index);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      HWY_DYNAMIC_DISPATCH(attend)(args, blocks, blocks.task(task, args.first_visible), scratch);
    }
  });
}

template <>
void run(Context& context, const op::AttentionBackward<float>& args) {
  const AttentionBlocks blocks{args.shape};
  const Split split{context.machine.threads, blocks.tasks};
  for_each_share(split, [&](Share tasks) { attend_backward_share(args, blocks, tasks); });
  for_each_share(split_rows(context.machine.threads, args.shape.length, args.shape.head_size), [&](Share keys) {
    for (int thread = 1; thread < split.shares(); ++thread) {
      if (split.start(thread) % blocks.group_tasks == 0) continue;
      const float* sums = scratch_of<BackwardScratch>(blocks, args.scratch, thread).joined;
      write_d_kv(blocks, split.start(thread), sums, keys, true, args.d_qkv);
    }
  });
}

}  // namespace snug::cpu
#endif
