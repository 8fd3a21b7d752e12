// sum[column] += x[row, column] over the rows: a bias's gradient.
// A block takes 256 columns of one slab of rows, a warp to a row, and leaves its sums in scratch. A second kernel adds
// the slabs. Bound by memory, at 2 bytes an element.
#include "kernels/cuda/column_sum.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/partials.hpp"
#include "kernels/cuda/reduce.cuh"
#include "ops/matmul.hpp"

namespace snug::cuda {
namespace {

constexpr int kWarps = 16;
constexpr int kThreads = kWarps * kLanes;
constexpr int kRowsInFlight = 4;
constexpr int kResidentBlocks = 2;  // unless told, ptxas saves registers by waiting for each load in turn

// Sums this block's columns of x, and calls finish(at, sums) over them.
template <int N, class T, class Finish>
__device__ void sum_down(const T* x, MatrixShape shape, Finish finish) {
  const int64_t first_column = int64_t{blockIdx.x} * kLanes * N;
  const Span<N> own{first_column + threadIdx.x * N};
  const int64_t rows = own.first < shape.columns ? shape.rows : 0;
  Floats<N> sums{};
#pragma unroll 1
  for (int64_t first = threadIdx.y; first < rows; first += kRowsInFlight * kWarps) {
    decltype(load(x, own)) fetched[kRowsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      if (const int64_t row = first + i * kWarps; row < rows) fetched[i] = load(x + row * shape.columns, own);
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) sums += to_float(fetched[i]);
  }
  sum_across_teams<kThreads>(sums, shape.columns - first_column,
                             [&](auto at, const auto& total) { finish(decltype(at){first_column + at.first}, total); });
}

template <int N>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    column_sum_kernel(op::ColumnSum<Bf16> args, int64_t slab_rows) {
  const int64_t columns = args.shape.columns;
  const int64_t first_row = blockIdx.y * slab_rows;
  float* partial = reinterpret_cast<float*>(args.scratch) + blockIdx.y * columns;
  sum_down<N>(args.x + first_row * columns, {min(slab_rows, args.shape.rows - first_row), columns},
              [&](auto at, const auto& total) { store(partial, at, total); });
}

__global__ void __launch_bounds__(kThreads, kResidentBlocks) add_partial_sums_kernel(PartialSums sums) {
  float* sum = blockIdx.y == 0 ? sums.sum : sums.second_sum;
  sum_down<1>(sums.partials + blockIdx.y * sums.shape.rows * sums.shape.columns, sums.shape,
              [&](Span<1> at, Floats<1> total) { sum[at.first] += total[0]; });
}

}  // namespace

void add_partial_sums(const Context& context, const PartialSums& sums) {
  const dim3 grid(ceil_div(sums.shape.columns, kLanes), sums.second_sum != nullptr ? 2 : 1);
  launch(context, "adding partial sums", add_partial_sums_kernel, grid, dim3(kLanes, kWarps), sums);
}

template <>
void run(Context& context, const op::ColumnSum<Bf16>& args) {
  const auto [rows, columns] = args.shape;
  const int64_t slab_rows = ceil_div(rows, column_sum_parts(rows));
  const int64_t slabs = ceil_div(rows, slab_rows);
  const bool packed = columns % kBf16Pack == 0;
  launch(context, "summing columns", packed ? column_sum_kernel<kBf16Pack> : column_sum_kernel<1>,
         dim3(ceil_div(columns, kLanes * (packed ? kBf16Pack : 1)), slabs), dim3(kLanes, kWarps), args, slab_rows);
  add_partial_sums(context, {{slabs, columns}, reinterpret_cast<const float*>(args.scratch), args.sum, nullptr});
}

}  // namespace snug::cuda
