// Runs whose state is on disk, or whose frozen weights stay in their files, when something goes wrong there.
#include <gmock/gmock.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include <csignal>
#include <set>

#include "tests/ranks/resumable.hpp"
#include "tests/support/memory_settings.hpp"

namespace snug::test {
namespace {

using namespace std::chrono_literals;

const Words kOnDisk = kEndless + Words{"memory.offload=disk", "output.save_every=1h"};

// Leaves a checkpoint at step 2, and a run that goes on from it.
class Interrupted {
 public:
  explicit Interrupted(const Words& settings) : run(kOnDisk + settings), unbroken_(kOnDisk + settings) {
    EXPECT_TRUE(ended(run.run(length_of(2)), 0));
    run.go_back_to(2, 2);
  }

  // Calls `harm` among the steps of the run.
  Outcome with(const std::function<void(Process&)>& harm, const Words& more = {}) const {
    const size_t before = run.steps();
    Process process(Words{built("snug")} + run.command(more));
    EXPECT_TRUE(comes_true([&] { return run.steps() > before + 1 || process.has_ended(); }, 60s));
    harm(process);
    return process.wait(60s);
  }

  void expect_goes_on(const Words& more = {}) const {
    const Words length = length_of(run.steps() + 2);
    ASSERT_TRUE(ended(run.run(length + more), 0, {"resuming from"}));
    ASSERT_TRUE(ended(unbroken_.run(length), 0));
    expect_same_bits(run, unbroken_);
  }

  Resumable run;

 private:
  Resumable unbroken_;
};

bool holds_a_file_in(pid_t process, const fs::path& folder) {
  std::error_code closed;
  return std::any_of(fs::directory_iterator("/proc/" + std::to_string(process) + "/fd"), {},
                     [&](const auto& entry) { return fs::read_symlink(entry, closed).parent_path() == folder; });
}

TEST(Disk, KeepsNothingOfAKilledRunWhichGoesOnWithAnotherFolder) {
  const fs::path folder = built("tests/disk-of-a-killed-run");
  fs::remove_all(folder);
  for (const Words& method : {kCompactState, kLoraOnNf4}) {
    const Interrupted interrupted(method + Words{disk_setting()});
    const auto kill = [&](Process& process) {
      EXPECT_TRUE(holds_a_file_in(process.id(), folder));
      process.signal(SIGKILL);
    };
    for (const char* saves : {"output.save_every=1h", "output.save_every=2"}) {
      ASSERT_TRUE(ended(interrupted.with(kill, {"memory.disk=" + folder.string(), saves}), 128 + SIGKILL));
      EXPECT_TRUE(fs::is_empty(folder));
    }
    interrupted.expect_goes_on();
  }
}

// The state takes over 1 MiB.
TEST(Disk, ThatHasNoRoomIsRefusedBeforeTheFirstStep) {
  const Interrupted interrupted({disk_setting()});
  const Resumable& run = interrupted.run;
  EXPECT_TRUE(ended(run.run({}, {"prlimit", "--fsize=1000000"}), 3, {"memory.disk: cannot take", "Make room"}));
  EXPECT_TRUE(ended(run.run({"memory.disk_budget=1MiB"}), 3, {"memory.disk_budget", "The least disk budget"}));
  EXPECT_EQ(run.steps(), 2);
  interrupted.expect_goes_on();
}

TEST(Disk, ThatFailsInAStepEndsTheRunAndLosesNoCheckpoint) {
  const Interrupted interrupted({disk_setting()});
  const auto forbid_writes = [](Process& process) {
    constexpr rlimit kHalfOfTheState{1 << 19, 1 << 19};
    EXPECT_EQ(prlimit(process.id(), RLIMIT_FSIZE, &kHalfOfTheState, nullptr), 0);
  };
  EXPECT_TRUE(ended(interrupted.with(forbid_writes), 4, {"memory.disk: cannot write to", "checkpoints are unharmed"}));
  interrupted.expect_goes_on();
}

TEST(Disk, AModelFileThatChangesInAStepEndsTheRunAndLosesNoStep) {
  const TempFolder model;
  fs::copy(kFixture / "model", model.path());
  const fs::path file = model / "model.safetensors";
  const std::string stored = content_of(file);
  const Interrupted interrupted({"model.from=" + model.path().string(), "model.lora_rank=4"});
  const std::function<void(Process&)> harms[] = {
      [&](Process&) { std::fstream(file, std::ios::in | std::ios::out).seekp(-4, std::ios::end) << "!?"; },
      [&](Process&) { fs::resize_file(file, stored.size() / 2); }};
  for (const auto& harm : harms) {
    EXPECT_TRUE(ended(interrupted.with(harm), 4,
                      {file.string(), "was changed while the run was reading it", "The last good state is in"}));
    model.write("model.safetensors", stored);
  }
  interrupted.expect_goes_on();
}

TEST(Disk, InMemoryCountsAsNone) {
  struct statfs system {};
  if (statfs("/dev/shm", &system) != 0 || system.f_type != TMPFS_MAGIC) GTEST_SKIP() << "/dev/shm is no tmpfs here";
  const Resumable run({"memory.disk=/dev/shm"});
  EXPECT_TRUE(ended(run.run({"memory.offload=disk"}), 2, {"that folder is in memory", "no disk to offload to"}));
  const Words tight = {"memory.budget=768KiB", "memory.host_budget=256KiB"};
  EXPECT_TRUE(ended(run.run(tight), 3, {"that folder is in memory", "does not fit"}));
  EXPECT_TRUE(ended(run.run(tight + Words{disk_setting()}), 0, {"a step reads"}));
}

// Of three pairs of budgets, each lets fewer of the other settings fit.
TEST(Refusal, NamesOtherSettingsAndSaysTrulyWhichFit) {
  const std::pair<std::string, Words> others[] = {
      {"optimizer.state = \"compact\"", {"optimizer.state=compact"}},
      {"model.frozen_dtype = \"nf4\" with lora_rank = 16", {"model.frozen_dtype=nf4", "model.lora_rank=16"}},
      {"memory.disk = \"FOLDER\"", {disk_setting()}}};
  std::map<std::string, std::set<bool>> answers;
  for (const Words& budgets : {Words{"memory.budget=768KiB", "memory.host_budget=256KiB"},
                               Words{"memory.budget=400KiB", "memory.host_budget=128KiB"},
                               Words{"memory.budget=64KiB", "memory.host_budget=16KiB"}}) {
    const Outcome refused = Resumable(budgets).run();
    SCOPED_TRACE(refused.err);
    ASSERT_TRUE(ended(refused, 3, {"What it would need with other settings"}));
    for (const auto& [name, settings] : others) {
      const size_t start = refused.err.find("\n    " + name + ": ");
      ASSERT_NE(start, std::string::npos) << name;
      const std::string line = refused.err.substr(start, refused.err.find('\n', start + 1) - start);
      EXPECT_THAT(line, testing::ContainsRegex("B on the device, [0-9.]+ .*B on the host"));
      const bool fits = line.ends_with("That fits.");
      EXPECT_TRUE(ended(Resumable(budgets + settings).run(), fits ? 0 : 3)) << line;
      answers[name].insert(fits);
    }
  }
  for (const auto& [name, given] : answers) EXPECT_EQ(given.size(), 2) << name;
}

}  // namespace
}  // namespace snug::test
