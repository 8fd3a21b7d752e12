// Sets a job up for preference tuning.
#pragma once

#include "data/dataset.hpp"
#include "job/job.hpp"

namespace snug {

// Whether the objective will be DPO, by train.objective or the first row of data.train. It downloads nothing unless it
// may, and takes data that it cannot read for no pairs: loading it says what is wrong.
bool expects_pairs(const Config& config, bool may_download);

// Once the data is loaded: resolves train.objective, and gives the rate and the length of the run DPO's defaults.
void use_dpo_defaults(Config& config);

// The examples that train.epochs asks for.
int64_t examples_in(double epochs, const Batches& data);
// The steps of a run from its start.
PairSteps steps_of_run(const Config& config, const Batches& train);

// Makes DPO the objective.
void use_dpo(Job& job, const StepShape& shape);
// The same, with sequences that have room for each of these steps of `data.train`, or else of `data.val`.
// Any held-out pair fits one of them.
void use_dpo(Job& job, const Dataset& data, const PairSteps& steps);

// For a job that is only planned or timed, and expects pairs: does all of the above as its run would. If the data is
// not at hand, it makes room for pairs of the greatest length.
void size_for_pairs(Job& job);

}  // namespace snug
