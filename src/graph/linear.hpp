#pragma once

#include <string>
#include <vector>

#include "graph/recorder.hpp"

namespace snug {

struct LinearOptions {
  Init init;
  bool bias = true;
  bool inputs_first = false;  // the weight is [in, out], as GPT-2 stores it, and not [out, in]
  Tensor residual;            // added to the result
  bool is_router = false;     // which takes no adapter, and is never quantised
};
Tensor linear(const Scope& scope, const Tensor& x, int64_t outputs, const LinearOptions& options);

struct LinearPart {
  std::string name;
  int64_t outputs;
};
// Up to three linear layers on one input, as one matmul. Their outputs are concatenated along the columns.
Tensor joined_linear(const Scope& scope, const Tensor& x, const std::vector<LinearPart>& parts,
                     const LinearOptions& options);

// What an adapter's two matrices are called under their layer's name. The layer's weight gains scale * B * A.
inline constexpr std::string_view kAdapterA = "lora_A.weight";  // [rank, in]
inline constexpr std::string_view kAdapterB = "lora_B.weight";  // [out, rank]

}  // namespace snug
