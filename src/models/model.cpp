#include "models/model.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/spelling.hpp"
#include "models/family.hpp"

namespace snug {
namespace {

constexpr const char* kQuantizationKey = "quantization_config";

const std::vector<Family>& all_families() {
  static const std::vector<Family> all = {
#define SNUG_FAMILY(name) families::name(),
#include "models/families/list.inc"
#undef SNUG_FAMILY
  };
  return all;
}

const Family* find_family(const std::string& model_type) {
  const auto found = std::ranges::find(all_families(), model_type, &Family::model_type);
  return found == all_families().end() ? nullptr : &*found;
}

// The fallbacks are those of transformers' BitsAndBytesConfig.
Nf4Settings read_quantization(const HfConfig& config) {
  const HfConfig fields = config.section(kQuantizationKey);
  if (fields.text("quant_method", "bitsandbytes") != "bitsandbytes" || !fields.flag("load_in_4bit", false) ||
      fields.text("bnb_4bit_quant_type", "fp4") != "nf4") {
    config.refuse(kQuantizationKey,
                  "of quantised weights, snug reads only bitsandbytes' NF4. Start from the model they were made of");
  }
  Nf4Settings settings{.is_nested = fields.flag("bnb_4bit_use_double_quant", false)};
  for (const Json& module : fields.list("llm_int8_skip_modules")) {
    if (!module.is_string()) fields.refuse("llm_int8_skip_modules", "it must be a list of names");
    settings.skipped.push_back(module);
  }
  return settings;
}

std::unique_ptr<Model> make_model(const Family& family, HfConfig config, std::optional<double> balance_coefficient) {
  std::optional<Nf4Settings> nf4;
  if (config.has(kQuantizationKey)) {
    nf4 = read_quantization(config);
    config.erase(kQuantizationKey);
  }
  if (balance_coefficient) config.set(kBalanceCoefficientKey, *balance_coefficient);
  const bool is_merged = config.flag(kMergedIntoNf4Key, false);
  std::unique_ptr<Model> model = family.make_model(config);
  if (nf4 && model->is_wrapped()) {
    config.set(kQuantizationKey, "bitsandbytes");
    config.refuse(kQuantizationKey,
                  "snug could not save a multimodal model's other parts once they are quantised. Start from the model "
                  "that it was made of, with model.frozen_dtype = \"nf4\"");
  }
  model->stored_nf4 = std::move(nf4);
  model->is_merged_into_nf4 = is_merged;
  return model;
}

}  // namespace

std::string saved_config(const std::string& config_json, bool is_merged_into_nf4) {
  Json fields = Json::parse(config_json);
  fields.erase("auto_map");  // it names Python files that snug does not copy
  if (is_merged_into_nf4) fields[kMergedIntoNf4Key] = true;
  return fields.dump(2) + "\n";
}

std::vector<Parameter> as_saved(const Model& model, std::vector<Parameter> parameters) {
  for (Parameter& parameter : parameters) parameter.name = model.saved_name(parameter.name);
  return parameters;
}

std::vector<Parameter> parameters_of(const Model& model, const Lora& lora, const std::optional<Nf4Settings>& nf4) {
  Recorder recorder({.lora = lora, .mode = Mode::evaluation, .nf4 = nf4});
  model.record(recorder);
  return recorder.finish().parameters;
}

std::vector<std::string> family_names() {
  std::vector<std::string> names;
  for (const Family& family : all_families()) names.push_back(family.model_type);
  return names;
}

const Family& given_family(const Config& config) {
  const std::string name = config.model.family.value_or("gpt2");
  if (const Family* family = find_family(name)) return *family;
  const auto near = nearest_word(name, family_names());
  bad_input("{}: the value must be {}.{}", config.blame("model.family"), kind::join_with_or(family_names()),
            near ? fmt::format(" Did you mean {}?", *near) : "");
}

std::unique_ptr<Model> model_from_json(const std::string& config_json, const std::string& file,
                                       std::optional<double> balance_coefficient) {
  HfConfig config(parse_json_object(config_json, file), file);
  const std::string type = config.text("model_type", "");
  if (type.empty()) bad_input("{} has no model_type. Is this a Hugging Face model folder?", file);
  if (const Family* family = find_family(type)) return make_model(*family, std::move(config), balance_coefficient);
  bad_input("{}: model_type \"{}\" is not supported. snug trains: {}.", file, type, fmt::join(family_names(), ", "));
}

std::unique_ptr<Model> model_from_sizes(const Config& config, const ModelSizes& sizes) {
  const Family& family = given_family(config);
  return make_model(family, family.config_from_sizes(config, sizes), config.model.router_aux_loss_coef);
}

}  // namespace snug
