// How a job of several ranks starts, what it says, and how it ends when something goes wrong.
#include <csignal>

#include "base/json.hpp"
#include "tests/support/dice.hpp"
#include "tests/support/launchers.hpp"

namespace snug::test {
namespace {

using namespace std::chrono_literals;

const Words kOnCpu = {"train.device=cpu"};

int count_of(const std::string& part, const std::string& text) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

void expect_one_error(const Outcome& outcome, int status, const Words& parts) {
  EXPECT_TRUE(ended(outcome, status, parts));
  EXPECT_EQ(count_of("error: ", outcome.err), 1) << outcome.err;
}

// Of three ranks, only the last has this setting.
Outcome train_with_odd_rank(const std::string& setting) {
  const Words odd = after_shell("[ $rank != 2 ] || set -- \"$@\" --set '" + setting + "'");
  return Training(kOnCpu, mpirun(3) + odd, kShortRun).outcome;
}

TEST(Job, SaysEverythingOnce) {
  const Training run(kOnCpu + Words{"optimizer.warmup_steps=9"}, mpirun(3), kShortRun);
  ASSERT_TRUE(ended(run.outcome, 0));
  for (const char* line : {"model: ", "data: ", "warning: ", "done in"}) {
    EXPECT_EQ(count_of(line, run.outcome.err), 1) << line << " in:\n" << run.outcome.err;
  }
  EXPECT_EQ(run.outcome.out, run.path("final").string() + "\n");
  EXPECT_EQ(run.metrics().size(), 3);
}

TEST(Job, ReportsBadInputOnce) {
  const Outcome of_all = Training({"train.stepz=1"}, mpirun(3), kShortRun).outcome;
  expect_one_error(of_all, 2, {"train.stepz"});
  EXPECT_EQ(count_of("(on ", of_all.err), 0);
  expect_one_error(train_with_odd_rank("data.train=nowhere.bin"), 2, {"rank 2 (on", "nowhere.bin"});
}

TEST(Job, RefusesRanksThatDisagree) {
  expect_one_error(train_with_odd_rank("train.seed=5"), 2, {"disagree on train.seed", "5 for rank 2"});

  const TempFolder folder;
  std::string tokens = content_of(kFixture / "tokens.bin");
  tokens[tokens.size() - 4] ^= 1;
  expect_one_error(train_with_odd_rank("data.train=" + folder.write("tokens.bin", tokens).string()), 2,
                   {"the content of data.train", "rank 2"});

  // One bit, in the last row of the token table.
  std::string weights = content_of(kFixture / "model/model.safetensors");
  weights[weights.size() - 4] ^= 1;
  folder.write("model/model.safetensors", weights);
  folder.write("model/config.json", content_of(kFixture / "model/config.json"));
  expect_one_error(train_with_odd_rank("model.from=" + (folder / "model").string()), 2,
                   {"the weights of model.from", "rank 2"});
}

TEST(Job, ReportsAStepThatIsNotFiniteOnce) {
  const Training run(kOnCpu + Words{"optimizer.lr=1e30", "parallel.shard=all"}, mpirun(3), kShortRun);
  expect_one_error(run.outcome, 4, {"is not finite"});
  EXPECT_FALSE(std::filesystem::exists(run.path("final")));
}

TEST(Job, RefusesTwoRanksOnOneCard) {
  SNUG_NEEDS_SIMULATOR();
  const Training run({}, mpirun(3) + simulator({"--cards", "2"}), kShortRun);
  expect_one_error(run.outcome, 2, {"rank 0 (on", "rank 2 (on", "the same GPU"});
}

Outcome bench(const Words& launcher) {
  return run_snug(Words{"bench", kShortRun, "--steps", "2", "--json"} + set(kOnCpu),
                  Words{"env", "-u", "OMP_NUM_THREADS"} + launcher);
}

int threads_of(const Outcome& outcome) { return Json::parse(outcome.out).at("settings").at("threads"); }

TEST(Job, BenchPrintsOneObjectAndSharesTheThreadsOut) {
  const Outcome outcome = bench(mpirun(2));
  ASSERT_TRUE(ended(outcome, 0));
  const Json result = Json::parse(outcome.out);
  const double speed = result.at("tokens_per_s");
  EXPECT_EQ(result.at("ranks"), 2);
  EXPECT_NEAR(speed * result.at("step_ms").get<double>() / 1000, 7 * 9, 1e-6);
  EXPECT_DOUBLE_EQ(result.at("tokens_per_s_per_rank"), speed / 2);
  EXPECT_GT(result.at("collective_wait_ms"), 0);
  EXPECT_EQ(threads_of(outcome), std::max(1, threads_of(bench({})) / 2));
  EXPECT_EQ(count_of("warning", outcome.err), 0) << outcome.err;
}

TEST(Job, WarnsOnceOfRanksBoundToOneCore) {
  if (threads_of(bench({})) < 2) GTEST_SKIP() << "this machine has one core";
  const Words bound = after_shell("[ $rank = 0 ] || set -- taskset -c " + std::to_string(sched_getcpu()) + " \"$@\"");
  const Outcome outcome = bench(mpirun(3) + bound);
  EXPECT_TRUE(ended(outcome, 0, {"one core", "--bind-to none"}));
  EXPECT_EQ(count_of("warning", outcome.err), 1) << outcome.err;
}

Outcome with_slow_rank(const char* where) { return Process(mpirun(2) + Words{built("tests/slow_rank"), where}).wait(); }

TEST(SlowRank, IsNoStallOutsideTheSteps) { EXPECT_TRUE(ended(with_slow_rank("outside"), 0)); }

TEST(SlowRank, IsNamedInsideAStep) {
  expect_one_error(with_slow_rank("inside"), 4, {"stalled for 2 s", "wait for rank 1 (on", "parallel.timeout_s"});
}

enum class Where { cpu, simulator, two_nodes };

struct Mishap {
  Where where;
  int signal, rank;

