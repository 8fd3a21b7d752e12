// The trained model as a Hugging Face folder. Every rank makes these calls, and only the first writes.
#pragma once

#include <map>

#include "weights/base_model.hpp"
#include "weights/starting_weights.hpp"

namespace snug {

void write_tensors(const Job& job, ModelState state, const ModelState::Tensors& tensors, const fs::path& file,
                   DType dtype);

class ModelFiles {
 public:
  // Reads all that goes beside the weights, so that no save depends on a folder that may be gone by then.
  // Under LoRA it keeps the files of the starting weights open, for the same reason.
  ModelFiles(const Job& job, StartingWeights start, uint64_t start_fingerprint);

  // The weights, config.json, the tokenizer's files, the chat template and the generation config. Weights that are not
  // finite fail the run. Adapters are merged into the starting weights, and also stand alone in adapter/.
  void write(ModelState state, const fs::path& folder, DType dtype) const;
  // The same in fp32, but adapters take the place of the weights, and name their base.
  void write_checkpoint(ModelState state, const fs::path& folder) const;

 private:
  void add_chat_files();
  void write_adapters(ModelState& state, const fs::path& folder) const;
  void write_merged(const fs::path& adapters, const fs::path& file, DType dtype) const;
  void write_beside_weights(const fs::path& folder, DType dtype) const;

  const Job& job_;
  StartingWeights start_;
  std::optional<BaseModel> base_;  // under LoRA
  std::map<fs::path, std::string> contents_;
};

}  // namespace snug
