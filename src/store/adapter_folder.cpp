#include "store/adapter_folder.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <regex>
#include <set>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "store/checkpoint.hpp"

namespace snug {
namespace {

using LayerTest = std::function<bool(const std::string& layer)>;

constexpr int64_t kLargestRank = 4096;
constexpr size_t kLongestPattern = 4096;  // std::regex recurses over it
constexpr const char* kBaseField = "base_model_name_or_path";

// These fields do not affect what loaded adapters compute. `peft` resets fan_in_fan_out from each layer's type, and the
// others matter only together with a field that snug rejects, or while adapters are initialised.
constexpr std::array kHarmlessFields = {"auto_mapping",   "ensure_weight_tying", "eva_config",   "fan_in_fan_out",
                                        "inference_mode", "megatron_core",       "peft_version", "qalora_group_size",
                                        "revision",       "runtime_config",      kBaseField};

Json read_fields(const fs::path& file) { return parse_json_object(read_text(file, 16 * kMiB), file.string()); }

bool is_unset(const Json& value) { return value.empty() || value == false; }

// Tracks which fields were read, so that the unknown ones can be rejected.
class AdapterFields {
 public:
  explicit AdapterFields(const fs::path& file) : file_(file), fields_(read_fields(file)) {}

  Json take(const std::string& key) {
    taken_.insert(key);
    return fields_.value(key, Json());
  }

  [[noreturn]] void refuse(const std::string& key) const {
    bad_input(
        "{}: {} = {:.200} is not supported. Merge these adapters with merge_and_unload() of `peft`, and start from the "
        "model that gives.",
        file_.string(), key, fields_.value(key, Json()).dump());
  }

  void require_among(const std::string& key, const Json& allowed) {
    if (std::find(allowed.begin(), allowed.end(), take(key)) == allowed.end()) refuse(key);
  }

  // The default is that of `peft`.
  double number(const std::string& key, double fallback) {
    const Json value = take(key);
    if (!value.is_null() && !value.is_number()) refuse(key);
    return value.is_null() ? fallback : value.get<double>();
  }

  // One item, or a list of them.
  Json list(const std::string& key, bool (Json::*is_item)() const noexcept) {
    Json items = take(key);
    if (!items.is_array()) items = items.is_null() ? Json::array() : Json::array({items});
    if (!std::all_of(items.begin(), items.end(), std::mem_fn(is_item))) refuse(key);
    return items;
  }

  std::regex pattern(const std::string& key, const std::string& text) const {
    try {
      if (text.size() <= kLongestPattern) return std::regex(text);
    } catch (const std::regex_error&) {
    }
    refuse(key);
  }

  void refuse_the_rest() {
    taken_.insert(kHarmlessFields.begin(), kHarmlessFields.end());
    for (const auto& [key, value] : fields_.items()) {
      if (!taken_.contains(key) && !is_unset(value)) refuse(key);
    }
  }

