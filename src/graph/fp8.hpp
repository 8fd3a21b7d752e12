// FP8 matmuls, as a rewrite of the recorded graph, so that no layer knows of them.
#pragma once

#include "graph/graph.hpp"

namespace snug {

// Gives FP8 inputs to the three matmuls of each linear layer: weights and activations in E4M3, gradients in E5M2.
// It leaves out routers, adapters, and layers with a width that is no multiple of kFp8Multiple.
void use_fp8_matmuls(Graph& graph);

// Has the op that writes a tensor take its maximum too, where that op can, which saves reading the tensor again.
void fuse_maxima(Graph& graph);

// Removes the outputs of op::Quantize that no op reads.
void drop_unread_fp8_copies(Graph& graph);

// The tensor whose maximum an op can take, and the operand for it. `maximum` is null for all other ops.
struct MaximumOperands {
  Span tensor;
  Span* maximum = nullptr;
};
MaximumOperands maximum_operands(Op& op);

// Whether the op is a step from a weight to its FP8 copies, and so has the same result for every micro-batch.
bool quantizes_a_weight(const Op& op, const Graph& graph);

}  // namespace snug
