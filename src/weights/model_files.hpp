// The trained model as a Hugging Face folder. Every rank makes these calls, and only the first writes.
#pragma once

#include "weights/base_model.hpp"
#include "weights/rounding.hpp"
#include "weights/side_files.hpp"
#include "weights/starting_weights.hpp"

namespace snug {

// In fp32, whatever their values, except for the codes of a compact state.
void write_tensors(const Job& job, ModelState state, const ModelState::Tensors& tensors, const fs::path& file);
// A rank that is never asked need not open the file.
WeightSource tensors_in(const Model& model, const fs::path& file, bool opens);
void read_tensors(const Job& job, ModelState state, const ModelState::Tensors& tensors, const fs::path& file);

class ModelFiles {
 public:
  // Under LoRA it keeps the files of the starting weights open, so that no save depends on their still being there.
  ModelFiles(const Job& job, StartingWeights start, uint64_t start_fingerprint);

  // The weights, config.json and the side files. Weights that are not finite fail the run. Adapters are merged into the
  // starting weights, and also stand alone in adapter/. Returns whether the weights lost nothing to rounding.
  bool write(ModelState state, const fs::path& folder, WeightFormat format) const;
  // The same in the dtype of the master weights, but adapters take the place of the weights, and name their base.
  void write_checkpoint(ModelState state, const fs::path& folder) const;

 private:
  void write_adapters(ModelState& state, const fs::path& folder) const;
  bool write_merged(const fs::path& adapters, const fs::path& file, WeightFormat format) const;
  void write_config(const fs::path& folder, DType dtype, bool is_merged_into_nf4 = false) const;

  const Job& job_;
  StartingWeights start_;
  std::optional<BaseModel> base_;  // under LoRA
  SideFiles side_files_;
};

}  // namespace snug
