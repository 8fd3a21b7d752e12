// Each pair (a, b) of a query or key becomes magnitude * (a cos - b sin, b cos + a sin), at the angle
// position * frequency. With weights, a head, or all of a token's queries or keys, is first scaled to n * weight, where
// n = x * rstd. Backward rotates d_out the other way, to d; then, with g = d * weight:
// d_x = (g - n * mean(g * n)) * rstd, and d_weight += d * n. The weight is the stored one plus weight_offset.
// A thread takes whole tokens, whose sines and cosines serve all heads. Each thread sums the weights' gradients into
// scratch, and those sums are added in order. Bound by memory bandwidth: each tensor passes once.
#include <cmath>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/paired_sums.hpp"
#include "kernels/cpu/positions.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/attention.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rotary.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

// The rotation at `position`. A negative position gives the transpose.
class Rotation {
 public:
  Rotation(const RotaryShape& shape, int64_t position, bool is_long)
      : pairs_(shape.pairs), head_size_(shape.qkv.head_size) {
    // Highway's sine holds only up to 39,000 radians.
    for (int64_t pair = 0; pair < pairs_; ++pair) {
      const float angle = static_cast<float>(position) * shape.frequencies[is_long ? pairs_ + pair : pair];
      cosines_[pair] = shape.magnitude * std::cos(angle);
      sines_[pair] = shape.magnitude * std::sin(angle);
    }
  }

  // Turns the heads in `width` elements. `out` may be `heads`.
  void apply(const float* heads, int64_t width, float* out) const {
    for (const float* head = heads; head < heads + width; head += head_size_, out += head_size_) {
      for_each_slot(0, pairs_, [&](Slot slot) HWY_ATTR {
        const Vector a = load(head, slot);
        const Vector b = load(head + pairs_, slot);
        store(hn::NegMulAdd(b, load(sines_, slot), a * load(cosines_, slot)), out, slot);
        store(hn::MulAdd(a, load(sines_, slot), b * load(cosines_, slot)), out + pairs_, slot);
      });
      if (out != head) std::copy(head + 2 * pairs_, head + head_size_, out + 2 * pairs_);
    }
  }

 private:
  int64_t pairs_, head_size_;
  float cosines_[kLargestHead / 2], sines_[kLargestHead / 2];
};

// The heads of one token that share a norm.
struct NormedHeads {
  int64_t first, width;  // in elements
  bool are_queries;
};

float rstd_of(const float* x, int64_t width, float epsilon) {
  const auto square = [&](Slot slot) HWY_ATTR { return load(x, slot) * load(x, slot); };
  return 1 / std::sqrt(mean_of(width, square) + epsilon);
}

void normalise(const RotaryShape& shape, int64_t width, const float* x, const float* weight, float* out) {
  const Vector rstd = splat(rstd_of(x, width, shape.epsilon));
  const Vector offset = splat(shape.weight_offset);
  for_each_slot(0, width,
                [&](Slot slot) HWY_ATTR { store(load(x, slot) * rstd * (load(weight, slot) + offset), out, slot); });
}

// `d` comes as the gradient of the norm's result, and leaves as that of `x`. `d_weight` is optional.
void normalise_backward(const RotaryShape& shape, int64_t width, const float* x, const float* weight, float* d,
                        float* d_weight) {
  const Vector rstd = splat(rstd_of(x, width, shape.epsilon));
  const Vector offset = splat(shape.weight_offset);
  const auto normed = [&](Slot slot) HWY_ATTR { return load(x, slot) * rstd; };
  const auto d_normed = [&](Slot slot) HWY_ATTR { return load(d, slot) * (load(weight, slot) + offset); };
  const Vector mean_g_n = splat(mean_of(width, [&](Slot slot) HWY_ATTR { return d_normed(slot) * normed(slot); }));
  for_each_slot(0, width, [&](Slot slot) HWY_ATTR {
    if (d_weight != nullptr) store(hn::MulAdd(load(d, slot), normed(slot), load(d_weight, slot)), d_weight, slot);
    store(hn::NegMulAdd(normed(slot), mean_g_n, d_normed(slot)) * rstd, d, slot);
  });
}

