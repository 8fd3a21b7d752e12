// `snug plan`, and what it promises about the runs that follow.
#include <regex>

#include "base/files.hpp"
#include "base/json.hpp"
#include "base/units.hpp"
#include "tests/support/training.hpp"

namespace snug::test {
namespace {

using Settings = Words;

// A model small enough to run, and deep enough that a budget leaves a choice.
const Settings kSmall = {"model.layers=4",  "model.width=128",    "model.heads=2",
                         "data.seq_len=64", "train.batch_size=6", "train.device=cpu"};
// 3.2 trillion parameters, in few layers so that planning is quick.
const Settings kHuge = kSmall + Settings{"model.width=262144", "model.heads=2048", "train.batch_size=1"};
const Settings kEveryPlacement[] = {{},
                                    {"memory.recompute=all", "train.micro_batch=4"},
                                    {"memory.offload=optimizer", "optimizer.name=adafactor", "optimizer.lr=0.01"},
                                    {"memory.offload=all", "memory.prefetch=0", "train.micro_batch=2"},
                                    {"memory.budget=12MiB"}};

Words command(const char* name, const Settings& settings, const char* config = "tests/cli/small_gpt2.toml") {
  return Words{name, config} + set(settings);
}

Json json_of(const Words& words, const Words& launcher = {}) {
  const Outcome outcome = run_snug(words + Words{"--json"}, launcher);
  EXPECT_TRUE(ended(outcome, 0));
  return Json::parse(outcome.out);
}

int64_t bytes_at(const Json& json, const std::string& path) { return json.at(Json::json_pointer(path)); }

std::string first_match(const std::string& text, const char* pattern) {
  std::smatch match;
  EXPECT_TRUE(std::regex_search(text, match, std::regex(pattern))) << pattern << " is not in:\n" << text;
  return match[1];
}

TEST(Plan, StatesTheBytesThatBenchReports) {
  for (const Settings& placement : kEveryPlacement) {
    const Json plan = json_of(command("plan", kSmall + placement));
    const Json bench = json_of(command("bench", kSmall + placement) + Words{"--steps", "1"});
    for (const char* key : {"parameters", "device_bytes", "host_bytes"}) EXPECT_EQ(plan.at(key), bench.at(key)) << key;
    for (const char* key : {"micro_batch", "recompute", "offload", "wave"}) {
      EXPECT_EQ(plan.at(key), bench.at("settings").at(key)) << key;
    }
  }
}

TEST(Plan, KindsAddUpToTheTotals) {
  const Words words = command("plan", kSmall + Settings{"memory.budget=8MiB"});
  const Json plan = json_of(words);
  ASSERT_EQ(plan.at("by_kind").size(), 8);
  for (const auto& [column, kinds] : plan.at("by_kind").items()) {
    int64_t sum = 0;
    for (const int64_t bytes : kinds) {
      EXPECT_GE(bytes, 0) << column;
      sum += bytes;
    }
    EXPECT_EQ(sum, plan.at(column + "_bytes")) << column;
  }

  const std::string text = run_snug(words).out;
  EXPECT_EQ(first_match(text, R"(\ntotal +(\S+ \S+))"), format_bytes(plan.at("device_bytes")));
  EXPECT_EQ(first_match(text, R"(peak is at (\w+))"), plan.at("peak").at("device").at("op").get<std::string>());
}

TEST(Plan, NeedsOnlyConfigJsonAndWritesNothing) {
  const TempFolder folder;
  Json config = Json::parse(content_of(kFixture / "model/config.json"));
  config.erase("dtype");
  config.erase("torch_dtype");
  int64_t parameters = 0;
  for (const auto& [name, values] : read_tensors(kFixture / "final.safetensors")) parameters += std::ssize(values);
  const auto disk_bytes = [&](const Json& fields, const Settings& more) {
    Json changed = config;
    changed.update(fields);
    folder.write("model/config.json", changed.dump());
    const Settings settings = {"model.from=" + (folder / "model").string(), "output.dir=" + (folder / "run").string(),
                               "data.train=nowhere", "train.device=cpu"};
    const Json plan = json_of(Words{"plan", kFixture / "run.toml"} + set(settings + more));
    // Two checkpoints are kept while a third is written, each with the weights and both moments in fp32.
    EXPECT_EQ(bytes_at(plan, "/by_kind/disk/optimizer"), 3 * 8 * parameters);
    return bytes_at(plan, "/by_kind/disk/weights") - 3 * 4 * parameters;
  };
  EXPECT_EQ(disk_bytes(Json::object(), {}), 4 * parameters);
  EXPECT_EQ(disk_bytes({{"dtype", "bfloat16"}}, {}), 2 * parameters);
  EXPECT_EQ(disk_bytes({{"torch_dtype", "bfloat16"}}, {}), 2 * parameters);
  EXPECT_EQ(disk_bytes({{"dtype", "bfloat16"}}, {"output.dtype=fp32"}), 4 * parameters);
  EXPECT_EQ(disk_bytes({{"dtype", "bfloat16"}}, {"model.init=random"}), 4 * parameters);
  EXPECT_FALSE(fs::exists(folder / "run"));
}

TEST(Plan, TheConfigsHaveThePublishedSizes) {
  for (const auto& [config, parameters] : {std::pair{"configs/gpt2-124m.toml", 124'439'808},
                                           {"configs/gpt2-medium.toml", 354'823'168},
                                           {"configs/gpt2-large.toml", 774'030'080},
                                           {"configs/gpt2-xl.toml", 1'557'611'200}}) {
    const Settings roomy = {"train.device=cpu", "memory.budget=1TiB", "memory.host_budget=1TiB"};
    EXPECT_EQ(json_of(command("plan", roomy, config)).at("parameters"), parameters);
  }
}

void expect_least_is_named(const std::string& key, const Settings& others) {
  const auto run = [&](const char* name, const std::string& value) {
    return run_snug(command(name, kSmall + others + Settings{key + "=" + value}));
  };
  const Outcome refused = run("plan", "64KiB");
  ASSERT_TRUE(ended(refused, 3, {key + "=64KiB", "At its peak", "The largest buffers", "fp32 ["}));
  EXPECT_EQ(refused.out, "");
  EXPECT_TRUE(ended(run("bench", "64KiB"), 3, {refused.err}));

  const std::string least = first_match(refused.err, R"(that would do is ([\d.]+\wiB))");
  EXPECT_TRUE(ended(run("plan", least), 0));
  EXPECT_TRUE(ended(run("bench", least), 0));
  EXPECT_TRUE(ended(run("plan", std::to_string(parse_bytes(least).value_or(0) * 95 / 100) + "B"), 3, {least}));
}

TEST(Plan, NamesTheLeastBudget) {
  expect_least_is_named("memory.budget", {});
  expect_least_is_named("memory.budget", {"memory.host_budget=8MiB"});
}

TEST(Plan, NamesTheLeastHostBudget) { expect_least_is_named("memory.host_budget", {"memory.budget=8MiB"}); }

TEST(Plan, NamesTheSettingThatStandsInTheWay) {
  const Outcome outcome = run_snug(command("plan", kSmall + Settings{"memory.budget=8MiB", "memory.offload=none"}));
  EXPECT_TRUE(ended(outcome, 3, {"With memory.offload set to \"auto\", what you have would do."}));
}

TEST(Plan, SaysWhenBothBudgetsAreTooSmall) {
  const Outcome outcome = run_snug(command("plan", kSmall + Settings{"memory.budget=1KiB", "memory.host_budget=1KiB"}));
  EXPECT_TRUE(ended(outcome, 3, {"memory.budget=1KiB", "memory.host_budget is too small as well"}));
}

TEST(Plan, OnlyWarnsOfWhatThisMachineLacks) {
  for (const Settings& budgets : {Settings{}, {"memory.budget=500TiB", "memory.host_budget=500TiB"}}) {
    const Outcome plan = run_snug(command("plan", kHuge + budgets) + Words{"--json"});
    ASSERT_TRUE(ended(plan, 0, {"warning", "this machine", "that disk has"}));
    EXPECT_EQ(Json::parse(plan.out).at("warnings").size(), 2);

    // An allocation that failed would not say "this machine".
    EXPECT_TRUE(ended(run_snug(command("bench", kHuge + budgets)), 3, {"this machine"}));
    const Training run(kHuge + budgets + Settings{"data.train=docs/memory.md"}, {}, "tests/cli/small_gpt2.toml");
    EXPECT_TRUE(ended(run.outcome, 3, {"this machine"}));
    EXPECT_FALSE(fs::exists(run.path("")));
  }
}

TEST(Plan, ChecksAdafactorsSettings) {
  const auto run = [](const Settings& more) {
    return run_snug(command("plan", kSmall + Settings{"optimizer.name=adafactor"} + more));
  };
  EXPECT_TRUE(ended(run({"optimizer.lr=3e-4"}), 0, {"warning", "optimizer.lr=3e-4", "AdamW"}));
  EXPECT_EQ(run({"optimizer.lr=0.01"}).err, "");
  EXPECT_TRUE(ended(run({"optimizer.betas=[0.9, 0.99]"}), 2, {"optimizer.betas", "Adafactor"}));
  EXPECT_TRUE(ended(run({"optimizer.eps=1e-6"}), 2, {"optimizer.eps", "Adafactor"}));
}

TEST(PlanPage, HoldsThePlanAndKeepsNamesAsText) {
  const TempFolder folder;
  const std::string name = "<!--<script>\"'&{{plan}}\u2028\\.toml";
  const std::string hostile = "</script><img src=x onerror=alert(1)>";
  const fs::path config = folder.write(name, content_of("tests/cli/small_gpt2.toml"));
  // The disk's warning names the folder.
  const Settings settings = kHuge + Settings{"output.dir=" + (folder / (hostile + "\xff")).string()};
  const Json plan = json_of(command("plan", settings, config.c_str()) + Words{"--html", folder / "plan.html"});

  const std::string page = content_of(folder / "plan.html");
  for (const char* banned : {"<img", "<!--", "innerHTML", "http:", "https:"}) {
    EXPECT_EQ(page.find(banned), std::string::npos) << banned;
  }
  const std::string opening = "type=\"application/json\">";
  const size_t begin = page.find(opening) + opening.size();
  const Json data = Json::parse(page.substr(begin, page.find('<', begin) - begin));
  EXPECT_EQ(page.find("\u2028"), std::string::npos);
  EXPECT_EQ(page.find('\xff'), std::string::npos);
  EXPECT_EQ(data.at("title"), name);
  EXPECT_NE(data.at("summary").at("warnings").back().get<std::string>().find(hostile + "\ufffd"), std::string::npos);
  EXPECT_EQ(data.at("summary").at("by_kind"), plan.at("by_kind"));
  const Json& peak = plan.at("peak").at("device");
  EXPECT_EQ(data.at("ops").at(peak.at("index").get<size_t>()).at(0), peak.at("op"));
}

// On the simulator, so that a real card in this machine changes nothing.
struct PlanForCuda : ::testing::Test {
  void SetUp() override {
    if (!has_simulator()) GTEST_SKIP() << "built without CUDA";
  }

  static Json plan(const char* config, const Settings& settings) {
    return json_of(command("plan", Settings{"train.device=cuda"} + settings, config), simulator({"--gpu", "none"}));
  }
};

TEST_F(PlanForCuda, WithoutACardNeedsABudget) {
  const Outcome outcome = run_snug(command("plan", {"train.device=cuda"}), simulator({"--gpu", "none"}));
  EXPECT_TRUE(ended(outcome, 2, {"memory.budget=7GiB"}));
}

TEST_F(PlanForCuda, StatesTheBytesThatAreAllocated) {
  const TempFolder folder;
  for (const Settings& placement : kEveryPlacement) {
    const Settings settings = kSmall + Settings{"train.device=cuda", "memory.budget=1GiB"} + placement;
    const Json planned = plan("tests/cli/small_gpt2.toml", settings);
    const Words dry = simulator({"--dry", "--counts", folder / "counts.json"});
    ASSERT_TRUE(ended(run_snug(command("bench", settings) + Words{"--steps", "1"}, dry), 0));
    const Json counts = Json::parse(content_of(folder / "counts.json"));
    EXPECT_EQ(counts.at("peak_device_bytes"), planned.at("device_bytes"));
    EXPECT_EQ(counts.at("peak_pinned_bytes"), planned.at("pinned_bytes"));
  }
}

TEST_F(PlanForCuda, FitsGpt2Xl) {
  const auto expect_fit = [](const Settings& settings, int64_t device, int64_t host) {
    const Json xl = plan("configs/gpt2-xl-8gb.toml", settings);
    EXPECT_EQ(xl.at("parameters"), 1'557'611'200);
    EXPECT_LE(xl.at("device_bytes"), device);
    EXPECT_LE(xl.at("host_bytes"), host);
    EXPECT_LE(bytes_at(xl, "/device_bytes") * 100, bytes_at(xl, "/peak/device/live_bytes") * 103);
  };
  expect_fit({"memory.host_budget=26GiB"}, 7 * kGiB, 26 * kGiB);
  expect_fit({"memory.host_budget=26GiB", "memory.budget=2GiB"}, 2 * kGiB, 26 * kGiB);
  expect_fit({"memory.host_budget=14GiB", "optimizer.name=adafactor"}, 7 * kGiB, 14 * kGiB);
}

TEST_F(PlanForCuda, TheLossHeadNeedsAThirtySecondOfTheLogits) {
  for (const char* kernel : {"kernels.vocab=fused", "kernels.vocab=library"}) {
    // With every activation alive, the peak is in the head.
    const Json head =
        plan("configs/gpt2-124m.toml",
             {"model.layers=1", "model.width=64", "model.heads=1", "model.vocab=50432", "model.context=2048",
              "data.seq_len=2048", "train.micro_batch=32", "memory.budget=80GiB", "kernels.vocab_rows=2048", kernel});
    EXPECT_EQ(head.at("peak").at("device").at("part"), "head");
    const int64_t scratch = bytes_at(head, "/by_kind/device/scratch");
    EXPECT_GE(scratch, 2048 * 50432 * 2);  // one chunk in bf16
    EXPECT_LE(scratch, int64_t{32} * 2048 * 50432 * 4 / 32);
  }
}

TEST_F(PlanForCuda, WeightTrafficDoesNotGrowWithTheMicroBatches) {
  const auto traffic = [](const char* batch_size) {
    const Json streamed = plan("configs/gpt2-124m.toml", {"memory.budget=1GiB", "memory.host_budget=64GiB",
                                                          "memory.offload=all", "train.micro_batch=1", batch_size});
    return std::pair(bytes_at(streamed, "/by_kind/host_to_device/weights"),
                     bytes_at(streamed, "/by_kind/device_to_host/gradients"));
  };
  const auto of_four = traffic("train.batch_size=4");
  EXPECT_GE(of_four.first, 2 * 124'439'808);
  EXPECT_EQ(traffic("train.batch_size=64"), of_four);
}

}  // namespace
}  // namespace snug::test
