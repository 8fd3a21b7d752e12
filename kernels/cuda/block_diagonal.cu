// Lays the B matrices of several adapters out as the blocks of one.
// A thread has one element of the stacked matrix, so any rank will do. Bound by launch latency.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/packs.cuh"
#include "ops/lora.hpp"

namespace snug::cuda {
namespace {

static_assert(BlockDiagonalShape::kMostBlocks == 3);

__host__ __device__ int64_t stacked_elements(const BlockDiagonalShape& shape) {
  return (shape.rows[0] + shape.rows[1] + shape.rows[2]) * shape.columns;
}

// Where an element of the stacked matrix stands in the wide one: at first + block * columns.
struct Place {
  int64_t first;
  int block;
};

__device__ Place place_of(const BlockDiagonalShape& shape, int element) {
  const int columns = shape.columns;
  const int row = element / columns;
  return {row * shape.blocks * columns + element % columns,
          (row >= shape.rows[0]) + (row >= shape.rows[0] + shape.rows[1])};
}

__global__ void __launch_bounds__(kBlockThreads) block_diagonal_kernel(op::BlockDiagonal<Bf16> args) {
  const BlockDiagonalShape& shape = args.shape;
  const int element = whole_grid().rank;
  if (element >= stacked_elements(shape)) return;
  const Place place = place_of(shape, element);
  const float value = shape.scale * load(args.stacked, Span<1>{element})[0];
#pragma unroll 1
  for (int block = 0; block < shape.blocks; ++block) {
    store(args.out, Span<1>{place.first + block * shape.columns}, Floats<1>{block == place.block ? value : 0});
  }
}

}  // namespace

template <>
void run(Context& context, const op::BlockDiagonal<Bf16>& args) {
  launch(context, "laying out adapters", block_diagonal_kernel, ceil_div(stacked_elements(args.shape), kBlockThreads),
         kBlockThreads, args);
}

}  // namespace snug::cuda
