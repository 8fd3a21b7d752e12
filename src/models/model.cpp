#include "models/model.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"
#include "models/gpt2_files.hpp"
#include "models/llama_files.hpp"

namespace snug {
namespace {

// In the order of ModelFamily.
constexpr std::array<std::string_view, 6> kModelTypes = {"gpt2", "llama", "qwen2", "qwen3", "qwen3_moe", "mixtral"};

std::unique_ptr<Model> make_model(ModelFamily family, HfConfig config, std::optional<double> balance_coefficient) {
  if (config.has("quantization_config")) {
    config.refuse("quantization_config", "snug reads no quantised weights. Start from the model they were made of");
  }
  if (balance_coefficient) config.set(kBalanceCoefficientKey, *balance_coefficient);
  return family == ModelFamily::gpt2 ? make_gpt2(std::move(config)) : make_llama(family, std::move(config));
}

}  // namespace

std::vector<Parameter> parameters_of(const Model& model, const Lora& lora) {
  Recorder recorder({.lora = lora});
  model.record(recorder);
  return recorder.finish().parameters;
}

std::string_view name_of(ModelFamily family) { return kModelTypes.at(static_cast<size_t>(family)); }

std::unique_ptr<Model> model_from_json(const std::string& config_json, const std::string& file,
                                       std::optional<double> balance_coefficient) {
  HfConfig config(parse_json_object(config_json, file), file);
  const std::string type = config.text("model_type", "");
  if (type.empty()) bad_input("{} has no model_type. Is this a Hugging Face model folder?", file);
  const auto* const found = std::find(kModelTypes.begin(), kModelTypes.end(), type);
  if (found == kModelTypes.end()) {
    bad_input("{}: model_type \"{}\" is not supported. snug trains: {}.", file, type, fmt::join(kModelTypes, ", "));
  }
  return make_model(static_cast<ModelFamily>(found - kModelTypes.begin()), std::move(config), balance_coefficient);
}

std::unique_ptr<Model> model_from_sizes(const Config& config, const ModelSizes& sizes) {
  const ModelFamily family = config.model.family.value_or(ModelFamily::gpt2);
  return make_model(family,
                    family == ModelFamily::gpt2 ? gpt2_config(config.model, sizes) : llama_config(config, sizes),
                    config.model.router_aux_loss_coef);
}

}  // namespace snug
