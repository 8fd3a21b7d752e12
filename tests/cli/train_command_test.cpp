// `snug train` on the CPU: what goes in, what comes out, and what is refused.
#include <cmath>
#include <numeric>

#include "base/json.hpp"
#include "store/safetensors.hpp"
#include "tests/support/training.hpp"

namespace snug::test {
namespace {

const Words kCpu = {"train.device=cpu"};
const fs::path kSmallGpt2 = "tests/cli/small_gpt2.toml";
const Words kSmallModel = kCpu + Words{"model.layers=2", "model.width=64", "data.seq_len=32", "train.batch_size=8"};

// A copy of the fixture's model, to change.
struct ModelCopy {
  ModelCopy() { fs::copy(kFixture / "model", folder.path()); }

  Words from() const { return kCpu + Words{"model.from=" + folder.path().string()}; }

  void configure(const Json& changes) const {
    Json fields = Json::parse(content_of(folder / "config.json"));
    fields.update(changes);
    folder.write("config.json", fields.dump());
  }

  // Stores each tensor under the names that `rename` gives it.
  void store(const std::function<Words(const std::string&)>& rename, DType dtype = DType::f32) const {
    const fs::path original = kFixture / "model/model.safetensors";
    const Tensors tensors = read_tensors(original);
    std::vector<TensorDeclaration> declarations;
    std::vector<float> values;
    for (const auto& [name, stored] : open_safetensors(original)) {
      for (const std::string& new_name : rename(name)) {
        declarations.push_back({new_name, stored.shape, dtype});
        values.insert(values.end(), tensors.at(name).begin(), tensors.at(name).end());
      }
    }
    SafetensorsWriter writer(folder / "model.safetensors", declarations);
    writer.append(values);
    writer.finish();
  }

