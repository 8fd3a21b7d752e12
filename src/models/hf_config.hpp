#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/dtype.hpp"
#include "base/json.hpp"

namespace snug {

inline constexpr const char* kBalanceCoefficientKey = "router_aux_loss_coef";

// A model's config.json. A field that is absent or null takes its fallback; one of the wrong kind is bad input.
class HfConfig {
 public:
  HfConfig(Json fields, std::string file) : fields_(std::move(fields)), file_(std::move(file)) {}

  bool has(const char* key) const { return find(key) != nullptr; }
  bool is_null(const char* key) const { return fields_.contains(key) && !has(key); }
  bool is_empty() const { return fields_.empty(); }
  const Json& fields() const { return fields_; }

  int64_t size(const char* key, int64_t fallback, int64_t most) const;
  double number(const char* key, double fallback) const;  // not negative, and finite as fp32
  bool flag(const char* key, bool fallback) const;
  std::string text(const char* key, const std::string& fallback) const;
  // Of one of `count` things. A negative one counts from the end, as in Python.
  std::optional<int64_t> index(const char* key, int64_t count) const;
  Json list(const char* key) const;
  HfConfig section(const char* key) const;

  // A refusal names the field's `origin`, if it has one, in place of the file.
  void set(const char* key, Json value, std::string origin = "");
  void copy(const char* from, const char* to) { set(to, fields_.at(from)); }
  void erase(const char* key) { fields_.erase(key); }

  [[noreturn]] void refuse(const char* key, std::string_view why) const;

  // The file for a trained model: every field as it came, but for the weights' type and the special ids.
  std::string rewritten(const char* architecture, DType dtype, std::optional<int32_t> end_of_text,
                        bool has_default_padding = false) const;

 private:
  const Json* find(const char* key) const;

  Json fields_;
  std::string file_;
  std::string prefix_;  // of a section's keys
  std::map<std::string, std::string> origins_;
};

}  // namespace snug
