// sum = a * b + low_a * low_b, followed by a residual, SwiGLU or its gradient (fused_matmul.cuh).
//
// A block makes 128 x 128 sums (block_matmul.cuh). An adapter's term is more depth for the same main loop, so it is
// summed in fp32 with the rest and never stored. Bound by the tensor cores, at 2 * m * n * (k + rank) FLOPs.
// The library variant is cuBLASLt for each matmul, and then the elementwise kernel.
#include <utility>

#include "kernels/cuda/fused_matmul.cuh"
#include "kernels/cuda/fused_variants.hpp"
#include "kernels/cuda/ptx/block_matmul.cuh"
#include "kernels/cuda/ptx/tile_launch.cuh"
#include "ops/elementwise.hpp"

namespace snug::cuda {
namespace {

using namespace block_matmul;
using Matrix = GlobalTile<const Bf16, true>;

// Lines (rows) of tiles that traverse the columns together, and so share b in L2.
constexpr int kBand = 8;

// The rows of a transposed b that a tile's two halves multiply, as one window.
struct SplitRows {
  static constexpr bool kWholeChunks = true;

  __device__ __forceinline__ SplitRows from(int row, int column = 0) const {
    return {window.from(row >= kTile / 2 ? row + skipped : row, column), skipped};
  }
  __device__ __forceinline__ void read_async(Chunk* shared) const { window.read_async(shared); }

