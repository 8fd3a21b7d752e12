#pragma once

#include "base/stopwatch.hpp"
#include "data/dataset.hpp"
#include "report/run_report.hpp"
#include "train/engine.hpp"
#include "train/exports.hpp"
#include "train/run_folder.hpp"
#include "train/samples.hpp"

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
  const SamplePrompts& prompts;
  RunReport* report;  // on the first rank
};

// Trains from the record's step on, validating and saving on the way, and keeps the record up to date. It stops early,
// with a checkpoint, on a signal or at the time limit. It also saves before it fails because a step is not finite or
// the data has changed.
void take_steps(const Training& training, RunRecord& record);

}  // namespace snug
