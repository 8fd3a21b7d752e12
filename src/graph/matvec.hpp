// Rewrites of a graph for generation, whose speed and size are those of its weights.
#pragma once

#include "graph/graph.hpp"

namespace snug {

// Gives a linear layer on one token the op that reads its weight as it is stored: in NF4, and on the CPU any other.
void use_matvecs(Graph& graph);

// For the CPU, where the model's files are in bf16: keeps its matrices so. An op that takes only fp32 gets a copy in
// scratch. No result changes.
void keep_matrices_in_bf16(Graph& graph);

}  // namespace snug
