#include "weights/model_files.hpp"

#include <functional>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "weights/adapters.hpp"
#include "weights/nf4.hpp"

namespace snug {
namespace {

// Returns true on the ranks that do not write.
bool write_weights(const Job& job, ModelState& state, const ModelState::Tensors& tensors, const fs::path& file,
                   WeightFormat format, const StoredTensors& copied = {}) {
  if (!job.world.is_first()) {
    state.read(tensors, nullptr);
    return true;
  }
  std::vector<Parameter> parameters;
  parameters.reserve(tensors.size());
  for (const ModelState::Tensor& tensor : tensors) parameters.push_back(tensor.about);
  WeightsWriter writer(file, as_saved(*job.model, std::move(parameters)), format, copied);
  state.read(tensors, std::bind_front(&WeightsWriter::append, &writer));
  return writer.finish();
}

}  // namespace

void write_tensors(const Job& job, ModelState state, const ModelState::Tensors& tensors, const fs::path& file) {
  if (!job.world.is_first()) return state.read(tensors, nullptr);
  std::vector<TensorDeclaration> declarations;
  declarations.reserve(tensors.size());
  for (const ModelState::Tensor& tensor : tensors)
    declarations.push_back(
        {tensor.about.name, tensor.about.shape, tensor.span.dtype == DType::bytes ? DType::bytes : DType::f32});
  SafetensorsWriter writer(file, std::move(declarations));
  state.read(tensors, std::bind_front(&SafetensorsWriter::append, &writer));
  writer.finish();
}

WeightSource tensors_in(const Model& model, const fs::path& file, bool opens) {
  return [&model, file, stored = opens ? open_safetensors(file) : StoredTensors{}](
             const Parameter& tensor, int64_t first, std::span<float> values) {
    const auto found = stored.find(stored.contains(tensor.name) ? tensor.name : model.saved_name(tensor.name));
    if (found == stored.end() || found->second.shape != tensor.shape) {
      bad_input("{} does not hold this run's {}. Move its folder away.", file.string(), tensor.name);
    }
    found->second.read(first, values);
  };
}

void read_tensors(const Job& job, ModelState state, const ModelState::Tensors& tensors, const fs::path& file) {
  state.write_from_first(tensors, tensors_in(*job.model, file, job.world.is_first()));
}

ModelFiles::ModelFiles(const Job& job, StartingWeights start, uint64_t start_fingerprint)
    : job_(job), start_(std::move(start)) {
  if (job.config.model.lora_rank > 0) base_ = BaseModel::of(job, start_fingerprint);
  if (job.world.is_first()) side_files_ = SideFiles(job);
}

bool ModelFiles::write(ModelState state, const fs::path& folder, WeightFormat format) const {
  bool is_exact = true;
  if (base_) {
    const fs::path adapters = folder / "adapter";
    write_adapters(state, adapters);
    std::string failure;
    try {
      if (job_.world.is_first()) is_exact = write_merged(adapters, folder / kWeightsFile, format);
    } catch (const Error& error) {
      failure = error.what();
    }
    failure = job_.world.all_gather(failure)[0];
    if (!failure.empty()) throw SharedFailure(ExitStatus::failed, failure);
  } else {
    is_exact = write_weights(job_, state, state.weights(), folder / kWeightsFile, format, start_.others);
  }
  side_files_.write(folder);
  write_config(folder, format.dtype, job_.nf4.has_value());
  return job_.world.least(is_exact ? 1 : 0) == 1;
}

void ModelFiles::write_checkpoint(ModelState state, const fs::path& folder) const {
  if (!base_) {
    write(state, folder, {job_.optimizer->dtype()});
    return;
  }
  write_adapters(state, folder);
  write_config(folder, DType::f32);
}

// With the side files, since the base has neither the template nor the end tokens that the adapters were taught.
void ModelFiles::write_adapters(ModelState& state, const fs::path& folder) const {
  if (job_.world.is_first()) {
    fs::create_directories(folder);
    write_file(folder / kAdapterConfigFile, adapter_config(job_, base_.value()));
    base_.value().name_in(folder);
    side_files_.write(folder);
  }
  write_weights(job_, state, adapter_tensors(state), folder / kAdapterFile, {});
}

// From the starting model's files: a card holds the frozen weights only in bf16.
bool ModelFiles::write_merged(const fs::path& adapters, const fs::path& file, WeightFormat format) const {
  WeightsWriter writer(file, as_saved(*job_.model, parameters_of(*job_.model)), format, start_.others);
  uint64_t seen = 0;
  const auto read_start = [&](const Parameter& parameter, int64_t first, std::span<float> values) {
    start_.source(parameter, first, values);
    seen = fingerprint(values.data(), static_cast<int64_t>(values.size_bytes()), seen);
  };
  WeightSource start(read_start, [&](const Parameter& parameter) { return start_.source.stored(parameter); });
  if (job_.nf4) start = through_nf4(start, *job_.model, *job_.nf4);
  read_all(*job_.model, merge_adapters(start, adapters), std::bind_front(&WeightsWriter::append, &writer));
  if (const BaseModel& base = base_.value(); seen != base.fingerprint) {
    run_failed("the weights of {} were overwritten during the run. Put them back, and run the same command.",
               base.name);
  }
  return writer.finish();
}

void ModelFiles::write_config(const fs::path& folder, DType dtype, bool is_merged_into_nf4) const {
  if (!job_.world.is_first()) return;
  const std::string text = job_.model->config_json(dtype, foreign_end_of_text(job_));
  write_file(folder / kConfigFile, saved_config(text, is_merged_into_nf4));
}

}  // namespace snug
