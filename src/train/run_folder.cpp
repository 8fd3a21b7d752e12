#include "train/run_folder.hpp"

#include <cmath>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "store/checkpoint.hpp"
#include "store/draft_folder.hpp"
#include "weights/adapters.hpp"

namespace snug {
namespace {

constexpr const char* kSettings = "settings.toml";
constexpr const char* kFinished = "finished.json";
constexpr const char* kFinal = "final";
constexpr const char* kBest = "best";
constexpr const char* kValidation = "validation.json";
constexpr const char* kOptimizer = "optimizer.safetensors";
constexpr const char* kGradients = "gradients.safetensors";
constexpr std::string_view kSettingsHeading = "# The settings of this run, as snug resolved them.\n";
constexpr int64_t kMostRecordBytes = 16 * kMiB;

bool holds_a_run(const fs::path& folder) {
  return is_there(folder / kSettings) &&
         InputFile(folder / kSettings).read_up_to(0, kSettingsHeading.size()) == kSettingsHeading;
}

void refuse_if_foreign(const Config& config) {
  const fs::path& folder = config.output.dir;
  if (!fs::is_directory(folder)) bad_input("{}: that is not a folder. Choose another.", config.blame("output.dir"));
  if (holds_a_run(folder)) return;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with('.') || name == "lost+found") continue;
    if (name.starts_with("step-") && is_checkpoint(entry.path())) continue;  // copied here to go on from
    bad_input("{}: the folder holds {}, and no run of snug's. Choose a new or an empty folder.",
              config.blame("output.dir"), name);
  }
}

// A run's folder may come from somebody else. All but these files are written by renaming, which replaces a link.
void refuse_links_to_write_through(const fs::path& folder) {
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    const bool is_written_in_place = name == ".lock" || name == "metrics.jsonl" || name == kGradients ||
                                     name.starts_with("events.out.tfevents.") || name.ends_with(".draft");
    if (is_written_in_place && entry.is_symlink()) {
      bad_input("{} is a link, and snug writes nothing outside output.dir. Remove it, or put a copy in its place.",
                entry.path().string());
    }
  }
}

bool is_a_draft(const std::string& name) {
  return name.ends_with(".draft") &&
         (name.starts_with(".step-") || name.starts_with(".best.") || name.starts_with(".final."));
}

// Under a later name it would pass for the newest for good, and output.keep would remove its successors.
void require_named_by_its_step(const fs::path& checkpoint, const std::string& state) {
  const int64_t step = RunRecord::from_json(state, checkpoint).step;
  if (checkpoint_path("", step) == checkpoint.filename()) return;
  bad_input("{} holds step {}. Give it its own name, {}, or move it out of that folder.", checkpoint.string(), step,
            checkpoint_path("", step).string());
}

void replace_file(const fs::path& path, std::string_view content) {
  const fs::path draft = draft_path(path);
  write_file(draft, content);
  fs::rename(draft, path);
  sync_to_disk(path.parent_path());
}

}  // namespace

RunFolder::RunFolder(const Job& job) : job_(job), path_(job.config.output.dir) {
  std::error_code unreachable;  // then making the folder fails, and says why
  if (!job.world.is_first() || !fs::exists(fs::symlink_status(path_, unreachable))) return;
  refuse_if_foreign(job.config);
  refuse_links_to_write_through(path_);
  lock_.emplace(path_);
}

fs::path RunFolder::final_path() const { return path_ / kFinal; }

std::optional<RunRecord> RunFolder::from_first(const fs::path& source, const std::function<std::string()>& find) const {
  const std::string text = job_.world.all_gather(lock_ ? find() : "")[0];
  return text.empty() ? std::nullopt : std::optional(RunRecord::from_json(text, source));
}

std::optional<RunRecord> RunFolder::finished_run() const {
  return from_first(path_ / kFinished, [&] {
    const bool is_finished = is_there(path_ / kFinished) && is_there(final_path());
    return is_finished ? InputFile(path_ / kFinished).read_up_to(0, kMostRecordBytes) : "";
  });
}

std::optional<RunRecord> RunFolder::newest_checkpoint() {
  return from_first(path_, [&]() -> std::string {
    for (const int64_t step : checkpoint_steps(path_)) {
      const fs::path checkpoint = checkpoint_path(path_, step);
      const OpenedCheckpoint opened = open_checkpoint(checkpoint);
      if (opened.state) {
        require_named_by_its_step(checkpoint, *opened.state);
        return *opened.state;
      }
      damaged_.push_back(checkpoint);
      log::warn("the checkpoint {} is damaged: {}", checkpoint.string(), opened.damage);
    }
    if (!damaged_.empty() || is_there(final_path())) {
      bad_input(
          "{} has no whole checkpoint to go on from. Choose another output.dir, or remove this one to start again.",
          path_.string());
    }
    return "";
  });
}

