// Fails each call that a clean run makes of CUDA, cuBLASLt and NCCL. docs/dev/faults.md says how each failure must end.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "tests/support/dice.hpp"
#include "tests/support/launchers.hpp"

namespace snug::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

const fs::path kTiny = "tests/faults/tiny.toml";
const std::string kPolled = "ncclCommGetAsyncError";  // how often is a matter of time

using Calls = std::map<std::string, int64_t>;

struct Failure {
  std::string call;
  int64_t use = 1;
  std::string how = "error";
  std::optional<int> rank;  // or all
  bool is_last_use = false;
  Words more;  // options of the simulator

  std::string text() const { return fmt::format("{}:{}={}{}", call, use, how, rank ? fmt::format("@{}", *rank) : ""); }
};

struct Scenario {
  Words settings, card;
  int ranks = 1;
  bool tunes = false;
};

// A run with a cache of its own, which lists its calls.
class Trial {
 public:
  explicit Trial(const Scenario& scenario, const Words& options = {}, const Words& settings = {})
      : scenario_(scenario), run(all_settings() + settings, launcher(options), kTiny) {}

  Calls calls(int rank = 0) const {
    Calls counts;
    std::ifstream list(folder_ / (scenario_.ranks > 1 ? fmt::format("calls.{}", rank) : "calls"));
    for (std::string name; list >> name;) list >> counts[name];
    return counts;
  }

  // The same command, on a sound machine.
  void repeat() {
    const Words settings = all_settings() + Words{"output.dir=" + run.path("").string()};
    run.outcome = run_snug(Words{"train", kTiny} + set(settings), launcher({}));
  }

 private:
  Words all_settings() const { return scenario_.settings + Words{fmt::format("kernels.tune={}", scenario_.tunes)}; }

  Words launcher(const Words& options) const {
    return Words{"env", "SNUG_CACHE=" + folder_.path().string()} +
           (scenario_.ranks > 1 ? mpirun(scenario_.ranks) : Words{"timeout", "--signal=KILL", "120"}) +
           simulator(scenario_.card + options + Words{"--calls", folder_ / "calls"});
  }

  const Scenario& scenario_;
  TempFolder folder_;

 public:
  Training run;
};