// Copies the values of `from`, and calls visit(rotation, heads) over the other heads.
template <class Args, class Visit>
void for_queries_and_keys(const Args& args, Share tokens, int direction, const float* from, float* to, Visit visit) {
  const AttentionShape& qkv = args.shape.qkv;
  const int64_t rotated = qkv.heads + qkv.kv_heads;
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    const int64_t position = position_of(token, qkv.length, args.first_visible);
    const int64_t limit = args.shape.short_context;
    const Rotation rotation(args.shape, direction * position,
                            limit > 0 && is_in_longer_document(token, qkv.length, args.first_visible, limit));
    int64_t first = token * (rotated + qkv.kv_heads) * qkv.head_size;
    for (int64_t head = 0; head < rotated;) {
      const bool is_query = head < qkv.heads;
      const int64_t count = !args.shape.norms_all_heads ? 1 : is_query ? qkv.heads : qkv.kv_heads;
      visit(rotation, NormedHeads{first, count * qkv.head_size, is_query});
      head += count;
      first += count * qkv.head_size;
    }
    std::copy_n(from + first, qkv.kv_heads * qkv.head_size, to + first);
  }
}

void rotary_tokens(const op::Rotary<float>& args, Share tokens) {
  for_queries_and_keys(args, tokens, 1, args.qkv, args.out, [&](const Rotation& rope, NormedHeads heads) {
    const auto [first, width, are_queries] = heads;
    const float* weight = are_queries ? args.query_weight : args.key_weight;
    if (weight != nullptr) normalise(args.shape, width, args.qkv + first, weight, args.out + first);
    rope.apply((weight != nullptr ? args.out : args.qkv) + first, width, args.out + first);
  });
}

void rotary_backward_tokens(const op::RotaryBackward<float>& args, Share tokens, float* d_query_weight,
                            float* d_key_weight) {
  for_queries_and_keys(args, tokens, -1, args.d_out, args.d_qkv, [&](const Rotation& rope, NormedHeads heads) {
    const auto [first, width, are_queries] = heads;
    rope.apply(args.d_out + first, width, args.d_qkv + first);
    if (const float* weight = are_queries ? args.query_weight : args.key_weight) {
      normalise_backward(args.shape, width, args.qkv + first, weight, args.d_qkv + first,
                         are_queries ? d_query_weight : d_key_weight);
    }
  });
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {
namespace {

Split split_tokens(const Machine& machine, const AttentionShape& qkv) {
  return split_rows(machine.threads, qkv.sequences * qkv.length, (qkv.heads + 2 * qkv.kv_heads) * qkv.head_size);
}

int64_t weight_width(const RotaryShape& shape, int64_t heads) {
  return (shape.norms_all_heads ? heads : 1) * shape.qkv.head_size;
}

}  // namespace

HWY_EXPORT(rotary_tokens);
HWY_EXPORT(rotary_backward_tokens);

template <>
void run(Context& context, const op::Rotary<float>& args) {
  for_each_share(split_tokens(context.machine, args.shape.qkv), [&](Share tokens) {
    HWY_DYNAMIC_DISPATCH(rotary_tokens)(args, tokens);
  });
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::RotaryBackward<>& args) {
  return paired_sums_scratch(machine.threads, weight_width(args.shape, args.shape.qkv.heads));
}

template <>
void run(Context& context, const op::RotaryBackward<float>& args) {
  const PairedSums sums{args.d_query_weight, args.d_key_weight, weight_width(args.shape, args.shape.qkv.heads),
                        args.scratch, weight_width(args.shape, args.shape.qkv.kv_heads)};
  sum_over_shares(split_tokens(context.machine, args.shape.qkv), sums, [&](Share tokens, float* queries, float* keys) {
    HWY_DYNAMIC_DISPATCH(rotary_backward_tokens)(args, tokens, queries, keys);
  });
}

}  // namespace snug::cpu
#endif
