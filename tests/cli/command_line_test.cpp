// How the commands read their words, and where their results go.
#include "base/files.hpp"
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
