#include "kernels/cuda/delta_layout.hpp"
#include "kernels/cuda/kernels.hpp"

namespace snug::cuda {

template <>
int64_t scratch_bytes(const Machine&, const op::CausalConvBackward<>& args) {
  return ConvRuns(args.shape).count * args.shape.channels * args.shape.taps * size_of(DType::f32);
}

template <>
int64_t scratch_bytes(const Machine&, const op::DeltaRule<>& args) {
  return DeltaScratch(args.shape).forward_bytes;
}

template <>
int64_t scratch_bytes(const Machine&, const op::DeltaRuleBackward<>& args) {
  return DeltaScratch(args.shape).backward_bytes;
}

}  // namespace snug::cuda
