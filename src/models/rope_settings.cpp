// Each step is rounded to fp32, as in transformers: a frequency's last bit is multiplied by the position.
#include "models/rope_settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "config/config.hpp"
#include "graph/layers.hpp"

namespace snug {
namespace {

constexpr const char* kOriginalContext = "original_max_position_embeddings";
constexpr const char* kPartial = "partial_rotary_factor";
constexpr const char *kFull = "full_attention", *kWindowed = "sliding_attention";

double positive_number(const HfConfig& config, const char* key, double fallback = 0) {
  const double value = config.number(key, fallback);
  if (static_cast<float>(value) == 0) config.refuse(key, "it must be a number above 0");
  return value;
}

// One kind of layer's settings, from the section `own` and from the fields beside it.
class RopeReader {
 public:
  RopeReader(const HfConfig& config, HfConfig own, const RopeRules& rules, double theta, int64_t head_size,
             int64_t context)
      : config_(config),
        own_(std::move(own)),
        rules_(rules),
        theta_(positive_number(own_, "rope_theta", theta)),
        context_(context) {
    const HfConfig& place = own_.has(kPartial) ? own_ : config;
    part_ = place.number(kPartial, rules.part);
    size_ = static_cast<int64_t>(static_cast<double>(head_size) * part_);
    if (part_ != 1 && !rules.may_be_partial) place.refuse(kPartial, "this family turns whole heads");
    if (size_ < 2 || size_ > head_size || size_ % 2 != 0)
      place.refuse(kPartial, fmt::format("it must leave an even part of a head's {} elements", head_size));
    for (int64_t pair = 0; pair < size_ / 2; ++pair) rope_.frequencies.push_back(1 / power(pair));
    scale();
  }

  const Rope& rope() const { return rope_; }

  // In the form of transformers 5.
  Json parameters() const {
    Json fields = scaling_.is_null() ? Json{{"rope_type", "default"}} : scaling_;
    // These place the patches of an image. They change nothing for text, but the exported model needs them.
    for (const char* key : {"mrope_section", "mrope_interleaved"}) {
      if (own_.has(key)) fields[key] = own_.fields().at(key);
    }
    fields["rope_theta"] = theta_;
    if (part_ != 1 || rules_.part != 1) fields[kPartial] = part_;
    return fields;
  }

  void write_older_form(HfConfig& config) const {
    config.set("rope_scaling", scaling_);
    config.set("rope_theta", theta_);
    if (part_ != 1 || rules_.part != 1) config.set(kPartial, part_);
    // Phi's class in transformers 4 takes exactly three fields.
    if (rules_.long_rope_context == 0 || rope_.long_frequencies.empty()) return;
    if (own_.has("factor") || own_.has("attention_factor")) return;
    config.set(kOriginalContext, rope_.short_context);
    config.set("rope_scaling", {{"type", "longrope"},
                                {"short_factor", scaling_.at("short_factor")},
                                {"long_factor", scaling_.at("long_factor")}});
  }

 private:
  float power(int64_t pair) const {
    return std::pow(static_cast<float>(theta_), static_cast<float>(2 * pair) / static_cast<float>(size_));
  }

  int64_t original_context() const {
    const int64_t own = own_.size(kOriginalContext, context_, kLargestSize);
    if (rules_.windowed_theta > 0) return own;
    return config_.size(kOriginalContext, rules_.long_rope_context > 0 ? rules_.long_rope_context : own, kLargestSize);
  }

  // Without one, it is how far the context has been stretched.
  double factor() const {
    return positive_number(own_, "factor", static_cast<double>(context_) / static_cast<double>(original_context()));
  }