  TempFolder folder;
};

void expect_refused(const Words& settings, const Words& parts, const fs::path& config = kFixture / "run.toml") {
  const Training run(settings, {}, config);
  EXPECT_TRUE(ended(run.outcome, 2, parts));
  EXPECT_FALSE(fs::exists(run.path("")));
}

TEST(Train, LearnsRealTextFromScratch) {
  const Words text = {"data.train=LICENSE"};  // unlike the docs, it stays as it is
  const Training run(kSmallModel + text + Words{"train.steps=60", "optimizer.warmup_steps=5"}, {}, kSmallGpt2);
  ASSERT_TRUE(ended(run.outcome, 0, {"step 60/60", "tokens/s", "left"}));
  EXPECT_EQ(run.outcome.out, run.path("final").string() + "\n");
  EXPECT_NEAR(run.metrics().front().loss, std::log(257), 0.1);
  const auto metrics = run.metrics();
  double last_ten = 0;
  for (size_t step = 50; step < 60; ++step) last_ten += metrics.at(step).loss / 10;
  EXPECT_LT(last_ten, 3.6);

  // The model that it wrote carries its tokenizer, and goes on where this run ended.
  const TempFolder folder;
  const fs::path config = folder.write("again.toml", "[data]\nseq_len = 32\n[train]\nsteps = 1\nbatch_size = 32\n");
  const Training again(kCpu + text + Words{"model.from=" + run.path("final").string()}, {}, config);
  ASSERT_TRUE(ended(again.outcome, 0));
  EXPECT_LT(again.metrics().front().loss, 3.6);
  EXPECT_TRUE(fs::exists(again.path("final/tokenizer.json")));
}

TEST(Train, TheSeedAloneDecidesTheBits) {
  const Words settings = kSmallModel + Words{"train.steps=3", "optimizer.warmup_steps=0"};
  const Training run(settings, {}, kSmallGpt2);
  EXPECT_TRUE(same_bits(run, Training(settings + Words{"debug.poison=true"}, {}, kSmallGpt2)));
  EXPECT_NE(run.metrics(), Training(settings + Words{"train.seed=2"}, {}, kSmallGpt2).metrics());
}

TEST(Train, OpenMpSettingsChangeNoResult) {
  const Words two_threads = kCpu + Words{"train.threads=2"};
  const double norm = Training(two_threads).metrics().back().grad_norm;
  for (const char* setting :
       {"OMP_DYNAMIC=true", "OMP_THREAD_LIMIT=1", "OMP_MAX_ACTIVE_LEVELS=0", "OMP_PROC_BIND=true"}) {
    EXPECT_NEAR(Training(two_threads, {"env", setting}).metrics().back().grad_norm / norm, 1, 1e-5) << setting;
  }
}

TEST(Train, DrawsEachTensorAsTransformersDoes) {
  const Training run(kCpu + Words{"train.steps=1", "train.batch_size=1", "optimizer.lr=0"}, {}, kSmallGpt2);
  ASSERT_TRUE(ended(run.outcome, 0));
  const Tensors weights = run.weights();
  ASSERT_EQ(weights.size(), 4 + 4 * 12);
  for (const auto& [name, values] : weights) {
    const bool is_bias = name.ends_with(".bias");
    const bool is_gain = !is_bias && name.find(".ln_") != std::string::npos;
    const double spread = is_bias || is_gain ? 0 : name.ends_with("c_proj.weight") ? 0.02 / std::sqrt(2 * 4) : 0.02;
    const auto count = static_cast<double>(values.size());
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count;
    EXPECT_NEAR(mean, is_gain ? 1 : 0, 4 * spread / std::sqrt(count)) << name;
    EXPECT_NEAR(std::sqrt(squares - mean * mean), spread, 4 * spread / std::sqrt(2 * count)) << name;
    if (spread == 0) continue;
    const auto is_in_the_tails = [limit = 2 * spread](float value) { return std::abs(value) > limit; };
    EXPECT_NEAR(std::count_if(values.begin(), values.end(), is_in_the_tails) / count, 0.0455, 0.007) << name;
  }
  EXPECT_NE(weights.at("transformer.h.0.mlp.c_fc.weight"), weights.at("transformer.h.1.mlp.c_fc.weight"));
}

TEST(Train, ReadsATiedHeadHoweverItIsStored) {
  const Training plain(kCpu);
  const std::string table = "transformer.wte.weight";
  for (const Words& names : {Words{"wte.weight"}, Words{"lm_head.weight"}, Words{table, "lm_head.weight"}}) {
    const ModelCopy model;
    model.store([&](const std::string& name) {
      if (name == "transformer.ln_f.bias") return Words{"ln_f.bias", "h.0.attn.bias"};
      return name == table ? names : Words{name.substr(name.find('.') + 1)};
    });
    const Training run(model.from());
    EXPECT_TRUE(same_bits(run, plain)) << names.front();
    EXPECT_EQ(run.outcome.err.find("warning"), std::string::npos) << run.outcome.err;
  }
}

TEST(Train, RefusesATiedHeadThatIsStoredWithOtherValues) {
  const ModelCopy model;
  model.store([](const std::string& name) {
    return name.ends_with("wte.weight") ? Words{"lm_head.weight", name} : Words{name};
  });
  std::string weights = content_of(model.folder / "model.safetensors");
  weights[open_safetensors(model.folder / "model.safetensors").at("lm_head.weight").offset] ^= 1;
  model.folder.write("model.safetensors", weights);
  expect_refused(model.from(), {"lm_head.weight", "tie_word_embeddings"});
}

TEST(Train, AnUntiedHeadTakesItsShareOfTheGradient) {
  const std::string table = "transformer.wte.weight";
  const ModelCopy model;
  model.configure({{"tie_word_embeddings", false}});
  model.store([&](const std::string& name) { return name == table ? Words{name, "lm_head.weight"} : Words{name}; });
  const Training run(model.from() + Words{"debug.gradients=true"});
  ASSERT_TRUE(ended(run.outcome, 0));
  Tensors gradients = run.gradients();
  std::vector<float>& sum = gradients.at(table);
  std::transform(sum.begin(), sum.end(), gradients.at("lm_head.weight").begin(), sum.begin(), std::plus());
  EXPECT_LE(relative_error(sum, read_tensors(kFixture / "gradients.safetensors").at(table)), 1e-5);
}

TEST(Train, WritesTheTypeThatItRead) {
  const ModelCopy model;
  model.store([](const std::string& name) { return Words{name}; }, DType::bf16);
  for (const auto& [setting, stored, named] :
       {std::tuple{"output.dtype=auto", "BF16", "bfloat16"}, {"output.dtype=fp32", "F32", "float32"}}) {
    const Training run(model.from() + Words{setting});
    ASSERT_TRUE(ended(run.outcome, 0));
    EXPECT_EQ(open_safetensors(run.path("final/model.safetensors")).begin()->second.dtype, stored);
    EXPECT_EQ(Json::parse(content_of(run.path("final/config.json")))["dtype"], named);
  }
}

TEST(Train, ABaseModelThatIsTaughtChatStopsOnTheEndOfAReply) {
  const Json stops = {313, 311};  // <|im_end|> and <|endoftext|>
  const TempFolder folder;
  const fs::path chats = folder.write(
      "chats.jsonl", R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}]})");
  const Words settings = kSmallModel + Words{"data.train=" + chats.string(), "train.steps=1"};
  const Training given(settings + Words{"data.tokenizer=tests/fixtures/chat/chatml", "data.chat_template=chatml"}, {},
                       kSmallGpt2);
  ASSERT_TRUE(ended(given.outcome, 0, {"1 row"}));
  EXPECT_EQ(Json::parse(content_of(given.path("final/generation_config.json"))).at("eos_token_id"), stops);

  // Qwen's base models are like this one now: they have a template, and stop on the end of text alone.
  std::ofstream(given.path("final/generation_config.json")) << R"({"eos_token_id": 311, "top_k": 20})";
  const fs::path config =
      folder.write("again.toml", "[data]\nseq_len = 32\ntrain = 'chats.jsonl'\n[train]\nsteps = 1\n");
  const Training own(kCpu + Words{"model.from=" + given.path("final").string()}, {}, config);
  ASSERT_TRUE(ended(own.outcome, 0));
  EXPECT_EQ(Json::parse(content_of(own.path("final/generation_config.json"))),
            (Json{{"eos_token_id", stops}, {"top_k", 20}}));
}

