#include "models/decoder_family.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

constexpr std::string_view kBodyPrefix = "model.";
constexpr const char* kWrappedBody = "model.language_model";
constexpr int64_t kMostLayersOrHeads = 4096;

LayerSpec read_layer(const DecoderFamily& family, const HfConfig& config, const ModelSizes& sizes) {
  LayerSpec layer{.inner = read_width(config, "intermediate_size", family.inner)};
  const int64_t heads = sizes.heads;
  const bool has_default = family.kv_heads > 0 && !config.is_null("num_key_value_heads");
  layer.kv_heads = config.size("num_key_value_heads", has_default ? family.kv_heads : heads, kMostLayersOrHeads);
  if (heads % layer.kv_heads != 0) {
    config.refuse("num_key_value_heads", fmt::format("the key and value heads must divide the {} heads", heads));
  }
  layer.head_size =
      config.size("head_dim", family.head_size > 0 ? family.head_size : sizes.width / heads, kLargestSize);
  if (layer.head_size == 0 || layer.head_size % 2 != 0 || layer.head_size > kLargestHead ||
      layer.kv_heads * layer.head_size % kJoinMultiple != 0) {
    config.refuse(config.has("head_dim") ? "head_dim" : "num_attention_heads",
                  fmt::format("a head has size {}, and all keys together {}. snug's kernels take an even size up to "
                              "{}, and a multiple of {} together",
                              layer.head_size, layer.kv_heads * layer.head_size, kLargestHead, kJoinMultiple));
  }
  return layer;
}

ExpertOptions read_experts(const DecoderFamily& family, const HfConfig& config, float init_spread) {
  const auto [key, alias] = family.experts_keys;
  const ExpertOptions options{
      .experts = config.size(alias, config.size(key, family.experts, kMostExperts), kMostExperts),
      .top_k = config.size("num_experts_per_tok", family.top_k, kMostExpertsPerToken),
      .balance_coefficient = static_cast<float>(config.number(kBalanceCoefficientKey, 0.001)),
      .init = normal(init_spread)};
  if (options.top_k > options.experts) {
    config.refuse("num_experts_per_tok", fmt::format("there are only {} experts", options.experts));
  }
  return options;
}

// The field that names it, and the names that it goes by.
std::array<const char*, 3> names_of(GateFunction gate) {
  if (gate == GateFunction::silu) return {"hidden_act", "silu", "swish"};
  return {"hidden_activation", "gelu_pytorch_tanh", "gelu_new"};
}

void require_gate(GateFunction gate, const HfConfig& config) {
  const auto [key, name, other_name] = names_of(gate);
  if (const std::string given = config.text(key, name); given != name && given != other_name)
    config.refuse(key, fmt::format("snug has only \"{}\" for this family", name));
}

// The fields that every family has.
DecoderSpec read_decoder(const DecoderFamily& family, const HfConfig& config) {
  require_gate(family.gate, config);
  const ModelSizes sizes{.layers = config.size("num_hidden_layers", family.sizes.layers, kMostLayersOrHeads),
                         .width = read_width(config, "hidden_size", family.sizes.width, 1 << 18),
                         .heads = config.size("num_attention_heads", family.sizes.heads, kMostLayersOrHeads),
                         .vocab = config.size("vocab_size", family.sizes.vocab, kLargestSize),
                         .context = config.size("max_position_embeddings", family.sizes.context, kLargestSize)};
  DecoderSpec model{
      .sizes = sizes,
      .epsilon = static_cast<float>(config.number("rms_norm_eps", family.epsilon)),
      .init_spread = static_cast<float>(config.number("initializer_range", 0.02)),
      .tied_head = config.flag("tie_word_embeddings", family.tied_head),
      .padding_id =
          config.index("pad_token_id", sizes.vocab)
              .value_or(config.is_null("pad_token_id") || family.padding_id >= sizes.vocab ? -1 : family.padding_id),
      .layers = std::vector(sizes.layers, read_layer(family, config, sizes)),
      .gate = family.gate};
  if (family.experts > 0) model.experts = read_experts(family, config, model.init_spread);
  return model;
}

class DecoderModel : public Model {
 public:
  DecoderModel(const DecoderFamily& family, HfConfig config)
      : family_(family), config_(std::move(config)), model_(read_decoder(family, config_)) {
    model_.ropes = read_ropes(config_, family.rope, model_.layers.front().head_size, model_.sizes.context);
    family.read(config_, model_);
    const int64_t sparse_layers = std::ranges::count(model_.layers, true, &LayerSpec::is_sparse);
    if (sparse_layers == 0) model_.experts.reset();
    if (!model_.experts) return;
    model_.experts->layers = sparse_layers;
    config_.set(family.experts_keys[0], model_.experts->experts);
    config_.erase(family.experts_keys[1]);
  }

