#include "base/error.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/routing_parts.hpp"
#include "ops/experts.hpp"

namespace snug::cuda {

template <>
int64_t scratch_bytes(const Machine&, const op::Route<>& args) {
  const RoutingParts parts(args.shape);
  if (parts.rows > RoutingParts::kMostRows) {
    does_not_fit(
        "a micro-batch of {} x {} tokens with {} experts each is past the CUDA device's limit of {} rows. Lower "
        "train.micro_batch.",
        args.shape.sequences, args.shape.length, args.shape.top_k, RoutingParts::kMostRows);
  }
  return parts.bytes;
}

}  // namespace snug::cuda