  void scale() {
    const char* key = own_.has("rope_type") ? "rope_type" : "type";
    const std::string type = own_.text(key, "default");
    if (type == "default") return;
    scaling_ = own_.fields();
    for (const char* beside : {"rope_theta", kPartial}) scaling_.erase(beside);
    if (type == "longrope" || (rules_.long_rope_context > 0 && (type == "su" || type == "yarn")))
      return scale_by_lists();
    if (type == "llama3") return scale_as_llama3();
    if (type == "yarn") return scale_as_yarn();
    if (type != "linear")
      own_.refuse(key, R"(snug has plain RoPE, and the scalings "linear", "llama3", "yarn" and "longrope")");
    for (float& frequency : rope_.frequencies) frequency /= static_cast<float>(positive_number(own_, "factor"));
  }

  // Long waves are slowed by the factor, short ones are kept, and those between are blended.
  void scale_as_llama3() {
    const double slowing = positive_number(own_, "factor");
    const double low = positive_number(own_, "low_freq_factor"), high = positive_number(own_, "high_freq_factor");
    if (high <= low) own_.refuse("high_freq_factor", "it must be above low_freq_factor");
    for (float& frequency : rope_.frequencies) {
      const float wavelength = 1 / frequency * (2 * std::numbers::pi_v<float>);
      const float turns = 1 / wavelength * static_cast<float>(original_context());
      const float kept = std::clamp((turns - static_cast<float>(low)) / static_cast<float>(high - low), 0.0f, 1.0f);
      frequency = (1 - kept) * frequency / static_cast<float>(slowing) + kept * frequency;
    }
    scaling_ = {{"rope_type", "llama3"},
                {"factor", slowing},
                {"low_freq_factor", low},
                {"high_freq_factor", high},
                {kOriginalContext, original_context()}};
  }

  // The same, but the blend is even over the pairs, and the scores grow with the factor.
  void scale_as_yarn() {
    const double slowing = factor();
    const auto pair_that_turns = [&](const char* key, double fallback) {
      const double turns = own_.number(key, 0) > 0 ? own_.number(key, 0) : fallback;
      return static_cast<double>(size_) *
             std::log(static_cast<double>(original_context()) / (turns * 2 * std::numbers::pi)) /
             (2 * std::log(theta_));
    };
    double low = pair_that_turns("beta_fast", 32), high = pair_that_turns("beta_slow", 1);
    // transformers 5 does not look for it among the settings of a kind of layer, and version 4 would.
    if (rules_.windowed_theta > 0) scaling_.erase("truncate");
    if (own_.flag("truncate", true) || rules_.windowed_theta > 0) {
      low = std::floor(low);
      high = std::ceil(high);
    }
    low = std::max(low, 0.0);
    high = std::min(high, static_cast<double>(size_ - 1));
    if (low == high) high += 0.001;
    for (int64_t pair = 0; pair < size_ / 2; ++pair) {
      const float ramp = (static_cast<float>(pair) - static_cast<float>(low)) / static_cast<float>(high - low);
      const float kept = 1 - std::clamp(ramp, 0.0f, 1.0f);
      float& frequency = rope_.frequencies[pair];
      frequency = 1 / (static_cast<float>(slowing) * power(pair)) * (1 - kept) + frequency * kept;
    }
    const auto growth = [&](double weight) { return slowing <= 1 ? 1 : 0.1 * weight * std::log(slowing) + 1; };
    const double over = own_.number("mscale", 0), under = own_.number("mscale_all_dim", 0);
    set_magnitude(over > 0 && under > 0 ? growth(over) / growth(under) : growth(1));
  }

  void scale_by_lists() {
    const auto slowed_by = [&](const char* key) {
      const Json factors = own_.list(key);
      const auto is_positive = [](const Json& one) { return one.is_number() && one.get<float>() > 0; };
      if (std::ssize(factors) != size_ / 2 || !std::all_of(factors.begin(), factors.end(), is_positive))
        own_.refuse(key, fmt::format("it must be a list of {} numbers above 0", size_ / 2));
      std::vector<float> frequencies;
      for (const Json& one : factors) frequencies.push_back(1 / (one.get<float>() * power(std::ssize(frequencies))));
      return frequencies;
    };
    if (size_ > kLargestHead / 2)
      own_.refuse("long_factor", fmt::format("snug has LongRoPE for up to {} elements of a head", kLargestHead / 2));
    rope_.frequencies = slowed_by("short_factor");
    rope_.long_frequencies = slowed_by("long_factor");
    rope_.short_context = original_context();
    set_magnitude(factor() <= 1 ? 1 : std::sqrt(1 + std::log(factor()) / std::log(rope_.short_context)));
  }

