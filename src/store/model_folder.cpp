#include "store/model_folder.hpp"

#include <algorithm>
#include <climits>
#include <map>

#include "base/error.hpp"
#include "base/file_type.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "store/checkpoint.hpp"

namespace snug {
namespace {

constexpr int64_t kLargestJson = 64 * kMiB;

std::string read_json_text(const fs::path& path) {
  if (const auto type = recognize(InputFile(path))) {
    bad_input("{} is not JSON but {}. {}", path.string(), type->name, type->cure);
  }
  return read_text(path, kLargestJson);
}

// The shard of each tensor.
std::map<std::string, std::string> read_shard_index(const fs::path& index_path) {
  const std::string index_name = index_path.string();
  const Json index = parse_json_object(read_json_text(index_path), index_name);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object()) bad_input("{} has no weight_map.", index_name);
  std::map<std::string, std::string> shard_of;
  for (const auto& [name, value] : weight_map->items()) {
    const std::string shard = value.is_string() ? value.get<std::string>() : "";
    if (shard.empty() || shard == "." || shard == ".." || shard.size() > NAME_MAX ||
        shard.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      bad_input("{} puts {} into {}, which is not the name of a file in the model's folder.", index_name, name,
                value.dump());
    }
    shard_of[name] = shard;
  }
  return shard_of;
}

StoredTensors open_shards(const fs::path& index_path) {
  const std::string index_name = index_path.string();
  std::map<std::string, StoredTensors> shards;
  StoredTensors tensors;
  for (const auto& [name, shard] : read_shard_index(index_path)) {
    if (!shards.contains(shard)) shards[shard] = open_safetensors(index_path.parent_path() / shard);
    if (!tensors.insert(shards[shard].extract(name)).inserted) {
      bad_input("{} puts {} into {}, which does not have it. Download the model again.", index_name, name, shard);
    }
  }
  for (const auto& [shard, unlisted] : shards) {
    if (unlisted.empty()) continue;
    bad_input("{} does not list {} for {}, which has it. Download the model again.", index_name,
              unlisted.begin()->first, shard);
  }
  return tensors;
}

std::vector<fs::path> existing(const fs::path& folder, std::vector<fs::path> names) {
  std::error_code ignored;
  std::erase_if(names, [&](const fs::path& name) { return !fs::is_regular_file(folder / name, ignored); });
  return names;
}

}  // namespace

std::set<std::string> shard_names(const fs::path& index_path) {
  std::set<std::string> names;
  for (const auto& [tensor, shard] : read_shard_index(index_path)) names.insert(shard);
  return names;
}

ModelFolder::ModelFolder(fs::path path, Wanted wanted) : path_(std::move(path)) {
  std::error_code error;
  const fs::file_status status = fs::status(path_, error);
  if (error) bad_input("cannot open the model folder {}: {}.", path_.string(), error.message());
  if (!fs::is_directory(status)) {
    bad_input("{} is a file. Name the model's folder, which holds config.json and the weights.", path_.string());
  }
  holds_adapters_ = is_there(path_ / kAdapterConfigFile) && !has_weight_files(path_);
  if (holds_adapters_ && !is_checkpoint(path_)) complete_from_base(wanted);
  if (!is_there(config_path())) {
    const fs::path final = config_folder_ / "final";
    bad_input("{} is not a model folder: it has no config.json.{}", config_folder_.string(),
              is_there(final) ? fmt::format(" Did you mean {}?", final.string()) : "");
  }
  config_text_ = read_json_text(config_path());
  parse_json_object(config_text_, config_path().string());
}

void ModelFolder::complete_from_base(Wanted wanted) {
  const fs::path base = find_base(path_, wanted).path;
  if (!is_there(config_path())) config_folder_ = base;
  // A run's adapter/ lies inside its merged model, which has the chat template and the end tokens that the adapters
  // were trained with.
  const fs::path whole = fs::canonical(path_), merged = whole.parent_path();
  const fs::path& source = whole.filename() == "adapter" && is_there(merged / kWeightsFile) ? merged : base;
  if (generation_files().empty()) generation_folder_ = source;
  const std::vector<fs::path> own = tokenizer_files();
  if (own.empty()) tokenizer_folder_ = source;
  const auto has_vocab = [](const fs::path& folder) {
    return !existing(folder, {"tokenizer.json", "vocab.json", "tokenizer.model"}).empty();
  };
  if (has_vocab(tokenizer_folder_) || !has_vocab(source)) return;
  bad_input("{} has {}, but not the rest of a tokenizer. Copy the missing files from {}, or remove that one.",
            path_.string(), own.front().string(), source.string());
}

StoredTensors ModelFolder::open_weights() const {
  if (const fs::path single = path_ / kWeightsFile; is_there(single)) return open_safetensors(single);
  if (const fs::path index = path_ / kShardIndexFile; is_there(index)) return open_shards(index);
  if (std::any_of(kPickleFiles.begin(), kPickleFiles.end(), [&](const char* name) { return is_there(path_ / name); })) {
    bad_input(
        "{0} has its weights only as a pickle, pytorch_model.bin, and snug reads safetensors. Download those:\n"
        "  hf download OWNER/NAME --local-dir '{0}' --include '*.safetensors*'\n"
        "  or load the model with `transformers` and call save_pretrained().",
        path_.string());
  }
  bad_input(
      "{} has no weights: neither model.safetensors nor model.safetensors.index.json. Download them with "
      "`hf download`, or set model.init = \"random\".",
      path_.string());
}

std::vector<fs::path> ModelFolder::tokenizer_files() const {
  std::vector<fs::path> names(kTokenizerFiles.begin(), kTokenizerFiles.end());
  const fs::path templates = "additional_chat_templates";
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(tokenizer_folder_ / templates, absent)) {
    if (entry.path().extension() == ".jinja") names.push_back(templates / entry.path().filename());
  }
  std::sort(names.begin(), names.end());
  return existing(tokenizer_folder_, std::move(names));
}

std::vector<fs::path> ModelFolder::generation_files() const { return existing(generation_folder_, {kGenerationFile}); }

std::vector<fs::path> ModelFolder::processor_files() const {
  return existing(generation_folder_, {kProcessorFiles.begin(), kProcessorFiles.end()});
}

ModelFolder open_model(const std::string& name, const fs::path& path, Wanted wanted) {
  return ModelFolder(resolve_location(name, path, wanted), wanted);
}

}  // namespace snug
