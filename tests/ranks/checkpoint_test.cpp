// Runs that are stopped, killed, damaged and resumed.
#include <sched.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/json.hpp"
#include "tests/ranks/resumable.hpp"
#include "tests/support/dice.hpp"
#include "tests/support/launchers.hpp"
#include "tests/support/memory_settings.hpp"
#include "tests/support/sanitized.hpp"

namespace snug::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

const Words kSixSteps = {"train.steps=6", "output.save_every=2", "output.keep=3", "optimizer.lr=1e-2"};

// The unbroken run saves only at its end, so this also shows that saving changes no bit.
void expect_resumes(const Words& settings, const Words& launcher = {}) {
  const Resumable unbroken(kSixSteps + settings), run(kSixSteps + settings);
  ASSERT_TRUE(ended(unbroken.run({"output.save_every=1h"}, launcher), 0));
  ASSERT_TRUE(ended(run.run({}, launcher), 0));
  run.go_back_to(2, 6);
  EXPECT_TRUE(ended(run.run({}, launcher), 0, {"resuming from", "step-2"}));
  expect_same_bits(run, unbroken);
}

TEST(Resume, GivesTheBitsOfAnUnbrokenRun) {
  expect_resumes({"data.val_fraction=0.1", "train.eval_every=3"});
  expect_resumes({"memory.offload=optimizer"});
  expect_resumes({"optimizer.name=adafactor", "memory.offload=all", "train.micro_batch=3"});
}

TEST(Resume, GivesThoseBitsWithAnAscentAndRefusesToDropIt) {
  expect_resumes({"optimizer.sam_rho=0.05", "optimizer.sam_fraction=0.5"});
  const Resumable run(kSixSteps);
  ASSERT_TRUE(ended(run.run({"optimizer.sam_rho=0.05"}), 0));
  run.go_back_to(2, 6);
  EXPECT_TRUE(ended(run.run({}), 2, {"optimizer.sam_rho: 0.05, and now 0.0"}));
}

TEST(Resume, GivesThoseBitsWithShardedState) {
  expect_resumes({"parallel.shard=all", "parallel.vocab=true", "memory.offload=optimizer"}, mpirun(2));
  if (runs_in_full()) expect_resumes({"parallel.shard=optimizer", "optimizer.name=adafactor"}, mpirun(3));
}

TEST(Resume, GivesThoseBitsWithFewerBitsAndOnDisk) {
  const Words on_disk = {"memory.offload=disk", disk_setting()};
  expect_resumes(kCompactState + Words{"train.micro_batch=2"});
  expect_resumes(kLoraOnNf4 + on_disk + Words{"data.val_fraction=0.1"});
  expect_resumes(kCompactState + on_disk + Words{"parallel.shard=all", "parallel.vocab=true"}, mpirun(2));
  if (!runs_in_full()) return;
  expect_resumes(on_disk + Words{"optimizer.name=adafactor"});
  expect_resumes(kLoraOnNf4 + Words{"parallel.shard=all"}, mpirun(2));
  expect_resumes(kLoraOnNf4 + on_disk + Words{"parallel.shard=optimizer", "parallel.vocab=true"}, mpirun(2));
  expect_resumes(kCompactState + Words{"parallel.shard=optimizer"}, mpirun(2));
}

// A checkpoint has the first rank's copy, and the second goes on from that. So its own copy must have been the same.
TEST(Resume, FindsThatReplicasRoundACompactStateAlike) {
  expect_resumes(kCompactState + Words{"parallel.shard=none"}, mpirun(2));
}

