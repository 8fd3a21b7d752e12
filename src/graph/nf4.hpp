#pragma once

#include "graph/graph.hpp"

namespace snug {

// Turns the weights of NF4 parameters into their packed bytes, and expands each into scratch just before every op that
// reads its elements. So no layer or matmul knows of NF4, and only one weight is expanded at a time.
void dequantize_weights(Graph& graph);

}  // namespace snug
