// The decoder that Llama and its relatives share: RMSNorm, attention with RoPE, and a SwiGLU MLP or experts.
// It knows no family. A family says what it needs in a DecoderSpec.
#pragma once

#include <optional>
#include <vector>

#include "graph/experts.hpp"
#include "models/model.hpp"

namespace snug {

struct LayerSpec {
  int64_t kv_heads, head_size;
  std::vector<float> frequencies;  // of RoPE
  int64_t inner;                   // the width of a dense MLP
  bool qkv_bias = false, out_bias = false, mlp_bias = false;
  bool head_norms = false;  // each head's query and key pass an RMSNorm before RoPE
  bool is_sparse = false;   // the layer has experts in place of a dense MLP
  const char* mlp_name = "mlp";
};

struct DecoderSpec {
  ModelSizes sizes;
  float epsilon;
  float init_spread;
  bool tied_head;
  int64_t padding_id = -1;
  std::vector<LayerSpec> layers;
  std::optional<ExpertOptions> experts;  // the same in all sparse layers, because one balancing loss pools them
};

ModelOutput record_decoder(Recorder& recorder, const DecoderSpec& model);

}  // namespace snug
