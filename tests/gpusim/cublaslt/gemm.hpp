// The arithmetic of cublasLtMatmul.
#pragma once

#include <cstdint>

#include "gpusim/core/memory.hpp"

namespace gpusim {

// A column-major matrix, in its stored shape.
struct Matrix {
  uint64_t address = 0;
  uint64_t element_bytes = 0;  // 1 is FP8, 2 is bf16, 4 is fp32
  uint64_t rows = 0;
  uint64_t columns = 0;
  uint64_t leading = 0;
  bool is_e5m2 = false;  // and not E4M3

  uint64_t span() const { return ((columns - 1) * leading + rows) * element_bytes; }
  bool operator==(const Matrix&) const = default;
};

// What happens besides the bias, and what that makes of Gemm::side.
enum class Epilogue : uint8_t {
  none,
  gelu,        // it gets the sum, and D its GELU
  gelu_slope,  // the sum is multiplied by GELU's slope at it
  sums_of_a,   // it gets op(A) summed over k
  sums_of_b
};

// D = alpha op(A) op(B) + beta C + bias.
struct Gemm {
  Matrix a, b, c, d;
  Matrix bias;  // one column, or no address
  bool transpose_a, transpose_b;
  float alpha, beta;
  Epilogue epilogue = Epilogue::none;
  Matrix side;
  uint64_t dropped_depth = 0;         // the last values of k, which a faulty algorithm leaves out
  uint64_t a_scale = 0, b_scale = 0;  // the addresses of the floats that FP8 matrices are multiplied by, if any
};

// Each sum runs over k in order, so an element's bits depend on nothing but its own row and column.
void run_gemm(const Gemm& gemm, Memory& memory);

}  // namespace gpusim
