// report.html: what it holds of a run's files, and when a run writes it.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <csignal>

#include "report/run_report.hpp"
#include "tests/ranks/resumable.hpp"

namespace snug::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using namespace std::chrono_literals;

// The columns of a bin.
constexpr int kFirst = 0, kLast = 1, kMean = 2;

Json data_in(const fs::path& path) {
  const std::string page = content_of(path), opening = "type=\"application/json\">";
  const size_t begin = page.find(opening) + opening.size();
  return Json::parse(page.substr(begin, page.find('<', begin) - begin));
}

// Each bin's first step and mean.
Json points_of(const Json& data, const char* name) {
  Json points = Json::array();
  for (const Json& bin : data.at("series").at(name).at("bins")) points.push_back({bin[kFirst], bin[kMean]});
  return points;
}

TEST(ThinnedSeries, KeepsEverySpikeAndGapOfAMillionSteps) {
  const std::map<int64_t, double> odd = {{7, 90}, {333'333, -5}, {600'001, NAN}, {999'999, 40}};
  ThinnedSeries series;
  for (int64_t step = 1; step <= 1'000'000; ++step) series.add(step, odd.contains(step) ? odd.at(step) : 2);

  EXPECT_LE(series.bins().size(), ThinnedSeries::kMostBins);
  EXPECT_GE(series.bins().size(), ThinnedSeries::kMostBins / 2);
  std::map<int64_t, double> spikes;
  int64_t next = 1, dips = 0;
  for (const auto& [key, bin] : series.bins()) {
    EXPECT_EQ(bin.first_step, std::exchange(next, bin.last_step + 1));
    EXPECT_EQ(bin.not_finite, bin.first_step <= 600'001 && 600'001 <= bin.last_step ? 1 : 0);
    EXPECT_NEAR(bin.sum / static_cast<double>(bin.finite), 2, 0.1);
    if (bin.max > 2) spikes[bin.step_of_max] = bin.max;
    dips += bin.min == -5 ? 1 : 0;
  }
  EXPECT_EQ(next, 1'000'001);
  EXPECT_EQ(spikes, (std::map<int64_t, double>{{7, 90}, {999'999, 40}}));
  EXPECT_EQ(dips, 1);
}

TEST(ThinnedSamples, AreEvenlySpacedFromTheFirstToTheLatest) {
  for (const auto& [bytes, stride] : {std::pair<size_t, size_t>{10, 16}, {20'000, 128}}) {
    ThinnedSamples samples;
    for (int64_t step = 0; step <= 10'000; step += 10) {
      for (const char* prompt : {"a", "b"}) samples.add(step, {prompt, std::string(bytes, 'x')});
    }
    ASSERT_EQ(samples.validations().size(), 1000 / stride + 2);
    for (size_t at = 0; const auto& validation : samples.validations()) {
      EXPECT_EQ(validation.step, std::min<size_t>(10 * stride * at++, 10'000));
      EXPECT_EQ(validation.samples.size(), 2);
    }
  }
}

Config writing_to(const fs::path& folder) {
  Config config;
  config.output.dir = folder;
  return config;
}

struct Report : ::testing::Test {
  void append(const char* name, std::string_view text) const { std::ofstream(folder_ / name, std::ios::app) << text; }
  Json written() {
    report_.write();
    return data_in(folder_ / "report.html");
  }

  TempFolder folder_;
  Config config_ = writing_to(folder_.path());
  RunReport report_{config_, 100, {"device: cpu"}};
};

TEST_F(Report, TakesNullsAndPassesOverForeignLines) {
  append("metrics.jsonl", R"({"step": 1, "loss": 3.5, "initial_val_loss": 4, "reward_margin": 0.5, "key": "secret"}
not JSON, but "loss"
[1, 2]
{"step": 2, "lr": 9}
{"step": "2", "loss": 9}
{"step": -2, "loss": 9}
{"step": 18446744073709551615, "loss": 9}
{"step": 2, "loss": null, "lr": "secret", "skipped": true}
{"loss":2.5,"val_loss":3,"val_reward_accuracy":0.75,"aux_loss":1,"step":3}
)");
  append("samples.jsonl", "{\"step\": 0, \"prompt\": 1, \"text\": \"secret\"}\n{\"step\": 0}\n7\n");
  const Json data = written();
  EXPECT_EQ(points_of(data, "loss"), Json::parse("[[1, 3.5], [2, null], [3, 2.5]]"));
  EXPECT_EQ(points_of(data, "val_loss"), Json::parse("[[0, 4], [3, 3]]"));
  EXPECT_EQ(points_of(data, "skipped"), Json::parse("[[2, null]]"));
  EXPECT_EQ(points_of(data, "reward_margin"), Json::parse("[[1, 0.5]]"));
  EXPECT_EQ(points_of(data, "val_reward_accuracy"), Json::parse("[[3, 0.75]]"));
  EXPECT_EQ(points_of(data, "aux_loss"), Json::parse("[[3, 1]]"));
  EXPECT_FALSE(data.at("series").contains("lr"));
  EXPECT_THAT(data.dump(), Not(HasSubstr("secret")));
}

TEST_F(Report, ReadsOnlyNewLinesUnlessTheFileWasCut) {
  const auto line = [](int step, int loss) { return fmt::format("{{\"step\": {}, \"loss\": {}}}\n", step, loss); };
  folder_.write("metrics.jsonl", line(1, 9) + line(2, 8) + line(3, 7).substr(0, 5));
  EXPECT_EQ(points_of(written(), "loss"), Json::parse("[[1, 9], [2, 8]]"));
  folder_.write("metrics.jsonl", line(1, 0) + line(2, 8) + line(3, 7));
  EXPECT_EQ(points_of(written(), "loss"), Json::parse("[[1, 9], [2, 8], [3, 7]]"));
  folder_.write("metrics.jsonl", line(1, 5) + line(2, 4) + line(3, 3) + line(4, 2));
  EXPECT_EQ(points_of(written(), "loss"), Json::parse("[[1, 5], [2, 4], [3, 3], [4, 2]]"));
  folder_.write("metrics.jsonl", line(1, 6));
  EXPECT_EQ(points_of(written(), "loss"), Json::parse("[[1, 6]]"));
}

TEST_F(Report, KeepsUsersTextAsText) {
  const std::string markup = "</script><!--<img src=x onerror=alert(1)>{{data}}\u2028";
  append("samples.jsonl", Json{{"step", 0}, {"prompt", markup}, {"text", markup + "\n"}}.dump() + "\n");
  RunReport(config_, 100, {"disk: " + markup + "\xff"}).write();
  const Json data = data_in(folder_ / "report.html");
  EXPECT_EQ(data.at("samples").at(0).at("samples").at(0), Json::array({markup, markup + "\n"}));
  EXPECT_EQ(data.at("plan").at(0), "disk: " + markup + "\ufffd");
  for (const char* banned : {"<img", "innerHTML", "https:", "\u2028", "\xff"}) {
    EXPECT_EQ(content_of(folder_ / "report.html").find(banned), std::string::npos) << banned;
  }
}

TEST_F(Report, ReplacesOnlyItsOwnPage) {
  const fs::path page = folder_.write("report.html", "<!doctype html>\nmine");
  report_.write();
  EXPECT_EQ(content_of(page), "<!doctype html>\nmine");
  fs::remove(page);
  fs::create_symlink("elsewhere", page);
  report_.write();
  EXPECT_TRUE(fs::is_symlink(page));
  fs::remove(page);
  EXPECT_EQ(written().at("steps"), 100);
}

TEST(ReportOfARun, SpansAResumeAndHoldsNoSecret) {
  const Resumable run({"train.steps=6", "output.save_every=2", "output.keep=3"});
  ASSERT_TRUE(ended(run.run(), 0));
  run.go_back_to(4, 6);
  ASSERT_TRUE(ended(run.run({}, {"env", "HF_TOKEN=hf_secret"}), 0, {"resuming from"}));

  const Json data = data_in(run.path("report.html")), points = points_of(data, "loss");
  ASSERT_EQ(points.size(), 6);
  for (size_t at = 0; const Json& line : run.metrics()) EXPECT_NEAR(points[at++][1], line.at("loss"), 1e-4);
  EXPECT_THAT(data.at("plan").dump(), HasSubstr("recompute: "));
  EXPECT_THAT(data.at("settings").dump(), HasSubstr(R"({"given":true,"key":"train.steps","value":"6"})"));
  EXPECT_THAT(content_of(run.path("report.html")), Not(HasSubstr("hf_secret")));
}

// At a rate of 0 no validation is the best so far, so nothing is saved.
TEST(ReportOfARun, FollowsEachValidation) {
  const Resumable run(kEndless + Words{"data.val_fraction=0.2", "train.eval_every=3", "optimizer.lr=0"});
  Process process(Words{built("snug")} + run.command());
  const auto step_shown = [&]() -> int {
    if (!fs::exists(run.path("report.html"))) return 0;
    const Json series = data_in(run.path("report.html")).at("series");
    return series.contains("val_loss") ? series.at("val_loss").at("bins").back().at(kLast).get<int>() : 0;
  };
  EXPECT_TRUE(comes_true([&] { return step_shown() >= 6; }, 30s));
  process.signal(SIGKILL);
  process.wait();
}

TEST(ReportOfARun, ThatCannotBeWrittenIsOneWarning) {
  const Resumable run({"optimizer.schedule=constant", "output.save_every=1"});
  ASSERT_TRUE(ended(run.run(length_of(1)), 0));
  fs::create_directories(run.path(".report.html.draft/in the way"));
  const Outcome outcome = run.run(length_of(3));
  const std::string warning = "warning: going on without a new report.html";
  EXPECT_TRUE(ended(outcome, 0, {warning}));
  EXPECT_EQ(outcome.err.find(warning), outcome.err.rfind(warning));
  EXPECT_EQ(points_of(data_in(run.path("report.html")), "loss").size(), 1);
}

}  // namespace
}  // namespace snug::test
