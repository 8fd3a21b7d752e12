// Adafactor. With g the clipped gradient, R and C running averages of g^2 along each row and down each column:
//   V = R C / max(mean(R), eps), or C for a vector;  U = g / sqrt(max(V, eps^2))
//   p = p (1 - lr wd) - max(1e-3, rms(p)) * relative_step * U / max(1, rms(U))
// Threads take whole rows, and a vector is one row. An element's update does not depend on its SIMD lane.
// Bound by memory bandwidth: 8 bytes an element for the sums, 4 for the averages, 12 to apply, and 2 for a bf16 copy.
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/cpu/clipping.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/rows.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/optimizer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/adafactor.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

constexpr float kEpsilon = std::numeric_limits<float>::epsilon();

// The part of a row that lies in the range.
struct Piece {
  int64_t row, column, size;
  int64_t offset;  // in the range
};

// `index` counts from the range's first row.
Piece piece_of(const AdafactorShape& shape, int64_t index) {
  const int64_t row = shape.first / shape.columns + index;
  const int64_t begin = std::max(shape.first, row * shape.columns);
  const int64_t end = std::min(shape.first + shape.count, (row + 1) * shape.columns);
  return {row, begin - row * shape.columns, end - begin, begin - shape.first};
}

// max(V, eps^2) along a piece.
class Variance {
 public:
  Variance(const AdafactorShape& shape, const float* averages, const Piece& piece)
      : of_columns_(averages + shape.rows + piece.column),
        of_row_(shape.rows == 0 ? 1 : averages[piece.row] / std::max(averages[shape.statistics() - 1], kEpsilon)) {}

  HWY_INLINE Vector at(Slot slot) const {
    return hn::Max(splat(of_row_) * load(of_columns_, slot), splat(kEpsilon * kEpsilon));
  }

 private:
  const float* of_columns_;
  float of_row_;
};

// Writes the rows' sums, adds to `column_sums`, and returns the sum of master^2.
double sum_rows(const op::AdafactorSums<float>& args, int64_t begin, int64_t end, float* column_sums) {
  double master_squares = 0;
  for (int64_t index = begin; index < end; ++index) {
    const Piece piece = piece_of(args.shape, index);
    const float* gradient = args.gradient + piece.offset;
    const float* master = args.master + piece.offset;
    float* columns = column_sums + piece.column;
    const double row_sum = sum_slots(piece.size, [=](Slot slot) HWY_ATTR {
      hwy::Prefetch(master + slot.offset);  // two streams at once draw more from memory than one after the other
      const Vector square = load(gradient, slot) * load(gradient, slot);
      store(load(columns, slot) + square, columns, slot);
      return square;
    });
    if (args.shape.rows > 0) args.sums[piece.row] = static_cast<float>(row_sum);
    master_squares +=
        sum_slots(piece.size, [=](Slot slot) HWY_ATTR { return load(master, slot) * load(master, slot); });
  }
  return master_squares;
}

double sum_update_squares(const op::AdafactorAverages<float>& args, Share rows, float clip) {
  double sum = 0;
  for (int64_t index = rows.begin; index < rows.end; ++index) {
    const Piece piece = piece_of(args.shape, index);
    const Variance variance(args.shape, args.averages, piece);
    const float* gradient = args.gradient + piece.offset;
    sum += sum_slots(piece.size, [=](Slot slot) HWY_ATTR {
      const Vector clipped = load(gradient, slot) * splat(clip);
      return clipped * clipped / variance.at(slot);
    });
  }
  return sum;
}

