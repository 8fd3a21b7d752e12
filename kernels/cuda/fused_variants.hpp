// What can run the matmuls that snug fuses itself, the best guess first. The library takes every shape and comes last.
// The rows play no part, because all micro-batches share one choice. This header needs no CUDA toolkit.
#pragma once

#include "base/units.hpp"
#include "kernels/cuda/kernels.hpp"
#include "ops/fused_matmul.hpp"
#include "ops/lora.hpp"

namespace snug::cuda {

std::vector<KernelVariant> fused_matmul_variants(const Machine& machine, const MatmulShape& shape, int64_t rank);
std::vector<KernelVariant> adapter_backward_variants(const AdapterShape& shape);

// A library variant's scratch holds cuBLASLt's workspace, and then any [m, n] matrices that pass between its steps.
constexpr int64_t temporary_bytes(const MatmulShape& shape) {
  return round_up(shape.m * shape.n * size_of(DType::bf16), 256);
}

}  // namespace snug::cuda