 private:
  fs::path file_;
  Json fields_;
  std::set<std::string> taken_;
};

// A string is a pattern for the whole name, and a list holds names.
LayerTest named_by(AdapterFields& fields, const std::string& key) {
  if (const Json text = fields.take(key); text.is_string()) {
    const std::regex pattern = fields.pattern(key, text == "all-linear" ? ".*" : text.get<std::string>());
    return [pattern](const std::string& layer) { return std::regex_match(layer, pattern); };
  }
  return [names = fields.list(key, &Json::is_string).get<std::vector<std::string>>()](const std::string& layer) {
    return std::any_of(names.begin(), names.end(), [&](const std::string& name) { return names_layer(name, layer); });
  };
}

LayerTest in_chosen_blocks(AdapterFields& fields) {
  const Json blocks = fields.list("layers_to_transform", &Json::is_number_unsigned);
  std::vector<std::regex> patterns;
  for (const Json& name : fields.list("layers_pattern", &Json::is_string)) {
    patterns.push_back(
        fields.pattern("layers_pattern", fmt::format(R"((?:^|\.){}\.(\d+)\.)", name.get<std::string>())));
  }
  if (patterns.empty()) patterns.emplace_back(R"(\.[^.]*\.(\d+)\.)");
  return [blocks, patterns](const std::string& layer) {
    std::smatch match;
    const auto finds = [&](const std::regex& pattern) { return std::regex_search(layer, match, pattern); };
    const auto is_matched = [&](const Json& block) { return block.dump() == match.str(match.size() - 1); };
    return blocks.empty() || (std::any_of(patterns.begin(), patterns.end(), finds) &&
                              std::any_of(blocks.begin(), blocks.end(), is_matched));
  };
}

LayerTest read_targets(AdapterFields& fields) {
  const Json targets = fields.take("target_modules");
  if (targets.is_null()) fields.refuse("target_modules");
  // A regex or a layer's full name matches regardless of layers_to_transform.
  return [targets, is_named = named_by(fields, "target_modules"), is_excluded = named_by(fields, "exclude_modules"),
          is_in_blocks = in_chosen_blocks(fields)](const std::string& layer) {
    const bool is_exact = targets.is_string() || std::find(targets.begin(), targets.end(), layer) != targets.end();
    return is_named(layer) && !is_excluded(layer) && (is_exact || is_in_blocks(layer));
  };
}

std::map<std::string, std::vector<int32_t>> read_tokens(AdapterFields& fields) {
  const std::string key = "trainable_token_indices";
  const Json given = fields.take(key);
  if (is_unset(given)) return {};
  const auto is_id = [](const Json& id) {
    return id.is_number_unsigned() && id <= std::numeric_limits<int32_t>::max();
  };
  const Json by_table = given.is_object() ? given : Json{{"", given}};
  for (const Json& ids : by_table) {
    if (!ids.is_array() || ids.empty() || !std::all_of(ids.begin(), ids.end(), is_id) ||
        ids.get<std::set<int32_t>>().size() != ids.size()) {
      fields.refuse(key);
    }
  }
  return by_table;
}

bool is_present(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(path, unreadable);
}

FoundBase base_named_by_snug(const fs::path& adapters, const Json& base, Wanted wanted) {
  const std::string name = base.at("name");
  if (base.contains("commit"))
    return {resolve_location(name + "@" + base.at("commit").get<std::string>(), {}, wanted), name};
  for (const fs::path& folder :
       {fs::path(name), fs::weakly_canonical(adapters / base.at("relative_path").get<std::string>())}) {
    if (is_present(folder)) return {folder};
  }
  bad_input("{} holds only adapters, and the model that they adapt is gone. Put it back at {}, or link to it there.",
            adapters.string(), name);
}

// As in `peft`, a relative path starts from the working directory.
FoundBase base_named_by_peft(const fs::path& file, const Json& config, Wanted wanted) {
  const Json name = config.value(kBaseField, Json());
  const Json revision = config.value("revision", Json());
  const std::string advice =
      fmt::format("Set {} in {} to the model that the adapters were trained on.", kBaseField, file.string());
  if (!name.is_string() || name.get<std::string>().empty()) bad_input("the adapters name no base. {}", advice);
  const std::string text = name;
  if (is_present(text)) return {text};
  try {
    return {resolve_location(revision.is_string() ? text + "@" + revision.get<std::string>() : text, text, wanted),
            text};
  } catch (const Error& error) {
    throw Error(error.status(),
                fmt::format("{}\n  That is the base of the adapters. If it has moved: {}", error.what(), advice));
  }
}

}  // namespace

float AdapterConfig::scale() const {
  const auto divisor = static_cast<double>(rank);
  return static_cast<float>(alpha / (uses_rslora ? std::sqrt(divisor) : divisor));
}

AdapterConfig read_adapter_config(const fs::path& folder) {
  AdapterConfig config{.file = folder / kAdapterConfigFile};
  AdapterFields fields(config.file);
  fields.require_among("peft_type", Json::array({"LORA"}));
  fields.require_among("task_type", {nullptr, "CAUSAL_LM"});
  fields.require_among("bias", {nullptr, "none"});
  // Most other ways, PiSSA among them, change the base's weights as the adapters are loaded.
  fields.require_among("init_lora_weights", {nullptr, true, false, "gaussian", "eva", "orthogonal"});
  fields.require_among("use_rslora", {nullptr, true, false});
  config.uses_rslora = fields.take("use_rslora") == true;
  const double rank = fields.number("r", 8);
  if (rank < 1 || rank > kLargestRank || rank != std::floor(rank)) fields.refuse("r");
  config.rank = static_cast<int64_t>(rank);
  config.alpha = fields.number("lora_alpha", 8);
  if (config.alpha <= 0 || config.alpha > std::numeric_limits<float>::max()) fields.refuse("lora_alpha");
  config.dropout = fields.number("lora_dropout", 0);
  config.adapts = read_targets(fields);
  config.tokens = read_tokens(fields);
  fields.refuse_the_rest();
  return config;
}

bool names_layer(const std::string& name, const std::string& layer) {
  return layer == name || layer.ends_with("." + name);
}

FoundBase find_base(const fs::path& adapters, Wanted wanted) {
  const fs::path config_file = adapters / kAdapterConfigFile, base_file = adapters / kBaseFile;
  const Json config = read_fields(config_file);
  if (!is_there(base_file)) return base_named_by_peft(config_file, config, wanted);
  const Json base = read_fields(base_file);
  try {
    // When the base model has moved, users of `peft` correct its name in adapter_config.json. A checkpoint is
    // checksummed, so it cannot have been edited.
    const bool is_renamed = !is_checkpoint(adapters) && config.value(kBaseField, Json()) != base.at("name");
    FoundBase found =
        is_renamed ? base_named_by_peft(config_file, config, wanted) : base_named_by_snug(adapters, base, wanted);
    found.fingerprint = base.at("fingerprint").get<std::string>();
    return found;
  } catch (const Json::exception&) {
    bad_input("{} does not name a model. Use other adapters.", base_file.string());
  }
}

std::optional<Nf4Settings> nf4_of_base(const fs::path& adapters) {
  const fs::path file = adapters / kBaseFile;
  const Json nf4 = is_there(file) ? read_fields(file).value("nf4", Json()) : Json();
  if (nf4.is_null()) return std::nullopt;
  try {
    return Nf4Settings{nf4.at("nested"), nf4.at("skipped")};
  } catch (const Json::exception&) {
    bad_input("{} does not say how the model was quantised. Use other adapters.", file.string());
  }
}

}  // namespace snug
