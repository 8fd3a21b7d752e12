// to = from, in another dtype. A grid-stride loop, in packs of four where both arrays are aligned.
// Bound by memory, at 6 bytes an element between fp32 and bf16.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/packs.cuh"
#include "ops/elementwise.hpp"

namespace snug::cuda {
namespace {

constexpr int kInFlight = 4;

template <int kPack, class From, class To>
__global__ void __launch_bounds__(kBlockThreads) convert_kernel(int64_t count, const From* from, To* to) {
  for_each_span<kPack, kInFlight>(
      whole_grid(), count, [&](auto at) { return load(from, at); },
      [&](auto at, const auto& pack) { store(to, at, to_float(pack)); });
}

template <class T>
bool starts_a_pack(const T* array) {
  return reinterpret_cast<uintptr_t>(array) % (kFloatPack * sizeof(T)) == 0;
}

template <class From, class To>
void convert(const Context& context, int64_t count, const From* from, To* to) {
  const bool packed = starts_a_pack(from) && starts_a_pack(to);
  launch(context, "converting a tensor", packed ? convert_kernel<kFloatPack, From, To> : convert_kernel<1, From, To>,
         grid_size(count, (packed ? kFloatPack : 1) * kInFlight), kBlockThreads, count, from, to);
}

}  // namespace

template <>
void run(Context& context, const op::Convert<Bf16>& args) {
  args.from.visit([&](const auto* from) { args.to.visit([&](auto* to) { convert(context, args.count, from, to); }); });
}

}  // namespace snug::cuda
