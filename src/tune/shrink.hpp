// Makes an op small enough for the CPU to be its reference. Widths and head sizes stay, as they decide which code runs.
#pragma once

#include "ops/op.hpp"

namespace snug {

// Up to three tiles, the last as ragged as it was.
int64_t reduced_size(int64_t size, int64_t tile = 128);

// Shrinks the sizes that a short micro-batch leaves large.
void shrink(Op& op);

}  // namespace snug
