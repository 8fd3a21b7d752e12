// The two ops of a Gated DeltaNet layer that pass anything along a sequence. Neither passes it from one document to the
// next: `first_visible` is as for Attention. In generation they run one sequence, after -first_visible[0] earlier
// tokens, and carry those in an operand that may hold anything if there were none. Padding, as in CachedAttention,
// leaves that operand as it is.
#pragma once

#include <cmath>

#include "ops/operand.hpp"

namespace snug {

inline constexpr int kMostConvTaps = 4;
inline constexpr int64_t kLargestDeltaHead = 128;
inline constexpr float kL2NormEpsilon = 1e-6f;

struct ConvShape {
  int64_t sequences, length;
  int64_t channels;  // a multiple of 8
  int64_t taps;      // up to kMostConvTaps
};

// A row of qkv holds `key_heads` queries and as many keys, each of `key_size`, then `value_heads` values of
// `value_size`. Value head h reads key head h / group(). Both sizes are multiples of 8, up to kLargestDeltaHead.
struct DeltaShape {
  int64_t sequences, length;
  int64_t key_heads, value_heads, key_size, value_size;

  int64_t group() const { return value_heads / key_heads; }
  int64_t qkv_columns() const { return 2 * key_heads * key_size + value_heads * value_size; }
  float query_scale() const { return 1 / std::sqrt(static_cast<float>(key_size)); }
  // Of one product of each token with its state.
  double matmul_flops() const { return 2.0 * sequences * length * value_heads * key_size * value_size; }
};

namespace op {

// A depthwise convolution over a token and those before it: out[t] = silu(sum of weight[taps - 1 - d] * x[t - d]).
template <class T = Planned>
struct CausalConv {
  static constexpr OpInfo kInfo{"causal_conv"};
  ConvShape shape;
  In<T> x;
  In<T> weight;                  // [channels, taps]
  In<T, int32_t> first_visible;  // optional
  Out<T> out;
  InOut<T> history;  // [kMostConvTaps - 1, channels], in generation: the latest rows of x, the oldest first
};

template <class T = Planned>
struct CausalConvBackward {
  static constexpr OpInfo kInfo{"causal_conv_backward"};
  ConvShape shape;
  In<T> d_out, x, weight;
  In<T, int32_t> first_visible;  // optional
  Out<T> d_x;
  InOut<T, float> d_weight;  // +=, optional
  Scratch<T> scratch;
};

// The gated delta rule. Queries and keys are divided by sqrt(their sum of squares + kL2NormEpsilon), and queries are
// then scaled. Each value head has a state S of [key_size, value_size], which is zero at a document's start. A token
// does
//   S *= exp(g), with g = -exp(a_log) * softplus(a + dt_bias)
//   S += k * transpose(u), with u = sigmoid(b) * (v - transpose(S) * k)
//   out = transpose(S) * q
template <class T = Planned>
struct DeltaRule {
  static constexpr OpInfo kInfo{"delta_rule"};
  DeltaShape shape;
  In<T> qkv;
  In<T> a, b;                    // [tokens, value_heads]
  In<T> a_log, dt_bias;          // [value_heads]
  In<T, int32_t> first_visible;  // optional
  Out<T> out;                    // [tokens, value_heads * value_size]
  InOut<T, float> state;         // [value_heads, value_size, key_size], in generation
  Scratch<T> scratch;
  double flops() const { return 3 * shape.matmul_flops(); }
  int64_t extra_bytes() const { return qkv.bytes; }  // one pass prepares the chunks, and another scans them
};

// It computes the states again, so nothing is kept for it but the forward op's inputs.
template <class T = Planned>
struct DeltaRuleBackward {
  static constexpr OpInfo kInfo{"delta_rule_backward"};
  DeltaShape shape;
  In<T> qkv, a, b, a_log, dt_bias;
  In<T, int32_t> first_visible;  // optional
  In<T> d_out;
  Out<T> d_qkv, d_a, d_b;
  InOut<T, float> d_a_log, d_dt_bias;  // +=, both or neither
  Scratch<T> scratch;
  double flops() const { return 6 * shape.matmul_flops(); }
  // It takes four passes, and writes and reads a state and its gradient for every 64 tokens.
  int64_t extra_bytes() const { return 3 * qkv.bytes + 4 * d_out.bytes * shape.key_size / 64; }
};

}  // namespace op
}  // namespace snug
