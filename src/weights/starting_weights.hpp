#pragma once

#include "job/job.hpp"
#include "weights/model_state.hpp"

namespace snug {

struct StartingWeights {
  WeightSource source;
  DType dtype = DType::f32;  // bf16 if that is how they were stored
  StoredTensors others;      // of a multimodal model: those that snug does not train, and saves unchanged
};

StartingWeights random_weights(const Job& job);

// Names and shapes are checked at once, and so are a checkpoint's checksums. Values are checked as they are read.
// A folder or checkpoint of adapters gives its base, quantised as in their training, with them merged in.
StartingWeights stored_weights(const Model& model, const ModelFolder& folder);

// The weights of model.from, or random ones. A job that continues to train adapters gets them and their base's weights.
// Every rank calls it at the same point.
StartingWeights starting_weights(const Job& job);

// Passes the model's own parameters to `sink`, in their order and a small piece at a time.
void read_all(const Model& model, const WeightSource& source, const ModelState::Sink& sink);

// It reads every weight: two models may differ in no more than the rows of a few added tokens.
uint64_t fingerprint_of(const Model& model, const StartingWeights& weights);

}  // namespace snug
