// out = softmax(q K^T * scale) V, with the soft cap if there is one, for a few queries against cached keys and values.
// A thread takes whole queries, head by head, and goes through the keys in blocks with an online softmax, so it
// needs no scratch. For one token it is bound by memory bandwidth, at one read of the cache.
#include <cmath>
#include <limits>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/positions.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/attention.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/cached_attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

void attend_to_cache(const AttentionShape& shape, const float* query, const float* keys, const float* values,
                     int64_t seen, float* out) {
  constexpr int64_t kBlock = 64;
  const int64_t size = shape.head_size;
  const float scale = shape.score_scale(), cap = shape.soft_cap;
  float weights[kBlock];
  float largest = -std::numeric_limits<float>::infinity();
  double total = 0;
  std::fill_n(out, size, 0.0f);
  const int64_t oldest = shape.window > 0 ? std::max<int64_t>(seen - shape.window, 0) : 0;
  for (int64_t first = oldest; first < seen; first += kBlock) {
    const int64_t count = std::min(kBlock, seen - first);
    const float before = largest;
    for (int64_t key = 0; key < count; ++key) {
      weights[key] = scale * dot(query, keys + (first + key) * size, size);
      if (cap > 0) weights[key] = cap * std::tanh(weights[key] / cap);
      largest = std::max(largest, weights[key]);
    }
    const float rescale = std::exp(before - largest);
    total = total * rescale + sum_slots(count, [&](Slot slot) HWY_ATTR {
              const Vector weight = exp_or_zero(load(weights, slot, largest) - splat(largest));
              store(weight, weights, slot);
              return weight;
            });
    for_each_slot(0, size, [&](Slot slot) HWY_ATTR {
      Vector sum = load(out, slot) * splat(rescale);
      for (int64_t key = 0; key < count; ++key) {
        sum = hn::MulAdd(splat(weights[key]), load(values + (first + key) * size, slot), sum);
      }
      store(sum, out, slot);
    });
  }
  const auto share = static_cast<float>(1 / total);
  for_each_slot(0, size, [&](Slot slot) HWY_ATTR { store(load(out, slot) * splat(share), out, slot); });
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(attend_to_cache);

template <>
int64_t scratch_bytes(const Machine&, const op::CachedAttention<>&) {
  return 0;
}

template <>
void run(Context& context, const op::CachedAttention<float>& args) {
  const AttentionShape& shape = args.shape;
  const int64_t size = shape.head_size;
  const int64_t past = -args.first_visible[0], tokens = tokens_before_padding(args.first_visible, shape.length);
  std::fill(args.out + tokens * shape.heads * size, args.out + shape.length * shape.heads * size, 0.0f);
  // Both lambdas number the heads as a row of qkv does: queries, keys, values.
  const auto given = [&](int64_t token, int64_t head) {
    return args.qkv + (token * (shape.heads + 2 * shape.kv_heads) + head) * size;
  };
  const auto cached = [&](int64_t head) { return args.cache + (head - shape.heads) * args.capacity * size; };

  for (int64_t head = shape.heads; head < shape.heads + 2 * shape.kv_heads; ++head) {
    for (int64_t token = 0; token < tokens; ++token) {
      std::copy_n(given(token, head), size, cached(head) + (past + token) * size);
    }
  }

  const int64_t floats_per_query = 2 * (past + tokens) * size;
  for_each_share(split_rows(context.machine.threads, shape.heads * tokens, floats_per_query), [&](Share queries) {
    for (int64_t query = queries.begin; query < queries.end; ++query) {
      const int64_t head = query / tokens;
      const int64_t token = query % tokens;
      const int64_t key_head = shape.heads + head / (shape.heads / shape.kv_heads);
      HWY_DYNAMIC_DISPATCH(attend_to_cache)
      (shape, given(token, head), cached(key_head), cached(key_head + shape.kv_heads), past + token + 1,
       args.out + (token * shape.heads + head) * size);
    }
  });
}

}  // namespace snug::cpu
#endif
