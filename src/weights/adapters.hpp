// LoRA adapters as `peft` stores them, and the weights that they stand for.
#pragma once

#include "weights/base_model.hpp"
#include "weights/model_state.hpp"

namespace snug {

// Under their names in adapter_model.safetensors.
ModelState::Tensors adapter_tensors(const ModelState& state);
// adapter_config.json
std::string adapter_config(const Job& job, const BaseModel& base);

// Adds scale * B * A of the adapters in `folder` to each weight that has them, in fp32. It holds one layer's adapter at
// a time, and its bits depend on nothing but the files.
ModelState::WeightSource merge_adapters(ModelState::WeightSource base, const fs::path& folder);

}  // namespace snug
