#pragma once

#include "config/config.hpp"
#include "data/tokenizer/tokenizer.hpp"
#include "store/model_folder.hpp"

namespace snug {

// Refuses a data.tokenizer in which an id means another token than it did when the model was trained. It may add
// tokens, and rename those that the model's own tokenizer only reserves.
void require_same_tokens(const Config& config, const Tokenizer& named, const ModelFolder& model);

}  // namespace snug
