#pragma once

#include <algorithm>
#include <cmath>

#include "ops/operand.hpp"

namespace snug {

// A row of qkv holds `heads` queries, then `kv_heads` keys, then as many values, each of `head_size`.
// Query head h reads KV head h / (heads / kv_heads).
struct AttentionShape {
  int64_t sequences, length;
  int64_t heads, kv_heads, head_size;
  KernelVariant kernel = {};  // the forward and the backward op may differ
  int32_t window = 0;         // above 0: a token sees at most that many, itself included
  float scale = 0;            // of the scores; 0 stands for 1 / sqrt(head_size)
  float soft_cap = 0;         // above 0: a scaled score s becomes soft_cap * tanh(s / soft_cap)

  float score_scale() const { return scale > 0 ? scale : 1 / std::sqrt(static_cast<float>(head_size)); }

  // The FLOPs of one of attention's matmuls, such as Q * K^T, counting only the keys that a query can see.
  double matmul_flops() const {
    const int64_t most = window > 0 ? std::min<int64_t>(window, length) : length;
    return 1.0 * sequences * heads * most * (2 * length - most + 1) * head_size;
  }
};

inline constexpr int64_t kLargestHead = 256;

// A head's element i, below `pairs`, pairs with i + pairs. The elements after those are not rotated.
struct RotaryShape {
  AttentionShape qkv;   // with an even head size
  int32_t pairs;        // at least 1
  float magnitude = 1;  // multiplies the rotated elements
  // Of the norms. A weight w acts as w + weight_offset. With `norms_all_heads`, one norm spans all queries of a token
  // and another all its keys, and the weights are as wide as those.
  float epsilon, weight_offset = 0;
  bool norms_all_heads = false;
  // Above 0, for LongRoPE: a document with more tokens than this takes a second list of frequencies, after the first.
  int32_t short_context = 0;
  float frequencies[kLargestHead / 2];  // radians a position
};

namespace op {

// RoPE: rotates each pair of each query and key by its frequency times the token's position, multiplied in fp32.
// Positions are those of Embedding. With weights, they pass an RMSNorm first. Values are copied.
template <class T = Planned>
struct Rotary {
  static constexpr OpInfo kInfo{"rotary"};
  RotaryShape shape;
  In<T> qkv;
  In<T, int32_t> first_visible;    // optional
  In<T> query_weight, key_weight;  // optional
  Out<T> out;
};

template <class T = Planned>
struct RotaryBackward {
  static constexpr OpInfo kInfo{"rotary_backward"};
  RotaryShape shape;
  In<T> d_out;
  In<T> qkv;                       // only with the weights
  In<T, int32_t> first_visible;    // optional
  In<T> query_weight, key_weight;  // optional
  Out<T> d_qkv;
  InOut<T, float> d_query_weight, d_key_weight;  // +=, optional
  Scratch<T> scratch;
};

// The token at index i of its sequence sees those from first_visible to i, as far as they are in its window.
template <class T = Planned>
struct Attention {
  static constexpr OpInfo kInfo{"attention", OpKind::attention};
  AttentionShape shape;
  In<T> qkv;
  In<T, int32_t> first_visible;  // [tokens], optional (then 0); from 0 to i, and never decreasing within a sequence
  Out<T> out;                    // [tokens, heads * head_size]
  Out<T, float> log_sum_exp;     // [sequences, heads, length], natural log, of the scaled and capped scores
  Scratch<T> scratch;
  double flops() const { return 2 * shape.matmul_flops(); }
};

template <class T = Planned>
struct AttentionBackward {
  static constexpr OpInfo kInfo{"attention_backward", OpKind::attention};
  AttentionShape shape;
  In<T> qkv;
  In<T, int32_t> first_visible;  // optional
  In<T> out, d_out;
  In<T, float> log_sum_exp;
  Out<T> d_qkv;
  Scratch<T> scratch;
  double flops() const { return 4 * shape.matmul_flops(); }
};

// Appends the keys and values of one sequence's next tokens to the KV cache, which holds -first_visible[0] earlier
// ones. Each new token then sees all of those, and the new ones up to itself, as far as they are in its window.
// From the first token whose first_visible is above 0, the sequence is padding: that enters no cache, and its output is
// 0.
template <class T = Planned>
struct CachedAttention {
  static constexpr OpInfo kInfo{"cached_attention"};
  AttentionShape shape;
  int64_t capacity;
  In<T> qkv;
  In<T, int32_t> first_visible;
  InOut<T> cache;  // [2, kv_heads, capacity, head_size]: the keys, then the values. Its unused rows may hold anything
  Out<T> out;
  Scratch<T> scratch;
};

}  // namespace op
}  // namespace snug
