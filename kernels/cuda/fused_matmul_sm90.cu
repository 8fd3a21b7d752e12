// The fused matmuls on Hopper: the maths of fused_matmul.cu, in the pipeline of vocab_sm90.cu.
//
// One persistent block per SM computes tiles of 128 x 256. A thread loads slices of 64 of the depth, first the main
// matmul's and then the adapter's, and two warpgroups multiply 64 rows each. They put the rounded tile into shared
// memory and go straight on to the next, while three more warps run its epilogue. Bound by the tensor cores, at 2 * m *
// n * (k + rank) FLOPs.
#include "kernels/cuda/fused_matmul.cuh"
#include "kernels/cuda/ptx/hopper_ring.cuh"
#include "kernels/cuda/ptx/hopper_warpgroup.cuh"

namespace snug::cuda {
namespace {

constexpr int kGroups = 2;  // consumer warpgroups
constexpr int kWarps = kGroups * kGroupWarps;
constexpr int kEpilogueWarps = kGroupWarps - 1;  // of one more warpgroup, whose last warp loads
constexpr int kRows = kGroups * kGroupRows;
constexpr int kColumns = 256;
constexpr int kSlice = kPanelColumns;
constexpr int kBand = 16;  // lines of tiles that traverse the columns together, and so share b in L2

using Columns = TileColumns<kColumns>;

// One of the sum's two terms. A box of a transposed b is half a tile.
template <bool kTransposed>
struct Term {
  Term(const FusedMatmul& matmul, const Bf16* left, const Bf16* right, int depth)
      : a({left, matmul.m, depth}),
        b(kTransposed ? Matrices{right, matmul.n, depth} : Matrices{right, depth, matmul.n}) {}

  TensorMap<kRows> a;
  TensorMap<kTransposed ? Columns::kHalf : kSlice> b;
};

template <bool kTransposed>
struct Problem {
  Term<kTransposed> main, low;
  FusedMatmul matmul;
  BandedOrder order;
  int main_slices, slices;
};

// Calls visit(round, first_row, columns) on this block's tiles.
template <bool kTransposed, class Visit>
__device__ __forceinline__ void for_each_tile(const Problem<kTransposed>& problem, Visit visit) {
  unsigned round = 0;
  for (int index = blockIdx.x; index < problem.order.blocks(); index += gridDim.x) {
    const BandedOrder::Place place = problem.order.place(index);
    visit(round++, place.line * kRows, Columns(problem.matmul, place.step));
  }
}

// A slice of b keeps the layout of its matrix.
struct KMajorSlice {
  __device__ __forceinline__ void load_async(const TensorMap<Columns::kHalf>& map, Columns columns, int depth,
                                             ptx::Mbarrier& landed) {
    halves[0].load_async(map, {columns.of(0), depth}, landed);
    halves[1].load_async(map, {columns.of(Columns::kHalf), depth}, landed);
  }
  __device__ __forceinline__ auto view() { return halves[0].view(); }  // the second half's rows follow the first's

  SwizzledTile<Columns::kHalf, kSlice> halves[2];
};

struct MnMajorSlice {
  __device__ __forceinline__ void load_async(const TensorMap<kSlice>& map, Columns columns, int depth,
                                             ptx::Mbarrier& landed) {
    tile.load_async(map, {depth, columns.first}, landed);
  }
  __device__ __forceinline__ auto view() { return tile.view().transposed(); }

  SwizzledTile<kSlice, kColumns> tile;
};

template <bool kTransposed>
struct FusedShared {
  struct Slice {
    SwizzledTile<kRows, kSlice> a;
    std::conditional_t<kTransposed, KMajorSlice, MnMajorSlice> b;
  };

