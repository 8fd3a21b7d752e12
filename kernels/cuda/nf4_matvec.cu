// out = weight * x + bias + addend, straight from the weight's NF4 codes. Expanding them first would move nine times
// the bytes.
//
// A block holds x and the tables in shared memory, and its warps take whole rows, 2,048 elements at a time. Each lane
// works out the scale of one block of those, and multiplies two runs of 32 codes. The 16 values lie on 16 banks, so a
// lookup meets no conflict. Bound by memory, at half a byte an element, and on an H100 as much by the lookups.
#include "kernels/cuda/nf4.cuh"
#include "kernels/cuda/ptx/register_tile.cuh"
#include "kernels/cuda/ptx/tile_launch.cuh"
#include "ops/matvec.hpp"

namespace snug::cuda {
namespace {

constexpr int kWarps = 32, kThreads = kWarps * kLanes;
constexpr int kRun = 32;  // the codes in 16 bytes

// Nf4Layout, worked out on the host.
struct Parts {
  const uint4* codes;
  const uint8_t* scales;
  const float* group_scales;
};

// A lane reads four packs of x in a row. This swizzle keeps eight such lanes on different banks.
__device__ int place_of(int pack) { return pack ^ (pack / 8 % 4); }

__device__ float run_times_x(uint4 codes, const float* values, const Bf16s<kBf16Pack>* x, int run) {
  const uint32_t words[] = {codes.x, codes.y, codes.z, codes.w};
  float sum = 0;
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    const Bf16s<kBf16Pack> pack = x[place_of(4 * run + word)];
#pragma unroll
    for (int i = 0; i < kBf16Pack; ++i) sum = fmaf(values[words[word] >> 4 * (i ^ 1) & 15], pack[i], sum);
  }
  return sum;
}

__global__ void __launch_bounds__(kThreads) nf4_matvec_kernel(op::Nf4MatVec<Bf16> args, Parts parts) {
  __shared__ Nf4Header header;
  Bf16s<kBf16Pack>* x = &shared_memory<Bf16s<kBf16Pack>>();
  const int lane = lane_index(), runs = args.shape.columns / kRun, blocks = args.shape.columns / kNf4Block;
  if (threadIdx.x < sizeof header / sizeof(float))
    reinterpret_cast<float*>(&header)[threadIdx.x] = reinterpret_cast<const float*>(args.packed)[threadIdx.x];
  for (int pack = threadIdx.x; pack < 4 * runs; pack += kThreads)
    x[place_of(pack)] = load(args.x, Span<kBf16Pack>{pack * kBf16Pack});
  __syncthreads();
  const NestedValues nested_values(header);

  for (int64_t row = warp_index() * gridDim.x + blockIdx.x; row < args.shape.rows; row += kWarps * gridDim.x) {
    float sum = 0;
#pragma unroll 1
    for (int first = 0; first < blocks; first += kLanes) {
      const auto run_of = [&](int half) { return 2 * first + half * kLanes + lane; };
      uint4 codes[2] = {};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (run_of(half) < runs) codes[half] = parts.codes[row * runs + run_of(half)];
      }
      const int64_t block = row * blocks + min(first + lane, blocks - 1);
      const float scale = args.layout.is_nested ? fmaf(nested_values[parts.scales[block]],
                                                       parts.group_scales[block / kNf4Group], header.offset)
                                                : reinterpret_cast<const float*>(parts.scales)[block];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float of_run = __shfl_sync(kAllLanes, scale, (half * kLanes + lane) / 2);
        if (run_of(half) < runs) sum = fmaf(of_run, run_times_x(codes[half], header.values, x, run_of(half)), sum);
      }
    }
#pragma unroll
    for (int lane_mask = kLanes / 2; lane_mask > 0; lane_mask /= 2) sum += from_partner(sum, lane_mask);
    const auto term = [&](const Bf16* terms) { return terms != nullptr ? load(terms, Span<1>{row})[0] : 0; };
    if (lane == 0) store(args.out, Span<1>{row}, Floats<1>{sum + term(args.bias) + term(args.addend)});
  }
}

}  // namespace

template <>
void run(Context& context, const op::Nf4MatVec<Bf16>& args) {
  const Parts parts{reinterpret_cast<const uint4*>(args.packed + Nf4Layout::codes()),
                    reinterpret_cast<const uint8_t*>(args.packed + args.layout.scales()),
                    reinterpret_cast<const float*>(args.packed + args.layout.group_scales())};
  const int blocks = std::min<int64_t>(context.multiprocessors, args.shape.rows);
  launch_with_shared(context, "multiplying NF4 by a vector", nf4_matvec_kernel, blocks, kThreads,
                     args.shape.columns * sizeof(Bf16), args, parts);
}

}  // namespace snug::cuda
