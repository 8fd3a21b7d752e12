// The gated delta rule, token by token. Each column s of the state, one for each element of v, evolves by itself:
//   u = beta * (v - alpha * k . s);  s = alpha * s + u * k;  out = q . s
// Backward, from the last token, with d as the gradient of s after the token and s as its value before:
//   d += d_out * q;  d_u = d . k;  d_v = beta * d_u;  d_k += u * d - alpha * d_v * s;  d_q += d_out * (alpha * s + u *
//   k) d -= d_v * k;  d_g += alpha * d . s;  d_b += (1 - beta) * d_u * u;  d *= alpha
//
// A thread takes a key head of a sequence, and 16 columns at a time, which stay in the L1 cache. For the backward pass
// it keeps them at every 32nd token, and computes those in between again. Bound by the latency of the dot products.
#include <cmath>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/positions.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/delta_net.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/delta_rule.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/delta_scratch.hpp"
#include "kernels/cpu/dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

// One value head of one sequence. Tokens are counted from the sequence's start, and the norms of queries and keys
// enter as factors.
template <class Args>
class DeltaHead {
 public:
  DeltaHead(const Args& args, int64_t sequence, int64_t head, DeltaToken* tokens)
      : args_(args), shape_(args.shape), first_row_(sequence * shape_.length), head_(head), tokens_(tokens) {
    const int64_t size = shape_.key_size;
    for (int64_t t = 0; t < shape_.length; ++t) {
      const float *q = args.qkv + query_at(t), *k = args.qkv + key_at(t);
      const float x = args.a[gate_at(t)] + args.dt_bias[head];
      const float g = -std::exp(args.a_log[head]) * (std::max(x, 0.0f) + std::log1p(std::exp(-std::abs(x))));
      const bool starts = position_of(first_row_ + t, shape_.length, args.first_visible) == 0;
      tokens[t] = {.query_norm = 1 / std::sqrt(dot(q, q, size) + kL2NormEpsilon),
                   .key_norm = 1 / std::sqrt(dot(k, k, size) + kL2NormEpsilon),
                   .g = g,
                   .alpha = std::exp(g),
                   .beta = 1 / (1 + std::exp(-args.b[gate_at(t)])),
                   .starts = starts};
    }
  }

  int64_t query_at(int64_t t) const {
    return (first_row_ + t) * shape_.qkv_columns() + head_ / shape_.group() * shape_.key_size;
  }
  int64_t key_at(int64_t t) const { return query_at(t) + shape_.key_heads * shape_.key_size; }
  int64_t value_at(int64_t t) const {
    return (first_row_ + t + 1) * shape_.qkv_columns() - (shape_.value_heads - head_) * shape_.value_size;
  }
  int64_t gate_at(int64_t t) const { return (first_row_ + t) * shape_.value_heads + head_; }
  int64_t out_at(int64_t t) const { return gate_at(t) * shape_.value_size; }

  // Takes the columns from `before` the token to `after` it, which may be the same place, and gives their u.
  void advance(int64_t t, Share columns, float* before, float* after, float* updates) const {
    const int64_t size = shape_.key_size;
    const DeltaToken token = tokens_[t];
    const float *k = args_.qkv + key_at(t), *v = args_.qkv + value_at(t) + columns.begin;
    if (token.starts) std::fill_n(before, columns.size() * size, 0.0f);
    for (int64_t c = 0; c < columns.size(); ++c)
      updates[c] = token.beta * (v[c] - token.alpha * token.key_norm * dot(k, before + c * size, size));
    for (int64_t c = 0; c < columns.size(); ++c) {
      const Vector update = splat(updates[c] * token.key_norm);
      for_each_slot(0, size, [&](Slot slot) HWY_ATTR {
        store(hn::MulAdd(update, load(k, slot), splat(token.alpha) * load(before + c * size, slot)), after + c * size,
              slot);
      });
    }
  }

 private:
  const Args& args_;
  DeltaShape shape_;
  int64_t first_row_, head_;
  DeltaToken* tokens_;
};

Share columns_from(const DeltaShape& shape, int64_t first) {
  return {0, first, std::min(first + DeltaScratch::kColumns, shape.value_size)};
}

