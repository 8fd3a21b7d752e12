// column_sum: sum[column] += x[row, column] over the rows.
// Each thread adds its rows into a row of scratch that stays in cache, and those are added in order.
// Bound by memory bandwidth, at 4 bytes an element.
#include "kernels/cpu/rows.hpp"

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/matmul.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

void add_vectors(const float* a, const float* b, float* out, int64_t count) {
  for_each_slot(0, count, [=](Slot slot) HWY_ATTR { store(load(a, slot) + load(b, slot), out, slot); });
}

const char* target_name() { return kLanes == 16 ? "AVX-512" : hwy::TargetName(HWY_TARGET); }

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(add_vectors);
HWY_EXPORT(target_name);

const char* simd_name() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

void add(const float* a, const float* b, float* out, int64_t count) {
  if (b != nullptr) {
    HWY_DYNAMIC_DISPATCH(add_vectors)(a, b, out, count);
  } else if (out != a) {
    std::copy_n(a, count, out);
  }
}

void add_rows(const float* x, int64_t rows, int64_t columns, int64_t stride, float* sum) {
  for (int64_t row = 0; row < rows; ++row) add(sum, x + row * stride, sum, columns);
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::ColumnSum<>& args) {
  return machine.threads * round_up(args.shape.columns, kLineFloats) * size_of(DType::f32);
}

template <>
void run(Context& context, const op::ColumnSum<float>& args) {
  const int64_t columns = args.shape.columns;
  const int64_t stride = round_up(columns, kLineFloats);
  auto* partials = reinterpret_cast<float*>(args.scratch);
  const Split split = split_rows(context.machine.threads, args.shape.rows, columns);
  for_each_share(split, [&](Share rows) {
    float* partial = partials + rows.index * stride;
    std::fill_n(partial, columns, 0.0f);
    add_rows(args.x + rows.begin * columns, rows.size(), columns, columns, partial);
  });
  add_rows(partials, split.shares(), columns, stride, args.sum);
}

}  // namespace snug::cpu
#endif
