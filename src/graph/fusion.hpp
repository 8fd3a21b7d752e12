#pragma once

#include "graph/graph.hpp"

namespace snug {

// Fuses each matmul with what its neighbours do: GELU, SwiGLU or the backward op of either, a bias's gradient, or an
// adapter's thin matmul and the residual after it. This happens before planning, so that every policy runs the same ops
// and gets the same bits.
void fuse_matmuls(Graph& graph);

}  // namespace snug
