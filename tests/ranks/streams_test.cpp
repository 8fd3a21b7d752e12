// Runs whose terminal goes away or whose standard streams are closed, and what metrics.jsonl then holds.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "tests/ranks/resumable.hpp"

namespace snug::test {
namespace {

using namespace std::chrono_literals;

Words redirected(const std::string& redirections) { return {"sh", "-c", R"(exec "$@" )" + redirections, "sh"}; }

TEST(Hangup, ARunThatLosesItsTerminalSavesAndExits75) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  ASSERT_TRUE(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
  const Resumable run(kEndless);
  // The first terminal that a session's leader opens becomes its own, and closing that sends it SIGHUP.
  const Words on_the_terminal = Words{"setsid"} + redirected("<>" + std::string(ptsname(terminal)) + " >&0 2>&0");
  Process process(on_the_terminal + Words{built("snug")} + run.command());
  ASSERT_TRUE(comes_true([&] { return run.steps() > 2; }, 60s));
  close(terminal);
  EXPECT_TRUE(ended(process.wait(60s), 75));
  EXPECT_TRUE(fs::exists(run.path("step-" + std::to_string(run.steps()))));
}

TEST(Hangup, OfOneRankSavesAll) {
  const Resumable run(kEndless);
  const TempFolder ids;
  const Words noting_ids = after_shell("echo $$ >" + ids.path().string() + "/$rank");
  Process process(mpirun(2) + noting_ids + Words{built("snug")} + run.command());
  ASSERT_TRUE(comes_true([&] { return run.steps() > 2; }, 60s));
  kill(std::stoi(content_of(ids / "1")), SIGHUP);
  EXPECT_TRUE(ended(process.wait(60s), 75));
  EXPECT_TRUE(fs::exists(run.path("step-" + std::to_string(run.steps()))));
}

TEST(Hangup, ARunUnderNohupGoesOn) {
  const Resumable run(kEndless);
  Process process(Words{"nohup", built("snug")} + run.command());
  ASSERT_TRUE(comes_true([&] { return run.steps() > 2; }, 60s));
  process.signal(SIGHUP);
  const size_t steps = run.steps();
  EXPECT_TRUE(comes_true([&] { return run.steps() > steps + 200 || process.has_ended(); }, 60s));
  EXPECT_FALSE(process.has_ended());
  process.signal(SIGTERM);
  EXPECT_TRUE(ended(process.wait(60s), 75));
}

TEST(ClosedStreams, LeaveTheMetricsWhole) {
  const Words settings = {"train.steps=4", "output.save_every=2"};
  const Resumable unbroken(settings);
  ASSERT_TRUE(ended(unbroken.run(), 0));
  for (const char* closed : {">&- 2>&-", "<&- 2>&-", "<&- >&- 2>&-"}) {
    const Resumable run(settings);
    ASSERT_TRUE(ended(run.run({}, redirected(closed)), 0)) << closed;
    run.go_back_to(2, 4);
    ASSERT_TRUE(ended(run.run({}, redirected(closed)), 0)) << closed;
    expect_same_bits(run, unbroken);
    EXPECT_EQ(content_of(run.path(".lock")), "");
  }
}

TEST(ClosedStreams, LeaveTokenFilesWhole) {
  const TempFolder folder;
  const auto tokenize = [&](const std::string& input, const char* out, const char* closed) {
    return run_snug({"tokenize", "--tokenizer", "bytes", "--out", folder / out, input}, redirected(closed));
  };
  // A name that does not end in .bin draws a warning while the file is open.
  ASSERT_TRUE(ended(tokenize("LICENSE", "open.tokens", ""), 0));
  ASSERT_TRUE(ended(tokenize("LICENSE", "closed.tokens", "2>&-"), 0));
  EXPECT_TRUE(content_of(folder / "closed.tokens") == content_of(folder / "open.tokens"));
  EXPECT_TRUE(ended(tokenize("-", "none.bin", "<&-"), 2, {"standard input"}));
  EXPECT_FALSE(fs::exists(folder / "none.bin"));
}

TEST(MetricsFile, AResumeDropsOnlyLaterStepsAndWhatACrashLeft) {
  const Resumable run({"train.steps=4", "output.save_every=3", "train.batch_size=1"});
  const std::string kept =
      "{\"step\": 1, \"loss\": 5}\nsnug: a log line\n\n{\"loss\":4,\"step\":2}\n{\"step\": 3, \"loss\": 3}\n";
  const std::pair<std::string, std::string> endings[] = {
      {"{\"step\": 4, \"loss\": 2}\na note\n{\"step\":5,\"loss\":1}\n{\"st", "a note\n"},
      {std::string(9, '\0') + "ss\": 2}\n{\"step\": 3", ""},
      {"a note without an end", "a note without an end\n"}};
  ASSERT_TRUE(ended(run.run(), 0));
  for (const auto& [ending, left] : endings) {
    run.go_back_to(3, 4);
    write_file(run.path("metrics.jsonl"), kept + ending);
    ASSERT_TRUE(ended(run.run(), 0));
    const std::string lines = content_of(run.path("metrics.jsonl"));
    ASSERT_TRUE(lines.starts_with(kept + left)) << lines;
    EXPECT_EQ(Json::parse(lines.substr(kept.size() + left.size())).at("step"), 4);
  }
}

}  // namespace
}  // namespace snug::test
