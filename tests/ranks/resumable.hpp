#pragma once

#include <algorithm>

#include "base/files.hpp"
#include "base/json.hpp"
#include "tests/support/launchers.hpp"

namespace snug::test {

// One folder, and the same command again and again.
class Resumable {
 public:
  explicit Resumable(const Words& settings, fs::path config = kShortRun)
      : config_(std::move(config)), settings_(Words{"train.device=cpu", "train.threads=1"} + settings) {}

  fs::path path(const std::string& name = "") const { return folder_ / "run" / name; }
  Words command(const Words& more = {}) const {
    return Words{"train", config_} + set(Words{"output.dir=" + path().string()} + settings_ + more);
  }
  Outcome run(const Words& more = {}, const Words& launcher = {}, const Words& flags = {}) const {
    return run_snug(command(more) + flags, launcher);
  }

  // Leaves the folder as a kill after that checkpoint would.
  void go_back_to(int step, int last) const {
    fs::remove_all(path("final"));
    for (int later = step + 1; later <= last; ++later) fs::remove_all(path("step-" + std::to_string(later)));
  }

  // Without the speeds.
  std::vector<Json> metrics() const {
    std::vector<Json> lines;
    std::ifstream file(path("metrics.jsonl"));
    for (std::string line; std::getline(file, line) && !file.eof();)
      lines.emplace_back(Json::parse(line)).erase("tokens_per_s");
    return lines;
  }
  size_t steps() const {
    const std::string lines = content_of(path("metrics.jsonl"));
    return std::count(lines.begin(), lines.end(), '\n');
  }
  bool has_draft() const {
    return std::any_of(fs::directory_iterator(path()), {},
                       [](const auto& entry) { return entry.path().extension() == ".draft"; });
  }
  std::string model(const std::string& folder = "final") const {
    return content_of(path(folder) / "model.safetensors");
  }

  std::map<fs::path, fs::file_time_type> files() const {
    std::map<fs::path, fs::file_time_type> all;
    for (const auto& entry : fs::recursive_directory_iterator(path())) all[entry.path()] = entry.last_write_time();
    return all;
  }

 private:
  TempFolder folder_;
  fs::path config_;
  Words settings_;
};

inline void expect_same_bits(const Resumable& run, const Resumable& unbroken) {
  EXPECT_EQ(run.metrics(), unbroken.metrics());
  EXPECT_FALSE(unbroken.model().empty());
  EXPECT_TRUE(run.model() == unbroken.model());
}

// A constant rate lets the length change.
inline const Words kEndless = {"train.steps=100000000", "optimizer.schedule=constant"};

inline Words length_of(size_t steps) { return {"train.steps=" + std::to_string(steps)}; }

}  // namespace snug::test
