// An MLP's activations are several times as wide as the hidden state, and in a long sequence they are most of a block's
// memory. Its ops treat each row by itself, so they can take the rows a tile at a time.
#pragma once

#include "graph/graph.hpp"

namespace snug {

// Repeats each run of row-wise ops around an MLP for up to `tiles` parts of the rows. What only such runs use gets a
// storage for each tile, so that recompute, which comes next, keeps only one tile at a time. `length` is that of a
// sequence. Layers with experts or in FP8 stay as they are: their rows depend on each other.
Graph with_mlp_tiles(Graph graph, int64_t tiles, int64_t length);

// How many there really are, since a tile has a multiple of 128 rows for each sequence.
int64_t count_mlp_tiles(int64_t tiles, int64_t length);

}  // namespace snug
