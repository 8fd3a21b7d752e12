#include "train/metrics_log.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "store/run_files.hpp"

namespace snug {
namespace {

constexpr std::string_view kLineStart = R"({"step": )";

[[noreturn]] void fail_to_write(const fs::path& path) {
  run_failed("cannot write {}: {}.", path.string(), std::strerror(errno));
}

// Nothing, unless the line holds a step's metrics. A tool such as jq may have spaced them otherwise.
std::optional<int64_t> step_of_metrics(const std::string& line) {
  if (line.find(R"("loss")") == std::string::npos) return std::nullopt;
  if (line.starts_with(kLineStart)) return std::atoll(line.c_str() + kLineStart.size());
  const Json fields = Json::parse(line, nullptr, false);
  const auto step = fields.find("step");
  return step != fields.end() && step->is_number_integer() ? std::optional(step->get<int64_t>()) : std::nullopt;
}

// Nothing, unless the line has the three fields of an answer and no other.
std::optional<int64_t> step_of_answer(const std::string& line) {
  const Json fields = Json::parse(line, nullptr, false);
  const bool is_answer =
      fields.size() == 3 && fields.contains("prompt") && fields.contains("text") && fields.contains("step");
  return is_answer && fields["step"].is_number_integer() ? std::optional(fields["step"].get<int64_t>()) : std::nullopt;
}

// A kill can cut the last line short, and a power cut can leave zeros in place of what was not yet on disk.
bool is_left_by_a_crash(std::string_view line, bool has_its_end) {
  if (line.find('\0') != std::string_view::npos) return true;
  return !has_its_end && (line.starts_with(kLineStart) || kLineStart.starts_with(line));
}

// Lines that snug did not write stay, wherever they stand.
fs::path drop_steps_after(const fs::path& path, std::optional<int64_t> (*step_of)(const std::string&),
                          int64_t last_step) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return path;
  uintmax_t untouched_bytes = 0;
  std::optional<std::string> rest;  // what is kept from the first line on that has to change
  for (std::string line; std::getline(file, line);) {
    const bool has_its_end = !file.eof();
    const bool is_kept = !is_left_by_a_crash(line, has_its_end) && step_of(line).value_or(last_step) <= last_step;
    if (!rest && is_kept && has_its_end) {
      untouched_bytes += line.size() + 1;
      continue;
    }
    if (!rest) rest.emplace();
    if (is_kept) *rest += line + '\n';
  }
  if (!rest) return path;
  fs::resize_file(path, untouched_bytes);
  if (!(std::ofstream(path, std::ios::app | std::ios::binary) << *rest).flush()) fail_to_write(path);
  return path;
}

}  // namespace

MetricsLog::MetricsLog(const fs::path& folder, int64_t steps_taken)
    : path_(drop_steps_after(folder / kMetricsFile, step_of_metrics, steps_taken)),
      // A run without a step answers its prompts anew.
      samples_path_(drop_steps_after(folder / kSamplesFile, step_of_answer, steps_taken > 0 ? steps_taken : -1)),
      lines_(path_, std::ios::app | std::ios::binary),
      events_(folder, steps_taken + 1) {}

void MetricsLog::append(const StepMetrics& m) {
  std::string line = fmt::format("{}{}", kLineStart, m.step);
  const auto add = [&](const char* name, std::optional<double> value) {
    if (!value) return;
    line += std::isfinite(*value) ? fmt::format(R"(, "{}": {})", name, *value) : fmt::format(R"(, "{}": null)", name);
    events_.add(m.step, name, *value);
  };
  add("loss", m.result.loss);
  add("grad_norm", m.result.grad_norm);
  add("lr", m.lr);
  add("tokens_per_s", m.tokens_per_s);
  add("initial_val_loss", m.initial_val_loss);
  add("val_loss", m.val_loss);
  if (const std::optional<Rewards>& rewards = m.result.rewards) {
    add("reward_accuracy", rewards->accuracy);
    add("reward_margin", rewards->margin);
  }
  if (m.val_rewards) {
    add("val_reward_accuracy", m.val_rewards->accuracy);
    add("val_reward_margin", m.val_rewards->margin);
  }
  if (!m.result.is_finite()) {
    line += R"(, "skipped": true)";
    events_.add(m.step, "skipped", 1);
  } else if (const std::optional<ExpertMetrics>& experts = m.result.experts) {
    add("aux_loss", experts->aux_loss);
    add("max_expert_load", experts->max_load);
    line += fmt::format(R"(, "expert_load": [{}])", fmt::join(experts->load, ", "));
    for (size_t expert = 0; expert < experts->load.size(); ++expert) {
      events_.add(m.step, fmt::format("expert_load/{}", expert), experts->load[expert]);
    }
  }
  if (!(lines_ << line + "}\n").flush()) fail_to_write(path_);
}

void MetricsLog::append(int64_t step, const std::vector<Answer>& samples) {
  std::ofstream file(samples_path_, std::ios::app | std::ios::binary);
  for (size_t index = 0; index < samples.size(); ++index) {
    // Quoted, so that an answer is one line and cannot steer the terminal.
    const std::string prompt = Json(samples[index].prompt).dump(), text = Json(samples[index].text).dump();
    log::info("step {}: {} -> {}", format_count(step), prompt, text);
    file << fmt::format(R"({}{}, "prompt": {}, "text": {}}})", kLineStart, step, prompt, text) << '\n';
    events_.add_text(step, fmt::format("samples/{}", index + 1), samples[index].prompt + "\n\n" + samples[index].text);
  }
  if (!file.flush()) fail_to_write(samples_path_);
}

}  // namespace snug