  void set_magnitude(double fallback) {
    rope_.magnitude = static_cast<float>(positive_number(own_, "attention_factor", fallback));
  }

  const HfConfig& config_;
  HfConfig own_;
  const RopeRules& rules_;
  double theta_, part_;
  int64_t context_, size_;  // of the rotated part of a head
  Rope rope_;
  Json scaling_;  // as transformers 4 has it; null for none
};

// For a family whose older form has one `rope_theta`. transformers 4 gives that to all layers. Version 5 gives it to
// those without a window, and its default to the others. Only what both read alike can be exported.
void require_one_theta(const HfConfig& config, const RopeReader& full, const RopeReader& windowed) {
  const HfConfig own = config.section("rope_parameters").section(kWindowed);
  const Json of_windowed = windowed.parameters(), theta = full.parameters().at("rope_theta");
  if (of_windowed.value("rope_type", "") != "default")
    own.refuse(own.has("rope_type") ? "rope_type" : "type", "transformers 4 scales no layer with a window");
  if (of_windowed.at("rope_theta") == theta) return;
  const std::string why = fmt::format(
      "in layers with a window, transformers 4 would take {} and transformers 5 takes {}. Give one rope_theta under "
      "both rope_parameters.{} and rope_parameters.{}",
      theta.get<double>(), of_windowed.at("rope_theta").get<double>(), kFull, kWindowed);
  (own.has("rope_theta") || !config.has("rope_theta") ? own : config).refuse("rope_theta", why);
}

}  // namespace

Ropes read_ropes(HfConfig& config, const RopeRules& rules, int64_t head_size, int64_t context) {
  const HfConfig scaling = config.section("rope_scaling"), parameters = config.section("rope_parameters");
  const auto read = [&](const HfConfig& own, double theta) {
    for (const char* key : {kFull, kWindowed}) {
      if (own.has(key)) own.refuse(key, "this family has one RoPE for all layers");
    }
    return RopeReader(config, own, rules, theta, head_size, context);
  };
  const double theta = positive_number(config, "rope_theta", rules.theta);
  if (rules.windowed_theta == 0) {
    const RopeReader all = read(scaling.is_empty() ? parameters : scaling, theta);
    all.write_older_form(config);
    config.set("rope_parameters", all.parameters());
    return {all.rope(), all.rope()};
  }
  if (!parameters.is_empty() && !parameters.has(kFull) && !parameters.has(kWindowed))
    config.refuse("rope_parameters", fmt::format("this family takes them under {} and {}", kFull, kWindowed));
  const HfConfig of_full = parameters.section(kFull);
  const RopeReader full = read(scaling.is_empty() ? of_full : scaling, positive_number(of_full, "rope_theta", theta));
  const bool has_one_theta = std::string_view(rules.windowed_theta_key) == "rope_theta";
  const RopeReader windowed = read(
      parameters.section(kWindowed),
      has_one_theta ? rules.windowed_theta : positive_number(config, rules.windowed_theta_key, rules.windowed_theta));
  if (has_one_theta) require_one_theta(config, full, windowed);
  config.set(rules.windowed_theta_key, windowed.parameters().at("rope_theta"));
  full.write_older_form(config);
  config.set("rope_parameters", {{kFull, full.parameters()}, {kWindowed, windowed.parameters()}});
  return {full.rope(), windowed.rope()};
}

}  // namespace snug
