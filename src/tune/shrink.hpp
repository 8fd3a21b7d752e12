// Makes an op small enough for the CPU to be its reference. Widths and head sizes stay, as they decide which code runs.
#pragma once

#include "ops/op.hpp"

namespace snug {

// At most three tiles, with the same partial last tile as `size` has.
int64_t reduced_size(int64_t size, int64_t tile = 128);

// Shrinks the sizes that stay large even in a short micro-batch, such as the vocab and the number of heads.
void shrink(Op& op);

}  // namespace snug