// p = p * kept - rate * gradient / sqrt(V)
void apply_rows(const op::AdafactorApply<float>& args, Share rows, float kept, float rate) {
  for (int64_t index = rows.begin; index < rows.end; ++index) {
    const Piece piece = piece_of(args.shape, index);
    const Variance variance(args.shape, args.averages, piece);
    const float* gradient = args.gradient + piece.offset;
    float* master = args.master + piece.offset;
    Bf16* rounded = args.rounded == nullptr ? nullptr : args.rounded + piece.offset;
    for_each_slot(0, piece.size, [=](Slot slot) HWY_ATTR {
      const Vector update = load(gradient, slot) / hn::Sqrt(variance.at(slot));
      const Vector weight = hn::NegMulAdd(splat(rate), update, load(master, slot) * splat(kept));
      store(weight, master, slot);
      if (rounded != nullptr) store(weight, rounded, slot);
    });
  }
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {
namespace {

constexpr double kLeastWeightRms = 1e-3;
// A column is summed in two levels, so that fp32 does not lose the small terms of 100,000 rows.
constexpr int64_t kRunRows = 256;

Split split_range(const Machine& machine, const AdafactorShape& shape) {
  const int64_t rows = ceil_div(shape.first + shape.count, shape.columns) - shape.first / shape.columns;
  return split_rows(machine.threads, shape.count == 0 ? 0 : rows, shape.columns);
}

// Scratch starts with a double for each thread.
int64_t totals_bytes(const Machine& machine) {
  return round_up(machine.threads * int64_t{sizeof(double)}, kLineFloats * size_of(DType::f32));
}

// Moves each average toward its sum * scale, and returns their total.
double blend(float* averages, const float* sums, int64_t count, double scale, double weight) {
  double total = 0;
  for (int64_t i = 0; i < count; ++i) {
    averages[i] = static_cast<float>(std::lerp(double{averages[i]}, sums[i] * scale, weight));
    total += averages[i];
  }
  return total;
}

}  // namespace

HWY_EXPORT(sum_rows);
HWY_EXPORT(sum_update_squares);
HWY_EXPORT(apply_rows);

template <>
int64_t scratch_bytes(const Machine& machine, const op::AdafactorSums<>& args) {
  const int64_t lines = 2 * int64_t{split_range(machine, args.shape).shares()};
  return totals_bytes(machine) + lines * round_up(args.shape.columns, kLineFloats) * size_of(DType::f32);
}

template <>
void run(Context& context, const op::AdafactorSums<float>& args) {
  const int64_t columns = args.shape.columns;
  const int64_t stride = round_up(columns, kLineFloats);
  auto* master_squares = reinterpret_cast<double*>(args.scratch);
  auto* partials = reinterpret_cast<float*>(args.scratch + totals_bytes(context.machine));
  std::fill_n(args.sums, args.shape.statistics(), 0.0f);

  const Split split = split_range(context.machine, args.shape);
  for_each_share(split, [&](Share rows) {
    float* partial = partials + 2 * stride * rows.index;
    float* run = partial + stride;
    std::fill_n(partial, columns, 0.0f);
    double squares = 0;
    for (int64_t begin = rows.begin; begin < rows.end; begin += kRunRows) {
      std::fill_n(run, columns, 0.0f);
      squares += HWY_DYNAMIC_DISPATCH(sum_rows)(args, begin, std::min(begin + kRunRows, rows.end), run);
      add(partial, run, partial, columns);
    }
    master_squares[rows.index] = squares;
  });
  add_rows(partials, split.shares(), columns, 2 * stride, args.sums + args.shape.rows);
  args.sums[args.shape.statistics() - 1] =
      static_cast<float>(std::accumulate(master_squares, master_squares + split.shares(), 0.0));
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::AdafactorAverages<>& /*args*/) {
  return totals_bytes(machine);
}

template <>
void run(Context& context, const op::AdafactorAverages<float>& args) {
  *args.update_squares = 0;
  if (!is_finite(*args.totals)) return;
  const AdafactorShape& shape = args.shape;
  const double clip = clip_factor(*args.totals, args.settings.clip);
  const double weight = args.scalars->average_weight;
  const auto height = static_cast<double>(std::max<int64_t>(shape.rows, 1));
  const auto width = static_cast<double>(shape.columns);
  const double row_total = blend(args.averages, args.sums, shape.rows, clip * clip / width, weight);
  blend(args.averages + shape.rows, args.sums + shape.rows, shape.columns, clip * clip / height, weight);
  args.averages[shape.statistics() - 1] = static_cast<float>(row_total / height);

  auto* partials = reinterpret_cast<double*>(args.scratch);
  const Split split = split_range(context.machine, shape);
  for_each_share(split, [&](Share rows) {
    partials[rows.index] = HWY_DYNAMIC_DISPATCH(sum_update_squares)(args, rows, static_cast<float>(clip));
  });
  *args.update_squares = static_cast<float>(std::accumulate(partials, partials + split.shares(), 0.0));
}

template <>
void run(Context& context, const op::AdafactorApply<float>& args) {
  if (!is_finite(*args.totals)) return;
  const auto rms = [&](double squares) { return std::sqrt(squares / static_cast<double>(args.shape.elements())); };
  const double size =
      std::max(kLeastWeightRms, rms(args.sums[args.shape.statistics() - 1])) * args.scalars->relative_step;
  const double rate = size * clip_factor(*args.totals, args.settings.clip) / std::max(1.0, rms(*args.update_squares));
  const double kept = 1 - args.scalars->lr * args.settings.weight_decay;
  for_each_share(split_range(context.machine, args.shape), [&](Share rows) {
    HWY_DYNAMIC_DISPATCH(apply_rows)(args, rows, static_cast<float>(kept), static_cast<float>(rate));
  });
}

}  // namespace snug::cpu
#endif