TEST(Train, SaysThatItAppliesNoDropout) {
  const ModelCopy model;
  model.configure({{"attn_pdrop", 0.1}});
  const Training run(model.from());
  EXPECT_TRUE(ended(run.outcome, 0, {"dropout", "attn_pdrop = 0.1"}));
  EXPECT_TRUE(same_bits(run, Training(kCpu)));
}

TEST(Train, StopsAtAStepThatIsNotFinite) {
  const Training run(kCpu + Words{"optimizer.lr=1e30", "optimizer.warmup_steps=0"});
  EXPECT_TRUE(ended(run.outcome, 4, {"not finite", "optimizer.lr"}));
  EXPECT_EQ(run.metrics().size(), 1);
  EXPECT_FALSE(fs::exists(run.path("final")));

  const Training last(kCpu + Words{"optimizer.lr=3e38", "optimizer.warmup_steps=0", "train.steps=1"});
  EXPECT_TRUE(ended(last.outcome, 4, {"not finite"}));
  EXPECT_FALSE(fs::exists(last.path("final")));
}

TEST(Train, NeverWritesIntoAForeignFolder) {
  const TempFolder foreign;
  foreign.write("metrics.jsonl", "mine");
  expect_refused(kCpu + Words{"output.dir=" + foreign.path().string()}, {"metrics.jsonl", "no run of snug"});
  EXPECT_EQ(content_of(foreign / "metrics.jsonl"), "mine");
}

TEST(Train, RefusesBadSettings) {
  expect_refused({"train.step=3"}, {"unknown key", "train.steps"});
  expect_refused({"train.steps=many"}, {"train.steps=many", "integer"});
  expect_refused({"model.heads=3"}, {"model.heads=3", "divide"}, kSmallGpt2);
  expect_refused({"data.seq_len=81"}, {"data.seq_len=81", "80"});
  expect_refused({}, {"data.train"}, "configs/gpt2-124m.toml");
  expect_refused({}, {"nowhere.toml"}, "nowhere.toml");
  EXPECT_TRUE(ended(run_snug({}), 2, {"train"}));
  EXPECT_TRUE(ended(run_snug({"train", kSmallGpt2, "--fast"}), 2, {"--fast"}));
}

TEST(Train, RefusesBadData) {
  const TempFolder folder;
  const auto data = [&](const char* name, const std::string& content) {
    return kCpu + Words{"data.train=" + folder.write(name, content).string()};
  };
  expect_refused(kCpu + Words{"data.train=nowhere.txt"}, {"nowhere.txt"});
  expect_refused(data("short.txt", "To be"), {"6", "129"}, kSmallGpt2);
  expect_refused(data("ids.bin", bytes_of(std::vector<uint16_t>(500, 300))), {"ids.bin", "300", "257"});
}

TEST(Train, RefusesBadModels) {
  for (const auto& [changes, cause] : {std::pair{Json{{"model_type", "bert"}}, "bert"},
                                       {Json{{"activation_function", "relu"}}, "activation_function"},
                                       {Json{{"scale_attn_by_inverse_layer_idx", true}}, "inverse_layer_idx"},
                                       {Json{{"n_head", 5}}, "divide"},
                                       {Json{{"n_layer", "two"}}, "n_layer"},
                                       {Json{{"n_layer", 3}}, "no tensor transformer.h.2."},
                                       {Json{{"n_positions", 90}}, "[90, 48]"}}) {
    const ModelCopy model;
    model.configure(changes);
    expect_refused(model.from(), {cause});
  }
  const ModelCopy model;
  std::string weights = content_of(model.folder / "model.safetensors");
  model.folder.write("model.safetensors", weights.substr(0, weights.size() / 2));
  expect_refused(model.from(), {"model.safetensors", "cut short"});
  model.folder.write("model.safetensors", weights.replace(weights.size() - 4, 4, "\xff\xff\xff\x7f"));
  expect_refused(model.from(), {"model.safetensors", "nan"});
}

}  // namespace
}  // namespace snug::test
