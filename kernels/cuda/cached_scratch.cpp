#include "base/error.hpp"
#include "kernels/cuda/cached_layout.hpp"
#include "kernels/cuda/kernels.hpp"

namespace snug::cuda {

template <>
int64_t scratch_bytes(const Machine&, const op::CachedAttention<>& args) {
  const int64_t size = args.shape.head_size;
  if (size > 128 && size % 8 != 0)
    bad_input("on a GPU, heads above 128 must be a multiple of 8, and this model's are {}. Run it on the CPU.", size);
  return CachedTiling(args.shape, args.capacity).parts * (size + 2) * size_of(DType::f32);
}

}  // namespace snug::cuda