  Ring<Slice, 3> slices;  // as many as fit
  Ring<SwizzledTile<kRows, kColumns>, 1> sums;
};

template <bool kTransposed>
__device__ __forceinline__ void load_terms(FusedShared<kTransposed>& shared, const Problem<kTransposed>& problem) {
  unsigned turn = 0;
  for_each_tile(problem, [&](unsigned, int first_row, Columns columns) {
    const auto load_term = [&](const Term<kTransposed>& term, int slices) {
#pragma unroll 1
      for (int depth = 0; depth < slices * kSlice; depth += kSlice) {
        shared.slices.fill(turn++, [&](auto& stage, ptx::Mbarrier& landed) {
          stage.a.load_async(term.a, {first_row, depth}, landed);
          stage.b.load_async(term.b, columns, depth, landed);
        });
      }
    };
    load_term(problem.main, problem.main_slices);
    load_term(problem.low, problem.slices - problem.main_slices);
  });
}

template <bool kTransposed>
__device__ __forceinline__ void multiply(FusedShared<kTransposed>& shared, const Problem<kTransposed>& problem,
                                         int warp) {
  GroupSums<kColumns> sums;
  unsigned turn = 0;
  const auto add_slice = [&](bool adds) {
    auto& stage = shared.slices.await_full(turn);
    start_wgmma<kSlice>(sums, stage.a.view(warp / kGroupWarps * kGroupRows), stage.b.view(), adds);
    await_wgmma<0>(sums);
    shared.slices.release(turn++);
  };
  for_each_tile(problem, [&](unsigned round, int, Columns columns) {
    add_slice(false);  // peeled, so that ptxas sees that the previous tile's sums are dead
#pragma unroll 1
    for (int slice = 1; slice < problem.slices; ++slice) add_slice(true);
    add_bias(sums, problem.matmul, columns, 0);
    shared.sums.await_empty(round).put(sums.rounded(), warp * kWarpRows);
    shared.sums.publish(round);
  });
}

template <bool kTransposed>
__global__ __launch_bounds__((kGroups + 1) * kGroupThreads,
                             1) void fused_matmul_kernel_sm90(const __grid_constant__ Problem<kTransposed> problem) {
  auto& shared = swizzled_memory<FusedShared<kTransposed>>();
  if (threadIdx.x == 0) {
    shared.slices.init(kWarps);
    shared.sums.init(kEpilogueWarps, kWarps);
    ptx::fence_async_proxy();
  }
  __syncthreads();

  const int warp = warp_index();
  if (warp < kWarps) {
    multiply(shared, problem, warp);
  } else if (warp < kWarps + kEpilogueWarps) {
    for_each_tile(problem, [&](unsigned round, int first_row, Columns columns) {
      auto& sums = shared.sums.await_full(round);
      run_epilogue<kTransposed, kRows, kEpilogueWarps * kLanes>(
          problem.matmul, first_row, columns, threadIdx.x - kWarps * kLanes,
          [&](int row, int column) { return *sums.chunk(row, column); });
      shared.sums.release(round);
    });
  } else if (ptx::elect_one()) {
    load_terms(shared, problem);
  }
}

template <bool kTransposed>
void launch_problem(Context& context, const FusedMatmul& matmul) {
  const Term<kTransposed> main(matmul, matmul.a, matmul.b, matmul.k);
  const auto main_slices = static_cast<int>(ceil_div(matmul.k, kSlice));
  const Problem<kTransposed> problem{
      main,        matmul.rank > 0 ? Term<kTransposed>(matmul, matmul.low_a, matmul.low_b, matmul.rank) : main,
      matmul,      BandedOrder(ceil_div(matmul.m, kRows), ceil_div(matmul.n, kColumns), kBand),
      main_slices, main_slices + static_cast<int>(ceil_div(matmul.rank, kSlice))};
  launch_warpgroups<FusedShared<kTransposed>>(context, "running a fused matmul", fused_matmul_kernel_sm90<kTransposed>,
                                              std::min(problem.order.blocks(), context.multiprocessors), kGroups + 1,
                                              problem);
}

}  // namespace

void fused_matmul_sm90(Context& context, const FusedMatmul& matmul) {
  (matmul.b_transposed ? launch_problem<true> : launch_problem<false>)(context, matmul);
}

}  // namespace snug::cuda
