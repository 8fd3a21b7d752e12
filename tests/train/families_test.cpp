// What config.json and [model] can say of a model, and what is refused. The maths is parity_test.cpp's.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>

#include "base/json.hpp"
#include "job/job.hpp"
#include "models/rope_settings.hpp"
#include "tests/support/config_with.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/training.hpp"

namespace snug::test {
namespace {

// The family's fixture, with these fields in place of its own.
std::unique_ptr<Model> changed_model(const std::string& family, const char* fields) {
  Json config = Json::parse(content_of(fixture_of(family) / "model/config.json"));
  config.update(Json::parse(fields));
  return model_from_json(config.dump(), "config.json");
}

Json written_config(const Model& model) { return Json::parse(model.config_json(DType::f32, {})); }

TEST(ModelConfig, RefusesByNameWhatChangesTheMaths) {
  const std::array<const char*, 3> cases[] = {
      {"llama", R"({"hidden_act": "gelu"})", "hidden_act"},
      {"llama", R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "rope_scaling.type"},
      {"llama", R"({"rope_parameters": {"full_attention": {}}})", "rope_parameters.full_attention"},
      {"llama", R"({"rope_scaling": {"rope_type": "llama3"}})", "rope_scaling.factor"},
      {"llama", R"({"rope_theta": 0})", "rope_theta"},
      {"llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {"llama", R"({"quantization_config": {"bits": 4}})", "quantization_config"},
      {"llama", R"({"hidden_size": 20})", "hidden_size = 20: snug's kernels take a multiple of 8, such as 24"},
      {"llama", R"({"intermediate_size": 20})", "intermediate_size"},
      {"llama", R"({"head_dim": 264})", "head_dim"},
      {"llama", R"({"head_dim": 4})", "head_dim"},
      {"llama", R"({"num_key_value_heads": 3})", "num_key_value_heads"},
      {"llama", R"({"pad_token_id": 257})", "pad_token_id"},
      {"llama", R"({"model_type": "bert"})", "qwen3_moe"},
      {"qwen3", R"({"use_sliding_window": true, "layer_types": ["full_attention", "linear_attention"]})",
       "layer_types"},
      {"qwen3_5_text", R"({"layer_types": ["full_attention", "sliding_attention"]})", "linear_attention"},
      {"qwen3_5_text", R"({"linear_key_head_dim": 256})", "linear_key_head_dim"},
      {"qwen3_5_text", R"({"linear_value_head_dim": 20})", "linear_value_head_dim"},
      {"qwen3_5_text", R"({"linear_num_key_heads": 3})", "linear_num_key_heads"},
      {"qwen3_5_text", R"({"linear_conv_kernel_dim": 5})", "linear_conv_kernel_dim"},
      {"qwen3_5_text", R"({"attn_output_gate": false})", "attn_output_gate"},
      {"gemma2", R"({"layer_types": ["full_attention"]})", "each of the 2 layers"},
      {"gemma2", R"({"hidden_activation": "gelu"})", "hidden_activation"},
      {"gemma2", R"({"final_logit_softcapping": 0})", "final_logit_softcapping"},
      {"gemma3_text", R"({"use_bidirectional_attention": true})", "use_bidirectional_attention"},
      {"gemma3_text", R"({"attn_logit_softcapping": 50})", "attn_logit_softcapping"},
      {"gemma3_text", R"({"rope_parameters": {"rope_theta": 10}})", "rope_parameters"},
      {"gemma3_text",
       R"({"model_type": "gemma3", "quantization_config": {"load_in_4bit": true, "bnb_4bit_quant_type": "nf4"}})",
       "model.frozen_dtype"},
      {"phi3", R"({"rope_scaling": {"type": "su", "short_factor": [1]}})", "short_factor"},
      {"smollm3", R"({"no_rope_layers": [1]})", "no_rope_layers"},
      {"olmo3", R"({"rope_parameters": null, "rope_theta": 1e6})", ": rope_theta = 1000000.0"},
      {"olmo3", R"({"rope_parameters": {"sliding_attention": {"rope_theta": 10}}})", "sliding_attention.rope_theta"},
      {"olmo3", R"({"rope_parameters": {"sliding_attention": {"rope_type": "linear", "factor": 2}}})",
       "sliding_attention.rope_type"},
      {"granitemoehybrid", R"({"layer_types": ["attention", "mamba"]})", "Mamba"},
      {"granitemoehybrid", R"({"num_local_experts": 4})", "num_local_experts"},
      {"qwen3_moe", R"({"mlp_only_layers": ["1"]})", "mlp_only_layers"},
      {"mixtral", R"({"router_jitter_noise": 0.01})", "router_jitter_noise"},
      {"mixtral", R"({"num_experts_per_tok": 5})", "num_experts_per_tok"},
      {"mistral", R"({"sliding_window": "none"})", "sliding_window"},
  };
  for (const auto& row : cases) EXPECT_BAD_INPUT(changed_model(row[0], row[1]), "config.json", row[2]) << row[1];
}

// In fp32 the large ones would be infinite, and the small one 0.
TEST(ModelConfig, RefusesNumbersThatDoNotFitFp32) {
  const std::array<const char*, 3> cases[] = {
      {"gpt2", R"({"layer_norm_epsilon": 1e39})", "layer_norm_epsilon = 1e+39"},
      {"llama", R"({"rms_norm_eps": 1e39})", "rms_norm_eps = 1e+39"},
      {"llama", R"({"rope_parameters": {"rope_theta": 1e39}})", "rope_parameters.rope_theta = 1e+39"},
      {"mixtral", R"({"router_aux_loss_coef": 1e39})", "router_aux_loss_coef = 1e+39"},
  };
  for (const auto& row : cases) {
    EXPECT_BAD_INPUT(changed_model(row[0], row[1]), "config.json", row[2], "within the range of fp32") << row[1];
  }
  EXPECT_BAD_INPUT(changed_model("llama", R"({"rope_theta": 1e-46})"), "rope_theta = 1e-46", "above 0");
  EXPECT_NO_THROW(changed_model("llama", R"({"initializer_range": 3.4e38})"));
}

// Of each layer; 0 for none.
std::vector<int32_t> windows_of(const char* fields) {
  Json config = {{"num_hidden_layers", 4}, {"max_position_embeddings", 8192}};
  config.update(Json::parse(fields));
  Recorder recorder({.mode = Mode::evaluation});
  model_from_json(config.dump(), "config.json")->record(recorder);
  std::vector<int32_t> windows;
  for (const Stage& stage : recorder.finish().stages) {
    for (const Op& op : stage.forward) {
      if (const auto* attention = std::get_if<op::Attention<>>(&op)) windows.push_back(attention->shape.window);
    }
  }
  return windows;
}

// By the config classes of transformers, and their defaults.
TEST(ModelConfig, PutsTheWindowsWhereTransformersDoes) {
  const std::pair<const char*, std::vector<int32_t>> cases[] = {
      {R"({"model_type": "mistral"})", {4096, 4096, 4096, 4096}},
      {R"({"model_type": "mistral", "sliding_window": null})", {0, 0, 0, 0}},
      {R"({"model_type": "mistral", "sliding_window": 8192})", {0, 0, 0, 0}},
      {R"({"model_type": "mixtral"})", {0, 0, 0, 0}},
      {R"({"model_type": "mixtral", "sliding_window": 8})", {8, 8, 8, 8}},
      {R"({"model_type": "qwen2", "sliding_window": 8, "max_window_layers": 0})", {0, 0, 0, 0}},
      {R"({"model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 3})", {0, 0, 0, 4096}},
      {R"({"model_type": "qwen3_moe", "use_sliding_window": true, "sliding_window": 8})", {8, 8, 8, 8}},
      {R"({"model_type": "gemma2"})", {4096, 0, 4096, 0}},
      {R"({"model_type": "gemma3_text", "sliding_window_pattern": 3})", {4096, 4096, 0, 4096}},
      {R"({"model_type": "olmo3"})", {4096, 4096, 4096, 0}},
      {R"({"model_type": "smollm3", "use_sliding_window": true, "sliding_window": 8})", {0, 0, 0, 8}},
      {R"({"model_type": "smollm3", "sliding_window": 8})", {0, 0, 0, 0}},
  };
  for (const auto& [fields, windows] : cases) EXPECT_EQ(windows_of(fields), windows) << fields;
}

// Its text_config is the fixture's, and its tensors have the names of the published files.
TEST(Wrapper, TrainsTheLanguageModelAndCarriesTheRest) {
  const fs::path fixture = fixture_of("gemma3_text");
  const TempFolder wrapped;
  const Json text = Json::parse(content_of(fixture / "model/config.json"));
  wrapped.write("config.json", Json{{"model_type", "gemma3"},
                                    {"text_config", text},
                                    {"vision_config", {{"x", 1}}},
                                    {"auto_map", {{"AutoConfig", "own.Config"}}}}
                                   .dump());
  wrapped.write("preprocessor_config.json", "{}");
  StoredTensors tensors;
  for (const auto& [name, tensor] : open_safetensors(fixture / "model/model.safetensors"))
    tensors["language_model." + name] = tensor;
  const StoredTensor tower = tensors["vision_tower.q_proj.weight"] = tensors.begin()->second;
  SafetensorsWriter(wrapped / "model.safetensors", {}, tensors).finish();

  const auto bytes_of = [](const StoredTensor& one) { return one.file->read_up_to(one.offset, one.bytes()); };
  const Words cpu = {"train.device=cpu", "output.dtype=bf16"}, from = {"model.from=" + wrapped.path().string()};
  for (const Words& method : {Words{}, Words{"model.lora_rank=2"}}) {
    const Training run(cpu + from + method, {}, fixture / "run.toml");
    ASSERT_TRUE(ended(run.outcome, 0));
    const TempFolder exported;
    ASSERT_TRUE(ended(run_snug({"export", run.path("step-5"), "--out", exported.path()}), 0));
    for (const fs::path& folder : {run.path("final"), exported.path()}) {
      const StoredTensors saved = open_safetensors(folder / "model.safetensors");
      EXPECT_TRUE(
          std::ranges::equal(saved, tensors, {}, &StoredTensors::value_type::first, &StoredTensors::value_type::first));
      EXPECT_EQ(bytes_of(saved.at("vision_tower.q_proj.weight")), bytes_of(tower));
      const Json config = Json::parse(content_of(folder / "config.json"));
      EXPECT_EQ(config.at("vision_config").at("x"), 1);
      EXPECT_FALSE(config.contains("auto_map"));
      EXPECT_EQ(content_of(folder / "preprocessor_config.json"), "{}");
    }
  }
  const Words exact = {"train.device=cpu"};
  EXPECT_EQ(Training(exact + from, {}, fixture / "run.toml").weights().at("language_model.model.norm.weight"),
            Training(exact, {}, fixture / "run.toml").weights().at("model.norm.weight"));
  const Training from_scratch(exact + from + Words{"model.init=random"}, {}, fixture / "run.toml");
  EXPECT_THAT(from_scratch.outcome.err, testing::HasSubstr("the other parts would have no weights"));
}

// transformers saves such names with the whole model, and also with a language model that it took from there.
TEST(Wrapper, OfQwenKeepsItsNamesAndWhatPlacesAnImage) {
  const fs::path fixture = fixture_of("qwen3_5_text");
  const TempFolder folder;
  StoredTensors tensors;
  for (const auto& [name, tensor] : open_safetensors(fixture / "model/model.safetensors"))
    tensors[name.starts_with("model.") ? "model.language_model" + name.substr(5) : name] = tensor;
  SafetensorsWriter(folder / "model.safetensors", {}, tensors).finish();
  Json text = Json::parse(content_of(fixture / "model/config.json"));
  text["rope_parameters"]["mrope_section"] = {2, 1, 1};
  const auto train = [&](const Json& config) {
    folder.write("config.json", config.dump());
    return Training({"train.device=cpu", "model.from=" + folder.path().string()}, {}, fixture / "run.toml");
  };
  const Training alone = train(text), whole = train({{"model_type", "qwen3_5"}, {"text_config", text}});
  EXPECT_EQ(whole.weights().at("model.language_model.norm.weight"), alone.weights().at("model.norm.weight"));
  EXPECT_EQ(Json::parse(content_of(whole.path("final/config.json"))).at("text_config").at("rope_parameters"),
            text.at("rope_parameters"));

  const Training adapted({"train.device=cpu", "model.lora_rank=2", "output.dtype=bf16"}, {}, fixture / "run.toml");
  const char* rate = "model.layers.0.linear_attn.A_log";
  EXPECT_EQ(adapted.weights().at(rate), read_tensors(fixture / "model/model.safetensors").at(rate));
  // Adapters of the language model alone fit the whole one too.
  Json adapters = Json::parse(content_of(adapted.path("final/adapter/adapter_config.json")));
  adapters["base_model_name_or_path"] = folder.path();
  const TempFolder moved, merged;
  moved.write("adapter_config.json", adapters.dump());
  fs::copy(adapted.path("final/adapter/adapter_model.safetensors"), moved.path());
  ASSERT_TRUE(ended(run_snug({"export", moved.path(), "--out", merged.path()}), 0));
  const char* layer = "layers.0.linear_attn.out_proj.weight";
  EXPECT_NE(read_tensors(merged / "model.safetensors").at(std::string("model.language_model.") + layer),
            read_tensors(fixture / "model/model.safetensors").at(std::string("model.") + layer));
}

// The fixtures' configs are those of transformers 5.
TEST(ModelConfig, IsWrittenSoThatTransformers4ReadsItToo) {
  const Json llama = written_config(*changed_model("llama", "{}"));
  EXPECT_EQ(llama.at("rope_theta"), 10);
  EXPECT_EQ(llama.at("rope_parameters").at("rope_theta"), 10);
  EXPECT_EQ(llama.at("rope_scaling"), Json::parse(R"({"rope_type": "llama3", "factor": 4, "low_freq_factor": 1,
                                                      "high_freq_factor": 3, "original_max_position_embeddings": 32})"));
  Json older = llama;
  older.erase("rope_parameters");
  EXPECT_EQ(written_config(*model_from_json(older.dump(), "config.json")), llama);
  EXPECT_EQ(written_config(*changed_model("qwen3_moe", "{}")).at("num_experts"), 4);
  const Json phi = written_config(*changed_model("phi3", "{}"));
  EXPECT_EQ(phi.at("rope_scaling").size(), 3);
  EXPECT_EQ(phi.at("original_max_position_embeddings"), 8);

  const Json olmo = written_config(*changed_model("olmo3", "{}"));
  EXPECT_EQ(olmo.at("rope_theta"), 10);
  EXPECT_EQ(written_config(*model_from_json(olmo.dump(), "config.json")), olmo);
  const Json older_olmo = written_config(*changed_model("olmo3", R"({"rope_parameters": null, "rope_theta": 500000,
      "rope_scaling": {"rope_type": "yarn", "factor": 2, "truncate": false}})"));
  EXPECT_EQ(older_olmo.at("rope_parameters").at("sliding_attention").at("rope_theta"), 5e5);
  EXPECT_FALSE(older_olmo.at("rope_scaling").contains("truncate"));
}

// Llama 3.1's, by transformers' ROPE_INIT_FUNCTIONS["llama3"]: kept, blended and slowed.
TEST(ModelConfig, GivesTheFrequenciesOfTransformers) {
  HfConfig config(Json::parse(R"({"rope_theta": 500000, "rope_scaling": {"rope_type": "llama3", "factor": 8,
      "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192}})"),
                  "config.json");
  const std::vector<float> frequencies = read_ropes(config, {}, 128, 131072).full.frequencies;
  for (const auto& [pair, frequency] : std::map<int, float>{{1, 0.814617217f},
                                                            {28, 0.00321144611f},
                                                            {29, 0.00216657063f},
                                                            {32, 0.000524846022f},
                                                            {34, 0.000178507791f},
                                                            {35, 9.55621217e-05f},
                                                            {63, 3.06892588e-07f}}) {
    EXPECT_FLOAT_EQ(frequencies.at(pair), frequency) << "pair " << pair;
  }
}

// By ROPE_INIT_FUNCTIONS["longrope"], for 16 tokens and for 17.
TEST(ModelConfig, GivesLongRopesLongFactorsOnlyPastTheOriginalContext) {
  HfConfig config(
      Json::parse(R"({"rope_theta": 100, "partial_rotary_factor": 0.75, "original_max_position_embeddings": 16,
      "rope_scaling": {"type": "longrope", "short_factor": [1, 1.5, 2], "long_factor": [2, 3, 5]}})"),
      "config.json");
  const Rope rope = read_ropes(config, {.may_be_partial = true, .long_rope_context = 4096}, 8, 64).full;
  const auto are = [](const std::vector<float>& values) { return testing::Pointwise(testing::FloatEq(), values); };
  EXPECT_THAT(rope.frequencies, are({1, 0.14362897f, 0.023207942f}));
  EXPECT_THAT(rope.long_frequencies, are({0.5, 0.0718144849f, 0.00928317662f}));
  EXPECT_FALSE(rope.is_long(16));
  EXPECT_TRUE(rope.is_long(17));
  EXPECT_FLOAT_EQ(rope.magnitude, 1.22474487f);
}

class ModelSection : public testing::Test {
 protected:
  Job from_scratch(const Words& settings) const {
    const fs::path file = folder_.write("run.toml", "model = {layers = 2, width = 64, heads = 4, vocab = 257}\n");
    return {config_with(file, settings), world_};
  }
  Job from_fixture(const std::string& family, const Words& settings) const {
    return {config_with(fixture_of(family) / "run.toml", settings), world_};
  }

