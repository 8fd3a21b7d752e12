#include "report/run_report.hpp"

#include <cmath>
#include <cstdlib>
#include <utility>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "report/fill_page.hpp"
#include "report_source.hpp"
#include "store/draft_folder.hpp"
#include "store/run_files.hpp"

namespace snug {
namespace {

using Fields = nlohmann::ordered_json;

// page/report.js plots these. No other field gets into the page, whatever other programs add to the file.
constexpr std::array kPlotted = {"loss",
                                 "val_loss",
                                 "lr",
                                 "grad_norm",
                                 "tokens_per_s",
                                 "aux_loss",
                                 "reward_accuracy",
                                 "val_reward_accuracy",
                                 "reward_margin",
                                 "val_reward_margin"};

// How snug knows its own page, also one from another release.
constexpr std::string_view kPageStart = "<!doctype html>\n<!-- snug train rewrites this file. -->\n";
static_assert(kReportSource.starts_with(kPageStart));

void require_ours_or_absent(const fs::path& path) {
  const fs::file_status status = fs::symlink_status(path);
  if (!fs::exists(status)) return;
  if (fs::is_regular_file(status) && InputFile(path).read_up_to(0, kPageStart.size()) == kPageStart) return;
  run_failed("snug did not write {}, and leaves it alone. Move it away to get the run's page.", path.string());
}

// Nothing, unless the line is an object with a step of this run.
std::optional<int64_t> step_of(const Json& fields, int64_t steps) {
  const auto step = fields.find("step");
  if (step == fields.end() || !step->is_number_unsigned() || std::cmp_greater(step->get<uint64_t>(), steps))
    return std::nullopt;
  return step->get<int64_t>();
}

// More digits would only make the page larger.
double rounded(double value) { return std::strtod(fmt::format("{:.6g}", value).c_str(), nullptr); }

// A bin is a row without keys, whose columns page/plot.js names. What is not finite becomes null.
Fields fields_of(const ThinnedSeries& series) {
  Fields rows = Fields::array();
  for (const auto& [key, bin] : series.bins()) {
    const double mean = bin.finite > 0 ? bin.sum / static_cast<double>(bin.finite) : NAN;
    rows.push_back(Fields::array({bin.first_step, bin.last_step, rounded(mean), rounded(bin.min), rounded(bin.max),
                                  bin.step_of_max, bin.not_finite}));
  }
  return {{"bins", rows}, {"latest", rounded(series.latest())}};
}

Fields fields_of(const ThinnedSamples& samples) {
  Fields validations = Fields::array();
  for (const auto& validation : samples.validations()) {
    Fields texts = Fields::array();
    for (const Sample& sample : validation.samples) texts.push_back(Fields::array({sample.prompt, sample.text}));
    validations.push_back({{"step", validation.step}, {"samples", texts}});
  }
  return validations;
}

Fields settings_of(const Config& config) {
  Fields settings = Fields::array();
  for (const Option& option : config.options()) {
    if (option.value.empty()) continue;
    settings.push_back(
        {{"key", option.key}, {"value", option.value}, {"given", config.settings->is_given(option.key)}});
  }
  return settings;
}

std::string name_of_run(const fs::path& folder) {
  const fs::path whole = fs::absolute(folder).lexically_normal();
  return (whole.has_filename() ? whole : whole.parent_path()).filename().string();
}

}  // namespace

RunReport::RunReport(const Config& config, int64_t steps, std::vector<std::string> plan)
    : config_(config),
      steps_(steps),
      plan_(std::move(plan)),
      metrics_file_(config.output.dir / kMetricsFile),
      samples_file_(config.output.dir / kSamplesFile) {}

void RunReport::write() {
  const fs::path path = config_.output.dir / kReportFile;
  try {
    require_ours_or_absent(path);
    metrics_file_.read([&](const std::string& line) { add_metrics(line); }, [&] { series_.clear(); });
    samples_file_.read([&](const std::string& line) { add_sample(line); }, [&] { samples_ = {}; });
    replace_file(path, page());
  } catch (const std::exception& error) {
    std::error_code ignored;
    fs::remove(draft_path(path), ignored);  // on a full disk, the next checkpoint needs its room
    if (!std::exchange(has_warned_, true)) log::warn("going on without a new {}: {}", kReportFile, error.what());
  }
}

void RunReport::add_metrics(const std::string& line) {
  const Json fields = Json::parse(line, nullptr, false);
  const std::optional<int64_t> step = step_of(fields, steps_);
  if (!step || *step == 0 || !fields.contains("loss")) return;
  const auto add = [&](const char* name, std::string_view key, int64_t at) {
    const auto value = fields.find(key);
    if (value == fields.end() || !(value->is_number() || value->is_null())) return;
    series_[name].add(at, value->is_null() ? NAN : value->get<double>());
  };
  for (const char* name : kPlotted) {
    if (*step == 1) add(name, std::string("initial_") + name, 0);
    add(name, name, *step);
  }
  if (const auto skipped = fields.find("skipped"); skipped != fields.end() && *skipped == true)
    series_["skipped"].add(*step, NAN);
}

void RunReport::add_sample(const std::string& line) {
  const Json fields = Json::parse(line, nullptr, false);
  const std::optional<int64_t> step = step_of(fields, steps_);
  const auto prompt = fields.find("prompt"), text = fields.find("text");
  if (!step || prompt == fields.end() || text == fields.end() || !prompt->is_string() || !text->is_string()) return;
  samples_.add(*step, {prompt->get<std::string>(), text->get<std::string>()});
}

std::string RunReport::page() const {
  Fields series = Fields::object();
  for (const auto& [name, values] : series_) series[name] = fields_of(values);
  return fill_page(kReportSource, {{"title", name_of_run(config_.output.dir)},
                                   {"steps", steps_},
                                   {"plan", plan_},
                                   {"settings", settings_of(config_)},
                                   {"series", series},
                                   {"samples", fields_of(samples_)}});
}

}  // namespace snug
