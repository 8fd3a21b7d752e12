// Names and links in a model's or a run's folder lead nowhere else, and do not steer the terminal.
#include <gmock/gmock.h>

#include "base/fingerprint.hpp"
#include "store/safetensors.hpp"
#include "tests/formats/reseal.hpp"
#include "tests/support/training.hpp"

namespace snug::test {
namespace {

using testing::HasSubstr;

class Names : public testing::Test {
 protected:
  Names() {
    fs::copy("tests/fixtures/checkpoint-1-adafactor/run/step-2", model_);
    fs::remove(model_ / "checkpoint.json");
    fs::copy("tests/fixtures/checkpoint-1/run", run_, fs::copy_options::recursive);
  }

  Outcome resume(const Words& settings = {}) const {
    const Words usual = {"output.dir=" + run_.string(), "train.device=cpu", "train.threads=1"};
    return run_snug(Words{"train", "tests/fixtures/checkpoint-1/run.toml"} + set(usual + settings));
  }
  Outcome start_from(const fs::path& model, const Words& settings = {}) const {
    fs::remove_all(run_);
    return resume(Words{"model.from=" + model.string(), "train.steps=1"} + settings);
  }
  static void link(const fs::path& path, const fs::path& target) {
    fs::create_directories(path.parent_path());
    fs::remove_all(path);
    fs::create_symlink(target, path);
  }

