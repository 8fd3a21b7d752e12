// out[row] = a[sources[row]] * b[the row's expert], and sum[expert] += transpose(a) * b over the expert's rows.
//
// A block makes one 128 x 128 tile of one expert's result (block_matmul.cuh), and gathers rows as it copies them to
// shared memory. The grid follows from the shape alone: blocks read the experts' offsets on the card, and those left
// without work end at once. No sum is split between blocks, so there are no atomics and no scratch, and a row of `out`
// is summed in the same order wherever it lies. Bound by the tensor cores, at 2 * rows * n * k FLOPs.
#include "kernels/cuda/ptx/block_matmul.cuh"
#include "kernels/cuda/ptx/row_gather.cuh"
#include "kernels/cuda/ptx/tile_launch.cuh"
#include "ops/experts.hpp"

namespace snug::cuda {
namespace {

using namespace block_matmul;
using Matrix = GlobalTile<const Bf16, true>;

// Lines (rows) of tiles that traverse the columns together, and so share the right operand in L2.
constexpr int kBand = 8;

// An expert's rows are cut into lines of tiles from its own first row, so it has at most one partial line. Leaving a
// line of room for that gives each expert its place in the grid without a sum over the experts before it.
__host__ __device__ constexpr int first_line(int expert, int first_row) { return first_row / kTile + expert; }

// Called by the whole warp, which looks at 32 experts at a time.
__device__ __forceinline__ int expert_of_line(int line, const int32_t* offsets, int experts) {
  int begun = 0;
  for (int first = 0; first < experts; first += kLanes) {
    const int expert = first + lane_index();
    begun += __popc(__ballot_sync(kAllLanes, expert < experts && first_line(expert, offsets[expert]) <= line));
  }
  return begun - 1;
}

template <bool kTransposed, int kStages>
union GroupedShared {
  Pipeline<KMajor, std::conditional_t<kTransposed, KMajor, MnMajor>, kStages> pipeline;
  SharedTile<kTile, kTile> out;
};

template <bool kTransposed, int kStages>
__global__ __launch_bounds__(kThreads, 2) void grouped_matmul_kernel(op::GroupedMatmul<Bf16> args, BandedOrder order) {
  auto& shared = shared_memory<GroupedShared<kTransposed, kStages>>();
  const int n = args.shape.n, k = args.shape.k;
  const BandedOrder::Place place = order.place();
  const int expert = expert_of_line(place.line, args.offsets, args.shape.experts);
  const int begin = args.offsets[expert], end = args.offsets[expert + 1];
  const int first_row = begin + (place.line - first_line(expert, begin)) * kTile, first_column = place.step * kTile;
  if (first_row >= end) return;

  RowGather<KMajor, kThreads> a(args.a, k, args.sources);
  a.look_up(first_row, end);
  const Bf16* weights = args.b + int64_t{expert} * n * k;
  const Matrix b =
      kTransposed ? Matrix{weights, k, n, k}.from(first_column) : Matrix{weights, n, k, n}.from(0, first_column);

  const WarpCorner corner = warp_corner();
  Sums sums = shared.pipeline.multiply(corner, k, [&](auto& left, auto& right, int first) {
    a.load_async(left, first);
    right.template load_async<kThreads>(kTransposed ? b.from(0, first) : b.from(first));
  });

  shared.out.put(sums.rounded(), corner.row, corner.column);
  __syncthreads();
  shared.out.template store<kThreads>(GlobalTile<Bf16, true>{args.out, n, end, n}.from(first_row, first_column));
}

// matrix[rows, columns] += sums, or = sums, from the corner on. The four lanes of a row fill a sector. The compiler
// cannot move a load above a store, so the loads are batched, as many as the registers hold.
__device__ __forceinline__ void add_to_matrix(Sums& sums, float* matrix, int rows, int columns, WarpCorner corner,
                                              bool overwrites) {
  constexpr int kRowsAtOnce = Sums::kLaneRows / 2;
  const auto for_each_pair = [&](int batch, auto visit) {
    sums.for_each([&](float& first, int i, int j) {
      const int row = corner.row + tile_row(i), column = corner.column + tile_column(j);
      if (i / kRowsAtOnce == batch && j % 2 == 0 && row < rows && column < columns) {
        visit(first, sums.at(i, j + 1), reinterpret_cast<float2*>(matrix + int64_t{row} * columns + column));
      }
    });
  };
#pragma unroll
  for (int batch = 0; batch < Sums::kLaneRows / kRowsAtOnce; ++batch) {
    if (!overwrites) {
      for_each_pair(batch, [](float& first, float& second, const float2* place) {
        const float2 before = *place;
        first += before.x, second += before.y;
      });
    }
    for_each_pair(batch, [](float first, float second, float2* place) { *place = make_float2(first, second); });
  }
}

template <int kStages>
using GroupedAddShared = Pipeline<MnMajor, MnMajor, kStages>;

// The registers hold the row numbers of one operand only.
template <bool kGathersA, int kStages>
__global__ __launch_bounds__(kThreads, 2) void grouped_matmul_add_kernel(op::GroupedMatmulAdd<Bf16> args,
                                                                         BandedOrder order, int expert_lines) {
  const int n = args.shape.n, k = args.shape.k;
  const BandedOrder::Place place = order.place();
  const int expert = place.line / expert_lines;
  const int first_row = place.line % expert_lines * kTile, first_column = place.step * kTile;
  const int begin = args.offsets[expert], end = args.offsets[expert + 1];
  if (begin == end && !args.sum.overwrites) return;

  using Gather = RowGather<MnMajor, kThreads>;
  Gather gathered = kGathersA ? Gather(args.a, n, args.a_sources) : Gather(args.b, k, args.b_sources);
  gathered.look_up(begin, end);
  const Matrix plain = kGathersA ? Matrix{args.b, k, end, k}.from(begin, first_column)
                                 : Matrix{args.a, n, end, n}.from(begin, first_row);

  const WarpCorner corner = warp_corner();
  Sums sums =
      shared_memory<GroupedAddShared<kStages>>().multiply(corner, end - begin, [&](MnMajor& a, MnMajor& b, int first) {
        gathered.load_async(kGathersA ? a : b, kGathersA ? first_row : first_column);
        (kGathersA ? b : a).load_async<kThreads>(plain.from(first));
        gathered.look_up(begin + first + kSlice, end);  // they arrive during this slice's maths
      });
  add_to_matrix(sums, args.sum.data + int64_t{expert} * n * k, n, k,
                {first_row + corner.row, first_column + corner.column}, args.sum.overwrites);
}

}  // namespace

template <>
void run(Context& context, const op::GroupedMatmul<Bf16>& args) {
  const GroupedShape& shape = args.shape;
  const BandedOrder order(first_line(shape.experts, shape.rows), ceil_div(shape.n, kTile), kBand);
  with_stages(context.machine, [&]<int kStages>(std::integral_constant<int, kStages>) {
    static_assert(sizeof(GroupedShared<true, kStages>) == sizeof(GroupedShared<false, kStages>));
    launch_tiles<GroupedShared<true, kStages>>(
        context, "multiplying by the experts' weights",
        shape.b_transposed ? grouped_matmul_kernel<true, kStages> : grouped_matmul_kernel<false, kStages>,
        order.blocks(), kThreads, args, order);
  });
}

template <>
void run(Context& context, const op::GroupedMatmulAdd<Bf16>& args) {
  const GroupedShape& shape = args.shape;
  const int expert_lines = ceil_div(shape.n, kTile);
  const BandedOrder order(shape.experts * expert_lines, ceil_div(shape.k, kTile), kBand);
  with_stages(context.machine, [&]<int kStages>(std::integral_constant<int, kStages>) {
    launch_tiles<GroupedAddShared<kStages>>(context, "summing the experts' gradients",
                                            args.a_sources != nullptr ? grouped_matmul_add_kernel<true, kStages>
                                                                      : grouped_matmul_add_kernel<false, kStages>,
                                            order.blocks(), kThreads, args, order, expert_lines);
  });
}

}  // namespace snug::cuda
