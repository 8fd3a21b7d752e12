#pragma once

#include "generation/generator.hpp"

namespace snug {

// Makes the job one that only generates.
void plan_to_generate(Job& job, const GenerationSizes& sizes);

// The model of such a job, fitted to the device and the budgets, with its weights read.
class LoadedModel {
 public:
  // Both must outlive this.
  LoadedModel(Job& job, Device& device);

  Generator& generator() { return generator_.value(); }
  // For output that is not finite.
  [[noreturn]] void fail();

 private:
  Plan plan_;
  std::optional<Executor> executor_;
  std::optional<Generator> generator_;
};

}  // namespace snug
