// What a thread of the delta rule keeps while it works on one head of one sequence.
#pragma once

#include "base/units.hpp"
#include "ops/delta_net.hpp"

namespace snug::cpu {

struct DeltaToken {
  float query_norm, key_norm;  // 1 / their lengths
  float g, alpha, beta;        // alpha = exp(g)
  bool starts;                 // a document
  float d_g = 0, d_log_beta = 0;
};

struct DeltaWeightSums {
  double a_log = 0, dt_bias = 0;
};

struct DeltaScratch {
  static constexpr int64_t kColumns = 16, kInterval = 32;

  static int64_t forward_bytes(const DeltaShape& shape) {
    return round_up(shape.length * int64_t{sizeof(DeltaToken)}, 64);
  }
  static int64_t backward_bytes(const DeltaShape& shape) {
    return forward_bytes(shape) +
           (kInterval + 1 + ceil_div(shape.length, kInterval)) * kColumns * shape.key_size * size_of(DType::f32);
  }
  static DeltaScratch for_backward(const DeltaShape& shape, std::byte* memory) {
    auto* states = reinterpret_cast<float*>(memory + forward_bytes(shape));
    return {reinterpret_cast<DeltaToken*>(memory), states, states + (kInterval + 1) * kColumns * shape.key_size};
  }

  DeltaToken* tokens;
  float* states = nullptr;       // kColumns columns before each token of an interval, and after the last
  float* checkpoints = nullptr;  // the same before each interval
};

}  // namespace snug::cpu
