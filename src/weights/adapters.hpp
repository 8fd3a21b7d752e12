// LoRA adapters as `peft` stores them, and the weights that they stand for.
#pragma once

#include "weights/base_model.hpp"
#include "weights/model_state.hpp"

namespace snug {

// Under their names in adapter_model.safetensors.
ModelState::Tensors adapter_tensors(const ModelState& state);
// adapter_config.json
std::string adapter_config(const Job& job, const BaseModel& base);

// Refuses the folder unless it has exactly the tensors that its config calls for on this model, all of them finite.
// Returns a fingerprint of what they compute.
uint64_t check_adapters(const Model& model, const fs::path& folder);

// The next two sources give the job's adapters, and take every other parameter from `base`.
// New adapters, which change nothing: B is zero, and the trainable token rows start as the base's.
WeightSource with_new_adapters(const Job& job, const WeightSource& base);
// The adapters in `folder`. Token rows that it lacks start as the base's.
WeightSource with_stored_adapters(const Job& job, const WeightSource& base, const fs::path& folder);

// Adds scale * B * A of the adapters in `folder` to each adapted weight, in fp32, and puts their token rows into the
// embedding and the head. It holds one layer's adapter at a time, and its bits depend on nothing but the files.
WeightSource merge_adapters(WeightSource base, const fs::path& folder);

}  // namespace snug
