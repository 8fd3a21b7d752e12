// Whole steps on an engine of one rank, and what it holds as one list of numbers.
#pragma once

#include <vector>

#include "train/engine.hpp"

namespace snug::test {

inline StepResult take_step(Engine& engine, int64_t step, double lr, const Batch& batch) {
  Batch ascent = batch;
  if (const auto& layout = engine.plan().ascent_batch) {
    for (auto& [name, array] : ascent) array.resize(layout->sequences * layout->length);
  }
  engine.load(step, lr, {batch, ascent});
  engine.start();
  return engine.collect();
}

inline std::vector<float> values_of(ModelState state, const ModelState::Tensors& tensors) {
  std::vector<float> all;
  state.read(tensors, [&](std::span<const float> piece) { all.insert(all.end(), piece.begin(), piece.end()); });
  return all;
}

inline std::vector<float> weights_of(Engine& engine) { return values_of(engine.state(), engine.state().weights()); }
inline std::vector<float> gradients_of(Engine& engine) { return values_of(engine.state(), engine.state().gradients()); }

}  // namespace snug::test
