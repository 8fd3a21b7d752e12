#include "train/run_folder.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "store/checkpoint.hpp"
#include "store/draft_folder.hpp"
#include "store/run_files.hpp"
#include "store/user_files.hpp"
#include "weights/adapters.hpp"
#include "weights/optimizer_file.hpp"

namespace snug {
namespace {

constexpr const char* kSettings = "settings.toml";
constexpr const char* kFinished = "finished.json";
constexpr const char* kFinal = "final";
constexpr const char* kBest = "best";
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
    const bool is_written_in_place = name == ".lock" || name == kMetricsFile || name == kSamplesFile ||
                                     name == kGradients || name.starts_with("events.out.tfevents.") ||
                                     name.ends_with(".draft");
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

// A checkpoint named for a later step would always pass for the newest, and output.keep would remove newer ones.
void require_named_by_its_step(const fs::path& checkpoint, const std::string& state) {
  const int64_t step = RunRecord::from_json(state, checkpoint).step;
  if (checkpoint_path("", step) == checkpoint.filename()) return;
  bad_input("{} holds step {}. Give it its own name, {}, or move it out of that folder.", checkpoint.string(), step,
            checkpoint_path("", step).string());
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  std::error_code absent;
  const fs::path outer = fs::canonical(folder, absent);
  if (absent) return false;
  const fs::path inner = fs::canonical(path, absent);
  return !absent && std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

// The options that name a model or a tokenizer, with their paths.
std::map<std::string, fs::path> inputs_of(const Config& config) {
  std::map<std::string, fs::path> inputs;
  if (config.model.from) inputs["model.from"] = config.model.from->path;
  if (config.data.tokenizer) inputs["data.tokenizer"] = config.data.tokenizer->path;
  return inputs;
}

void refuse_to_replace_the_start(const Config& config) {
  for (const char* name : {kFinal, kBest}) {
    if (!config.model.from || !lies_in(config.model.from->path, config.output.dir / name)) continue;
    bad_input("{}: this run would replace that model ({}). Choose another output.dir.", config.blame("model.from"),
              config.blame("output.dir"));
  }
}

// output.keep at the latest start in this folder, or nothing if there was none.
std::optional<int64_t> earlier_keep(const fs::path& folder) {
  if (!holds_a_run(folder)) return std::nullopt;
  constexpr std::string_view kKey = "\nkeep = ";
  const std::string settings = InputFile(folder / kSettings).read_up_to(0, kMostRecordBytes);
  const size_t at = settings.find(kKey);
  return at == std::string::npos ? std::nullopt : std::optional(std::atoll(&settings[at + kKey.size()]));
}

}  // namespace

RunFolder::RunFolder(const Job& job) : job_(job), path_(job.config.output.dir) {
  std::error_code unreachable;  // then making the folder fails, and says why
  if (!job.world.is_first() || !fs::exists(fs::symlink_status(path_, unreachable))) return;
  refuse_if_foreign(job.config);
  refuse_links_to_write_through(path_);
  refuse_to_replace_the_start(job.config);
  lock_.emplace(path_);
}

fs::path RunFolder::final_path() const { return path_ / kFinal; }
fs::path RunFolder::best_path() const { return path_ / kBest; }

std::optional<RunRecord> RunFolder::from_first(const fs::path& source, const std::function<std::string()>& find) const {
  const std::string text = job_.world.all_gather(lock_ ? find() : "")[0];
  return text.empty() ? std::nullopt : std::optional(RunRecord::from_json(text, source));
}

std::optional<RunRecord> RunFolder::finished_run(DType dtype) const {
  return from_first(path_ / kFinished, [&]() -> std::string {
    const fs::path weights = final_path() / kWeightsFile;
    if (!is_there(path_ / kFinished) || !fs::is_regular_file(weights)) return "";
    const StoredTensors stored = open_safetensors(weights);
    if (stored.empty() || (stored.begin()->second.dtype == "BF16") != (dtype == DType::bf16)) return "";
    return InputFile(path_ / kFinished).read_up_to(0, kMostRecordBytes);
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

bool RunFolder::starts_from(int64_t step) const {
  const std::optional<Location>& from = job_.config.model.from;
  return job_.world.sum(lock_ && from && lies_in(from->path, checkpoint_path(path_, step)) ? 1 : 0) > 0;
}

void RunFolder::keep_what_is_wanted() const {
  if (!lock_) return;
  const Config& config = job_.config;
  const std::optional<int64_t> earlier = earlier_keep(path_);
  // A lower output.keep may be no more than a forgotten --set. Only one set on this command line is surely meant.
  const bool is_meant = config.blame("output.keep").starts_with("--set");
  const bool keeps_fewer = earlier && *earlier > config.output.keep && !is_meant;
  const std::vector<int64_t> steps = checkpoint_steps(path_);
  for (const int64_t step : steps) {
    const fs::path checkpoint = checkpoint_path(path_, step);
    if (std::find(damaged_.begin(), damaged_.end(), checkpoint) != damaged_.end()) continue;
    if (!holds_a_run(path_)) keep_checkpoint(checkpoint, "This checkpoint came from another folder.");
    if (keeps_fewer) keep_checkpoint(checkpoint, fmt::format("It was saved under output.keep = {}.", *earlier));
    for (const auto& [key, input] : inputs_of(config)) {
      if (lies_in(input, checkpoint)) keep_checkpoint(checkpoint, fmt::format("A run has it as its {}.", key));
    }
  }
  if (keeps_fewer && !steps.empty()) {
    log::info("the checkpoints that were saved under output.keep = {} all stay; of new ones, {} will", *earlier,
              config.output.keep);
  }
}

void RunFolder::keep(int64_t step, const std::string& reason) const {
  if (lock_) keep_checkpoint(checkpoint_path(path_, step), reason);
}

void RunFolder::begin() {
  if (!job_.world.is_first()) return;
  if (!lock_) {
    make_folder(path_);
    lock_.emplace(path_);
    if (holds_a_run(path_)) bad_input("another run has just used {}. Start this one again.", path_.string());
  }
  replace_file(path_ / kSettings, std::string(kSettingsHeading) + format_settings(job_.config.options()));
  for (const fs::path& checkpoint : damaged_) fs::rename(checkpoint, unused_path(checkpoint.string() + ".damaged"));
  for (const auto& entry : fs::directory_iterator(path_)) {
    if (is_a_draft(entry.path().filename().string())) fs::remove_all(entry.path());
  }
  // Without a checkpoint nothing checks the settings, so best/ may be of another model. Its loss is forgotten, and its
  // weights stay until new ones replace them.
  if (const fs::path best = path_ / kBest; checkpoint_steps(path_).empty()) {
    fs::remove(fs::is_symlink(best) ? best : best / kValidationFile);
  }
  remove_old_checkpoints();  // a kill may have come between a save and this
}

void RunFolder::remove_old_checkpoints() const {
  const std::vector<int64_t> steps = checkpoint_steps(path_);
  for (size_t at = job_.config.output.keep; at < steps.size(); ++at) {
    if (const fs::path old = checkpoint_path(path_, steps[at]); !reason_to_keep(old)) remove_checkpoint(old);
  }
}

void RunFolder::restore(ModelState state, const RunRecord& record) const {
  const fs::path checkpoint = checkpoint_path(path_, record.step);
  const auto load = [&](const ModelState::Tensors& tensors, const char* name) {
    read_tensors(job_, state, tensors, checkpoint / name);
  };
  job_.config.model.lora_rank > 0 ? load(adapter_tensors(state), kAdapterFile) : load(state.weights(), kWeightsFile);
  if (record.updates > 0) read_optimizer_state(job_, state, checkpoint / kOptimizerFile);
}

void RunFolder::save_checkpoint(const ModelFiles& files, const ModelState& state, const RunRecord& record) const {
  std::optional<DraftFolder> draft;
  if (lock_) draft.emplace(checkpoint_path(path_, record.step));
  const fs::path folder = draft ? draft->path() : fs::path();
  files.write_checkpoint(state, folder);
  write_tensors(job_, state, state.optimizer_state(*job_.optimizer), folder / kOptimizerFile);
  if (!draft) return;
  seal_checkpoint(folder, record.to_json());
  draft->publish();
  remove_old_checkpoints();
}

void RunFolder::save_gradients(const ModelState& state) const {
  write_tensors(job_, state, state.gradients(), path_ / kGradients);
}

void RunFolder::publish_model(const fs::path& target, const std::function<bool(const fs::path&)>& write) const {
  std::optional<DraftFolder> draft;
  if (lock_) draft.emplace(target);
  if (!write(draft ? draft->path() : fs::path()) || !draft) return;
  list_own_files(draft->path());
  carry_user_files(target, draft->path());
  draft->publish();
}

void RunFolder::publish_final(const RunRecord& record, const std::function<void(const fs::path&)>& write) const {
  if (lock_) fs::remove(path_ / kFinished);  // an earlier run's must never vouch for the new model
  publish_model(final_path(), [&](const fs::path& draft) {
    write(draft);
    return true;
  });
  if (lock_) replace_file(path_ / kFinished, record.to_json() + "\n");
}

}  // namespace snug
