#include "weights/model_files.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/json.hpp"
#include "base/units.hpp"
#include "data/chat.hpp"
#include "data/find_files.hpp"
#include "weights/adapters.hpp"

namespace snug {
namespace {

constexpr int64_t kMostBytesBesideWeights = 256 * kMiB;  // in one file

std::string read_whole(const fs::path& path) {
  const InputFile file(path);
  if (file.size() > kMostBytesBesideWeights) {
    bad_input("{} has {}, and snug takes up to {}. Download the model again.", path.string(), format_bytes(file.size()),
              format_bytes(kMostBytesBesideWeights));
  }
  return file.read_up_to(0, file.size());
}

// As the names in the Hub's cache, DVC's and git-annex's do, and in Nix's store.
bool holds_a_hash(const std::string& name) {
  constexpr int kShortestHash = 30;
  const auto matches = [](char c, bool wanted) { return (std::isalnum(static_cast<unsigned char>(c)) != 0) == wanted; };
  return std::search_n(name.begin(), name.end(), kShortestHash, true, matches) != name.end();
}

// A cloned model may hold a link to any file of its user's, which a copy would put into a model that gets published.
// Honest links lead to a neighbour, to a file of the same name, or into a cache that names its files by their hashes.
void refuse_stray_link(const fs::path& folder, const fs::path& name) {
  std::error_code absent;
  const fs::path target = fs::canonical(folder / name, absent);
  const std::string end = target.filename().string();
  if (absent || holds_a_hash(end) || end == name.filename() || fs::equivalent(target.parent_path(), folder, absent))
    return;
  bad_input("{} is a link to {}, which would be copied into the trained model. Remove it, or put a copy in its place.",
            (folder / name).string(), target.string());
}

void require_finite(std::span<const float> values) {
  if (std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); })) return;
  run_failed("the last update left weights that are not finite, so they were not saved. Lower optimizer.lr.");
}

void write_safetensors(const Job& job, ModelState& state, const ModelState::Tensors& tensors, const fs::path& file,
                       DType dtype, bool must_be_finite) {
  if (!job.world.is_first()) return state.read(tensors, nullptr);
  std::vector<TensorDeclaration> declarations;
  declarations.reserve(tensors.size());
  for (const ModelState::Tensor& tensor : tensors)
    declarations.push_back({tensor.about.name, tensor.about.shape, dtype});
  SafetensorsWriter writer(file, std::move(declarations));
  state.read(tensors, [&](std::span<const float> values) {
    if (must_be_finite) require_finite(values);
    writer.append(values);
  });
  writer.finish();
}

// By the first row of each file.
bool trains_on_chats(const Job& job) {
  if (!job.packed) return false;
  for (const fs::path& pattern : job.config.data.train) {
    for (const fs::path& file : find_files(pattern)) {
      if (extension_of(file) == ".bin" || !holds_json_rows(file)) continue;
      const std::optional<JsonRow> row = JsonRows(file).next();
      if (row && std::holds_alternative<Conversation>(*row)) return true;
    }
  }
  return false;
}

}  // namespace

void write_tensors(const Job& job, ModelState state, const ModelState::Tensors& tensors, const fs::path& file,
                   DType dtype) {
  write_safetensors(job, state, tensors, file, dtype, false);
}

ModelFiles::ModelFiles(const Job& job, StartingWeights start, uint64_t start_fingerprint)
    : job_(job), start_(std::move(start)) {
  if (job.config.model.lora_rank > 0) base_ = BaseModel::of(job, start_fingerprint);
  if (!job.world.is_first()) return;
  if (const std::optional<Location>& named = job.config.data.tokenizer) {
    const fs::path folder = named->path.filename() == "tokenizer.json" ? named->path.parent_path() : named->path;
    for (TokenizerFile& file : job.tokenizer->files()) {
      refuse_stray_link(folder.empty() ? "." : folder, file.name);
      contents_[file.name] = std::move(file.content);
    }
  } else if (job.folder) {
    for (const auto& names : {job.folder->tokenizer_files(), job.folder->generation_files()}) {
      for (const fs::path& name : names) {
        refuse_stray_link(job.folder->path(), name);
        contents_[name] = read_whole(job.folder->path() / name);
      }
    }
  }
  if (job.tokenizer && (job.config.data.chat_template || trains_on_chats(job))) add_chat_files();
}

