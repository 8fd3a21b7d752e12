// The layers of Gated DeltaNet that pass anything along a sequence. src/ops/delta_net.hpp has their maths.
#pragma once

#include "graph/recorder.hpp"

namespace snug {

struct ConvOptions {
  int64_t taps;
  Init init;
  Tensor first_visible;
};
// With SiLU.
Tensor causal_conv(const Scope& scope, const Tensor& x, const ConvOptions& options);

struct DeltaHeads {
  int64_t key_heads, value_heads, key_size, value_size;
};
struct DeltaInputs {
  Tensor qkv, a, b;
  Tensor first_visible;
};
Tensor delta_rule(const Scope& scope, const DeltaInputs& inputs, const DeltaHeads& heads);

}  // namespace snug
