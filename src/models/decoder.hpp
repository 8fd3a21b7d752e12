// The decoder that Llama and its relatives share: RMSNorm, attention with RoPE or Gated DeltaNet, and a gated MLP or
// experts. It knows no family. A family says what it needs in a DecoderSpec.
#pragma once

#include <optional>
#include <vector>

#include "graph/delta_net.hpp"
#include "graph/experts.hpp"
#include "models/model.hpp"
#include "models/rope_settings.hpp"

namespace snug {

// What queries and keys pass before RoPE: no RMSNorm, one for each head, or one for all heads together.
enum class HeadNorms : uint8_t { none, each, all };

// Where attention and the MLP have their norms. A norm that comes after is applied before the residual is added.
enum class NormPlaces : uint8_t { before, after, both };

struct LayerSpec {
  int64_t kv_heads, head_size;
  int64_t inner;             // the width of a dense MLP
  bool is_windowed = false;  // which may decide its RoPE, even if the window hides nothing
  bool has_rope = true;
  bool qkv_bias = false, out_bias = false, mlp_bias = false;
  HeadNorms head_norms = HeadNorms::none;
  bool gates_attention = false;  // q_proj also gives a gate for each head's output
  bool is_delta_net = false;     // the layer has Gated DeltaNet in place of attention
  bool is_sparse = false;        // the layer has experts in place of a dense MLP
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
  DeltaHeads delta_heads{};              // these two are of the layers with Gated DeltaNet
  int64_t conv_taps = 0;
  Ropes ropes;
  int64_t window = 0;  // of the windowed layers

  NormPlaces norms = NormPlaces::before;
  float norm_offset = 0;  // as NormShape::weight_offset
  GateFunction gate = GateFunction::silu;
  float attention_scale = 0, attention_cap = 0, logit_cap = 0;  // 0 is the usual scale, and no cap
  // Of the embedding, of what attention and the MLP add to the residual stream, and of the logits.
  float embedding_factor = 1, residual_factor = 1, logit_factor = 1;

  const char* body_name = "model";
  // If the files hold these projections as one matrix, its name.
  const char *qkv_name = nullptr, *gate_up_name = nullptr;
  const char* down_name = "down_proj";
};

ModelOutput record_decoder(Recorder& recorder, const DecoderSpec& model);

}  // namespace snug