  std::string name() const {
    return (signal == SIGKILL ? "killed_" : "stopped_") + std::to_string(rank) +
           std::array{"_on_the_cpu", "_on_the_simulator", "_on_two_nodes"}[static_cast<size_t>(where)];
  }
};

void PrintTo(const Mishap& mishap, std::ostream* out) { *out << mishap.name(); }

std::vector<Mishap> mishaps() {
  std::vector<Mishap> all = {{Where::cpu, SIGKILL, 1},       {Where::cpu, SIGSTOP, 0},
                             {Where::simulator, SIGKILL, 0}, {Where::simulator, SIGSTOP, 1},
                             {Where::two_nodes, SIGKILL, 1}, {Where::two_nodes, SIGSTOP, 1}};
  for (size_t row = 0, rows = all.size(); runs_in_full() && row < rows; ++row) {
    all.push_back({all[row].where, all[row].signal, 1 - all[row].rank});
  }
  return all;
}

// An orphan that nobody reaps stays listed, as a zombie.
bool is_running(pid_t id) {
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(id) + "/stat"), status);
  return !status.empty() && status.find(") Z ") == std::string::npos;
}

using LostRank = ::testing::TestWithParam<Mishap>;

TEST_P(LostRank, EndsTheJobAndIsNamed) {
  constexpr auto kTimeout = 3s;
  constexpr auto kTearDown = 5s;
  const Mishap& mishap = GetParam();
  if (mishap.where == Where::simulator) {
    SNUG_NEEDS_SIMULATOR();
  } else if (mishap.where == Where::two_nodes) {
    SNUG_NEEDS_TWO_NODES();
  }
  const TempFolder folder;
  const int ranks = mishap.where == Where::two_nodes ? 2 : 3;
  const Words settings = {"output.dir=" + (folder / "run").string(), "train.steps=1000000",
                          "parallel.timeout_s=" + std::to_string(kTimeout.count())};
  Process job((mishap.where == Where::two_nodes ? on_two_nodes() : mpirun(ranks)) +
              after_shell("echo $$ >'" + folder.path().string() + "'/$rank") +
              (mishap.where == Where::simulator ? simulator() : Words{}) + Words{built("snug"), "train", kShortRun} +
              set(mishap.where == Where::simulator ? settings : settings + kOnCpu));
  const auto has_stepped = [&] { return !content_of(folder / "run/metrics.jsonl").empty(); };
  ASSERT_TRUE(comes_true([&] { return job.has_ended() || has_stepped(); }, 60s));
  ASSERT_FALSE(job.has_ended()) << job.wait().err;

  const auto id_of = [&](int rank) { return std::stoi(content_of(folder / std::to_string(rank))); };
  ASSERT_EQ(kill(id_of(mishap.rank), mishap.signal), 0);
  const Outcome outcome = job.wait(kTimeout + kTearDown);
  const std::string name = "rank " + std::to_string(mishap.rank);
  if (mishap.signal == SIGSTOP) {
    expect_one_error(outcome, 4, {"no answer from " + name + " (on"});
  } else {
    EXPECT_NE(outcome.status, 0);
    EXPECT_GT(count_of(name, outcome.err), 0) << outcome.err;  // mpirun may be the first to notice
  }
  for (int rank = 0; rank < ranks; ++rank) {
    if (comes_true([&] { return !is_running(id_of(rank)); }, kTearDown)) continue;
    ADD_FAILURE() << "rank " << rank << " is left behind";
    kill(id_of(rank), SIGKILL);
  }
}

INSTANTIATE_TEST_SUITE_P(, LostRank, ::testing::ValuesIn(mishaps()), [](const auto& row) { return row.param.name(); });

}  // namespace
}  // namespace snug::test
