// out = weight * x + bias + addend, with the weight in fp32, bf16 or NF4. A thread takes whole rows, four at a time in
// fp32 and bf16, so that their sums do not wait for each other. Bound by memory bandwidth; in NF4 by the table lookups.
#include "ops/matvec.hpp"

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matvec.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

template <class Args>
HWY_INLINE void finish_row(const Args& args, int64_t row, Vector sums) {
  args.out[row] =
      lane_sum(sums) + (args.bias != nullptr ? args.bias[row] : 0) + (args.addend != nullptr ? args.addend[row] : 0);
}

template <class Stored>
void multiply_rows(const op::MatVec<float>& args, const Stored* weight, Share rows) {
  constexpr int64_t kAtOnce = 4;
  const int64_t columns = args.shape.columns;
  // The four lie far apart, so each is one long stream for the prefetcher.
  const int64_t stride = ceil_div(rows.size(), kAtOnce);
  for (int64_t first = rows.begin; first < rows.begin + stride; ++first) {
    const auto row_of = [&](int64_t i) { return first + i * stride < rows.end ? first + i * stride : first; };
    const Stored* starts[kAtOnce];
    Vector sums[kAtOnce];
    for (int64_t i = 0; i < kAtOnce; ++i) starts[i] = weight + row_of(i) * columns, sums[i] = splat(0);
    for_each_slot(0, columns, [&](Slot slot) HWY_ATTR {
      const Vector x = load(args.x, slot);
      for (int64_t i = 0; i < kAtOnce; ++i) sums[i] = hn::MulAdd(load(starts[i], slot), x, sums[i]);
    });
    for (int64_t i = 0; i < kAtOnce; ++i) finish_row(args, row_of(i), sums[i]);
  }
}

void matvec_rows(const op::MatVec<float>& args, Share rows) {
  if (args.weight.dtype == DType::bf16) return multiply_rows(args, args.weight.as<Bf16>(), rows);
  multiply_rows(args, args.weight.as<float>(), rows);
}

// values[code] for each lane, from as many vectors as hold the 16 values.
template <class Codes>
HWY_INLINE Vector look_up(const float* values, Codes codes) {
  const hn::RebindToSigned<Floats> integers;
  const auto signed_codes = hn::BitCast(integers, codes);
  const auto lanes = hn::IndicesFromVec(kFloats, hn::And(signed_codes, hn::Set(integers, kLanes - 1)));
  Vector found = hn::TableLookupLanes(load(values, {0}), lanes);
  for (int32_t first = kLanes; first < 16; first += kLanes) {
    const auto is_later = hn::RebindMask(kFloats, signed_codes > hn::Set(integers, first - 1));
    found = hn::IfThenElse(is_later, hn::TableLookupLanes(load(values, {first}), lanes), found);
  }
  return found;
}

void nf4_matvec_rows(const op::Nf4MatVec<float>& args, Share rows) {
  const Nf4Layout& layout = args.layout;
  const Nf4Header header = *reinterpret_cast<const Nf4Header*>(args.packed);
  const auto* codes = reinterpret_cast<const uint8_t*>(args.packed + Nf4Layout::codes());
  const auto* scales = reinterpret_cast<const uint8_t*>(args.packed + layout.scales());
  const auto* group_scales = reinterpret_cast<const float*>(args.packed + layout.group_scales());
  const int64_t columns = args.shape.columns;
  // A byte holds two neighbours, so x is split in the same way.
  alignas(64) float even[kMostNf4MatVecColumns / 2], odd[kMostNf4MatVecColumns / 2];
  for (int64_t pair = 0; pair < columns / 2; ++pair) even[pair] = args.x[2 * pair], odd[pair] = args.x[2 * pair + 1];
  const auto low_half = hn::Set(hn::RebindToUnsigned<Floats>(), 15);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    Vector sums = splat(0);
    for (int64_t first = 0; first < columns; first += kNf4Block) {
      Vector of_block = splat(0);
      for (int64_t pair = first / 2; pair < (first + kNf4Block) / 2; pair += kLanes) {
        const auto bytes = load_words(codes + row * columns / 2, {pair});
        of_block = of_block + hn::MulAdd(look_up(header.values, hn::ShiftRight<4>(bytes)), load(even, {pair}),
                                         look_up(header.values, hn::And(bytes, low_half)) * load(odd, {pair}));
      }
      const int64_t block = (row * columns + first) / kNf4Block;
      const float scale = layout.is_nested
                              ? header.nested_values[scales[block]] * group_scales[block / kNf4Group] + header.offset
                              : reinterpret_cast<const float*>(scales)[block];
      sums = hn::MulAdd(of_block, splat(scale), sums);
    }
    finish_row(args, row, sums);
  }
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(matvec_rows);
HWY_EXPORT(nf4_matvec_rows);

template <>
void run(Context& context, const op::MatVec<float>& args) {
  for_each_share(split_rows(context.machine.threads, args.shape.rows, args.shape.columns), [&](Share rows) {
    HWY_DYNAMIC_DISPATCH(matvec_rows)(args, rows);
  });
}

template <>
void run(Context& context, const op::Nf4MatVec<float>& args) {
  for_each_share(split_rows(context.machine.threads, args.shape.rows, args.shape.columns), [&](Share rows) {
    HWY_DYNAMIC_DISPATCH(nf4_matvec_rows)(args, rows);
  });
}

}  // namespace snug::cpu
#endif