void delta_head(const op::DeltaRule<float>& args, int64_t sequence, int64_t index, const DeltaScratch& scratch) {
  const DeltaShape& shape = args.shape;
  const int64_t size = shape.key_size;
  const DeltaHead head(args, sequence, index, scratch.tokens);
  const int64_t padding =
      args.state != nullptr ? tokens_before_padding(args.first_visible, shape.length) : shape.length;
  for (int64_t first = 0; first < shape.value_size; first += DeltaScratch::kColumns) {
    const Share columns = columns_from(shape, first);
    alignas(64) float own[DeltaScratch::kColumns * kLargestDeltaHead];
    float updates[DeltaScratch::kColumns];
    float* state = args.state != nullptr ? args.state + (index * shape.value_size + first) * size : own;
    for (int64_t t = 0; t < shape.length; ++t) {
      if (t < padding) head.advance(t, columns, state, state, updates);
      const float scale = shape.query_scale() * scratch.tokens[t].query_norm, *q = args.qkv + head.query_at(t);
      for (int64_t c = 0; c < columns.size(); ++c)
        args.out[head.out_at(t) + first + c] = scale * dot(q, state + c * size, size);
    }
  }
}

using BackwardHead = DeltaHead<op::DeltaRuleBackward<float>>;

// Takes `d_state` from after the token to before it. d_q and d_k
// leave out how the norms depend on q and k.
void step_back(const op::DeltaRuleBackward<float>& args, const BackwardHead& head, int64_t t, DeltaToken& token,
               Share columns, const float* before, const float* updates, float* d_state) {
  const int64_t size = args.shape.key_size;
  const float *q = args.qkv + head.query_at(t), *k = args.qkv + head.key_at(t);
  const float query_scale = args.shape.query_scale() * token.query_norm;
  float d_outs[DeltaScratch::kColumns], d_values[DeltaScratch::kColumns];
  for (int64_t c = 0; c < columns.size(); ++c) {
    float* d = d_state + c * size;
    d_outs[c] = query_scale * args.d_out[head.out_at(t) + columns.begin + c];
    for_each_slot(0, size, [&](Slot slot) HWY_ATTR {
      store(hn::MulAdd(splat(d_outs[c]), load(q, slot), load(d, slot)), d, slot);
    });
    const float d_update = token.key_norm * dot(d, k, size);
    token.d_log_beta += d_update * updates[c];
    args.d_qkv[head.value_at(t) + columns.begin + c] = d_values[c] = token.beta * d_update;
  }
  const Vector alpha = splat(token.alpha);
  Vector d_g = splat(0);
  for_each_slot(0, size, [&](Slot slot) HWY_ATTR {
    const Vector key = load(k, slot) * splat(token.key_norm);
    Vector d_q = splat(0), d_k = splat(0);
    for (int64_t c = 0; c < columns.size(); ++c) {
      const Vector decayed = alpha * load(before + c * size, slot), d = load(d_state + c * size, slot);
      d_q = hn::MulAdd(splat(d_outs[c]), hn::MulAdd(splat(updates[c]), key, decayed), d_q);
      d_k = d_k + hn::NegMulAdd(splat(d_values[c]), decayed, splat(updates[c]) * d);
      const Vector d_decayed = hn::NegMulAdd(splat(d_values[c]), key, d);
      d_g = hn::MulAdd(d_decayed, decayed, d_g);
      store(token.starts ? splat(0) : alpha * d_decayed, d_state + c * size, slot);
    }
    float *of_query = args.d_qkv + head.query_at(t), *of_key = args.d_qkv + head.key_at(t);
    store(load(of_query, slot) + d_q, of_query, slot);
    store(hn::MulAdd(splat(token.key_norm), d_k, load(of_key, slot)), of_key, slot);
  });
  token.d_g += lane_sum(d_g);
}

void columns_backward(const op::DeltaRuleBackward<float>& args, const BackwardHead& head, Share columns,
                      const DeltaScratch& scratch) {
  constexpr int64_t kInterval = DeltaScratch::kInterval;
  const int64_t length = args.shape.length, floats = DeltaScratch::kColumns * args.shape.key_size;
  const int64_t last = (length - 1) / kInterval;
  float updates[kInterval][DeltaScratch::kColumns];
  std::fill_n(scratch.checkpoints, floats, 0.0f);
  for (int64_t t = 0; t < last * kInterval; ++t) {
    float* next = scratch.checkpoints + (t / kInterval + 1) * floats;
    head.advance(t, columns, t % kInterval == 0 ? next - floats : next, next, updates[0]);
  }
  alignas(64) float d_state[DeltaScratch::kColumns * kLargestDeltaHead] = {};
  for (int64_t begin = last * kInterval; begin >= 0; begin -= kInterval) {
    const int64_t count = std::min(kInterval, length - begin);
    const auto before = [&](int64_t step) { return scratch.states + step * floats; };
    std::copy_n(scratch.checkpoints + begin / kInterval * floats, floats, before(0));
    for (int64_t step = 0; step < count; ++step)
      head.advance(begin + step, columns, before(step), before(step + 1), updates[step]);
    for (int64_t step = count - 1; step >= 0; --step)
      step_back(args, head, begin + step, scratch.tokens[begin + step], columns, before(step), updates[step], d_state);
  }
}

