#pragma once

#include "config/config.hpp"
#include "report/growing_file.hpp"
#include "report/thinning.hpp"

namespace snug {

// report.html in output.dir. Its history comes from metrics.jsonl and samples.jsonl there, so it spans resumes.
class RunReport {
 public:
  // `steps` is the run's length, and each line of `plan` is like "device: cpu". Touches no file.
  RunReport(const Config& config, int64_t steps, std::vector<std::string> plan);

  // Reads the lines that are new, and replaces the page, unless the file of that name is somebody else's. It never
  // throws: the first failure is a warning, and each call tries again.
  void write();

 private:
  void add_metrics(const std::string& line);
  void add_sample(const std::string& line);
  std::string page() const;

  const Config& config_;
  int64_t steps_;
  std::vector<std::string> plan_;
  GrowingFile metrics_file_, samples_file_;
  std::map<std::string, ThinnedSeries> series_;
  ThinnedSamples samples_;
  bool has_warned_ = false;
};

}  // namespace snug
