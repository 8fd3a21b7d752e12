// The files in output.dir that tell how a run is going.
#pragma once

namespace snug {

inline constexpr const char* kMetricsFile = "metrics.jsonl";
inline constexpr const char* kSamplesFile = "samples.jsonl";
inline constexpr const char* kReportFile = "report.html";

}  // namespace snug