  Matrix window;
  int skipped;
};

template <bool kTransposed, int kStages>
union FusedShared {
  Pipeline<KMajor, std::conditional_t<kTransposed, KMajor, MnMajor>, kStages> pipeline;
  SharedTile<kTile, kTile> sums;
};

template <bool kTransposed, int kStages>
__global__ __launch_bounds__(kThreads, 2) void fused_matmul_kernel(const __grid_constant__ FusedMatmul matmul,
                                                                   BandedOrder order) {
  auto& shared = shared_memory<FusedShared<kTransposed, kStages>>();
  const BandedOrder::Place place = order.place();
  const int first_row = place.line * kTile;
  const TileColumns<kTile> columns(matmul, place.step);
  const WarpCorner corner = warp_corner();

  const int main_depth = (matmul.k + kSlice - 1) / kSlice * kSlice;
  Sums sums = shared.pipeline.multiply(corner, main_depth + matmul.rank, [&](auto& left, auto& right, int first) {
    const bool is_low = first >= main_depth;
    const int depth = is_low ? matmul.rank : matmul.k, at = is_low ? first - main_depth : first;
    const Bf16 *a = is_low ? matmul.low_a : matmul.a, *b = is_low ? matmul.low_b : matmul.b;
    left.template load_async<kThreads>(Matrix{a, depth, matmul.m, depth}.from(first_row, at));
    if constexpr (kTransposed) {
      right.template load_async<kThreads>(
          SplitRows{Matrix{b, depth, matmul.n, depth}.from(columns.first, at), columns.skipped});
    } else {
      right.template load_async<kThreads>(Matrix{b, matmul.n, depth, matmul.n}.from(at, columns.first));
    }
  });

  add_bias(sums, matmul, columns, corner.column);
  shared.sums.put(sums.rounded(), corner.row, corner.column);
  __syncthreads();
  run_epilogue<kTransposed, kTile, kThreads>(matmul, first_row, columns, threadIdx.x, [&](int row, int column) {
    return *shared.sums.chunk(0, 0, row, column);
  });
}

void fused_matmul_sm80(Context& context, const FusedMatmul& matmul) {
  const BandedOrder order(ceil_div(matmul.m, kTile), ceil_div(matmul.n, kTile), kBand);
  with_stages(context.machine, [&]<int kStages>(std::integral_constant<int, kStages>) {
    static_assert(sizeof(FusedShared<true, kStages>) == sizeof(FusedShared<false, kStages>));
    launch_tiles<FusedShared<true, kStages>>(
        context, "running a fused matmul",
        matmul.b_transposed ? fused_matmul_kernel<true, kStages> : fused_matmul_kernel<false, kStages>, order.blocks(),
        kThreads, matmul, order);
  });
}

template <class Op>
void multiply_fused(Context& context, const Op& o, FusedMatmul::Epilogue epilogue, const Bf16* bias, const Bf16* input,
                    Bf16* inner, Bf16* out) {
  const MatmulShape& shape = o.shape;
  const FusedMatmul matmul{.epilogue = epilogue,
                           .b_transposed = shape.b_transposed,
                           .m = static_cast<int>(shape.m),
                           .n = static_cast<int>(shape.n),
                           .k = static_cast<int>(shape.k),
                           .rank = static_cast<int>(o.rank),
                           .a = o.a,
                           .b = o.b,
                           .low_a = o.rank > 0 ? o.low_a : o.a,
                           .low_b = o.rank > 0 ? o.low_b : o.b,
                           .bias = bias,
                           .input = input,
                           .inner = inner,
                           .out = out};
  (shape.kernel.family == KernelVariant::Family::sm90 ? fused_matmul_sm90 : fused_matmul_sm80)(context, matmul);
}

// Stores sum + bias, in `out` or else in scratch, and returns where. The adapter's term is the main matmul's addend, so
// the two are added in fp32. That is in place, unless there is a bias: without that epilogue, Matmul reads its addend
// after it has written its result.
template <class Op>
Bf16* multiply_in_steps(Context& context, const Op& o, const Bf16* bias, Bf16* out) {
  std::byte* temporary = o.scratch + cublas_workspace_bytes(context.machine);
  const auto take_temporary = [&] {
    return reinterpret_cast<Bf16*>(std::exchange(temporary, temporary + temporary_bytes(o.shape)));
  };
  if (out == nullptr) out = take_temporary();
  Bf16* low_term = o.rank == 0 ? nullptr : bias != nullptr ? take_temporary() : out;
  if (low_term != nullptr) {
    run(context,
        op::Matmul<Bf16>{low_rank_shape(o.shape, o.rank), o.low_a, o.low_b, nullptr, nullptr, low_term, o.scratch});
  }
  run(context, op::Matmul<Bf16>{o.shape, o.a, o.b, bias, low_term, out, o.scratch});
  return out;
}

}  // namespace

template <>
void run(Context& context, const op::MatmulLowRank<Bf16>& args) {
  if (!runs_in_steps(args.shape.kernel))
    return multiply_fused(context, args, FusedMatmul::Epilogue::plain, args.bias, args.residual, nullptr, args.out);
  multiply_in_steps(context, args, args.bias, args.out);
  if (args.residual == nullptr) return;
  run(context, op::Add<Bf16>{args.shape.m * args.shape.n, args.out, args.residual, args.out});  // safe in place
}

template <>
void run(Context& context, const op::MatmulSwiGlu<Bf16>& args) {
  if (!runs_in_steps(args.shape.kernel))
    return multiply_fused(context, args, FusedMatmul::Epilogue::swiglu, args.bias, nullptr, args.inner, args.out);
  const Bf16* inner = multiply_in_steps(context, args, args.bias, args.inner);
  run(context, op::SwiGlu<Bf16>{{args.shape.m, args.shape.n / 2}, inner, nullptr, args.out});
}

template <>
void run(Context& context, const op::MatmulSwiGluBackward<Bf16>& args) {
  if (!runs_in_steps(args.shape.kernel))
    return multiply_fused(context, args, FusedMatmul::Epilogue::swiglu_backward, nullptr, args.inner, nullptr,
                          args.d_inner);
  const Bf16* d_out = multiply_in_steps(context, args, nullptr, nullptr);
  run(context,
      op::SwiGluBackward<Bf16>{{args.shape.m, args.shape.n}, d_out, args.inner, nullptr, args.d_inner, nullptr});
}

}  // namespace snug::cuda
