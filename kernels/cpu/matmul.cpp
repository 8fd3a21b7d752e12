// out = a * b + bias + addend, and sum += a * b. Bound by the FMA units, at 2 m n k operations.
// With AVX2, a large matmul is split into one blocked matmul per thread, which adds the bias or addend in its epilogue.
// Any other goes to oneDNN's sgemm, which accumulates onto an `out` preloaded with them. GELU and the column sums are
// not fused: GELU is bound by its exponential, and the sums are small.
#include <fmt/format.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include "base/error.hpp"
#include "kernels/cpu/blocked_matmul.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/rows.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"

namespace snug::cpu {
namespace {

// out = a * b + kept * out
void sgemm(const Machine& machine, const MatmulShape& shape, const float* a, const float* b, float kept, float* out) {
  // oneDNN splits its work by this setting, which each host thread has for itself, and silently leaves out the share
  // of any thread that OpenMP then does not start. So OpenMP must be able to start them all.
  const int callers_threads = omp_get_max_threads();
  omp_set_num_threads(std::min(machine.threads, omp_get_thread_limit()));
  omp_set_dynamic(0);
  omp_set_max_active_levels(1);
  const dnnl_status_t status =
      dnnl_sgemm(shape.a_transposed ? 'T' : 'N', shape.b_transposed ? 'T' : 'N', shape.m, shape.n, shape.k, 1.0f, a,
                 shape.a_transposed ? shape.m : shape.k, b, shape.b_transposed ? shape.k : shape.n, kept, out, shape.n);
  omp_set_num_threads(callers_threads);
  if (status != dnnl_success) {
    run_failed(
        "oneDNN could not multiply a {} x {} matrix by a {} x {} one: {}", shape.m, shape.k, shape.k, shape.n,
        status == dnnl_out_of_memory ? "out of host memory" : fmt::format("status {}", static_cast<int>(status)));
  }
}

// Below this on any side, packing costs more than the tiles gain.
bool is_large(const MatmulShape& shape) { return std::min({shape.m, shape.n, shape.k}) >= 128; }

// The result as a grid of equal parts, one a thread.
struct Grid {
  Grid(int threads, const MatmulShape& shape) : rows(shape.m), columns(shape.n) {
    for (int down = 1; down <= threads; ++down) {
      const int64_t part_rows = round_up(ceil_div(shape.m, down), blocked::kTileRows);
      const int64_t part_columns = round_up(ceil_div(shape.n, threads / down), kLineFloats);
      if (down > 1 && cost(part_rows, part_columns) >= cost(rows, columns)) continue;
      rows = part_rows;
      columns = part_columns;
    }
    across = ceil_div(shape.n, columns);
    parts = across * ceil_div(shape.m, rows);
  }

  // The cost per index of k, in multiply-adds. The right operand is packed again for each band of rows.
  static int64_t cost(int64_t rows, int64_t columns) {
    constexpr int64_t kPacking = 24;
    return rows * columns + kPacking * (rows + columns * ceil_div(rows, blocked::kLeftLines));
  }

  int64_t rows, columns;  // of a part
  int64_t across, parts;
};

void multiply_in_parts(const Machine& machine, const op::Matmul<float>& args) {
  const MatmulShape& s = args.shape;
  const bool has_addend = args.addend != nullptr;
  const blocked::Matmul matmul{
      .left = {args.a, s.a_transposed ? s.m : s.k, nullptr, !s.a_transposed},
      .right = {args.b, s.b_transposed ? s.k : s.n, nullptr, s.b_transposed},
      .depth = s.k,
      .out = {args.out, s.n, s.m, s.n, has_addend ? args.addend : args.bias, has_addend ? s.n : 0}};
  const Grid grid(machine.threads, s);
  for_each_share({machine.threads, grid.parts}, [&](Share part) {
    blocked::multiply(
        matmul.part(part.index / grid.across * grid.rows, part.index % grid.across * grid.columns, grid.rows,
                    grid.columns),
        reinterpret_cast<float*>(args.scratch) + part.index * blocked::packed_floats(grid.rows, grid.columns));
  });
}

// out = addend + bias, of which one may be missing
void start_sums(const Machine& machine, const op::Matmul<float>& args) {
  const int64_t n = args.shape.n;
  for_each_share(split_rows(machine.threads, args.shape.m, n), [&](Share rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (args.addend != nullptr) {
        add(args.addend + row * n, args.bias, args.out + row * n, n);
      } else {
        std::copy_n(args.bias, n, args.out + row * n);
      }
    }
  });
}

}  // namespace

std::string describe_kernels() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("{}, oneDNN {}.{}.{}", simd_name(), version->major, version->minor, version->patch);
}

// The size is the same for every instruction set, so that plans are too. oneDNN packs panels into buffers of its own,
// some tens of MiB, and sgemm has no way to lend it ours.
template <>
int64_t scratch_bytes(const Machine& machine, const op::Matmul<>& args) {
  if (!is_large(args.shape)) return 0;
  const Grid grid(machine.threads, args.shape);
  return grid.parts * blocked::packed_floats(grid.rows, grid.columns) * size_of(DType::f32);
}

// Here the addend may be the output itself.
template <>
void run(Context& context, const op::Matmul<float>& args) {
  const bool is_blocked = is_large(args.shape) && blocked::is_faster_than_onednn();
  const int terms = (args.bias != nullptr ? 1 : 0) + (args.addend != nullptr ? 1 : 0);
  if (is_blocked && terms < 2) return multiply_in_parts(context.machine, args);
  if (terms > 0 && args.addend != args.out) start_sums(context.machine, args);
  if (!is_blocked) return sgemm(context.machine, args.shape, args.a, args.b, terms > 0 ? 1.0f : 0.0f, args.out);
  multiply_in_parts(context.machine, {args.shape, args.a, args.b, nullptr, args.out, args.out, args.scratch});
}

template <>
void run(Context& context, const op::MatmulGelu<float>& args) {
  run(context, op::Matmul<float>{args.shape, args.a, args.b, args.bias, args.addend, args.inner, args.scratch});
  run(context, op::Gelu<float>{args.shape.m * args.shape.n, args.inner, args.out});
}

template <>
void run(Context& context, const op::MatmulGeluBackward<float>& args) {
  run(context, op::Matmul<float>{args.shape, args.a, args.b, nullptr, args.addend, args.d_inner, args.scratch});
  run(context,
      op::GeluBackward<float>{args.shape.m * args.shape.n, args.d_inner, args.inner, args.d_inner});  // safe in place
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::MatmulAdd<>& args) {
  const MatmulShape& shape = args.shape;
  const int64_t for_matmul = scratch_bytes(machine, op::Matmul<>{shape});
  if (!args.a_sums && !args.b_sums) return for_matmul;
  return std::max(for_matmul, scratch_bytes(machine, op::ColumnSum<>{{shape.k, std::max(shape.m, shape.n)}}));
}

template <>
void run(Context& context, const op::MatmulAdd<float>& args) {
  const MatmulShape& shape = args.shape;
  if (args.a_sums != nullptr) run(context, op::ColumnSum<float>{{shape.k, shape.m}, args.a, args.a_sums, args.scratch});
  if (args.b_sums != nullptr) run(context, op::ColumnSum<float>{{shape.k, shape.n}, args.b, args.b_sums, args.scratch});
  run(context, op::Matmul<float>{shape, args.a, args.b, nullptr, args.sum.overwrites ? nullptr : args.sum.data,
                                 args.sum.data, args.scratch});
}

}  // namespace snug::cpu
