// Small kernels for a vocab that is split over ranks.
//
// slice_ids and vocab_merge give a thread a row, and are bound by launch latency. Rounding to bf16 is a grid-stride
// loop, in packs of four where both arrays are aligned, and is bound by memory, at 6 bytes an element.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/packs.cuh"

namespace snug::cuda {
namespace {

constexpr int kInFlight = 4;

__global__ void __launch_bounds__(kBlockThreads) slice_ids_kernel(SliceIdsArgs args) {
  const int row = whole_grid().rank;
  if (row >= args.rows) return;
  const int32_t id = args.ids[row];
  const int32_t index = id - args.first;
  args.out[row] = id == kNoTarget ? kNoTarget : index >= 0 && index < args.count ? index : args.count;
}

__global__ void __launch_bounds__(kBlockThreads) merge_slices_kernel(VocabMergeArgs args) {
  const int row = whole_grid().rank;
  if (row >= args.rows) return;
  const float* log_sums = args.parts + row;
  const float* target_logits = log_sums + args.rows;
  const int64_t stride = 2 * args.rows, end = args.slices * stride;

  float largest = log_sums[0];
  for (int64_t at = stride; at < end; at += stride) largest = fmaxf(largest, log_sums[at]);
  float sum = 0, target_logit = 0;
  for (int64_t at = 0; at < end; at += stride) {
    sum += expf(log_sums[at] - largest);
    target_logit += target_logits[at];
  }
  args.log_sum_exp[row] = largest + logf(sum);
  args.target_logit[row] = target_logit;
}

template <int kPack>
__global__ void __launch_bounds__(kBlockThreads) round_to_bf16_kernel(NarrowArgs args) {
  for_each_span<kPack, kInFlight>(
      whole_grid(), args.count, [&](auto at) { return load(args.from, at); },
      [&](auto at, const auto& pack) { store(args.to, at, to_float(pack)); });
}

template <class T>
bool starts_a_pack(const T* array) {
  return reinterpret_cast<uintptr_t>(array) % (kFloatPack * sizeof(T)) == 0;
}

}  // namespace

void slice_ids(Context& context, const SliceIdsArgs& args) {
  launch(context, "finding ids in a slice", slice_ids_kernel, ceil_div(args.rows, kBlockThreads), kBlockThreads, args);
}

void vocab_merge(Context& context, const VocabMergeArgs& args) {
  launch(context, "merging the slices' statistics", merge_slices_kernel, ceil_div(args.rows, kBlockThreads),
         kBlockThreads, args);
}

void narrow(Context& context, const NarrowArgs& args) {
  const bool packed = starts_a_pack(args.from) && starts_a_pack(args.to);
  launch(context, "rounding to bf16", packed ? round_to_bf16_kernel<kFloatPack> : round_to_bf16_kernel<1>,
         grid_size(args.count, (packed ? kFloatPack : 1) * kInFlight), kBlockThreads, args);
}

}  // namespace snug::cuda
