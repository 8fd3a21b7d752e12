#pragma once

#include <array>
#include <set>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "store/adapter_folder.hpp"
#include "store/safetensors.hpp"

namespace snug {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kGenerationFile = "generation_config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kShardIndexFile = "model.safetensors.index.json";
inline constexpr const char* kValidationFile = "validation.json";
inline constexpr std::array kProcessorFiles = {"preprocessor_config.json", "processor_config.json",
                                               "video_preprocessor_config.json"};
inline constexpr std::array kPickleFiles = {"pytorch_model.bin", "pytorch_model.bin.index.json"};
inline constexpr std::array kTokenizerFiles = {"added_tokens.json", "chat_template.jinja",     "chat_template.json",
                                               "merges.txt",        "special_tokens_map.json", "tokenizer.json",
                                               "tokenizer.model",   "tokenizer_config.json",   "vocab.json"};

inline bool has_weight_files(const fs::path& folder) {
  return is_there(folder / kWeightsFile) || is_there(folder / kShardIndexFile);
}

// The files that a shard index names. Each is a plain name, in the folder of the index.
std::set<std::string> shard_names(const fs::path& index_path);

// A Hugging Face model folder. Opening it reads config.json alone, so a folder without weights will do for that.
// A `peft` folder takes the config, the tokenizer and the generation config from its base where it has none itself.
class ModelFolder {
 public:
  // `wanted` is what to fetch of such a base, if it is a hub model.
  explicit ModelFolder(fs::path path, Wanted wanted = Wanted::without_weights);

  const fs::path& path() const { return path_; }
  // Whether it has LoRA adapters in place of the weights, as a checkpoint or a `peft` folder.
  bool holds_adapters() const { return holds_adapters_; }
  fs::path config_path() const { return config_folder_ / kConfigFile; }
  // Known to hold a JSON object.
  const std::string& config_text() const { return config_text_; }

  // The tensors of model.safetensors, or of all the shards that model.safetensors.index.json names.
  StoredTensors open_weights() const;

  // Files that belong with the trained model too, relative to the folder that has them; only those that exist.
  std::vector<fs::path> tokenizer_files() const;   // chat templates among them
  std::vector<fs::path> generation_files() const;  // generation_config.json
  std::vector<fs::path> processor_files() const;   // of a multimodal model; they lie beside that one
  const fs::path& tokenizer_folder() const { return tokenizer_folder_; }
  const fs::path& generation_folder() const { return generation_folder_; }

 private:
  void complete_from_base(Wanted wanted);

  fs::path path_;
  fs::path config_folder_ = path_, tokenizer_folder_ = path_, generation_folder_ = path_;
  bool holds_adapters_ = false;
  std::string config_text_;
};

// A model's folder, a checkpoint or a `peft` folder, by the rules of resolve_location().
ModelFolder open_model(const std::string& name, const fs::path& path, Wanted wanted);

}  // namespace snug
