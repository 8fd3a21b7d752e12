#pragma once

#include "base/stopwatch.hpp"
#include "job/job.hpp"

namespace snug {

// Checks all input, and trains, from the newest checkpoint in output.dir if there is one. Returns the folder of the
// trained model, or nothing if a signal or the time limit stopped the run first.
std::optional<fs::path> train(Job& job, bool allows_changes, const Stopwatch& since_start);

}  // namespace snug
