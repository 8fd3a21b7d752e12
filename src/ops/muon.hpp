// torch.optim.Muon with its default momentum and iteration, and with adjust_lr_fn="match_rms_adamw", in three ops. The
// first and the last take any range of a group's flat buffers, and the one between them takes whole matrices.
#pragma once

#include <algorithm>
#include <cmath>

#include "ops/matmul.hpp"
#include "ops/step.hpp"

namespace snug {

inline constexpr double kMuonMomentum = 0.95;

// Matrices of one shape, one after the other, and the constants of their iteration.
struct NewtonSchulzShape {
  static constexpr int kIterations = 5;
  static constexpr float kA = 3.4445F, kB = -4.775F, kC = 2.0315F;
  static constexpr float kLeastNorm = 1e-7F;

  int64_t matrices, rows, columns;

  int64_t elements() const { return rows * columns; }  // of one matrix
  int64_t shorter() const { return std::min(rows, columns); }
  int64_t longer() const { return std::max(rows, columns); }
  // The Gram matrix is taken on the shorter side: X X^T of a wide matrix, and X^T X of a tall one.
  bool is_tall() const { return rows > columns; }
  MatmulShape gram() const { return {shorter(), shorter(), longer(), is_tall(), !is_tall()}; }
  MatmulShape square() const { return {shorter(), shorter(), shorter()}; }
  // A polynomial of the Gram matrix times a wide X, or a tall X times that polynomial.
  MatmulShape next() const { return {rows, columns, shorter()}; }
  // Gives the result about the RMS of AdamW's update.
  float scale() const { return static_cast<float>(0.2 * std::sqrt(static_cast<double>(longer()))); }
};

namespace op {

// With g the gradient, clipped as for AdamW: momentum += (1 - 0.95) (g - momentum), and then Nesterov's
// direction = g + 0.95 (momentum - g). Past the first `in_matrices` elements, or if either total is not finite, the
// momentum stays as it is and the direction is 0.
template <class T = Planned>
struct MuonMomentum {
  static constexpr OpInfo kInfo{"muon_momentum"};
  int64_t count, in_matrices;
  double clip;
  In<T, StepTotals> totals;
  In<T, float> gradient;
  InOut<T, float> momentum;
  Out<T, T, Bf16> direction;  // bf16 where the host computes it for a GPU
};

// Brings the singular values of each matrix X near 1, and then multiplies X by the shape's scale. X is divided by its
// Frobenius norm, and each iteration is X = a X + (b G + c G^2) X with G = X X^T. A GPU keeps X and G in bf16, as
// torch does on every device. The CPU keeps them in fp32.
template <class T = Planned>
struct NewtonSchulz {
  static constexpr OpInfo kInfo{"newton_schulz"};
  NewtonSchulzShape shape;
  InOut<T> x;
  Scratch<T> scratch;
  double flops() const {
    const double iteration = shape.gram().flops() + shape.square().flops() + shape.next().flops();
    return static_cast<double>(shape.matrices * NewtonSchulzShape::kIterations) * iteration;
  }
  // The norm passes over X three times, and so does each iteration.
  int64_t extra_bytes() const { return (3 * NewtonSchulzShape::kIterations + 1) * x.bytes; }
};

// master = master (1 - lr weight_decay) - lr direction. If either total is not finite, nothing is written.
template <class T = Planned>
struct MuonApply {
  static constexpr OpInfo kInfo{"muon_apply"};
  int64_t count;  // may be 0
  double weight_decay;
  In<T, StepScalars> scalars;
  In<T, StepTotals> totals;
  In<T, T, Bf16> direction;
  InOut<T, float> master;
  InOut<T, Bf16> rounded;  // as in AdamW
  int64_t extra_bytes() const { return -rounded.bytes; }
};

}  // namespace op
}  // namespace snug
