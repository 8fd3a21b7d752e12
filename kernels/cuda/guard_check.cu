// Counts the bytes of a gap between buffers that are no longer poison. For debugging: gaps are short and start
// anywhere, so it reads single bytes.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/packs.cuh"
#include "ops/runtime.hpp"

namespace snug::cuda {
namespace {

constexpr int kBytesPerThread = 16;

__global__ void __launch_bounds__(kBlockThreads) guard_check_kernel(op::GuardCheck<Bf16> args) {
  const ThreadGroup threads = whole_grid();
  int damaged = 0;
  for (int64_t i = threads.rank; i < args.bytes; i += threads.size) damaged += args.gap[i] != kPoison;
  if (damaged > 0) atomicAdd(args.damaged, damaged);
}

}  // namespace

template <>
void run(Context& context, const op::GuardCheck<Bf16>& args) {
  launch(context, "checking a guard", guard_check_kernel, grid_size(args.bytes, kBytesPerThread), kBlockThreads, args);
}

}  // namespace snug::cuda
