// Models and tokenizers by name, from the Hugging Face Hub, through the cache that `huggingface_hub` uses.
#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"
#include "store/hub_settings.hpp"

namespace snug {

// Which of a repository's files are fetched.
enum class Wanted {
  config,           // config.json, or else adapter_config.json
  tokenizer,        // that, and the tokenizer's files, chat templates among them
  without_weights,  // those, and generation_config.json
  model,            // those, and the safetensors weights or adapters
};

// Returns `path` if it exists. Otherwise `name`, which is what the user wrote, must be NAME or OWNER/NAME with an
// optional @REVISION: the wanted files are brought into the cache, and their snapshot's folder is returned.
// Any number of processes may ask at once; each file is downloaded by one of them.
fs::path resolve_location(const std::string& name, const fs::path& path, Wanted wanted,
                          const std::optional<HubSettings>& settings = std::nullopt);

}  // namespace snug