  std::string_view family() const override { return family_.model_type; }
  const ModelSizes& sizes() const override { return model_.sizes; }
  ModelOutput record(Recorder& recorder) const override { return record_decoder(recorder, model_); }

  ModelDetails details() const override {
    const LayerSpec& layer = model_.layers.front();
    const std::optional<ExpertOptions>& experts = model_.experts;
    if (!experts) return {layer.head_size, layer.inner, model_.tied_head, layer.kv_heads};
    return {layer.head_size, experts->inner, model_.tied_head, layer.kv_heads, experts->experts, experts->top_k};
  }

  std::vector<std::string> dropout_settings() const override {
    std::vector<std::string> settings;
    for (const char* key : {"attention_dropout", "embd_pdrop", "resid_pdrop"}) {
      if (const double rate = config_.number(key, 0); rate > 0) settings.push_back(fmt::format("{} = {}", key, rate));
    }
    return settings;
  }

  std::vector<std::string> stored_names(const std::string& parameter) const override {
    std::vector<std::string> names = {parameter};
    if (parameter.starts_with(kBodyPrefix)) {
      // transformers keeps the second kind of name when it saves a language model that it took from a wrapper.
      const std::string in_body = parameter.substr(kBodyPrefix.size());
      names.insert(names.end(), {in_body, fmt::format("{}.{}", kWrappedBody, in_body)});
    }
    if (model_.tied_head && parameter == "model.embed_tokens.weight") names.emplace_back("lm_head.weight");
    return names;
  }

  bool is_leftover(const std::string& stored_name) const override {
    return stored_name.ends_with("rotary_emb.inv_freq");
  }

  std::string config_json(DType dtype, std::optional<int32_t> end_of_text) const override {
    return config_.rewritten(family_.architecture, dtype, end_of_text, family_.padding_id >= 0);
  }

 protected:
  DecoderFamily family_;
  HfConfig config_;
  DecoderSpec model_;
};

// Its parameters have the names of transformers' modules, which `peft` needs.
class WrappedModel final : public DecoderModel {
 public:
  WrappedModel(const Wrapper& wrapper, const DecoderFamily& family, HfConfig outer)
      : DecoderModel(family, outer.section(kTextConfig)), wrapper_(wrapper), outer_(std::move(outer)) {
    model_.body_name = kWrappedBody;
    model_.tied_head = outer_.flag(kTiedHead, model_.tied_head);
    if (model_.logit_cap > 0)
      config_.refuse("final_logit_softcapping", "transformers does not apply it here. Set it to null");
  }

  std::string_view family() const override { return wrapper_.model_type; }
  bool is_wrapped() const override { return true; }

  std::vector<std::string> stored_names(const std::string& parameter) const override {
    std::vector<std::string> names = {parameter, saved_name(parameter)};
    if (model_.tied_head && parameter.ends_with(".embed_tokens.weight"))
      names.insert(names.end(), {kHead, saved_name(kHead)});
    return names;
  }

  std::string saved_name(const std::string& parameter) const override {
    if (!wrapper_.has_older_names) return parameter;
    const std::string_view body = model_.body_name;
    if (parameter.starts_with(body)) return "language_model.model" + parameter.substr(body.size());
    return parameter == kHead ? "language_model." + parameter : parameter;
  }

  std::string config_json(DType dtype, std::optional<int32_t> end_of_text) const override {
    Json text = Json::parse(DecoderModel::config_json(dtype, end_of_text));
    text.erase("architectures");
    HfConfig whole = outer_;
    // transformers reads the outer one for the whole model, and the inner one for the language model alone.
    text[kTiedHead] = model_.tied_head;
    whole.set(kTiedHead, model_.tied_head);
    whole.set(kTextConfig, std::move(text));
    return whole.rewritten(wrapper_.architecture, dtype, end_of_text);
  }

 private:
  static constexpr const char* kTextConfig = "text_config";
  static constexpr const char* kTiedHead = "tie_word_embeddings";
  static constexpr const char* kHead = "lm_head.weight";

  Wrapper wrapper_;
  HfConfig outer_;
};

