// out = factor * x + y, computed in fp32 and rounded once.
// A thread has two 16-byte packs of each input in flight. Bound by memory: 6 bytes an element, or 4 without y.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/packs.cuh"
#include "ops/elementwise.hpp"

namespace snug::cuda {
namespace {

constexpr int kInFlight = 2;

template <int N>
struct Terms {
  Bf16s<N> x, y;
};

__global__ void __launch_bounds__(kBlockThreads) add_kernel(op::Add<Bf16> args) {
  const auto fetch = [&]<int N>(Span<N> at) {
    return Terms<N>{load(args.x, at), args.y != nullptr ? load(args.y, at) : Bf16s<N>{}};
  };
  for_each_span<kBf16Pack, kInFlight>(whole_grid(), args.count, fetch, [&](auto at, const auto& in) {
    store(args.out, at, map(at, [&](int i) { return fmaf(args.factor, in.x[i], in.y[i]); }));
  });
}

}  // namespace

template <>
void run(Context& context, const op::Add<Bf16>& args) {
  launch(context, "launching an addition", add_kernel, grid_size(args.count, kBf16Pack * kInFlight), kBlockThreads,
         args);
}

}  // namespace snug::cuda