  TempFolder folder_;
  fs::path model_ = folder_ / "model", run_ = folder_ / "run", checkpoint_ = run_ / "step-2";
  fs::path private_ = folder_.write("outside/private", "{}");
};

TEST_F(Names, AManifestNamesNoFileOutsideItsCheckpoint) {
  for (const std::string& name : Words{"../../outside/private", "a/../../../outside/private", private_}) {
    Json manifest = manifest_of("tests/fixtures/checkpoint-1/run/step-2");
    manifest["files"][name] = {{"bytes", 2}, {"checksum", format_fingerprint(fingerprint("{}"))}};
    manifest.erase("checksum");
    manifest["checksum"] = format_fingerprint(fingerprint(manifest.dump()));
    write_file(checkpoint_ / "checkpoint.json", manifest.dump());
    EXPECT_THAT(open_checkpoint(checkpoint_).damage, HasSubstr("names " + name));
  }
}

TEST_F(Names, AStateLeadsToNoOtherCheckpoint) {
  fs::copy(checkpoint_, run_ / "step-900");
  EXPECT_TRUE(ended(resume({"output.keep=1"}), 2, {"step-900 holds step 2"}));
  EXPECT_TRUE(fs::exists(checkpoint_));
}

TEST_F(Names, ABaseGivesNothingButTheWeightsThatWereAdapted) {
  const fs::path adapters = folder_ / "adapters";
  fs::copy("tests/fixtures/checkpoint-2/run/step-2", adapters);
  const auto with_base = [&](const Json& changes) {
    Json base = Json::parse(content_of(adapters / "base.json"));
    base.update(changes);
    write_file(adapters / "base.json", base.dump());
    reseal(adapters);
    return start_from(adapters);
  };
  fs::copy("tests/fixtures/checkpoint-1/run/step-2", folder_ / "outside");
  folder_.write("outside/merges.txt", "private");
  ASSERT_TRUE(ended(with_base({{"relative_path", "../outside"}}), 0));
  EXPECT_FALSE(fs::exists(run_ / "final/merges.txt"));
  EXPECT_TRUE(ended(with_base({{"name", fs::absolute("tests/fixtures/checkpoint-1-card/run/step-2").string()}}), 2,
                    {"adapters for other weights"}));
  EXPECT_TRUE(ended(with_base({{"name", "../outside"}, {"commit", std::string(40, 'c')}}), 2, {"not a hub id"}));
  EXPECT_TRUE(ended(with_base({{"name", "org/tiny"}, {"commit", "../../outside"}}), 2, {"not a hub id"}));
}

TEST_F(Names, NoLinkBringsAStrangeFileIntoTheTrainedModel) {
  for (const char* name : {"vocab.json", "generation_config.json", "additional_chat_templates/a.jinja"}) {
    link(model_ / name, private_);
    EXPECT_TRUE(ended(start_from(model_), 2, {name, "is a link to", "outside/private"}));
    fs::remove(model_ / name);
  }
  link(model_ / "chat_template.jinja", folder_.write("model/.git/config", "a password"));
  const fs::path plain = "tests/fixtures/checkpoint-1/run/step-2";
  for (const fs::path& tokenizer : {model_, model_ / "tokenizer.json"}) {
    EXPECT_TRUE(ended(start_from(plain, {"data.tokenizer=" + tokenizer.string()}), 2, {"is a link to", ".git/config"}));
  }
}

TEST_F(Names, HonestLinksAreFollowed) {
  const std::pair<std::string, std::string> links[] = {
      {"vocab.json", "elsewhere/vocab.json"},
      {"added_tokens.json", "annex/MD5E-s17--" + std::string(32, 'a') + ".json"},
      {"merges.txt", "blobs/" + std::string(40, 'c')},
      {"tokenizer.model", "model/tokenizer.model.v3"}};
  const auto content = [](const std::string& name) { return name == "added_tokens.json" ? "{}" : name; };
  for (const auto& [name, target] : links) link(model_ / name, folder_.write(target, content(name)));
  ASSERT_TRUE(ended(start_from(model_), 0));
  for (const auto& [name, target] : links) EXPECT_EQ(content_of(run_ / "final" / name), content(name));
}

TEST_F(Names, ARunWritesThroughNoLink) {
  for (const char* name : {"metrics.jsonl", "samples.jsonl", ".report.html.draft", ".lock", ".settings.toml.draft",
                           ".finished.json.draft", "gradients.safetensors", "events.out.tfevents.1.snug"}) {
    link(run_ / name, private_);
    EXPECT_TRUE(ended(resume(), 2, {name, "is a link"}));
    fs::remove(run_ / name);
  }
  EXPECT_EQ(content_of(private_), "{}");
}

TEST_F(Names, ARunRemovesLinksAndNotWhatTheyLeadTo) {
  const fs::path outside = private_.parent_path(), kept = folder_.write("outside/validation.json", "{}");
  for (const fs::path& path : {run_ / "step-1", checkpoint_ / "more", run_ / "final", run_ / "best"})
    link(path, outside);
  link(run_ / "finished.json", folder_.write("outside/record", ""));
  const fs::path not_a_checkpoint = folder_.write("run/step-1.mine/notes", "");
  ASSERT_TRUE(ended(resume({"output.keep=1"}), 0));
  EXPECT_EQ(checkpoint_steps(run_), std::vector<int64_t>{6});
  EXPECT_TRUE(fs::exists(not_a_checkpoint));

  for (const char* name : {"step-6", "final"}) fs::remove_all(run_ / name);
  ASSERT_TRUE(ended(resume({"data.val_fraction=0.1"}), 0));
  EXPECT_EQ(std::distance(fs::directory_iterator(outside), {}), 3);
  EXPECT_EQ(content_of(kept) + content_of(outside / "record"), "{}");
}

TEST_F(Names, ControlCharactersAreShownAsText) {
  const std::string name = "é\x1b[2J\r\xc2\x9b!", shown = R"(é\x1b[2J\x0d\xc2\x9b!)";
  fs::remove(model_ / "model.safetensors");
  folder_.write("model/model.safetensors.index.json", Json{{"weight_map", {{name, "shard"}}}}.dump());
  SafetensorsWriter(model_ / "shard", {}).finish();
  EXPECT_TRUE(ended(start_from(model_), 2, {"puts " + shown + " into shard"}));
  EXPECT_TRUE(ended(start_from(folder_ / "a\x9b"), 2, {R"(a\x9b)"}));
}

}  // namespace
}  // namespace snug::test
