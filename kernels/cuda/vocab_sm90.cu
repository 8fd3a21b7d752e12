// The fused vocab projection on Hopper: the maths of vocab_fused.cu, whose second kernel merges these tiles too.
//
// One persistent block per SM computes tiles of 128 rows and 256 columns (tiling 0) or 128 (tiling 1). A thread loads
// slices of 64 of the width, and two warpgroups multiply 64 rows each. They put the rounded tile into shared memory and
// go straight on to the next, while three more warps store it and take its statistics.
// Bound by the tensor cores, at 2 * rows * padded_vocab * width FLOPs.
#include "kernels/cuda/ptx/hopper_ring.cuh"
#include "kernels/cuda/ptx/hopper_warpgroup.cuh"
#include "kernels/cuda/vocab_tiles.cuh"
#include "ops/vocab.hpp"

namespace snug::cuda {
namespace {

constexpr int kGroups = 2;  // consumer warpgroups
constexpr int kWarps = kGroups * kGroupWarps;
constexpr int kSumWarps = kGroupWarps - 1;  // of one more warpgroup, whose last warp loads
constexpr int kRows = kGroups * kGroupRows;
constexpr int kSlice = kPanelColumns;

template <int kColumns>
struct Projection {
  TensorMap<kRows> hidden, logits;
  TensorMap<kColumns> weight;
  op::VocabStatistics<Bf16> args;
  BandedOrder order;
  int slices;

  // Calls visit(round, first_row, first_column) on this block's tiles.
  template <class Visit>
  __device__ __forceinline__ void for_each_tile(Visit visit) const {
    unsigned round = 0;
    for (int index = blockIdx.x; index < order.blocks(); index += gridDim.x) {
      const BandedOrder::Place place = order.place(index);
      visit(round++, place.line * kRows, place.step * kColumns);
    }
  }
};

template <int kColumns>
struct ProjectShared {
  struct Slice {
    SwizzledTile<kRows, kSlice> hidden;
    SwizzledTile<kColumns, kSlice> weight;
  };

  Ring<Slice, kColumns == 256 ? 3 : 6> slices;  // as many as fit
  Ring<SwizzledTile<kRows, kColumns>, 1> logits;
};

template <int kColumns>
__device__ __forceinline__ void load_slices(ProjectShared<kColumns>& shared, const Projection<kColumns>& problem) {
  unsigned turn = 0;
  problem.for_each_tile([&](unsigned, int first_row, int first_column) {
#pragma unroll 1
    for (int slice = 0; slice < problem.slices; ++slice) {
      shared.slices.fill(turn++, [&](auto& stage, ptx::Mbarrier& landed) {
        stage.hidden.load_async(problem.hidden, {first_row, slice * kSlice}, landed);
        stage.weight.load_async(problem.weight, {first_column, slice * kSlice}, landed);
      });
    }
  });
}

template <int kColumns>
__device__ __forceinline__ void multiply(ProjectShared<kColumns>& shared, const Projection<kColumns>& problem,
                                         int warp) {
  GroupSums<kColumns> sums;
  unsigned turn = 0;
  // A stage is freed as soon as it can be. While one warpgroup waits, the other's matmuls fill the tensor cores.
  const auto multiply_slice = [&](bool add) {
    auto& stage = shared.slices.await_full(turn);
    start_wgmma<kSlice>(sums, stage.hidden.view(warp / kGroupWarps * kGroupRows), stage.weight.view(), add);
    await_wgmma<0>(sums);
    shared.slices.release(turn++);
  };
  problem.for_each_tile([&](unsigned round, int, int) {
    multiply_slice(false);  // peeled, so that ptxas sees that the previous tile's sums are dead
#pragma unroll 1
    for (int slice = 1; slice < problem.slices; ++slice) multiply_slice(true);
    shared.logits.await_empty(round).put(sums.rounded(), warp * kWarpRows);
    ptx::fence_async_proxy();
    shared.logits.publish(round);
  });
}

// The warps share out pieces of 32 rows and 128 columns, in which a lane has a row.
template <int kColumns>
__device__ __forceinline__ void store_and_sum(ProjectShared<kColumns>& shared, const Projection<kColumns>& problem,
                                              int warp) {
  constexpr unsigned kDown = kRows / kLanes, kAcross = kColumns / kVocabMultiple;
  problem.for_each_tile([&](unsigned round, int first_row, int first_column) {
    auto& logits = shared.logits.await_full(round);
    if (warp == 0 && ptx::elect_one()) logits.store_async(problem.logits, {first_row, first_column});
#pragma unroll 1
    for (unsigned piece = warp; piece < kDown * kAcross; piece += kSumWarps) {
      const unsigned row = piece % kDown * kLanes + lane_index(), corner = piece / kDown * kVocabMultiple;
      sum_tile_row(problem.args, (first_column + corner) / kVocabMultiple, first_row + row,
                   [&](int column) { return *logits.chunk(row, corner + column); });
    }
    ptx::wait_for_stores_to_read();
    shared.logits.release(round);
  });
}

template <int kColumns>
__global__ __launch_bounds__((kGroups + 1) * kGroupThreads,
                             1) void vocab_project_sm90(const __grid_constant__ Projection<kColumns> problem) {
  auto& shared = swizzled_memory<ProjectShared<kColumns>>();
  if (threadIdx.x == 0) {
    shared.slices.init(kWarps);
    shared.logits.init(kSumWarps, kWarps);
    ptx::fence_async_proxy();
  }
  __syncthreads();

  const int warp = warp_index();
  if (warp < kWarps) {
    multiply(shared, problem, warp);
  } else if (warp < kWarps + kSumWarps) {
    store_and_sum(shared, problem, warp - kWarps);
  } else if (ptx::elect_one()) {
    load_slices(shared, problem);
  }
}

template <int kColumns>
void project(Context& context, const op::VocabStatistics<Bf16>& args) {
  const VocabShape& shape = args.shape;
  const Projection<kColumns> problem{
      TensorMap<kRows>({args.hidden, shape.rows, shape.width}),
      TensorMap<kRows>({args.logits, shape.rows, shape.padded_vocab}),
      TensorMap<kColumns>({args.weight, shape.padded_vocab, shape.width}),
      args,
      BandedOrder(ceil_div(shape.rows, kRows), ceil_div(shape.padded_vocab, kColumns), kVocabBand),
      static_cast<int>(ceil_div(shape.width, kSlice))};
  launch_warpgroups<ProjectShared<kColumns>>(context, "projecting onto the vocab", vocab_project_sm90<kColumns>,
                                             std::min(problem.order.blocks(), context.multiprocessors), kGroups + 1,
                                             problem);
}

}  // namespace

void project_vocab_sm90(Context& context, const op::VocabStatistics<Bf16>& args) {
  (args.shape.kernel.tiling == 0 ? project<256> : project<128>)(context, args);
}

}  // namespace snug::cuda
