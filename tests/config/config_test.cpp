#include "config/config.hpp"

#include <gtest/gtest.h>

#include "tests/support/config_with.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug::test {
namespace {

using Paths = std::vector<fs::path>;

const std::string kModel = "[model]\nlayers = 2\nwidth = 64\nheads = 4\n";

class ConfigTest : public testing::Test {
 protected:
  Config load(const std::string& text, const std::vector<std::string>& overrides = {}) const {
    return config_with(folder_.write("run.toml", text), overrides);
  }
  Config set(const std::string& argument) const { return load(kModel, {argument}); }

  TempFolder folder_;
};

TEST_F(ConfigTest, HasTheDocumentedDefaults) {
  const Config config = load(kModel);
  EXPECT_EQ(config.model.layers, 2);
  EXPECT_EQ(config.model.vocab, std::nullopt);
  EXPECT_FALSE(config.model.reads_weights());
  EXPECT_EQ(config.train.micro_batch, std::nullopt);
  EXPECT_EQ(config.optimizer.lr, 3e-4);
  EXPECT_EQ(config.optimizer.betas, (std::array{0.9, 0.95}));
  EXPECT_EQ(config.optimizer.eps, 1e-8);
  EXPECT_EQ(config.optimizer.weight_decay, 0.1);
  EXPECT_EQ(config.optimizer.clip, 1.0);
  EXPECT_EQ(config.optimizer.schedule, ScheduleName::cosine);
  EXPECT_FALSE(config.kernels.vocab_rows);
  EXPECT_EQ(config.output.dir, "runs/run");
}

TEST_F(ConfigTest, ReadsEveryKindOfValue) {
  const Config config = load(R"(
    model = {from = "gpt2", init = "random"}
    data.train = ["a.txt", "/b/*.bin"]
    data.shuffle = false
    [train]
    micro_batch = 3
    threads = "auto"
    device = "cpu"
    [optimizer]
    clip = 0
    betas = [0, 0.5]
  )");
  EXPECT_EQ(config.model.from->name, "gpt2");
  EXPECT_EQ(config.model.from->path, folder_ / "gpt2");
  EXPECT_FALSE(config.model.reads_weights());
  EXPECT_EQ(config.data.train, (Paths{folder_ / "a.txt", "/b/*.bin"}));
  EXPECT_FALSE(config.data.shuffle);
  EXPECT_EQ(config.train.micro_batch, 3);
  EXPECT_EQ(config.train.threads, std::nullopt);
  EXPECT_EQ(config.train.device, DeviceChoice::cpu);
  EXPECT_EQ(config.optimizer.clip, 0.0);
  EXPECT_EQ(config.optimizer.betas, (std::array{0.0, 0.5}));
}

TEST_F(ConfigTest, AnOverrideIsTomlOrElseAString) {
  EXPECT_EQ(load(kModel, {"model.layers=5", "model.layers = 7"}).model.layers, 7);
  EXPECT_EQ(set("optimizer.betas=[0.8, 0.9]").optimizer.betas, (std::array{0.8, 0.9}));
  EXPECT_EQ(set("train.device=cuda").train.device, DeviceChoice::cuda);
  EXPECT_EQ(set("data.train=a.txt").data.train, Paths{"a.txt"});
  EXPECT_EQ(set("data.train=['a', 'b']").data.train, (Paths{"a", "b"}));
  EXPECT_EQ(set("output.dir=\"a b\"").output.dir, "a b");
  for (const std::string name : {"123", "1e-4", "true", "2026-01-31", "7#2", "lr=0.1", "é", "\xff"}) {
    EXPECT_EQ(set("output.dir=" + name).output.dir, name);
  }
  EXPECT_BAD_INPUT(set("train.steps"), "--set train.steps", "KEY=VALUE");
  EXPECT_BAD_INPUT(set("output.dir="), "a path");
  EXPECT_BAD_INPUT(set("train.steps=1\nseed=2"), "an integer");
}

TEST_F(ConfigTest, ExpandsTheHomeFolder) {
  setenv("HOME", "/home/ada", 1);
  EXPECT_EQ(set("output.dir=~/runs").output.dir, "/home/ada/runs");
}

TEST_F(ConfigTest, SuggestsTheNearestKey) {
  EXPECT_BAD_INPUT(load(kModel + "contxt = 8"), "run.toml:5", "model.contxt", "Did you mean model.context?");
  EXPECT_BAD_INPUT(load(kModel + "[optimiser]\nlr = 1"), "run.toml:5", "Did you mean [optimizer]?");
  EXPECT_BAD_INPUT(load(kModel + "[optimiser]"), "unknown section");
  EXPECT_BAD_INPUT(load(kModel + "[train]\nlr = 1"), "run.toml:6", "Did you mean optimizer.lr?");
  EXPECT_BAD_INPUT(load("steps = 1\n" + kModel), "run.toml:1", "Did you mean train.steps?");
  EXPECT_BAD_INPUT(load(kModel + "[model.extra]\na = 1"), "model.extra", "unknown key");
  EXPECT_BAD_INPUT(load("[model]\nlayer = 2"), "Did you mean model.layers?");
  EXPECT_BAD_INPUT(set("trian.steps=1"), "--set trian.steps=1", "Did you mean train.steps?");
  EXPECT_BAD_INPUT(set("optimizer.learning_rate=1"), "unknown key", "[optimizer] has: name, state, lr");
}

TEST_F(ConfigTest, RefusesAWrongTypeOrRange) {
  EXPECT_BAD_INPUT(load(kModel + "vocab = \"é\"  # note"), "run.toml:5: model.vocab = \"é\": ", "an integer from 1");
  EXPECT_BAD_INPUT(load(kModel + "vocab = \"300\""), "quotes");
  EXPECT_BAD_INPUT(load(kModel + "vocab = [\n1]"), "model.vocab = [ ...");
  EXPECT_BAD_INPUT(load(kModel + "[optimizer]\nlr = nan"), "run.toml:6: optimizer.lr = nan: ", "finite");
  for (const std::string argument :
       {"train.steps=0", "train.steps=1.5", "train.steps=true", "train.epochs=0", "train.micro_batch=fast",
        "train.seed=-1", "train.seed=99999999999999999999", "optimizer.lr=inf", "optimizer.lr=1e39", "optimizer.lr=-1",
        "optimizer.eps=0", "optimizer.betas=[0.9]", "optimizer.betas=[0.9, 1]", "optimizer.final_lr_fraction=1.1",
        "data.shuffle=1", "data.train=['a', 1]", "kernels.vocab_rows=12", "kernels.attention=flash"}) {
    EXPECT_BAD_INPUT(set(argument), "--set " + argument, "must be");
  }
  EXPECT_BAD_INPUT(set("train.device=gpu"), R"("auto" or "cuda" or "cpu")");
}

TEST_F(ConfigTest, ReadsTimesAndIntervals) {
  EXPECT_EQ(set("train.time_limit=3h50m").train.time_limit, 13800);
  EXPECT_EQ(set("output.save_every=90s").output.save_every.seconds, 90);
  EXPECT_EQ(set("output.save_every=90").output.save_every.steps, 90);
  for (const std::string argument :
       {"train.time_limit=30", "train.time_limit=soon", "output.save_every=0", "output.keep=0"}) {
    EXPECT_BAD_INPUT(set(argument), "--set " + argument);
  }
}

TEST_F(ConfigTest, RefusesWhatIsNoToml) {
  EXPECT_BAD_INPUT(load(kModel + "family = gpt2"), "run.toml:5", "family = gpt2", "quotes");
  EXPECT_BAD_INPUT(load(kModel + "layers = 3"), "run.toml:5", "layers");
  EXPECT_BAD_INPUT(load("[[model]]\nlayers = 3"), "run.toml:1", "single brackets");
  EXPECT_BAD_INPUT(load("a = " + std::string(100'000, '[')), "not valid TOML");
  std::string endless_key = "a";
  for (int part = 0; part < 100'000; ++part) endless_key += ".a";
  EXPECT_BAD_INPUT(load(endless_key + " = 1"), "too many parts");
  EXPECT_BAD_INPUT(load("b = {" + endless_key + " = 1}"), "too many parts");
  EXPECT_EQ(load(kModel + "# " + std::string(100, '.')).model.layers, 2);
  EXPECT_BAD_INPUT(config_with(folder_ / "absent.toml"), "absent.toml", "No such file");
}

TEST_F(ConfigTest, RefusesOptionsThatConflict) {
  EXPECT_BAD_INPUT(load(kModel + "[train]\nsteps = 5", {"train.epochs=2"}), "--set train.epochs=2", "run.toml:6");
  EXPECT_BAD_INPUT(load(kModel, {"data.val=a.txt", "data.val_fraction=0.1"}), "data.val=a.txt",
                   "data.val_fraction=0.1");
  EXPECT_BAD_INPUT(load(""), "model.from", "model.layers");
  EXPECT_BAD_INPUT(load("[model]\nlayers = 2\nwidth = 64"), "model.heads is missing");
  EXPECT_BAD_INPUT(set("model.heads=5"), "model.heads=5", "model.width = 64", "4 would");
  EXPECT_BAD_INPUT(set("model.init=pretrained"), "model.from");
  EXPECT_BAD_INPUT(set("model.context=128"), "data.seq_len = 1024 (the default)", "model.context=128");
  EXPECT_EQ(set("model.context=1024").model.context, 1024);
}

TEST_F(ConfigTest, ReadsFilesFromWindows) {
  std::string crlf = "\xef\xbb\xbf";
  std::string utf16 = "\xff\xfe";
  for (const char letter : kModel) {
    for (const char saved : letter == '\n' ? std::string("\r\n") : std::string(1, letter)) {
      crlf += saved;
      utf16 += {saved, '\0'};
    }
  }
  const std::string clean = format_settings(load(kModel).options());
  EXPECT_EQ(format_settings(load(crlf).options()), clean);
  EXPECT_EQ(format_settings(load(utf16).options()), clean);
}

TEST_F(ConfigTest, PrintedSettingsLoadAgain) {
  const Config first =
      load(kModel, {"output.dir=/a \"b\"\\c", "data.train=['/x', '/y']", "optimizer.lr=1.234567891e-5"});
  const Config second = load(format_settings(first.options()));
  EXPECT_EQ(second.output.dir, "/a \"b\"\\c");
  EXPECT_EQ(second.optimizer.lr, 1.234567891e-5);
  EXPECT_EQ(format_settings(second.options()), format_settings(first.options()));
}

TEST(Kinds, ASizeNeedsItsUnit) {
  const kind::Maybe<kind::Bytes> size{{}, true};
  EXPECT_EQ(size.parse({.scalar = "7GiB"}).value(), 7'516'192'768);
  EXPECT_EQ(size.parse({.scalar = "auto"}).value(), std::nullopt);
  EXPECT_FALSE(size.parse({.scalar = int64_t{8}, .typed = "8"}).has_value());
  EXPECT_FALSE(size.parse({.scalar = "0GB"}).has_value());
  EXPECT_EQ(size.print(7'516'192'768), "\"7GiB\"");
  EXPECT_EQ(size.print(8'000'000'000), "\"8000000000B\"");
}

TEST(Reference, IsWhatTheOptionsDeclare) {
  const fs::path page = "docs/configuration.md";
  const std::string heading = "\n## Reference\n";
  const std::string text = content_of(page);
  const std::string expected = text.substr(0, text.find(heading)) + heading + format_reference(Config{}.options());
  if (std::getenv("SNUG_UPDATE_DOCS") != nullptr) write_file(page, expected);
  EXPECT_EQ(content_of(page), expected) << "Run SNUG_UPDATE_DOCS=1 build/tests/config_test in the repository's root.";
}

}  // namespace
}  // namespace snug::test