HfConfig decoder_config(const DecoderFamily& family, const Config& config, const ModelSizes& sizes) {
  const ModelConfig& given = config.model;
  // Left out, the special ids would be those of the family's own tokenizer.
  HfConfig fields({{"model_type", family.model_type},
                   {names_of(family.gate)[0], names_of(family.gate)[1]},
                   {"rms_norm_eps", family.epsilon},
                   {"bos_token_id", nullptr},
                   {"eos_token_id", nullptr}},
                  "[model]");
  if (family.padding_id >= 0) fields.set("pad_token_id", nullptr);
  const auto set = [&](const char* field, const char* key, const Json& value) {
    fields.set(field, value, config.blame(key));
  };
  const int64_t inner = given.inner.value_or(round_up(8 * sizes.width / 3, 64));
  set("num_hidden_layers", "model.layers", sizes.layers);
  set("hidden_size", "model.width", sizes.width);
  set("num_attention_heads", "model.heads", sizes.heads);
  set("head_dim", "model.heads", sizes.width / sizes.heads);
  set("num_key_value_heads", "model.kv_heads", given.kv_heads.value_or(sizes.heads));
  set("intermediate_size", "model.inner", inner);
  set("vocab_size", "model.vocab", sizes.vocab);
  set("max_position_embeddings", "model.context", sizes.context);
  set("tie_word_embeddings", "model.tied_head", given.tied_head.value_or(false));
  if (family.experts > 0) {
    const int64_t experts = given.experts.value_or(8);
    set(family.experts_keys[0], "model.experts", experts);
    set("num_experts_per_tok", "model.experts_per_token",
        given.experts_per_token.value_or(std::min<int64_t>(2, experts)));
  }
  if (family.write != nullptr) family.write(fields);
  return fields;
}

}  // namespace

Family decoder_family(const DecoderFamily& family) {
  const auto make_model = [family](HfConfig config) {
    return std::make_unique<DecoderModel>(family, std::move(config));
  };
  return {family.model_type, make_model, std::bind_front(decoder_config, family), family.experts > 0,
          family.needs_config_json};
}

Family wrapped_family(const Wrapper& wrapper, const DecoderFamily& inner) {
  const auto make_model = [=](HfConfig config) {
    return std::make_unique<WrappedModel>(wrapper, inner, std::move(config));
  };
  const auto from_sizes = [=](const Config& config, const ModelSizes&) -> HfConfig {
    bad_input("{}: snug makes no model for images. From sizes, take \"{}\".", config.blame("model.family"),
              inner.model_type);
  };
  return {wrapper.model_type, make_model, from_sizes, false, true};
}

int64_t read_width(const HfConfig& config, const char* key, int64_t fallback, int64_t most) {
  const int64_t width = config.size(key, fallback, most);
  if (width % kJoinMultiple == 0) return width;
  config.refuse(key, fmt::format("snug's kernels take a multiple of {}, such as {}", kJoinMultiple,
                                 round_up(width, kJoinMultiple)));
}

float read_factor(const HfConfig& config, const char* key, double fallback) {
  const auto value = static_cast<float>(config.is_null(key) ? 0 : config.number(key, fallback));
  if (value == 0 && config.has(key)) config.refuse(key, "it must be a number above 0");
  return value;
}

std::vector<bool> read_layer_types(const HfConfig& config, const DecoderSpec& model, const char* type,
                                   const std::function<bool(int64_t layer)>& by_default) {
  const Json types = config.list("layer_types");
  const auto is_known = [&](const Json& one) { return one == "full_attention" || one == type; };
  if (config.has("layer_types") &&
      (types.size() != model.layers.size() || !std::all_of(types.begin(), types.end(), is_known))) {
    config.refuse("layer_types",
                  fmt::format(R"(each of the {} layers must be "full_attention" or "{}")", model.layers.size(), type));
  }
  std::vector<bool> is_of_type(model.layers.size());
  for (int64_t index = 0; index < model.sizes.layers; ++index)
    is_of_type[index] = types.empty() ? by_default(index) : types[index] == type;
  return is_of_type;
}

void read_window(const HfConfig& config, DecoderSpec& model, int64_t fallback) {
  const int64_t window = config.is_null("sliding_window") ? 0 : config.size("sliding_window", fallback, kLargestSize);
  model.window = window < model.sizes.context ? window : 0;
  for (LayerSpec& layer : model.layers) layer.is_windowed = true;
}

void read_windows(const HfConfig& config, DecoderSpec& model, int64_t fallback,
                  const std::function<bool(int64_t layer)>& by_default) {
  read_window(config, model, fallback);
  const std::vector<bool> is_windowed = read_layer_types(config, model, "sliding_attention", by_default);
  for (size_t index = 0; index < model.layers.size(); ++index) model.layers[index].is_windowed = is_windowed[index];
}

void read_qwen_windows(const HfConfig& config, DecoderSpec& model) {
  if (!config.flag("use_sliding_window", false)) return;
  const double first = config.number("max_window_layers", 28);
  read_windows(config, model, 4096, [&](int64_t layer) { return static_cast<double>(layer) >= first; });
}

}  // namespace snug
