// GPT-2 records its own maths. It shares no layer with the decoder: its positions, norms, MLP, parameter names, weight
// layout and initialization all differ, and each would be a switch there that only GPT-2 sets.
#include <fmt/format.h>

#include <cmath>

#include "graph/layers.hpp"
#include "models/family.hpp"

namespace snug {
namespace {

constexpr std::string_view kPrefix = "transformer.";
constexpr std::array kDropoutKeys = {"attn_pdrop", "embd_pdrop", "resid_pdrop"};

struct Gpt2 {
  ModelSizes sizes;
  int64_t inner;  // the width of the MLP
  float epsilon;
  float init_spread;
  bool tied_head;
};

Tensor block(const Scope& s, const Gpt2& m, const Tensor& x) {
  const int64_t width = m.sizes.width;
  const Init in = normal(m.init_spread);
  const Init out = normal(m.init_spread / std::sqrt(2.0f * m.sizes.layers));  // two residual adds a layer

  Tensor h = norm(s / "ln_1", x, {m.epsilon});
  h = linear(s / "attn.c_attn", h, 3 * width, {.init = in, .inputs_first = true});
  h = attention(s / "attn", h, {.heads = m.sizes.heads, .first_visible = s.recorder().first_visible()});
  h = linear(s / "attn.c_proj", h, width, {.init = out, .inputs_first = true});

  const auto [stream, normed] = add_norm(s / "ln_2", h, x, {m.epsilon});
  h = linear(s / "mlp.c_fc", normed, m.inner, {.init = in, .inputs_first = true});
  h = gelu(s / "mlp.act", h);
  return linear(s / "mlp.c_proj", h, width, {.init = out, .inputs_first = true, .residual = stream});
}

ModelOutput record_gpt2(Recorder& recorder, const Gpt2& model) {
  const auto [layers, width, heads, vocab, context] = model.sizes;
  const Init init = normal(model.init_spread);
  const Scope body(recorder, "transformer");
  const Scope head(recorder, "lm_head");

  recorder.begin_stage("embedding");
  const VocabTable table = vocab_table(body / "wte", vocab, width, init);
  Tensor x = embedding(body / "wpe", table, recorder.tokens(),
                       {.positions = context, .init = init, .first_visible = recorder.first_visible()});

  for (int64_t layer = 0; layer < layers; ++layer) {
    recorder.begin_stage("block " + std::to_string(layer));
    x = block(body / "h" / std::to_string(layer), model, x);
  }

  recorder.begin_stage("head");
  x = norm(body / "ln_f", x, {model.epsilon});
  return lm_head(head, x, model.tied_head ? table : vocab_table(head, vocab, width, init));
}

// The fallbacks are those of transformers' GPT2Config.
Gpt2 read_gpt2(const HfConfig& config) {
  const std::string activation = config.text("activation_function", "gelu_new");
  if (activation != "gelu_new" && activation != "gelu_pytorch_tanh" && activation != "gelu_fast") {
    config.refuse("activation_function", "snug has only the tanh form of GELU, \"gelu_new\"");
  }
  for (const auto& [key, usual] : {std::pair{"scale_attn_weights", true},
                                   {"scale_attn_by_inverse_layer_idx", false},
                                   {"add_cross_attention", false}}) {
    if (config.flag(key, usual) != usual)
      config.refuse(key, "it changes the maths in a way that snug does not support");
  }
  // transformers reads each size under a second name too, and prefers that one.
  const auto size = [&](const char* key, const char* alias, int64_t fallback, int64_t most) {
    return config.size(alias, config.size(key, fallback, most), most);
  };
  const ModelSizes sizes{.layers = size("n_layer", "num_hidden_layers", 12, 4096),
                         .width = size("n_embd", "hidden_size", 768, 1 << 18),
                         .heads = size("n_head", "num_attention_heads", 12, 4096),
                         .vocab = config.size("vocab_size", 50257, kLargestSize),
                         .context = size("n_positions", "max_position_embeddings", 1024, kLargestSize)};
  if (sizes.width % sizes.heads != 0) {
    config.refuse("n_head", fmt::format("the heads must divide the width, {}", sizes.width));
  }
  return {.sizes = sizes,
          .inner = config.size("n_inner", 4 * sizes.width, kLargestSize),
          .epsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-5)),
          .init_spread = static_cast<float>(config.number("initializer_range", 0.02)),
          .tied_head = config.flag("tie_word_embeddings", true)};
}

class Gpt2Model final : public Model {
 public:
  explicit Gpt2Model(HfConfig config) : config_(std::move(config)), model_(read_gpt2(config_)) {}

  std::string_view family() const override { return "gpt2"; }
  const ModelSizes& sizes() const override { return model_.sizes; }
  ModelDetails details() const override {
    return {model_.sizes.width / model_.sizes.heads, model_.inner, model_.tied_head};
  }
  ModelOutput record(Recorder& recorder) const override { return record_gpt2(recorder, model_); }

  std::vector<std::string> dropout_settings() const override {
    std::vector<std::string> settings;
    for (const char* key : kDropoutKeys) {
      if (const double rate = config_.number(key, 0.1); rate > 0) settings.push_back(fmt::format("{} = {}", key, rate));
    }
    return settings;
  }

  std::vector<std::string> stored_names(const std::string& parameter) const override {
    std::vector<std::string> names = {parameter};
    if (parameter.starts_with(kPrefix)) names.push_back(parameter.substr(kPrefix.size()));
    if (model_.tied_head && parameter == "transformer.wte.weight") names.emplace_back("lm_head.weight");
    return names;
  }

  // Old files hold the causal mask. The dots keep attn.c_attn.bias out of it.
  bool is_leftover(const std::string& stored_name) const override {
    return stored_name.ends_with(".attn.bias") || stored_name.ends_with(".attn.masked_bias");
  }

  std::string config_json(DType dtype, std::optional<int32_t> end_of_text) const override {
    return config_.rewritten("GPT2LMHeadModel", dtype, end_of_text);
  }

 private:
  HfConfig config_;
  Gpt2 model_;
};

HfConfig gpt2_config(const Config& config, const ModelSizes& sizes) {
  Json fields = {{"model_type", "gpt2"},
                 {"n_layer", sizes.layers},
                 {"n_embd", sizes.width},
                 {"n_head", sizes.heads},
                 {"n_positions", sizes.context},
                 {"vocab_size", sizes.vocab},
                 {"activation_function", "gelu_new"}};
  if (config.model.inner) fields["n_inner"] = *config.model.inner;
  if (config.model.tied_head) fields["tie_word_embeddings"] = *config.model.tied_head;
  for (const char* key : kDropoutKeys) fields[key] = 0.0;
  // transformers would take GPT-2's own end-of-text id, which a smaller vocab does not have.
  constexpr int64_t kGpt2EndOfText = 50256;
  if (sizes.vocab <= kGpt2EndOfText) fields["bos_token_id"] = fields["eos_token_id"] = nullptr;
  return {std::move(fields), "[model]"};
}

}  // namespace

Family families::gpt2() {
  return {"gpt2", [](HfConfig config) { return std::make_unique<Gpt2Model>(std::move(config)); }, gpt2_config};
}

}  // namespace snug
