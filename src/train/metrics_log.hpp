#pragma once

#include <fstream>

#include "store/event_file.hpp"
#include "train/samples.hpp"
#include "train/step_metrics.hpp"

namespace snug {

// metrics.jsonl and samples.jsonl, and the same for TensorBoard.
class MetricsLog {
 public:
  // Drops what an earlier run wrote past `steps_taken`: those steps are about to be taken again.
  MetricsLog(const fs::path& folder, int64_t steps_taken);

  void append(const StepMetrics& metrics);
  // They go to the log too.
  void append(int64_t step, const std::vector<Answer>& samples);
  // Before a checkpoint, so that no step that it holds is missing here after a crash.
  void sync() const { sync_to_disk(path_); }

 private:
  fs::path path_, samples_path_;
  std::ofstream lines_;
  EventFile events_;
};

}  // namespace snug
