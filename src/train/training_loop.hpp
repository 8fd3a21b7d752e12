#pragma once

#include "base/stopwatch.hpp"
#include "data/dataset.hpp"
#include "train/engine.hpp"
#include "train/exports.hpp"
#include "train/run_folder.hpp"

namespace snug {

// Where a run ends: after `steps`, or with train.epochs, after exactly `sequences`.
struct RunLength {
  int64_t steps;
  std::optional<int64_t> sequences;
};

struct Training {
  const Job& job;
  const Dataset& data;
  RunLength length;
  const Stopwatch& since_start;
  Engine& engine;
  RunFolder& folder;
  const ModelFiles& files;
  Exports& exports;
};

// Takes the steps after the record's, validating and saving on the way, and moves the record along. It stops early,
// with a checkpoint, on a signal or at the time limit. It also saves before it fails over a step that is not finite,
// or over data that has changed.
void take_steps(const Training& training, RunRecord& record);

}  // namespace snug
