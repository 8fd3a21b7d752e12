// out[t] = silu(p[t]), where p[t] is the sum of weight[d] * x[t - d] over the distances d within the document.
// Backward, with e = d_out * silu'(p): d_x[t - d] += weight[d] * e[t], and d_weight[d] += x[t - d] * e[t].
// A thread takes strips of channels through all tokens, so no two threads share a sum. Bound by memory bandwidth.
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/positions.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/delta_net.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/causal_conv.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

constexpr int64_t kStripChannels = 256;

// Some channels, with their weights by distance.
class ConvStrip {
 public:
  template <class Args>
  ConvStrip(const Args& args, const float* history, int64_t first, int64_t end)
      : shape_(args.shape),
        first_(first),
        count_(std::min(kStripChannels, end - first)),
        x_(args.x),
        history_(history),
        first_visible_(args.first_visible) {
    for_each_tap([&](int64_t distance, int64_t channel, int64_t at) { weights_[distance][channel] = args.weight[at]; });
  }

  int64_t count() const { return count_; }
  int64_t start(int64_t token) const { return token * shape_.channels + first_; }
  // How many tokens this one sees, itself included.
  int64_t reach(int64_t token) const {
    return std::min(shape_.taps, position_of(token, shape_.length, first_visible_) + 1);
  }
  const float* x(int64_t token) const {
    return token >= 0 ? x_ + start(token) : history_ + start(kMostConvTaps - 1 + token);
  }
  Vector weight(int64_t distance, Slot slot) const { return load(weights_[distance], slot); }

  Vector sum(int64_t token, int64_t reach, Slot slot) const {
    Vector total = splat(0);
    for (int64_t d = 0; d < reach; ++d) total = hn::MulAdd(weight(d, slot), load(x(token - d), slot), total);
    return total;
  }

  // Calls visit(distance, channel, index in the weight).
  void for_each_tap(const auto& visit) const {
    for (int64_t channel = 0; channel < count_; ++channel) {
      for (int64_t d = 0; d < shape_.taps; ++d) visit(d, channel, (first_ + channel + 1) * shape_.taps - 1 - d);
    }
  }

 private:
  ConvShape shape_;
  int64_t first_, count_;
  const float *x_, *history_;
  const int32_t* first_visible_;
  float weights_[kMostConvTaps][kStripChannels];
};

void convolve_channels(const op::CausalConv<float>& args, Share channels) {
  const int64_t tokens = args.shape.sequences * args.shape.length;
  for (int64_t first = channels.begin; first < channels.end; first += kStripChannels) {
    const ConvStrip strip(args, args.history, first, channels.end);
    for (int64_t token = 0; token < tokens; ++token) {
      const int64_t reach = strip.reach(token);
      for_each_slot(0, strip.count(), [&](Slot slot) HWY_ATTR {
        const Vector sum = strip.sum(token, reach, slot);
        store(sum * sigmoid(sum).value, args.out + strip.start(token), slot);
      });
    }
    for (int64_t row = 0; args.history != nullptr && row < kMostConvTaps - 1; ++row) {
      const int64_t token = tokens_before_padding(args.first_visible, tokens) - (kMostConvTaps - 1) + row;
      float* kept = args.history + strip.start(row);
      token >= args.first_visible[0] ? std::copy_n(strip.x(token), strip.count(), kept)
                                     : std::fill_n(kept, strip.count(), 0.0f);
    }
  }
}

void convolve_channels_backward(const op::CausalConvBackward<float>& args, Share channels) {
  constexpr int64_t kRunTokens = 256;  // summed by themselves first, so that rounding does not grow with the length
  const int64_t tokens = args.shape.sequences * args.shape.length;
  for (int64_t first = channels.begin; first < channels.end; first += kStripChannels) {
    const ConvStrip strip(args, nullptr, first, channels.end);
    for (int64_t run = 0; run < tokens; run += kRunTokens) {
      float d_weights[kMostConvTaps][kStripChannels] = {};
      for (int64_t token = run; token < std::min(run + kRunTokens, tokens); ++token) {
        const int64_t reach = strip.reach(token);
        for_each_slot(0, strip.count(), [&](Slot slot) HWY_ATTR {
          const Vector sum = strip.sum(token, reach, slot);
          const Sigmoid s = sigmoid(sum);
          const Vector d_sum =
              load(args.d_out + strip.start(token), slot) * hn::MulAdd(sum * s.value, s.complement, s.value);
          for (int64_t d = 0; d < reach; ++d) {
            float* d_x = args.d_x + strip.start(token - d);
            store(hn::MulAdd(strip.weight(d, slot), d_sum, d == 0 ? splat(0) : load(d_x, slot)), d_x, slot);
            store(hn::MulAdd(load(strip.x(token - d), slot), d_sum, load(d_weights[d], slot)), d_weights[d], slot);
          }
        });
      }
      if (args.d_weight == nullptr) continue;
      strip.for_each_tap([&](int64_t d, int64_t channel, int64_t at) { args.d_weight[at] += d_weights[d][channel]; });
    }
  }
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(convolve_channels);
HWY_EXPORT(convolve_channels_backward);

template <>
void run(Context& context, const op::CausalConv<float>& args) {
  for_each_share({context.machine.threads, args.shape.channels, 4 * kLineFloats}, [&](Share channels) {
    HWY_DYNAMIC_DISPATCH(convolve_channels)(args, channels);
  });
}

template <>
int64_t scratch_bytes(const Machine&, const op::CausalConvBackward<>&) {
  return 0;
}

template <>
void run(Context& context, const op::CausalConvBackward<float>& args) {
  for_each_share({context.machine.threads, args.shape.channels, 4 * kLineFloats}, [&](Share channels) {
    HWY_DYNAMIC_DISPATCH(convolve_channels_backward)(args, channels);
  });
}

}  // namespace snug::cpu
#endif