  TempFolder folder_;
  World world_;
};

// The counts are those of transformers' models with these sizes.
TEST_F(ModelSection, MakesEachFamilyFromItsSizes) {
  const std::tuple<const char*, Words, int64_t> cases[] = {
      {"gpt2", {"model.inner=40", "model.tied_head=false", "data.seq_len=8"}, 77'776},
      {"llama", {}, 139'712},
      {"qwen2", {"model.kv_heads=2", "model.tied_head=true"}, 115'328},
      {"qwen3", {"model.inner=40"}, 81'408},
      {"qwen3_moe", {"model.experts=3", "model.inner=40"}, 112'512},
      {"mixtral", {}, 656'832},
      {"mistral", {"model.kv_heads=2"}, 131'520},
      {"gemma2", {}, 139'968},
      {"gemma3_text", {}, 140'032},
      {"phi3", {}, 139'712},
      {"smollm3", {}, 139'712},
      {"olmo2", {}, 139'968},
      {"olmo3", {}, 139'968},
      {"granite", {}, 139'712},
      {"granitemoehybrid", {}, 139'712},
  };
  for (const auto& [family, settings, parameters] : cases) {
    const Job job = from_scratch(settings + Words{std::string("model.family=") + family});
    EXPECT_EQ(job.parameter_count(), parameters) << family;
    EXPECT_EQ(job.model->family(), family);
  }
}

TEST_F(ModelSection, GivesMistralNoWindow) {
  const Job job = from_scratch({"model.family=mistral", "model.context=8192"});
  EXPECT_TRUE(written_config(*job.model).at("sliding_window").is_null());
}

TEST_F(ModelSection, RefusesAnUnknownFamilyBeforeItLooksForTheModel) {
  EXPECT_BAD_INPUT(from_scratch({"model.family=lama", "model.from=./absent"}), "--set model.family=lama", "qwen3_moe",
                   "Did you mean llama?");
}

TEST_F(ModelSection, CountsOnlyTheFlopsOfTheExpertsThatATokenTakes) {
  const auto flops = [&](const Words& settings) {
    return from_scratch(settings + Words{"data.seq_len=10"}).record(DType::f32, 1).matmul_flops();
  };
  const double routers = 6.0 * 10 * 2 * 64 * 8;
  EXPECT_EQ(flops({"model.family=mixtral", "model.inner=40"}),
            flops({"model.family=llama", "model.inner=80"}) + routers);
}

TEST_F(ModelSection, IgnoresNoSetting) {
  EXPECT_BAD_INPUT(from_scratch({"model.kv_heads=2"}), "model.kv_heads", "gpt2");
  EXPECT_BAD_INPUT(from_scratch({"model.family=llama", "model.experts=4"}), "model.experts", "llama");
  EXPECT_BAD_INPUT(from_scratch({"model.family=llama", "model.kv_heads=3"}), "--set model.kv_heads=3", "divide");
  EXPECT_BAD_INPUT(from_scratch({"model.family=qwen2", "model.inner=9"}), "--set model.inner=9", "16");
  EXPECT_BAD_INPUT(from_scratch({"model.family=mixtral", "model.experts_per_token=9"}), "experts_per_token", "only 8");
  EXPECT_BAD_INPUT(from_scratch({"model.lora_alpha=8"}), "model.lora_alpha", "model.lora_rank");
  EXPECT_BAD_INPUT(from_scratch({"optimizer.sam_fraction=0.5"}), "sam_fraction", "sam_rho");
  EXPECT_BAD_INPUT(from_fixture("llama", {"model.router_aux_loss_coef=0.1"}), "router_aux_loss_coef", "model.from");
  for (const char* setting : {"model.family=llama", "model.kv_heads=4", "model.inner=24", "model.tied_head=false",
                              "model.experts=8", "model.experts_per_token=1"}) {
    EXPECT_BAD_INPUT(from_fixture("qwen3_moe", {setting}), setting, "model.from");
  }
  const Job job =
      from_fixture("qwen3_moe", {"model.family=qwen3_moe", "model.kv_heads=1", "model.inner=16", "model.tied_head=true",
                                 "model.experts=4", "model.experts_per_token=2", "model.router_aux_loss_coef=0.25"});
  EXPECT_EQ(written_config(*job.model).at("router_aux_loss_coef"), 0.25);
}

// The counts are those of transformers' models with the published sizes.
TEST(ShippedConfigs, PlanWithoutTheHub) {
  const TempFolder cache;
  const Words offline = {"/usr/bin/env", "HF_HUB_OFFLINE=1", "HF_HUB_CACHE=" + cache.path().string()};
  for (const auto& [name, parameters] : std::map<std::string, int64_t>{{"smollm2-135m", 134'515'008},
                                                                       {"qwen2.5-0.5b", 494'032'768},
                                                                       {"qwen2.5-7b", 7'615'616'512},
                                                                       {"llama3-8b-8gb", 8'030'261'248},
                                                                       {"llama3-8b-lora-8gb", 8'030'261'248},
                                                                       {"moe-small", 132'727'808}}) {
    const Words machine = set({"train.device=cpu", "memory.budget=1000GiB", "memory.host_budget=1000GiB"});
    const Outcome plan = run_snug(Words{"plan", "configs/" + name + ".toml", "--json"} + machine, offline);
    ASSERT_TRUE(ended(plan, 0)) << name;
    EXPECT_EQ(Json::parse(plan.out).at("parameters"), parameters) << name;
  }
}

// Qwen3 0.6B's heads have size 128, and not width / heads.
TEST(SpelledOutSizes, DoNotStandInForTheConfigOfQwen3) {
  const TempFolder folder;
  const fs::path config = folder.write("run.toml", R"(model = {from = "Qwen/Qwen3-0.6B", family = "qwen3", )"
                                                   "layers = 28, width = 1024, heads = 16, kv_heads = 8, "
                                                   "inner = 3072, vocab = 151936, tied_head = true}\n");
  const Outcome plan = run_snug(Words{"plan", config} + set({"train.device=cpu"}),
                                {"/usr/bin/env", "HF_HUB_OFFLINE=1", "HF_HUB_CACHE=" + folder.path().string()});
  EXPECT_TRUE(ended(plan, 2, {"HF_HUB_OFFLINE"}));
}

}  // namespace
}  // namespace snug::test
