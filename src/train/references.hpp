// DPO's reference model, as one number for each pair. The engine computes them while it holds the starting weights, so
// no second model is ever in memory.
#pragma once

#include <functional>

#include "data/dataset.hpp"
#include "train/engine.hpp"
#include "train/run_record.hpp"

namespace snug {

// This rank's sequences of the batch that holds `pairs`, under one of the plan's layouts.
Batch own_pairs(const Job& job, const BatchLayout& layout, const Batches& data, const Range& pairs);

// The batches of a validation: the first pairs of `val` that train.eval_tokens has room for, and at least one.
int64_t pairs_to_evaluate(const Config& config, const Batches& val);
std::vector<Range> validation_batches(const Job& job, const Batches& val);

// Evaluates the engine's weights on those, and makes them the reference for `val`. Every rank calls it, as the next.
void set_references(const Job& job, Engine& engine, Batches& val);

// Sets the references of all pairs that a run takes, from the cache where it has them. Otherwise `load_start` is
// called, once, to put the starting weights into the engine. Each pair is evaluated in the batch in which it first
// comes, so the results round as that step's will, and are the same again after a resume. Returns false if
// `is_out_of_time`, which all ranks must answer alike, ended the work early; what was done by then is in the cache.
bool set_references(const Job& job, Engine& engine, Dataset& data, const PairSteps& steps, const RunRecord& record,
                    const std::function<void()>& load_start, const std::function<bool()>& is_out_of_time);

}  // namespace snug
