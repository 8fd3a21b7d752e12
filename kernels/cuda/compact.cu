// AdamW on the compact state of base/compact.hpp, and the rounding of its gradients.
//
// Both are grid-stride loops in 16-byte packs, and are bound by memory: 10 bytes a parameter for the update, and 6 for
// the rounding. At so few bytes the exact root and divisions would take longer than the loads. The approximate ones are
// off by two bits in 24, and the results keep 8 at most.
#include "base/compact.hpp"
#include "kernels/cuda/adamw.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/ptx/square_root.cuh"

namespace snug::cuda {
namespace {

constexpr int kInFlight = 2;

__device__ uint32_t hash(uint32_t x) {
  x = (x ^ x >> 16) * kHashFirst;
  x = (x ^ x >> 15) * kHashSecond;
  return x ^ x >> 16;
}

// The result is exact in bf16. The sum could carry a NaN's bits over into a number.
__device__ float round_stochastically(float x, uint32_t random) {
  return isnan(x) ? x : __uint_as_float((__float_as_uint(x) + (random & 0xffff)) & 0xffff0000);
}

template <class Code>
__device__ uint32_t to_code(float floored, uint32_t random) {
  const uint32_t above = __float_as_uint(floored) - __float_as_uint(Code::kFloor);
  return min((above + (random >> (32 - Code::kCutBits))) >> Code::kCutBits, Code::kMost);
}

template <class Code>
__device__ float from_code(uint32_t code) {
  return __uint_as_float((code << Code::kCutBits) + __float_as_uint(Code::kFloor));
}

// N codes as they lie in memory.
template <int N>
using Codes = std::conditional_t<N == 1, uint8_t, uint64_t>;

template <int N>
__device__ Codes<N>& codes_at(std::byte* array, Span<N> at) {
  return *reinterpret_cast<Codes<N>*>(array + at.first);
}

template <int N>
struct Parameters {
  Bf16s<N> gradient, weights;
  Codes<N> ratios, roots;
};

__global__ void __launch_bounds__(kBlockThreads) compact_adamw_kernel(op::CompactAdamW<Bf16> args) {
  const AdamWStep step = AdamWStep::read(args);
  if (!step.is_finite) return;
  const uint32_t key = args.scalars->rounding_key + args.first;

  const auto fetch = [&]<int N>(Span<N> at) {
    return Parameters<N>{load(args.gradient, at), load(args.weights, at), codes_at(args.first_moment, at),
                         codes_at(args.second_moment, at)};
  };
  for_each_span<kBf16Pack, kInFlight>(whole_grid(), args.count, fetch, [&]<int N>(Span<N> at, Parameters<N> p) {
    Floats<N> weights = to_float(p.weights);
    Codes<N> ratios = 0, roots = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const uint32_t old_ratio = p.ratios >> 8 * i & 0xff;
      const float old_divisor = from_code<RootCode>(p.roots >> 8 * i & 0xff), old_root = old_divisor - RootCode::kFloor;
      const float old_size = from_code<RatioCode>(old_ratio & RatioCode::kMost) - RatioCode::kFloor;
      float first = copysignf(old_size * old_divisor, __uint_as_float(old_ratio << 24)), second = old_root * old_root;

      step.update_moments(p.gradient[i], first, second);
      const float root = ptx::square_root(second);
      if (at.first + i < args.decayed) weights[i] *= step.shrink;
      weights[i] -= step.size * __fdividef(first, step.divisor(root));

      const uint32_t random = hash(key + static_cast<uint32_t>(at.first) + i);
      const uint32_t root_code = to_code<RootCode>(root + RootCode::kFloor, random * kHashAgain);
      const float size = __fdividef(fabsf(first), from_code<RootCode>(root_code));
      const uint32_t ratio_code =
          __float_as_uint(first) >> 31 << 7 | to_code<RatioCode>(size + RatioCode::kFloor, random);
      weights[i] = round_stochastically(weights[i], random);
      ratios |= static_cast<Codes<N>>(ratio_code) << 8 * i;
      roots |= static_cast<Codes<N>>(root_code) << 8 * i;
    }
    store(args.weights, at, weights);
    codes_at(args.first_moment, at) = ratios;
    codes_at(args.second_moment, at) = roots;
  });
}

__global__ void __launch_bounds__(kBlockThreads) round_gradient_kernel(op::RoundGradient<Bf16> args) {
  const auto fetch = [&](auto at) { return load(args.from, at); };
  for_each_span<kFloatPack, 2 * kInFlight>(whole_grid(), args.count, fetch, [&]<int N>(Span<N> at, const Floats<N>& x) {
    const auto first = static_cast<uint32_t>(at.first);
    store(args.to, at,
          map(at, [&](int i) { return round_stochastically(x[i], hash(first + i + __float_as_uint(x[i]))); }));
  });
}

}  // namespace

template <>
void run(Context& context, const op::CompactAdamW<Bf16>& args) {
  // Few enough blocks that each amortizes its read of the totals over several iterations.
  const unsigned blocks = grid_size(args.count, kBf16Pack * kInFlight, 12 * context.multiprocessors);
  launch(context, "launching compact AdamW", compact_adamw_kernel, blocks, kBlockThreads, args);
}

template <>
void run(Context& context, const op::RoundGradient<Bf16>& args) {
  launch(context, "rounding a gradient", round_gradient_kernel, grid_size(args.count, kBf16Pack * kInFlight),
         kBlockThreads, args);
}

}  // namespace snug::cuda
