#include "train/export_model.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/progress_bar.hpp"
#include "store/checkpoint.hpp"
#include "store/draft_folder.hpp"
#include "train/run_record.hpp"
#include "weights/rounding.hpp"
#include "weights/side_files.hpp"
#include "weights/starting_weights.hpp"

namespace snug {
namespace {

WeightFormat format_of(const ModelFolder& folder, const StartingWeights& weights, std::optional<DType> asked) {
  const fs::path& path = folder.path();
  if (!is_checkpoint(path)) return {asked.value_or(weights.dtype)};
  const RunRecord record = RunRecord::from_json(open_checkpoint(path).state.value(), path);
  return {asked.value_or(record.final_dtype.value_or(weights.dtype)),
          rounding_after(record.ran_on_a_card(), holds_adapters(path))};
}

void require_free(const fs::path& out, const fs::path& name) {
  if (!is_there(out / name)) return;
  bad_input("--out: {} already holds {}, which an export never replaces. Name a new folder.", out.string(),
            name.string());
}

void write_weights(const Model& model, const StartingWeights& weights, const fs::path& file, WeightFormat format) {
  const std::vector<Parameter> parameters = as_saved(model, parameters_of(model));
  int64_t bytes = 0, written = 0;
  for (const Parameter& parameter : parameters) bytes += parameter.elements() * size_of(format.dtype);
  ProgressBar bar("exporting", bytes);
  WeightsWriter writer(file, parameters, format, weights.others);
  read_all(model, weights.source, [&](std::span<const float> values) {
    writer.append(values);
    bar.show(written += std::ssize(values) * size_of(format.dtype));
  });
  writer.finish();
}

// config.json comes last, so that nothing takes the folder for a model before it is whole.
void move_files(const fs::path& draft, const fs::path& out) {
  std::vector<fs::path> names;
  for (const auto& entry : fs::directory_iterator(draft)) names.push_back(entry.path().filename());
  std::partition(names.begin(), names.end(), [](const fs::path& name) { return name != kConfigFile; });
  for (const fs::path& name : names) require_free(out, name);
  for (const fs::path& name : names) fs::rename(draft / name, out / name);
  sync_to_disk(out);
}

}  // namespace

void export_model(const ExportRequest& request) {
  const fs::path out = request.out;
  if (out.empty() || (is_there(out) && !fs::is_directory(out))) {
    bad_input("--out: \"{}\" is not a folder. Name a new one.", request.out);
  }
  for (const char* name : {kConfigFile, kWeightsFile, kShardIndexFile, kAdapterConfigFile}) require_free(out, name);

  const ModelFolder folder = open_model(request.model, request.model, Wanted::model);
  const std::unique_ptr<Model> model = model_from_json(folder.config_text(), folder.config_path().string());
  const SideFiles side_files(folder, *model);
  const StartingWeights weights = stored_weights(*model, folder);
  const WeightFormat format = format_of(folder, weights, request.dtype);

  // The folder may be a repository's, with a README and a history, so the files go in one by one.
  make_folder(out);
  const DraftFolder draft(out / "export");
  side_files.write(draft.path());
  const std::string config = model->config_json(format.dtype, std::nullopt);
  const bool merges_into_nf4 = folder.holds_adapters() && (model->stored_nf4 || nf4_of_base(folder.path()));
  write_file(draft.path() / kConfigFile, saved_config(config, merges_into_nf4));
  for (const auto& entry : fs::directory_iterator(draft.path())) require_free(out, entry.path().filename());
  write_weights(*model, weights, draft.path() / kWeightsFile, format);
  move_files(draft.path(), out);
}

}  // namespace snug
