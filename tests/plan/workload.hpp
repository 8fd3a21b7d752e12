#pragma once

#include "models/decoder.hpp"
#include "plan/cards.hpp"
#include "plan/policy.hpp"
#include "plan/request.hpp"

namespace snug::test {

inline constexpr ModelSizes kGpt2Small{12, 768, 12, 50257, 1024};
inline constexpr ModelSizes kGpt2Medium{24, 1024, 16, 50257, 1024};
inline constexpr ModelSizes kGpt2Large{36, 1280, 20, 50257, 1024};
inline constexpr ModelSizes kGpt2Xl{48, 1600, 25, 50257, 1024};

// With an MLP of width `inner`, and nothing that Llama 3 lacks.
DecoderSpec llama_of(const ModelSizes& sizes, int64_t kv_heads, int64_t inner);

// A GPT-2 to plan for, on sequences as long as its context.
struct Workload {
  ModelSizes sizes;
  int64_t batch_size = 32;
  bool on_cuda = true;
  bool tied_head = true;
  std::optional<int64_t> vocab_rows = kUsualVocabRows;  // if empty, the policy decides
  OptimizerName optimizer = OptimizerName::adamw;
  bool keep_gradients = false;
  bool poison = false;
  Rank rank;
  bool split_vocab = false;
  bool packed = false;
  Purpose purpose = Purpose::train;
  std::optional<DecoderSpec> llama;  // in its place, with the same sizes
  int64_t lora_rank = 0;
  std::optional<Ascent> ascent;
  bool varies_lora = false;    // adapters on a few layers only, and trained rows in each table
  const Card* card = nullptr;  // or else an sm_80 card with no rates of its own
  bool fp8 = false;
  bool nf4 = false;
  bool compact = false;
  bool has_disk = false;
  std::optional<DType> file_dtype;  // if frozen weights can stay in the model's files

  Request request() const;
  // The same for every stage and group.
  Policy policy(int64_t micro_batch, Recompute recompute, Offload offload) const;
};

}  // namespace snug::test
