// Expands NF4 to bf16. A warp takes 32 blocks, and each lane works out the scale of one. In each of eight rounds a lane
// then turns one word of codes into 16 bytes. The tables lie across the lanes' registers, and a shuffle looks them up,
// so no lookup touches memory or meets a bank conflict. Bound by memory, at 2.5 bytes an element.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/nf4.cuh"
#include "ops/nf4.hpp"

namespace snug::cuda {
namespace {

constexpr int kWordsInBlock = kNf4Block / kBf16Pack;

// Nf4Layout, worked out on the host.
struct Places {
  int64_t elements, blocks;
  int64_t codes, scales, group_scales, bytes;
  bool is_nested;
};

// Each row of the grid has one matrix.
__global__ void __launch_bounds__(kBlockThreads) dequantize_kernel(const std::byte* packed, Bf16* out, Places places) {
  packed += blockIdx.y * places.bytes;
  out += blockIdx.y * places.elements;
  const int lane = threadIdx.x % kLanes;
  // Through shared memory, as the tables are a fifth of what a warp moves in one iteration.
  __shared__ Nf4Header header;
  for (int at = threadIdx.x; at < sizeof header / sizeof(float); at += kBlockThreads)
    reinterpret_cast<float*>(&header)[at] = reinterpret_cast<const float*>(packed)[at];
  __syncthreads();
  const float own_value = header.values[lane % 16], offset = header.offset;
  const NestedValues nested_values(header);
  const auto* codes = reinterpret_cast<const uint32_t*>(packed + places.codes);
  const int64_t words = places.elements / kBf16Pack;

  const ThreadGroup grid = whole_grid();
  for (int64_t first_block = grid.rank - lane; first_block < places.blocks; first_block += grid.size) {
    const int64_t first_word = first_block * kWordsInBlock + lane, block = min(first_block + lane, places.blocks - 1);
    uint32_t fetched[kWordsInBlock] = {};
#pragma unroll
    for (int round = 0; round < kWordsInBlock; ++round) {
      if (first_word + round * kLanes < words) fetched[round] = codes[first_word + round * kLanes];
    }
    float own_scale;
    if (places.is_nested) {
      const float group_scale = reinterpret_cast<const float*>(packed + places.group_scales)[block / kNf4Group];
      const float nested = nested_values[static_cast<int>(packed[places.scales + block])];
      own_scale = __fadd_rn(__fmul_rn(nested, group_scale), offset);
    } else {
      own_scale = reinterpret_cast<const float*>(packed + places.scales)[block];
    }
#pragma unroll
    for (int round = 0; round < kWordsInBlock; ++round) {
      const float scale = __shfl_sync(kAllLanes, own_scale, (round * kLanes + lane) / kWordsInBlock);
      const Span<kBf16Pack> at{(first_word + round * kLanes) * kBf16Pack};
      const Floats<kBf16Pack> values =
          map(at, [&](int i) { return __shfl_sync(kAllLanes, own_value, fetched[round] >> 4 * (i ^ 1) & 15) * scale; });
      if (at.first < places.elements) store(out, at, values);
    }
  }
}

}  // namespace

template <>
void run(Context& context, const op::Dequantize<Bf16>& args) {
  const Nf4Layout& layout = args.layout;
  const Places places{layout.elements,       layout.blocks(), Nf4Layout::codes(), layout.scales(),
                      layout.group_scales(), layout.bytes(),  layout.is_nested};
  // Few enough blocks that all are resident at once, and each amortizes its read of the tables over several iterations.
  const unsigned blocks = grid_size(layout.elements, kNf4Block, ceil_div(4 * context.multiprocessors, args.matrices));
  launch(context, "expanding NF4", dequantize_kernel, dim3(blocks, args.matrices), kBlockThreads, args.packed, args.out,
         places);
}

}  // namespace snug::cuda