// The fixture has 72,816 parameters: 2 bytes for the weight, and one for each moment.
TEST(Resume, ACompactCheckpointTakesFourBytesAParameter) {
  const Resumable run(kSixSteps + kCompactState);
  ASSERT_TRUE(ended(run.run(), 0));
  double bytes = 0;
  for (const auto& file : fs::directory_iterator(run.path("step-2"))) bytes += static_cast<double>(file.file_size());
  EXPECT_NEAR(bytes / 72'816, 4.1, 0.1);
}

// The fifth step is compact, and the sixth full again. The weights hardly move, so the gradients are the unbroken
// run's. The codes' steps are up to 1/16 of the first moment and 1/4 of the second. Rounding twice errs by under half a
// step.
TEST(Resume, ChangesBetweenFullAndCompactOnlyIfAllowedAndKeepsTheMoments) {
  const Words settings = kEndless + Words{"optimizer.lr=1e-5"};
  const Resumable unbroken(settings), run(settings);
  ASSERT_TRUE(ended(unbroken.run(length_of(6)), 0));
  ASSERT_TRUE(ended(run.run(length_of(4)), 0));
  for (const Words& next : {length_of(5) + kCompactState, length_of(6)}) {
    EXPECT_TRUE(ended(run.run(next), 2, {"optimizer.state", "--allow-changes"}));
    ASSERT_TRUE(ended(run.run(next, {}, {"--allow-changes"}), 0, {"resuming from"}));
  }
  for (const auto& [moment, step] : {std::pair{".exp_avg", 0x1p-4}, {".exp_avg_sq", 0x1p-2}}) {
    const auto values_in = [ending = moment](const Resumable& one) {
      std::vector<float> all;
      for (const auto& [name, values] : read_tensors(one.path("step-6/optimizer.safetensors"))) {
        if (name.ends_with(ending)) all.insert(all.end(), values.begin(), values.end());
      }
      return all;
    };
    const double error = relative_error(values_in(run), values_in(unbroken));
    std::printf("%s: error %.3f\n", moment, error);
    EXPECT_LE(error, step / 2) << moment;
  }
}

TEST(Resume, SurvivesThirtyKills) {
  const Words settings = kEndless + Words{"output.save_every=2", "data.val_fraction=0.02", "train.eval_every=7"};
  const Resumable unbroken(settings), run(settings);
  Dice dice(1);
  size_t furthest = 0;
  int during_saves = 0;
  for (int kills = 0; kills < 30; ++kills) {
    Process process(Words{built("snug")} + run.command());
    // Most fall among the steps and saves, and the rest while the run starts.
    const bool steps_first = kills % 5 != 0;
    ASSERT_TRUE(comes_true([&] { return !steps_first || run.steps() > furthest || process.has_ended(); }, 60s));
    // Where steps are slow, chance alone might never hit a save.
    if (kills % 5 == 1) {
      ASSERT_TRUE(comes_true([&] { return run.has_draft() || process.has_ended(); }, 60s));
    } else {
      std::this_thread::sleep_for(dice.between(0, steps_first ? 8000 : 40000) * 1us);
    }
    process.signal(SIGKILL);
    ASSERT_TRUE(ended(process.wait(), 128 + SIGKILL));
    furthest = std::max(furthest, run.steps());
    during_saves += steps_first && run.has_draft() ? 1 : 0;
  }
  std::printf("%d kills fell in a save, over %zu steps\n", during_saves, furthest);
  EXPECT_GT(during_saves, 0);
  const Words to_the_end = length_of(furthest + 3) + Words{"output.save_every=1h"};
  ASSERT_TRUE(ended(run.run(to_the_end), 0, {"resuming from"}));
  ASSERT_TRUE(ended(unbroken.run(to_the_end), 0));
  expect_same_bits(run, unbroken);
  EXPECT_TRUE(run.model("best") == unbroken.model("best"));
  EXPECT_FALSE(run.has_draft());
}

TEST(Resume, FromACheckpointThatWasCopiedAlone) {
  const Resumable unbroken(kSixSteps), run(kSixSteps);
  ASSERT_TRUE(ended(unbroken.run(), 0));
  fs::create_directories(run.path("step-2"));
  EXPECT_TRUE(ended(run.run(), 2, {"step-2", "no run of snug"}));
  fs::copy(unbroken.path("step-2"), run.path("step-2"), fs::copy_options::recursive);
  ASSERT_TRUE(ended(run.run(), 0, {"resuming from"}));
  EXPECT_TRUE(run.model() == unbroken.model());
}

TEST(Resume, ClearsAwayWhatAKillLeftOfASave) {
  const Resumable run(kSixSteps);
  ASSERT_TRUE(ended(run.run(), 0));
  run.go_back_to(4, 6);
  for (const char* name : {".step-5.draft", ".best.draft"}) fs::create_directory(run.path(name));
  ASSERT_TRUE(ended(run.run(), 0));
  EXPECT_FALSE(run.has_draft());
}

TEST(Resume, NeedsNoSecondCopyOfTheModel) {
  if (kSanitized) GTEST_SKIP() << "ASan keeps freed memory resident.";
  constexpr int64_t kLargestTensorBytes = int64_t{200'000} * 64 * 4;
  const Words sizes = {"model.vocab=200000", "model.width=64", "train.batch_size=1", "optimizer.schedule=constant"};
  const fs::path config = "tests/fixtures/checkpoint-1/run.toml";
  const Outcome never_saves = run_snug(Words{"bench", config, "--steps", "1"} + set(sizes + Words{"train.device=cpu"}));
  ASSERT_TRUE(ended(never_saves, 0));
  EXPECT_GT(never_saves.peak_bytes, 4 * kLargestTensorBytes);
  const Resumable run(sizes, config);
  ASSERT_TRUE(ended(run.run(length_of(1)), 0));
  const Outcome resumed = run.run(length_of(2));
  ASSERT_TRUE(ended(resumed, 0, {"resuming from"}));
  std::printf("peak bytes: %ld with a resume and a save, %ld without\n", resumed.peak_bytes, never_saves.peak_bytes);
  EXPECT_LT(resumed.peak_bytes - never_saves.peak_bytes, kLargestTensorBytes / 3);
}

TEST(Resume, PassesOverADamagedCheckpoint) {
  const Resumable unbroken(kSixSteps), run(kSixSteps);
  ASSERT_TRUE(ended(unbroken.run(), 0));
  ASSERT_TRUE(ended(run.run(), 0));
  run.go_back_to(6, 6);
  fs::resize_file(run.path("step-6/optimizer.safetensors"), 1000);
  std::fstream(run.path("step-4/model.safetensors"), std::ios::in | std::ios::out).seekp(-9, std::ios::end) << "!?";
  EXPECT_TRUE(
      ended(run.run(), 0, {"step-6 is damaged", "1000 bytes", "step-4 is damaged", "checksum", "resuming from"}));
  expect_same_bits(run, unbroken);
  EXPECT_TRUE(fs::exists(run.path("step-6.damaged")));
  EXPECT_TRUE(ended(Resumable({"model.from=" + run.path("step-4.damaged").string()}).run(), 2, {"damaged"}));
  EXPECT_TRUE(ended(Resumable({"model.from=" + run.path("step-4").string()}).run(), 0));

  run.go_back_to(2, 6);
  Json manifest = Json::parse(content_of(run.path("step-2/checkpoint.json")));
  manifest["state"]["sequences"] = 1;
  std::ofstream(run.path("step-2/checkpoint.json")) << manifest;
  EXPECT_TRUE(ended(run.run(), 2, {"no whole checkpoint"}));
  manifest["format"] = 99;
  std::ofstream(run.path("step-2/checkpoint.json")) << manifest;
  EXPECT_TRUE(ended(run.run(), 2, {"format 99", "newer"}));
}

TEST(Resume, ASaveThatCannotBeWrittenLosesNoEarlierOne) {
  const Resumable unbroken(kSixSteps), run(kSixSteps + Words{"output.keep=2"});
  ASSERT_TRUE(ended(unbroken.run(), 0));
  ASSERT_TRUE(ended(run.run(), 0));
  run.go_back_to(4, 6);
  // Room for the weights, but not for the optimizer's state.
  EXPECT_TRUE(ended(run.run({"output.keep=1"}, {"prlimit", "--fsize=400000"}), 4, {"optimizer.safetensors"}));
  EXPECT_FALSE(fs::exists(run.path("step-6")));
  EXPECT_TRUE(ended(run.run({"output.keep=1"}), 0, {"step-4"}));
  expect_same_bits(run, unbroken);
  EXPECT_FALSE(fs::exists(run.path("step-4")));
}

TEST(Resume, AFullDiskLosesNoCheckpoint) {
  const Words settings = kEndless + Words{"output.save_every=2", "output.keep=1", "parallel.shard=optimizer"};
  const Resumable unbroken(settings), run(settings);
  const auto on_a_disk_of = [&](const char* size) { return Words{"tests/ranks/small_disk.sh", size, run.path()}; };
  if (Process(on_a_disk_of("1m") + Words{"true"}).wait().status != 0) GTEST_SKIP() << "no disk can be mounted here";
  EXPECT_TRUE(ended(run.run({}, on_a_disk_of("1m")), 3, {"that disk has 1.00 MiB free"}));
  ASSERT_TRUE(ended(run.run({}, on_a_disk_of("4m") + mpirun(2)), 4, {"No space left"}));
  const Words to_the_end = length_of(run.steps() + 2) + Words{"output.save_every=1h"};
  ASSERT_TRUE(ended(run.run(to_the_end, mpirun(2)), 0, {"resuming from"}));
  ASSERT_TRUE(ended(unbroken.run(to_the_end, mpirun(2)), 0));
  expect_same_bits(run, unbroken);
}

TEST(Resume, AFinishedRunIsLeftAloneAndAChangeIsNamed) {
  const Resumable run(kSixSteps);
  ASSERT_TRUE(ended(run.run(), 0));
  const auto files = run.files();
  EXPECT_TRUE(ended(run.run({"memory.offload=all"}), 0, {"already finished"}));
  EXPECT_TRUE(ended(run.run({"train.steps=8", "optimizer.clip=2"}), 2,
                    {"train.steps: 6, and now 8", "optimizer.clip", "--allow-changes"}));
  EXPECT_TRUE(ended(run.run({"train.steps=4"}, {}, {"--allow-changes"}), 2, {"already past"}));
  EXPECT_EQ(run.files(), files);

  const std::string before = run.model();
  EXPECT_TRUE(
      ended(run.run({"train.steps=8", "optimizer.name=adafactor"}, {}, {"--allow-changes"}), 0, {"empty state"}));
  EXPECT_EQ(run.metrics().size(), 8);
  EXPECT_FALSE(run.model() == before);
}

TEST(Resume, KeepsThePlacementThatAutoChose) {
  const Words settings = kSixSteps + Words{"memory.budget=1400KiB"};
  const Resumable run(settings);
  ASSERT_TRUE(ended(run.run(), 0));
  run.go_back_to(2, 6);
  EXPECT_TRUE(ended(run.run(), 0, {"the checkpoint ran so"}));
}

TEST(Resume, KeepsTilesAndActivationsOnDisk) {
  const Words model = {"model.layers=4", "model.width=32", "data.seq_len=270", "train.batch_size=1",
                       "memory.mlp_tiles=3"};
  const Words tight = {"memory.recompute=none", "memory.budget=2200KiB", "memory.host_budget=200KiB", disk_setting()};
  const fs::path config = "tests/fixtures/checkpoint-1/run.toml";
  const Resumable roomy(model, config), run(model + tight, config);
  ASSERT_TRUE(ended(roomy.run(), 0));
  ASSERT_TRUE(ended(run.run(), 0));
  run.go_back_to(2, 6);
  EXPECT_TRUE(ended(run.run(), 0, {"the checkpoint ran so", "3 tiles", "of them, on disk"}));
  expect_same_bits(run, roomy);
}

TEST(Resume, KeepsTheThreadsThatAutoChose) {
  const Words on_one_core = {"taskset", "-c", std::to_string(sched_getcpu())};
  const Resumable run({"train.threads=auto", "output.save_every=2"}, kFixture / "run.toml");
  ASSERT_TRUE(ended(run.run({}, on_one_core), 0));
  const std::string unbroken = run.model();
  run.go_back_to(4, 5);
  EXPECT_TRUE(ended(run.run(), 0, {"resuming from", "(1 thread"}));
  EXPECT_TRUE(run.model() == unbroken);
}

TEST(Validation, ChangesNoBitAndKeepsTheBestWeights) {
  const Words held_out = {"data.val=" + (kFixture / "tokens.bin").string(), "train.eval_every=2",
                          "train.eval_tokens=90"};
  const Resumable plain(kSixSteps), run(kSixSteps + held_out + Words{"output.dtype=fp32"});
  ASSERT_TRUE(ended(plain.run(), 0));
  ASSERT_TRUE(ended(run.run(), 0));
  EXPECT_TRUE(run.model() == plain.model());
  std::map<double, int> steps_by_loss;
  for (const Json& line : run.metrics()) {
    const int step = line.at("step");
    EXPECT_EQ(line.contains("initial_val_loss"), step == 1);
    ASSERT_EQ(line.contains("val_loss"), step % 2 == 0);
    if (step % 2 == 0) steps_by_loss[line.at("val_loss")] = step;
  }
  EXPECT_TRUE(run.model("best") == run.model("step-" + std::to_string(steps_by_loss.begin()->second)));
}

// In bf16 the merged model is rounded, and so is measured again from its own file. The second start has other
// validation data, and measures the best/ that it finds.
TEST(Validation, IsTheSameWhereverTheFrozenWeightsLie) {
  const Words measured = kSixSteps + Words{"data.val_fraction=0.1", "train.eval_every=2", "output.dtype=bf16"};
  const std::tuple<Words, Words, const char*> rows[] = {
      {kExactLora, {"memory.offload=disk"}, "the model's own files"},
      {kLoraOnNf4, {"memory.offload=disk", disk_setting()}, "disk: "}};
  for (const auto& [method, placement, said] : rows) {
    SCOPED_TRACE(said);
    const Resumable resident(measured + method), run(measured + method + placement);
    for (const Words& more : {Words{}, Words{"train.eval_tokens=90"}}) {
      for (const Resumable* one : {&resident, &run}) one->go_back_to(2, 6);
      ASSERT_TRUE(ended(resident.run(more), 0));
      ASSERT_TRUE(ended(run.run(more), 0, {said}));
      expect_same_bits(run, resident);
      EXPECT_TRUE(run.model("best") == resident.model("best"));
      for (const char* file : {"best/validation.json", "final/validation.json"})
        EXPECT_EQ(Json::parse(content_of(run.path(file))), Json::parse(content_of(resident.path(file))));
    }
  }
}

TEST(Validation, ARunFromItsStartHasItsOwnBest) {
  const Resumable run(kSixSteps + Words{"data.val_fraction=0.1"});
  ASSERT_TRUE(ended(run.run(), 0));
  const double first_loss = run.metrics().back().at("val_loss");
  run.go_back_to(0, 6);
  ASSERT_TRUE(ended(run.run({"optimizer.lr=1"}), 0));
  ASSERT_GT(run.metrics().back().at("val_loss").get<double>(), first_loss);
  const Json best = Json::parse(content_of(run.path("best/validation.json")));
  EXPECT_EQ(best.at("step"), 0);
  EXPECT_EQ(best.at("val_loss"), run.metrics().front().at("initial_val_loss"));
}

// With a rate of 0 the weights stand still, so a step's loss is that of its sequences.
TEST(Epochs, UseEachSequenceOnceAcrossRanksAndResumes) {
  const Words settings = {"optimizer.lr=0", "output.save_every=1", "output.keep=9", "train.batch_size=50"};
  const TempFolder folder;
  const fs::path config = folder.write("epochs.toml", "[data]\nseq_len = 9\n[train]\nepochs = 1\ndevice = 'cpu'\n");
  const Words paths = {"model.from=" + (kFixture / "model").string(),
                       "data.train=" + (kFixture / "tokens.bin").string()};
  const Resumable whole(paths + settings, config), parts(paths + settings, config);
  constexpr int kSequences = 211;
  ASSERT_TRUE(ended(whole.run({"train.batch_size=211", "data.shuffle=false"}), 0, {"; 1 epoch by step 1\n"}));

  ASSERT_TRUE(ended(parts.run({}, mpirun(2)), 0));
  parts.go_back_to(2, 5);
  ASSERT_TRUE(ended(parts.run({}, mpirun(3)), 0, {"resuming from", "step-2"}));
  ASSERT_EQ(parts.steps(), 5);
  double sum = 0;
  for (const Json& line : parts.metrics()) sum += (line.at("step") < 5 ? 50 : 11) * line.at("loss").get<double>();
  EXPECT_NEAR(sum / kSequences, whole.metrics().at(0).at("loss").get<double>(), 1e-6);

  EXPECT_TRUE(ended(parts.run({"train.epochs=0.5"}, {}, {"--allow-changes"}), 2, {"train.epochs", "already past"}));
}

struct Move {
  Words settings, from, saved_with, to, resumed_with;
  double rounding = 1e-5, of_update = kFp32Rounding.update;
};

void expect_moves(const Move& move) {
  const Resumable unbroken(kSixSteps + move.settings), run(kSixSteps + move.settings);
  ASSERT_TRUE(ended(unbroken.run(), 0));
  ASSERT_TRUE(ended(run.run(move.saved_with, move.from), 0));
  run.go_back_to(2, 6);
  ASSERT_TRUE(ended(run.run(move.resumed_with, move.to), 0, {"resuming from"}));
  ASSERT_EQ(run.metrics().size(), 6);
  // The last loss has felt three updates that were made from the restored state.
  EXPECT_NEAR(run.metrics().back().at("loss").get<double>() / unbroken.metrics().back().at("loss").get<double>(), 1,
              move.rounding);
  const auto since_the_resume = [](const Resumable& one) { return update_of(one.path("final"), one.path("step-2")); };
  EXPECT_LE(relative_error(since_the_resume(run), since_the_resume(unbroken)), move.of_update);
}

TEST(Resume, OnOtherRanks) {
  const Words split = {"parallel.shard=all", "parallel.vocab=true"};
  for (const char* optimizer : {"optimizer.name=adamw", "optimizer.name=adafactor"}) {
    expect_moves({{optimizer}, mpirun(2), split, mpirun(3), {"parallel.shard=optimizer", "memory.offload=all"}});
    expect_moves({{optimizer}, mpirun(2), {"parallel.shard=optimizer"}, {}, {}});
    if (runs_in_full()) expect_moves({{optimizer}, {}, {}, mpirun(3), split});
  }
}

TEST(Resume, OnAnotherDevice) {
  SNUG_NEEDS_SIMULATOR();
  expect_moves({{"optimizer.lr=1e-3"}, simulator(), {"train.device=cuda"}, {}, {}, 0x1p-8, kBf16Rounding.update});

  const Words on_card = kSixSteps + Words{"train.device=cuda"};
  const Resumable run(on_card);
  ASSERT_TRUE(ended(run.run({}, simulator()), 0));
  const std::string unbroken = run.model();
  run.go_back_to(4, 6);
  ASSERT_TRUE(ended(run.run({}, simulator({"--seed", "2"})), 0));
  EXPECT_TRUE(run.model() == unbroken);
}

void expect_a_stop(int signal, const Words& launcher) {
  const Resumable run(kEndless);
  Process process(launcher + Words{built("snug")} + run.command());
  ASSERT_TRUE(comes_true([&] { return run.steps() > 2; }, 60s));
  if (launcher.empty()) {
    EXPECT_TRUE(ended(run.run(), 2, {"another run"}));
  }
  process.signal(signal);
  EXPECT_TRUE(ended(process.wait(60s), 75, {"saved", "the same command"}));
  const std::string steps = std::to_string(run.metrics().size());
  EXPECT_FALSE(fs::exists(run.path("final")));

  const Words length = length_of(run.steps() + 2);
  EXPECT_TRUE(ended(run.run(length, launcher), 0, {"step-" + steps}));
  const Resumable unbroken(kEndless);
  ASSERT_TRUE(ended(unbroken.run(length, launcher), 0));
  expect_same_bits(run, unbroken);
}

TEST(Stop, ASignalSavesAndExits75) {
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGHUP, SIGUSR2, SIGALRM, SIGXCPU}) expect_a_stop(signal, {});
}