void RunFolder::begin(ModelFiles files) {
  files_.emplace(std::move(files));
  if (!job_.world.is_first()) return;
  if (!lock_) {
    make_folder(path_);
    lock_.emplace(path_);
    if (holds_a_run(path_)) bad_input("another run has just used {}. Start this one again.", path_.string());
  }
  replace_file(path_ / kSettings, std::string(kSettingsHeading) + format_settings(job_.config.options()));
  for (const fs::path& checkpoint : damaged_) {
    const fs::path aside = checkpoint.string() + ".damaged";
    fs::remove_all(aside);
    fs::rename(checkpoint, aside);
  }
  for (const auto& entry : fs::directory_iterator(path_)) {
    if (is_a_draft(entry.path().filename().string())) fs::remove_all(entry.path());
  }
  // With no checkpoint to hold a run to its terms, best/ may be of another model. It stays until it has a successor.
  if (const fs::path best = path_ / kBest; checkpoint_steps(path_).empty()) {
    fs::remove(fs::is_symlink(best) ? best : best / kValidation);
  }
  remove_old_checkpoints();  // a kill may have come between a save and this
}

void RunFolder::remove_old_checkpoints() const {
  const std::vector<int64_t> steps = checkpoint_steps(path_);
  for (size_t at = job_.config.output.keep; at < steps.size(); ++at) {
    remove_checkpoint(checkpoint_path(path_, steps[at]));
  }
}

void RunFolder::restore(ModelState state, const RunRecord& record) const {
  const auto load = [&](const ModelState::Tensors& tensors, const char* name) {
    const fs::path file = checkpoint_path(path_, record.step) / name;
    const StoredTensors stored = lock_ ? open_safetensors(file) : StoredTensors{};
    state.write_from_first(tensors, [&](const Parameter& tensor, int64_t first, std::span<float> values) {
      const auto found = stored.find(tensor.name);
      if (found == stored.end() || found->second.shape != tensor.shape) {
        bad_input("{} does not hold this run's {}. Move that checkpoint away.", file.string(), tensor.name);
      }
      found->second.read(first, values);
    });
  };
  job_.config.model.lora_rank > 0 ? load(adapter_tensors(state), kAdapterFile) : load(state.weights(), kWeightsFile);
  if (record.updates > 0) load(state.optimizer_state(*job_.optimizer), kOptimizer);
}

void RunFolder::publish(const fs::path& name, const std::function<void(const fs::path&)>& write) const {
  if (!job_.world.is_first()) return write({});
  DraftFolder draft(path_ / name);
  write(draft.path());
  draft.publish();
}

void RunFolder::save_checkpoint(ModelState state, const RunRecord& record) const {
  publish(checkpoint_path("", record.step), [&](const fs::path& draft) {
    files_.value().write_checkpoint(state, draft);
    write_tensors(job_, state, state.optimizer_state(*job_.optimizer), draft / kOptimizer, DType::f32);
    if (lock_) seal_checkpoint(draft, record.to_json());
  });
  if (lock_) remove_old_checkpoints();
}

bool RunFolder::is_best(double val_loss, uint64_t data) const {
  bool is_beaten = !std::isfinite(val_loss);
  if (const fs::path file = path_ / kBest / kValidation; lock_ && is_there(file)) {
    const Json best = Json::parse(InputFile(file).read_up_to(0, kMostRecordBytes), nullptr, false);
    is_beaten |= best.is_object() && best.value("data", Json()) == format_fingerprint(data) &&
                 best.value("val_loss", Json(INFINITY)) <= val_loss;
  }
  return job_.world.sum(is_beaten ? 1 : 0) == 0;
}

void RunFolder::save_best(ModelState state, DType dtype, int64_t step, double val_loss, uint64_t data) const {
  publish(kBest, [&](const fs::path& draft) {
    files_.value().write(state, draft, dtype);
    const Json fields = {{"step", step}, {"val_loss", val_loss}, {"data", format_fingerprint(data)}};
    if (lock_) write_file(draft / kValidation, fields.dump(2) + "\n");
  });
}

void RunFolder::save_gradients(const ModelState& state) const {
  write_tensors(job_, state, state.gradients(), path_ / kGradients, DType::f32);
}

void RunFolder::save_final(ModelState state, DType dtype, const RunRecord& record) const {
  if (lock_) fs::remove(path_ / kFinished);  // an earlier run's must never vouch for the new model
  publish(kFinal, [&](const fs::path& draft) { files_.value().write(state, draft, dtype); });
  if (lock_) replace_file(path_ / kFinished, record.to_json() + "\n");
}

}  // namespace snug
