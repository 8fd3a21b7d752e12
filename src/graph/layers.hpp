// The calls that models are written in. Each declares its parameters under the scope's name and records its ops.
#pragma once

#include <optional>
#include <vector>

#include "graph/linear.hpp"
#include "graph/token_rows.hpp"

namespace snug {

// One row for each id, padded so that it can serve the vocab projection too.
struct VocabTable {
  Weight weight;
  int64_t vocab;
  TrainedRows trained_rows;
  float soft_cap = 0;  // of the logits, where it is the head
};
VocabTable vocab_table(const Scope& scope, int64_t vocab, int64_t width, Init init);

struct EmbeddingOptions {
  int64_t positions = 0;  // above 0: adds a learned table of that many, declared under the scope
  Init init;
  Tensor first_visible;
  int64_t padding_id = -1;  // as in EmbeddingShape
};
Tensor embedding(const Scope& scope, const VocabTable& table, const Tensor& tokens, const EmbeddingOptions& options);

struct NormOptions {
  float epsilon;
  NormKind kind = NormKind::layer;
  float weight_offset = 0;  // as in NormShape. The weight starts so that their sum is 1
  bool is_saved_in_fp32 = false;
};
Tensor norm(const Scope& scope, const Tensor& x, const NormOptions& options);

struct SumAndNorm {
  Tensor sum, normed;
};
SumAndNorm add_norm(const Scope& scope, const Tensor& x, const Tensor& residual, const NormOptions& options);

// factor * x, plus the residual if there is one.
Tensor scaled(const Scope& scope, const Tensor& x, float factor, const Tensor& residual = {});

Tensor gelu(const Scope& scope, const Tensor& x);

// A row of `x` holds the gate, then the up projection.
Tensor swiglu(const Scope& scope, const Tensor& x, GateFunction function = GateFunction::silu);

// x * function(gate)
Tensor gated(const Scope& scope, const Tensor& x, const Tensor& gate, OutputGate function);

// Where each of `heads` queries is followed by its gate: the queries with the rest of the row, and the gates.
std::pair<Tensor, Tensor> split_off_gates(const Scope& scope, const Tensor& x, int64_t heads, int64_t head_size);

struct AttentionOptions {
  int64_t heads;
  int64_t kv_heads = heads;
  Tensor first_visible;
  int64_t window = 0;  // these three are as in AttentionShape
  float scale = 0, soft_cap = 0;
};
struct RotaryOptions {
  std::vector<float> frequencies;     // one for each pair that is rotated
  std::optional<float> norm_epsilon;  // if given, queries and keys pass an RMSNorm first: q_norm or k_norm
  float magnitude = 1;                // these three are as in RotaryShape
  float weight_offset = 0;
  bool norms_all_heads = false;
  std::vector<float> long_frequencies;  // of the documents that are longer than short_context, if that is above 0
  int64_t short_context = 0;
};
// RoPE: rotates the queries and keys of a packed qkv by their positions.
Tensor rotary(const Scope& scope, const Tensor& qkv, const AttentionOptions& heads, const RotaryOptions& options);

// Causal attention over packed queries, keys and values.
Tensor attention(const Scope& scope, const Tensor& qkv, const AttentionOptions& options);

// What a model returns. The logits are hidden * transpose(head), which an objective takes a chunk at a time.
struct ModelOutput {
  Scope scope;  // of the head
  Tensor hidden;
  VocabTable head;
};
ModelOutput lm_head(const Scope& scope, const Tensor& hidden, const VocabTable& table);

// For decoding: one token's logits, with the table's padding and before any soft cap, in a tensor of this name.
inline constexpr const char* kLogits = "logits";
void record_logits(const ModelOutput& output);

}  // namespace snug