// A base model that was taught to chat must stop on the token that it was taught to end a reply with.
void ModelFiles::add_chat_files() {
  const ChatTemplate chat(job_.config, *job_.tokenizer);
  if (job_.config.data.chat_template) contents_["chat_template.jinja"] = chat.jinja();
  std::string& text = contents_[kGenerationFile];
  Json fields = text.empty() ? Json::object() : parse_json_object(text, kGenerationFile);
  const Json before = fields.value("eos_token_id", Json(job_.tokenizer->end_of_text()));
  Json& stops = fields["eos_token_id"] = Json::array({chat.end_of_reply()});
  for (const Json& id : before) {
    if (id != chat.end_of_reply()) stops.push_back(id);
  }
  fields.erase("_from_model_config");  // or transformers would make it again from config.json
  text = fields.dump(2) + "\n";
}

void ModelFiles::write(ModelState state, const fs::path& folder, DType dtype) const {
  if (base_) {
    const fs::path adapters = folder / "adapter";
    write_adapters(state, adapters);
    if (job_.world.is_first()) write_merged(adapters, folder / kWeightsFile, dtype);
  } else {
    write_safetensors(job_, state, state.weights(), folder / kWeightsFile, dtype, true);
  }
  write_beside_weights(folder, dtype);
}

void ModelFiles::write_checkpoint(ModelState state, const fs::path& folder) const {
  if (!base_) return write(state, folder, DType::f32);
  write_adapters(state, folder);
  if (job_.world.is_first()) base_->name_in(folder);
  write_beside_weights(folder, DType::f32);
}

void ModelFiles::write_adapters(ModelState& state, const fs::path& folder) const {
  if (job_.world.is_first()) {
    fs::create_directories(folder);
    write_file(folder / kAdapterConfigFile, adapter_config(job_, base_.value()));
  }
  write_safetensors(job_, state, adapter_tensors(state), folder / kAdapterFile, DType::f32, true);
}

// From the starting model's files: a card holds the frozen weights only in bf16.
void ModelFiles::write_merged(const fs::path& adapters, const fs::path& file, DType dtype) const {
  std::vector<TensorDeclaration> declarations;
  for (const Parameter& weight : parameters_of(*job_.model)) declarations.push_back({weight.name, weight.shape, dtype});
  SafetensorsWriter writer(file, std::move(declarations));
  uint64_t seen = 0;
  const auto read_start = [&](const Parameter& parameter, int64_t first, std::span<float> values) {
    start_.source(parameter, first, values);
    seen = fingerprint(values.data(), static_cast<int64_t>(values.size_bytes()), seen);
  };
  read_all(*job_.model, merge_adapters(read_start, adapters), [&](std::span<const float> values) {
    require_finite(values);
    writer.append(values);
  });
  if (const BaseModel& base = base_.value(); seen != base.fingerprint) {
    run_failed("the weights of {} were overwritten during the run. Put them back, and run the same command.",
               base.name);
  }
  writer.finish();
}

void ModelFiles::write_beside_weights(const fs::path& folder, DType dtype) const {
  if (!job_.world.is_first()) return;
  for (const auto& [name, content] : contents_) {
    fs::create_directories((folder / name).parent_path());
    write_file(folder / name, content);
  }
  const auto end_of_text = job_.config.data.tokenizer ? std::optional(job_.tokenizer->end_of_text()) : std::nullopt;
  write_file(folder / kConfigFile, job_.model->config_json(dtype, end_of_text));
}

}  // namespace snug
