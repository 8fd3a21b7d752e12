#include "models/hf_config.hpp"

#include <limits>

#include "base/error.hpp"
#include "base/units.hpp"

namespace snug {

const Json* HfConfig::find(const char* key) const {
  const auto found = fields_.find(key);
  return found == fields_.end() || found->is_null() ? nullptr : &*found;
}

void HfConfig::refuse(const char* key, std::string_view why) const {
  if (origins_.contains(key)) bad_input("{}: {}.", origins_.at(key), why);
  const Json* value = find(key);
  bad_input("{}: {}{} = {}: {}.", file_, prefix_, key, value ? value->dump() : "(the default)", why);
}

int64_t HfConfig::size(const char* key, int64_t fallback, int64_t most) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_number_integer() || value->get<int64_t>() < 1 || value->get<int64_t>() > most) {
    refuse(key, fmt::format("it must be an integer from 1 to {}", format_count(most)));
  }
  return value->get<int64_t>();
}

double HfConfig::number(const char* key, double fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_number() || value->get<double>() < 0 || value->get<double>() > std::numeric_limits<float>::max()) {
    refuse(key, "it must be a number, 0 or more, within the range of fp32");
  }
  return value->get<double>();
}

bool HfConfig::flag(const char* key, bool fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse(key, "it must be true or false");
  return value->get<bool>();
}

std::string HfConfig::text(const char* key, const std::string& fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_string()) refuse(key, "it must be a string");
  return value->get<std::string>();
}

std::optional<int64_t> HfConfig::index(const char* key, int64_t count) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  // As a double, since an integer above 2^63 would turn negative.
  if (!value->is_number_integer() || value->get<double>() < -count || value->get<double>() >= count) {
    refuse(key, fmt::format("it must be null, or an integer below {}", format_count(count)));
  }
  return (value->get<int64_t>() + count) % count;
}

Json HfConfig::list(const char* key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_array()) refuse(key, "it must be a list");
  return value != nullptr ? *value : Json::array();
}

HfConfig HfConfig::section(const char* key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) refuse(key, "it must be an object");
  HfConfig inner(value != nullptr ? *value : Json::object(), file_);
  inner.prefix_ = prefix_ + key + ".";
  return inner;
}

void HfConfig::set(const char* key, Json value, std::string origin) {
  fields_[key] = std::move(value);
  if (!origin.empty()) origins_[key] = std::move(origin);
}

std::string HfConfig::rewritten(const char* architecture, DType dtype, std::optional<int32_t> end_of_text,
                                bool has_default_padding) const {
  Json fields = fields_;
  fields["architectures"] = Json::array({architecture});
  // transformers 5 reads the first, and transformers 4 the second.
  fields["dtype"] = fields["torch_dtype"] = dtype == DType::bf16 ? "bfloat16" : "float32";
  if (end_of_text) {
    fields["bos_token_id"] = fields["eos_token_id"] = *end_of_text;
    fields.erase("pad_token_id");
    if (has_default_padding) fields["pad_token_id"] = nullptr;
  }
  return fields.dump(2) + "\n";
}

}  // namespace snug
