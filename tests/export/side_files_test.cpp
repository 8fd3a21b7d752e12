// The tokenizer, the template and the end tokens beside the weights are those that training used.
#include "store/safetensors.hpp"
#include "tests/export/fine_tune.hpp"

namespace snug::test {
namespace {

class SideFiles : public FineTune {
 protected:
  void edit(const std::string& file, const Json& changes) const {
    Json fields = json_in(path(file));
    fields.merge_patch(changes);
    folder_.write(file, fields.dump());
  }
  // A base model's: it has no template.
  void forget_the_template() const {
    fs::remove(path("model/chat_template.jinja"));
    edit("model/tokenizer_config.json", {{"chat_template", nullptr}});
  }
};

TEST_F(SideFiles, GenerationStopsOnTheEndOfACompletion) {
  forget_the_template();
  edit("model/tokenizer_config.json", {{"eos_token", "<|im_end|>"}});
  edit("model/config.json", {{"eos_token_id", kEndOfText}, {"bos_token_id", 7}});
  folder_.write("model/generation_config.json",
                Json{{"eos_token_id", kEndOfText}, {"_from_model_config", true}}.dump());
  const Json stops = {kEndOfTurn, kEndOfText};
  ASSERT_TRUE(ended(train({"model.lora_rank=2"}), 0));
  for (const std::string model : {"final", "final/adapter", "best", "step-6"}) {
    EXPECT_EQ(json_in(path("run/" + model + "/generation_config.json")), (Json{{"eos_token_id", stops}})) << model;
  }

  fs::remove(path("model/generation_config.json"));
  fs::remove_all(path("run"));
  ASSERT_TRUE(ended(train(), 0));
  EXPECT_EQ(json_in(path("run/final/generation_config.json")), (Json{{"eos_token_id", stops}, {"bos_token_id", 7}}));
}

// As Qwen3.5's published files have it: no generation_config.json, and the end of text under text_config alone.
TEST_F(SideFiles, AWrapperKeepsItsProcessorsAndTheIdsOfItsLanguageModel) {
  const Words sizes = {"model.family=qwen3_5_text", "model.layers=1", "model.width=32", "model.heads=2"};
  const Words rest = {"data.tokenizer=" + kChatTokenizer.string(), "train.batch_size=1", "train.device=cpu",
                      "train.steps=1", "output.dir=" + path("text")};
  ASSERT_TRUE(ended(run_snug(Words{"train", path("base.toml")} + set(sizes + rest)), 0));
  StoredTensors tensors;
  for (const auto& [name, tensor] : open_safetensors(path("text/final/model.safetensors")))
    tensors[name.starts_with("model.") ? "model.language_model" + name.substr(name.find('.')) : name] = tensor;
  fs::remove(path("model/model.safetensors"));
  SafetensorsWriter(path("model/model.safetensors"), {}, tensors).finish();
  Json text = json_in(path("text/final/config.json"));
  text.erase("bos_token_id");
  folder_.write("model/config.json", Json{{"model_type", "qwen3_5"}, {"text_config", text}}.dump());
  fs::remove(path("model/generation_config.json"));
  edit("model/tokenizer_config.json", {{"eos_token", "<|im_end|>"}});
  const std::array processors = {"preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json"};
  for (const std::string name : processors) folder_.write("model/" + name, Json{{"name", name}}.dump());

  ASSERT_TRUE(ended(train(), 0));
  EXPECT_EQ(json_in(path("run/final/generation_config.json")), (Json{{"eos_token_id", {kEndOfTurn, kEndOfText}}}));
  for (const std::string name : processors) EXPECT_EQ(json_in(path("run/final/" + name)).at("name"), name);
}

TEST_F(SideFiles, AGivenTemplateIsTheOnlyOne) {
  edit("model/tokenizer_config.json", {{"chat_template", "its own"}});
  folder_.write("model/chat_template.json", R"({"chat_template": "its own"})");
  folder_.write("model/additional_chat_templates/tool_use.jinja", "its own");
  ASSERT_TRUE(ended(train({"data.chat_template=chatml"}), 0));
  for (const auto& file : fs::recursive_directory_iterator(path("run/final"))) {
    EXPECT_EQ(content_of(file).find("its own"), std::string::npos) << file;
  }
  EXPECT_EQ(json_in(path("run/final/tokenizer_config.json")).at("chat_template"),
            content_of(path("run/final/chat_template.jinja")));
}

TEST_F(SideFiles, AdaptersAreExportedWithWhatTheyWereTaught) {
  forget_the_template();
  ASSERT_TRUE(ended(train({"model.lora_rank=2", "data.chat_template=llama3"}), 0));
  const auto export_to = [&](const char* out) {
    return run_snug({"export", path("run/final/adapter"), "--out", path(out)});
  };
  fs::remove(path("run/final/adapter/tokenizer.json"));
  EXPECT_TRUE(ended(export_to("out"), 2, {"not the rest of a tokenizer"}));
  for (const char* name : {"tokenizer_config.json", "chat_template.jinja", "generation_config.json"}) {
    fs::remove(path("run/final/adapter/") + name);
  }
  edit("run/final/tokenizer_config.json", {{"eos_token", "<|im_start|>"}});
  ASSERT_TRUE(ended(export_to("out"), 0));
  EXPECT_EQ(content_of(path("out/chat_template.jinja")), content_of(path("run/final/chat_template.jinja")));
  EXPECT_EQ(json_in(path("out/generation_config.json")).at("eos_token_id")[0], kEndOfTurn - 1);
}

TEST_F(SideFiles, ATokenizerWithOtherIdsIsRefused) {
  EXPECT_TRUE(ended(train({"data.tokenizer=bytes"}), 2, {"data.tokenizer", "mean other tokens", "Id 0"}));
  folder_.write("model/vocab.json", json_in(path("model/tokenizer.json")).at("model").at("vocab").dump());
  fs::remove(path("model/tokenizer.json"));
  EXPECT_TRUE(ended(train({"data.tokenizer=bytes"}), 2, {"mean other tokens"}));
  EXPECT_FALSE(fs::exists(path("run")));
  EXPECT_TRUE(ended(train({"data.tokenizer=bytes", "model.init=random"}), 0));
  EXPECT_EQ(json_in(path("run/final/generation_config.json")).at("eos_token_id"), 256);
}

TEST_F(SideFiles, TheModelsOwnTokenizerByNameKeepsItsConfigs) {
  edit("model/generation_config.json", {{"top_k", 20}});
  edit("model/config.json", {{"pad_token_id", 5}, {"bos_token_id", 7}});
  ASSERT_TRUE(ended(train({"data.tokenizer=" + kChatTokenizer.string()}), 0));
  for (const std::string file : {"generation_config.json", "config.json"}) {
    EXPECT_EQ(json_in(path("run/final/" + file)), json_in(path("model/" + file)));
  }
}

}  // namespace
}  // namespace snug::test