bool has(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

// What is computed has been read by the time that these fail, or else a later call fails too.
bool may_pass_unnoticed(const Failure& failure) {
  if (failure.call.starts_with("nccl")) return false;
  if (failure.call == "cudaHostRegister") return true;  // smaller pieces pin
  return has(failure.call, "Destroy") || has(failure.call, "Unregister") || has(failure.call, "Free") ||
         (failure.call == "cudaDeviceSynchronize" && failure.is_last_use);
}

int status_after(const Failure& failure) {
  if (failure.call == "cudaGetDeviceCount") return 2;
  return failure.call == "cudaMalloc" && failure.how == "error" ? 3 : 4;
}

const char* words_for(const Failure& failure) {
  if (failure.how == "hang") return "stalled for";
  if (failure.how == "sticky") return "illegal memory access|CUBLAS_STATUS_(EXECUTION_FAILED|NOT_INITIALIZED)";
  if (failure.call.starts_with("nccl")) return "NCCL failed while [a-z ]+: (unhandled system error|remote process)";
  if (failure.call.starts_with("cublasLt")) return "cuBLASLt failed while [a-z ]+: CUBLAS_STATUS_";
  if (failure.call == "cudaMalloc") return "gpusim [a-z0-9]+ refused [0-9]";
  if (!failure.call.starts_with("cuda")) return "The CUDA driver refused";
  // After a crash, any library may be the first to tell.
  return "(CUDA failed while|driver cannot be used).*[(]cudaError|CUBLAS_STATUS_EXECUTION_FAILED|unhandled cuda error";
}

// Returns what it did, for the summary.
std::string expect_to_have_gone_on(const Training& run, const Failure& failure, const Training& clean) {
  const std::string& log = run.outcome.err;
  if (has(log, "is passed over for") || has(log, "not all kernels were checked")) {
    const std::vector<Metrics> steps = run.metrics(), wanted = clean.metrics();
    EXPECT_EQ(steps.size(), wanted.size());
    for (size_t step = 0; step < std::min(steps.size(), wanted.size()); ++step) {
      EXPECT_NEAR(steps[step].loss / wanted[step].loss, 1, kBf16Rounding.loss);
    }
    return "warned, and went on with other or unchecked kernels";
  }
  EXPECT_TRUE(same_bits(run, clean));
  if (!has(log, "warning: ") && may_pass_unnoticed(failure)) return "went on in silence to the clean bits";
  EXPECT_THAT(log, ContainsRegex("warning: (going on without CUDA graphs|could not pin|the plan may be too large|the "
                                 "work is done, but NCCL)"));
  return "warned, and went on to the clean bits";
}

std::string expect_to_have_stopped(Trial& trial, const Failure& failure, const Training& clean, bool has_cache) {
  const Outcome outcome = trial.run.outcome;
  const size_t error = outcome.err.find("snug: error: ");
  EXPECT_TRUE(ended(outcome, status_after(failure), {"snug: error: "}));
  EXPECT_EQ(error, outcome.err.rfind("snug: error: ")) << outcome.err;
  EXPECT_THAT(outcome.err.substr(std::min(error, outcome.err.size())), ContainsRegex(words_for(failure)));
  if (!fs::exists(trial.run.path("")) && !has_cache)
    return fmt::format("exit {}, with nothing written", outcome.status);

  const bool is_finished = fs::exists(trial.run.path("finished.json"));
  const bool has_saved = has(outcome.err, "snug: saved ");
  trial.repeat();
  if (has_saved) {
    EXPECT_THAT(trial.run.outcome.err, HasSubstr(is_finished ? "already finished" : "resuming from"));
  }
  EXPECT_TRUE(same_bits(trial.run, clean));
  return fmt::format("exit {}, then {} to the clean bits", outcome.status, has_saved ? "resumed" : "started again");
}

std::string try_failure(const Scenario& scenario, const Failure& failure, const Training& clean) {
  SCOPED_TRACE("--fail " + failure.text());
  Trial trial(scenario, Words{"--fail", failure.text()} + failure.more,
              failure.how == "hang" ? Words{"parallel.timeout_s=3"} : Words{});
  EXPECT_GE(trial.calls(failure.rank.value_or(0))[failure.call], failure.use) << "it never struck";
  return trial.run.outcome.status == 0 ? expect_to_have_gone_on(trial.run, failure, clean)
                                       : expect_to_have_stopped(trial, failure, clean, scenario.tunes);
}

// All of them with SNUG_FULL_TESTS, and else a spread of about `slice`.
std::vector<Failure> sliced(const std::vector<Failure>& all, size_t slice) {
  const size_t stride = runs_in_full() ? 1 : (all.size() + slice - 1) / slice;
  std::vector<Failure> chosen;
  for (size_t index = stride / 2; index < all.size(); index += stride) chosen.push_back(all[index]);
  return chosen;
}

void try_failures(const Scenario& scenario, const std::vector<Failure>& failures, const Trial& clean) {
  ASSERT_TRUE(ended(clean.run.outcome, 0));
  ASSERT_FALSE(failures.empty());
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  std::map<std::string, int> endings;
  const auto work = [&] {
    for (size_t index = next++; index < failures.size(); index = next++) {
      const std::string ending = try_failure(scenario, failures[index], clean.run);
      const std::lock_guard lock(mutex);
      ++endings[ending];
    }
  };
  // Ranks that have failed mostly sleep.
  std::vector<std::thread> workers(scenario.ranks > 1 ? 4 : 2);
  for (std::thread& worker : workers) worker = std::thread(work);
  for (std::thread& worker : workers) worker.join();
  for (const auto& [ending, count] : endings) fmt::print("{:4} {}\n", count, ending);
}

// Each call at these shares of the way from its first use to its last.
std::vector<Failure> at_shares(const Calls& calls, const std::vector<double>& shares, const Failure& like = {}) {
  std::vector<Failure> failures;
  for (const auto& [call, count] : calls) {
    std::set<int64_t> uses;
    for (const double share : shares) {
      if (share == 0 || call != kPolled) uses.insert(1 + static_cast<int64_t>(share * static_cast<double>(count - 1)));
    }
    for (const int64_t use : uses) failures.push_back({call, use, like.how, like.rank, use == count});
  }
  return failures;
}

std::vector<Failure> operator+(std::vector<Failure> first, const std::vector<Failure>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Late uses fall in the steps after the first checkpoint, the last validation, the last saves and the teardown.
const std::vector<double> kFirstAndLate = {0, 0.6, 0.8, 1};

struct Campaign : ::testing::Test {
  void SetUp() override { SNUG_NEEDS_SIMULATOR(); }
};

TEST_F(Campaign, Resident) {
  const Scenario scenario;
  const Trial clean(scenario);
  const auto failures = at_shares(clean.calls(), kFirstAndLate) + at_shares(clean.calls(), {1}, {.how = "sticky"});
  try_failures(scenario, sliced(failures, 32), clean);
}

TEST_F(Campaign, ALoneCardThatHangsInMidRun) {
  const Scenario scenario;
  const Trial clean(scenario);
  const Calls launches = {{"cudaGraphLaunch", clean.calls()["cudaGraphLaunch"]}};
  try_failures(scenario, at_shares(launches, {0.6}, {.how = "hang"}), clean);
}

TEST_F(Campaign, OffloadedOnAnH100) {
  const Scenario scenario{.settings = {"memory.offload=all"}, .card = {"--gpu", "h100"}};
  const Trial clean(scenario);
  try_failures(scenario, sliced(at_shares(clean.calls(), kFirstAndLate), 12), clean);
}

// The uses that tuning adds are the worker's, and come soon after the few that open the card.
TEST_F(Campaign, Tuning) {
  const Scenario untuned{.card = {"--gpu", "h100"}}, scenario{.card = untuned.card, .tunes = true};
  const Trial clean(scenario);
  Calls without = Trial(untuned).calls();
  std::vector<Failure> failures;
  for (const auto& [call, count] : clean.calls()) {
    // The worker is killed once its work is done, so how far it gets in tearing down differs from run to run.
    if (has(call, "Destroy")) continue;
    const int64_t added = count - without[call];
    if (added > 0) failures.push_back({call, added == without[call] ? count : (added + 1) / 2});
  }
  try_failures(scenario, sliced(failures, 1), clean);
}

const Scenario kSharded{.settings = {"parallel.shard=all"}, .ranks = 2};

TEST_F(Campaign, OneOfTwoRanks) {
  const Trial clean(kSharded);
  const auto failures = at_shares(clean.calls(0), {0}, {.rank = 0}) + at_shares(clean.calls(1), {0.7, 1}, {.rank = 1});
  try_failures(kSharded, sliced(failures, 4), clean);
}

// The last copy is one for final/.
TEST_F(Campaign, ACardThatHangsInASave) {
  for (const Scenario& scenario : {Scenario(), kSharded}) {
    const Trial clean(scenario);
    const int rank = scenario.ranks - 1;
    const Calls copies = {{"cudaMemcpyAsync", clean.calls(rank)["cudaMemcpyAsync"]}};
    try_failures(scenario, at_shares(copies, {1}, {.how = "hang", .rank = rank}), clean);
  }
}

TEST_F(Campaign, Network) {
  const Trial clean(kSharded);
  Calls network = clean.calls(1);
  std::erase_if(network, [](const auto& call) { return !call.first.starts_with("nccl") || call.first == kPolled; });
  Calls collectives = network;
  std::erase_if(collectives, [](const auto& call) { return call.first.starts_with("ncclComm"); });
  const auto failures = at_shares(network, {0, 1}) + at_shares(network, {0, 1}, {.how = "hang", .rank = 1}) +
                        at_shares(collectives, kFirstAndLate, {.how = "async", .rank = 1});
  // The real ncclCommAbort may wait for the other ranks' aborts.
  const Failure before_the_others_know{
      .call = "cudaMalloc", .use = 3, .rank = 1, .more = {"--fail", "ncclCommAbort=hang"}};
  try_failures(kSharded, sliced(failures, 3) + std::vector{before_the_others_know}, clean);
}

}  // namespace
}  // namespace snug::test