// The value heads of a key head add to the same d_q and d_k, one after the other.
void delta_head_backward(const op::DeltaRuleBackward<float>& args, int64_t sequence, int64_t index,
                         const DeltaScratch& scratch, DeltaWeightSums& sums) {
  const DeltaShape& shape = args.shape;
  const int64_t size = shape.key_size;
  const BackwardHead head(args, sequence, index, scratch.tokens);
  for (int64_t t = 0; index % shape.group() == 0 && t < shape.length; ++t) {
    for (const int64_t at : {head.query_at(t), head.key_at(t)}) std::fill_n(args.d_qkv + at, size, 0.0f);
  }
  for (int64_t first = 0; first < shape.value_size; first += DeltaScratch::kColumns)
    columns_backward(args, head, columns_from(shape, first), scratch);

  const auto through_norm = [&](int64_t at, float norm) HWY_ATTR {
    const Vector along = splat(norm * norm * dot(args.qkv + at, args.d_qkv + at, size));
    for_each_slot(0, size, [&](Slot slot) HWY_ATTR {
      store(hn::NegMulAdd(along, load(args.qkv + at, slot), load(args.d_qkv + at, slot)), args.d_qkv + at, slot);
    });
  };
  sums = {};
  for (int64_t t = 0; t < shape.length; ++t) {
    const DeltaToken& token = scratch.tokens[t];
    const int64_t at = head.gate_at(t);
    args.d_a[at] = token.d_g * -std::exp(args.a_log[index]) / (1 + std::exp(-(args.a[at] + args.dt_bias[index])));
    args.d_b[at] = token.d_log_beta / (1 + std::exp(args.b[at]));
    sums.a_log += token.d_g * token.g;
    sums.dt_bias += args.d_a[at];
    if ((index + 1) % shape.group() != 0) continue;
    through_norm(head.query_at(t), token.query_norm);
    through_norm(head.key_at(t), token.key_norm);
  }
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {
namespace {

// Calls visit(thread, sequence, value head).
void for_each_head(const Machine& machine, const DeltaShape& shape, const auto& visit) {
  for_each_share({machine.threads, shape.sequences * shape.value_heads, shape.group()}, [&](Share heads) {
    for (int64_t at = heads.begin; at < heads.end; ++at)
      visit(heads.index, at / shape.value_heads, at % shape.value_heads);
  });
}

int64_t threads_in_use(const Machine& machine, const DeltaShape& shape) {
  return std::min<int64_t>(machine.threads, shape.sequences * shape.key_heads);
}

}  // namespace

HWY_EXPORT(delta_head);
HWY_EXPORT(delta_head_backward);

template <>
int64_t scratch_bytes(const Machine& machine, const op::DeltaRule<>& args) {
  return threads_in_use(machine, args.shape) * DeltaScratch::forward_bytes(args.shape);
}

template <>
void run(Context& context, const op::DeltaRule<float>& args) {
  for_each_head(context.machine, args.shape, [&](int thread, int64_t sequence, int64_t head) {
    const DeltaScratch scratch{
        reinterpret_cast<DeltaToken*>(args.scratch + thread * DeltaScratch::forward_bytes(args.shape))};
    HWY_DYNAMIC_DISPATCH(delta_head)(args, sequence, head, scratch);
  });
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::DeltaRuleBackward<>& args) {
  const DeltaShape& shape = args.shape;
  return threads_in_use(machine, shape) * DeltaScratch::backward_bytes(shape) +
         shape.sequences * shape.value_heads * int64_t{sizeof(DeltaWeightSums)};
}

template <>
void run(Context& context, const op::DeltaRuleBackward<float>& args) {
  const DeltaShape& shape = args.shape;
  const int64_t bytes = DeltaScratch::backward_bytes(shape);
  auto* sums = reinterpret_cast<DeltaWeightSums*>(args.scratch + threads_in_use(context.machine, shape) * bytes);
  for_each_head(context.machine, shape, [&](int thread, int64_t sequence, int64_t head) {
    const DeltaScratch scratch = DeltaScratch::for_backward(shape, args.scratch + thread * bytes);
    HWY_DYNAMIC_DISPATCH(delta_head_backward)(args, sequence, head, scratch, sums[sequence * shape.value_heads + head]);
  });
  for (int64_t at = 0; args.d_a_log != nullptr && at < shape.sequences * shape.value_heads; ++at) {
    args.d_a_log[at % shape.value_heads] += static_cast<float>(sums[at].a_log);
    args.d_dt_bias[at % shape.value_heads] += static_cast<float>(sums[at].dt_bias);
  }
}

}  // namespace snug::cpu
#endif
