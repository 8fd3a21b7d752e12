#include "base/error.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/partials.hpp"
#include "ops/attention.hpp"
#include "ops/embedding.hpp"
#include "ops/norm.hpp"
#include "ops/optimizer.hpp"

namespace snug::cuda {

template <>
int64_t scratch_bytes(const Machine&, const op::EmbeddingBackward<>& args) {
  if (args.shape.sequences * args.shape.length > EmbeddingScratch::kMostTokens) {
    does_not_fit(
        "a micro-batch of {} x {} tokens is past the CUDA device's limit of {} tokens. Lower train.micro_batch.",
        args.shape.sequences, args.shape.length, EmbeddingScratch::kMostTokens);
  }
  return EmbeddingScratch(args.shape).bytes;
}

template <>
int64_t scratch_bytes(const Machine&, const op::NormBackward<>& args) {
  return (args.shape.kind == NormKind::layer ? 2 : 1) * most_norm_parts(args.shape.rows) * args.shape.width *
         size_of(DType::f32);
}

template <>
int64_t scratch_bytes(const Machine&, const op::RotaryBackward<>& args) {
  return (args.shape.qkv.heads + args.shape.qkv.kv_heads) * kMostRotaryParts * args.shape.qkv.head_size *
         size_of(DType::f32);
}

template <>
int64_t scratch_bytes(const Machine&, const op::SquareSum<>& args) {
  return std::clamp<int64_t>(args.count, 1, kMostSquareSumParts) * int64_t{sizeof(double)};
}

template <>
int64_t scratch_bytes(const Machine&, const op::AdafactorSums<>& args) {
  const AdafactorTiles tiles(args.shape);
  const int64_t floats = tiles.row_partials + tiles.column_partials + tiles.slabs * tiles.strips;
  return args.shape.rows == 0 ? 0 : floats * size_of(DType::f32);
}

template <>
int64_t scratch_bytes(const Machine&, const op::AdafactorAverages<>& args) {
  const AdafactorTiles tiles(args.shape);
  return args.shape.rows == 0 ? 0 : tiles.slabs * tiles.strips * size_of(DType::f32);
}

}  // namespace snug::cuda
