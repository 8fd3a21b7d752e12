// How the commands read their words, and where their results go.
#include "base/files.hpp"
#include "base/json.hpp"
#include "tests/support/training.hpp"

namespace snug::test {
namespace {

TEST(CommandLine, ALostResultFailsTheCommand) {
  const Words to_full_disk = {"env", "CUDA_VISIBLE_DEVICES=", "sh", "-c", R"(exec "$@" >/dev/full)", "sh"};
  for (const Words& words : {Words{"--version"}, Words{"doctor", "--json"}, Words{"completion", "bash"}}) {
    EXPECT_TRUE(ended(run_snug(words, to_full_disk), 4, {"could not write to standard output"})) << words.front();
  }
}

TEST(CommandLine, AnEmptyValueLeavesTheNextWordAlone) {
  const Training run({"train.device=cpu", "data.train=LICENSE", "data.tokenizer=bytes", "train.steps=1"});
  const auto sampled = [&](const Words& prompt) {
    const Outcome outcome = run_snug(Words{"sample", run.path("final")} + prompt + Words{"--tokens=3"});
    EXPECT_TRUE(ended(outcome, 0));
    return outcome.out;
  };
  EXPECT_EQ(sampled({"--prompt="}), sampled({"--prompt", ""}));
  EXPECT_TRUE(sampled({"--prompt", "--word="}).starts_with("--word="));
}

TEST(CommandLine, AnEmptyNumberIsNotZero) {
  for (const std::string flag : {"--temperature", "--top-p", "--seed", "--tokens"}) {
    EXPECT_TRUE(ended(run_snug({"sample", kFixture / "model", "--prompt", "a", flag + "="}), 2, {flag + ":"}));
  }
}

class Unset : public testing::Test {
 protected:
  Outcome run(const char* command, const Words& words) const { return run_snug(Words{command, config_} + words); }

  TempFolder folder_;
  fs::path config_ = folder_.write("run.toml", R"(model = { layers = 1, width = 16, heads = 1, vocab = 257 }
                                                  data = { seq_len = 8 }
                                                  train = { steps = 5, batch_size = 3, device = "cpu" })");
};

TEST_F(Unset, TheLastWordOnAKeyHolds) {
  // So small a batch is one micro-batch.
  const auto batch_size = [&](const Words& words) {
    const Outcome outcome = run("plan", words + Words{"--json"});
    EXPECT_TRUE(ended(outcome, 0));
    return Json::parse(outcome.out).at("micro_batch");
  };
  constexpr int kDefault = 32;
  const Words unset = {"--unset", "train.batch_size"}, seven = set({"train.batch_size=7"});
  EXPECT_EQ(batch_size(unset), kDefault);
  EXPECT_EQ(batch_size(seven + Words{"--unset=train.batch_size"}), kDefault);
  EXPECT_EQ(batch_size(unset + seven), 7);
  EXPECT_EQ(batch_size(seven + unset + seven + unset), kDefault);
  EXPECT_EQ(batch_size({"--unset", "data.val"}), 3);
}

TEST_F(Unset, MendsTheConflictWhoseMessageNamesIt) {
  const Words epochs = set({"train.epochs=1"});
  EXPECT_TRUE(ended(run("plan", epochs), 2, {"--unset train.steps"}));
  EXPECT_TRUE(ended(run("plan", epochs + Words{"--unset", "train.steps"}), 0));
  EXPECT_TRUE(ended(run("plan", {"--unset", "model.width"}), 2, {"--unset model.width: model.width is missing"}));
}

TEST_F(Unset, EachCommandRefusesWhatIsNoKey) {
  for (const char* command : {"train", "eval", "plan", "bench", "doctor"}) {
    EXPECT_TRUE(ended(run(command, {"--unset", "train.stpes"}), 2, {"--unset train.stpes", "mean train.steps?"}));
  }
  for (const char* word : {"train.steps=5", "train.", ""}) {
    EXPECT_TRUE(ended(run("plan", {"--unset", word}), 2, {"a key and no value"}));
  }
  EXPECT_TRUE(ended(run_snug({"doctor", "--unset", "train.steps"}), 2, {"--unset changes a config"}));
}

TEST_F(Unset, IsCompletedWithKeysAlone) {
  EXPECT_TRUE(run_snug({"__complete", "train", "a.toml", "--uns"}).out.starts_with("--unset\t"));
  EXPECT_TRUE(run_snug({"__complete", "train", "a.toml", "--unset", "train.epo"}).out.starts_with("train.epochs\t"));
}

TEST(FamilyNames, AreCompleted) {
  EXPECT_EQ(run_snug({"__complete", "train", "a.toml", "--set", "model.family=mist"}).out, "model.family=mistral\t\n");
}

TEST(CommandLine, ThePlansPageNeedsAFileOfItsOwn) {
  const TempFolder folder;
  const std::string text = "model = { layers = 1, width = 16, heads = 1, vocab = 257 }\ndata = { seq_len = 8 }\n";
  const fs::path config = folder.write("run.toml", text);
  for (const fs::path& page : {fs::path(), folder.path(), folder / "new/"}) {
    EXPECT_TRUE(ended(run_snug({"plan", config, "--html", page}), 2, {"names no file"})) << page;
  }
  EXPECT_TRUE(ended(run_snug({"plan", config, "--html", config}), 2, {"would overwrite the config"}));
  EXPECT_EQ(content_of(config), text);
}

}  // namespace
}  // namespace snug::test