// A handler that interrupts oneDNN corrupts the heap, but too seldom for a test to wait for it.
TEST(Stop, ItsSignalsReachNoThreadThatComputes) {
  const Resumable run(kEndless + Words{"train.threads=2"});
  Process process(Words{built("snug")} + run.command());
  ASSERT_TRUE(comes_true([&] { return run.steps() > 2; }, 60s));
  const std::string main_thread = std::to_string(process.id());
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGHUP, SIGUSR2, SIGALRM, SIGXCPU}) {
    Words takers;
    for (const auto& thread : fs::directory_iterator(fs::path("/proc") / main_thread / "task")) {
      std::ifstream status(thread.path() / "status");
      for (std::string word; status >> word && word != "SigBlk:";) {
      }
      uint64_t blocked = 0;
      if (status >> std::hex >> blocked && (blocked >> (signal - 1) & 1) == 0)
        takers.push_back(thread.path().filename());
    }
    ASSERT_EQ(takers.size(), 1) << strsignal(signal);
    EXPECT_NE(takers[0], main_thread);
  }
  process.signal(SIGTERM);
  EXPECT_TRUE(ended(process.wait(60s), 75));
}

TEST(Stop, MpirunPassesTheUsersSignalsOn) {
  Words launcher = mpirun(2);
  // `timeout` would take the signal itself.
  launcher.erase(launcher.begin(), std::find(launcher.begin(), launcher.end(), "mpirun"));
  for (const int signal : {SIGUSR1, SIGUSR2}) expect_a_stop(signal, launcher);
}

TEST(Stop, ALogThatLosesItsReaderSavesAndExits75) {
  const Resumable run({"train.steps=5000", "output.save_every=2"});
  const Words into_a_pipe = {"bash", "-o", "pipefail", "-c", R"("$@" 2>&1 | grep -q 'step 1/')", "bash"};
  EXPECT_TRUE(ended(run.run({}, into_a_pipe), 75));
  EXPECT_TRUE(fs::exists(run.path("step-" + std::to_string(run.steps()))));
}

TEST(Stop, TheTimeLimitSavesAndExits75) {
  const Resumable run(kEndless + Words{"train.time_limit=1s"});
  EXPECT_TRUE(ended(run.run({}, mpirun(2)), 75));
  EXPECT_TRUE(fs::exists(run.path("step-" + std::to_string(run.metrics().size()))));
}

}  // namespace
}  // namespace snug::test
