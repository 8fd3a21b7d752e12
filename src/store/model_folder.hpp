#pragma once

#include <array>
#include <set>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "store/safetensors.hpp"

namespace snug {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kGenerationFile = "generation_config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kShardIndexFile = "model.safetensors.index.json";
inline constexpr const char* kValidationFile = "validation.json";
inline constexpr const char* kAdapterFile = "adapter_model.safetensors";
inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr std::array kPickleFiles = {"pytorch_model.bin", "pytorch_model.bin.index.json"};
inline constexpr std::array kTokenizerFiles = {"added_tokens.json", "chat_template.jinja",     "chat_template.json",
                                               "merges.txt",        "special_tokens_map.json", "tokenizer.json",
                                               "tokenizer.model",   "tokenizer_config.json",   "vocab.json"};

// The files that a shard index names. Each is a plain name, in the folder of the index.
std::set<std::string> shard_names(const fs::path& index_path);

// A Hugging Face model folder. Opening it reads config.json alone, so a folder without weights will do for that.
class ModelFolder {
 public:
  explicit ModelFolder(fs::path path);

  const fs::path& path() const { return path_; }
  fs::path config_path() const { return path_ / kConfigFile; }
  // Known to hold a JSON object.
  const std::string& config_text() const { return config_text_; }

  // The tensors of model.safetensors, or of all the shards that model.safetensors.index.json names.
  StoredTensors open_weights() const;

  // Files that belong with the trained model too, relative to the folder; only those that exist.
  std::vector<fs::path> tokenizer_files() const;   // chat templates among them
  std::vector<fs::path> generation_files() const;  // generation_config.json

 private:
  fs::path path_;
  std::string config_text_;
};

}  // namespace snug
