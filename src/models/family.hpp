// A family is one model_type of transformers. Each is a file in families/, and a line in families/list.inc.
#pragma once

#include <functional>

#include "models/hf_config.hpp"
#include "models/model.hpp"

namespace snug {

struct Family {
  std::string model_type;
  // Refuses by name each field that changes the maths and is not supported.
  std::function<std::unique_ptr<Model>(HfConfig)> make_model;
  // The config.json of a model that [model] gives by its sizes.
  std::function<HfConfig(const Config&, const ModelSizes&)> config_from_sizes;
  bool has_experts = false;
  // Whether published models have sizes that [model] has no key for, so that planning one needs its config.json.
  bool needs_config_json = false;
};

namespace families {
#define SNUG_FAMILY(name) Family name();
#include "models/families/list.inc"
#undef SNUG_FAMILY
}  // namespace families

std::vector<std::string> family_names();
// The one that model.family names, or the default. An unknown name is bad input.
const Family& given_family(const Config& config);

}  // namespace snug
