// Lays the B matrices of several adapters out as the blocks of one. That is small beside the matmuls that it serves, so
// one thread does it.
#include <algorithm>

#include "kernels/cpu/kernels.hpp"
#include "ops/lora.hpp"

namespace snug::cpu {

template <>
void run(Context& /*context*/, const op::BlockDiagonal<float>& args) {
  const BlockDiagonalShape& shape = args.shape;
  const int64_t width = shape.blocks * shape.columns;
  int64_t row = 0;
  for (int64_t block = 0; block < shape.blocks; ++block) {
    for (const int64_t end = row + shape.rows[block]; row < end; ++row) {
      float* out = args.out + row * width;
      std::fill_n(out, width, 0.0f);
      for (int64_t i = 0; i < shape.columns; ++i)
        out[block * shape.columns + i] = shape.scale * args.stacked[row * shape.columns + i];
    }
  }
}

}  // namespace snug::cpu
