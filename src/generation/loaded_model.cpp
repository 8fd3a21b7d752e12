#include "generation/loaded_model.hpp"

#include "base/error.hpp"
#include "base/progress_bar.hpp"
#include "job/fitting.hpp"
#include "weights/starting_weights.hpp"

namespace snug {
namespace {

void load(ModelState state, const WeightSource& source) {
  const ModelState::Tensors tensors = state.weights();
  ProgressBar bar("loading", std::ssize(tensors), "tensors");
  for (size_t done = 0; done < tensors.size(); ++done) {
    bar.show(static_cast<int64_t>(done));
    state.write({tensors[done]}, source);
  }
}

}  // namespace

void plan_to_generate(Job& job, const GenerationSizes& sizes) {
  job.purpose = Purpose::generate;
  job.generation = {sizes.capacity, sizes.chunk, job.stored_dtype() == "bfloat16"};
  job.config.data.seq_len = sizes.chunk;
  job.config.train.batch_size = 1;
}

LoadedModel::LoadedModel(Job& job, Device& device) {
  const StartingWeights weights = starting_weights(job);
  // config.json may be wrong about the files, and weights into which adapters are merged are in no file.
  const auto is_stored = [&](const Parameter& parameter) { return weights.source.stored(parameter) != nullptr; };
  job.generation.value().is_from_bf16 =
      weights.dtype == DType::bf16 && std::ranges::all_of(parameters_of(*job.model), is_stored);
  plan_ = fit_run(job, device).choice.plan;
  executor_.emplace(plan_, device, job.threads, job.world, job.config.memory.disk.value_or(""));
  load({plan_, *executor_, job.world}, weights.source);
  generator_.emplace(job, plan_, *executor_);
}

void LoadedModel::fail() {
  executor_.value().require_readable_files();
  run_failed("the model's output is not finite. Its weights are damaged, or come from a run that diverged.");
}

}  // namespace snug
