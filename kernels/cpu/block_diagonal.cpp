// Lays the B matrices of several adapters out as the blocks of one, and takes their gradients back out of it. Both are
// small beside the matmuls that they serve, so one thread does them.
#include <algorithm>

#include "kernels/cpu/kernels.hpp"
#include "ops/lora.hpp"

namespace snug::cpu {
namespace {

// Calls visit(stacked, spread) with the index in each layout at which a row's block begins.
template <class Visit>
void for_each_block_row(const BlockDiagonalShape& shape, const Visit& visit) {
  int64_t row = 0;
  for (int64_t block = 0; block < shape.blocks; ++block) {
    for (const int64_t end = row + shape.rows[block]; row < end; ++row) {
      visit(row * shape.columns, (row * shape.blocks + block) * shape.columns);
    }
  }
}

}  // namespace

template <>
void run(Context& /*context*/, const op::BlockDiagonal<float>& args) {
  const BlockDiagonalShape& shape = args.shape;
  for_each_block_row(shape, [&](int64_t stacked, int64_t spread) {
    std::fill_n(args.out + stacked * shape.blocks, shape.blocks * shape.columns, 0.0f);
    for (int64_t i = 0; i < shape.columns; ++i) args.out[spread + i] = shape.scale * args.stacked[stacked + i];
  });
}

template <>
void run(Context& /*context*/, const op::BlockDiagonalBackward<float>& args) {
  const BlockDiagonalShape& shape = args.shape;
  for_each_block_row(shape, [&](int64_t stacked, int64_t spread) {
    for (int64_t i = 0; i < shape.columns; ++i) args.d_stacked[stacked + i] += shape.scale * args.d_out[spread + i];
  });
}

}  // namespace snug::cpu
