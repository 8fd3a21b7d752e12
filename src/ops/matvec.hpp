// A matrix times one vector, which is what a linear layer does for each token that is generated. It is bound by reading
// the matrix, so these ops read that as it is stored.
#pragma once

#include "base/nf4.hpp"
#include "ops/operand.hpp"

namespace snug {

inline constexpr int64_t kMostNf4MatVecColumns = 32768;

namespace op {

// out = weight * x + bias + addend. On a card that is cuBLASLt's work.
template <class T = Planned>
struct MatVec {
  static constexpr OpInfo kInfo{"matvec", OpKind::cpu_kernel};
  MatrixShape shape;
  In<T> x;
  In<T, float, Bf16> weight;
  In<T> bias, addend;  // optional
  Out<T> out;
};

// The same with a matrix in NF4, whose rows are whole blocks. Its elements are not rounded to T.
template <class T = Planned>
struct Nf4MatVec {
  static constexpr OpInfo kInfo{"nf4_matvec"};
  MatrixShape shape;
  Nf4Layout layout;
  In<T> x;
  In<T, std::byte> packed;
  In<T> bias, addend;  // optional. These two and `out` may start on any element
  Out<T> out;
};

}  // namespace op
}  // namespace snug
