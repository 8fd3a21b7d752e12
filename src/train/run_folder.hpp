#pragma once

#include "train/run_lock.hpp"
#include "train/run_record.hpp"
#include "weights/model_files.hpp"

namespace snug {

// output.dir: the checkpoints, the best weights and the final model. Every rank makes the same calls, and only the
// first touches the disk. Each folder in it appears whole or not at all.
class RunFolder {
 public:
  // Locks the folder if it exists. One that holds anything but a run is refused. Nothing is written before
  // keep_what_is_wanted().
  explicit RunFolder(const Job& job);

  const fs::path& path() const { return path_; }
  fs::path final_path() const;
  fs::path best_path() const;

  // The record of the run that wrote final/, if final/ has this dtype.
  std::optional<RunRecord> finished_run(DType dtype) const;
  // The record of the newest undamaged checkpoint. Damaged ones get a warning, and begin() renames them.
  std::optional<RunRecord> newest_checkpoint();

  // Whether model.from is the checkpoint of this step.
  bool starts_from(int64_t step) const;
  // Marks the checkpoints that this run must not remove, whatever its output.keep.
  void keep_what_is_wanted() const;
  void keep(int64_t step, const std::string& reason) const;

  void begin();
  // Loads the trained weights and the optimizer state from the record's checkpoint.
  void restore(ModelState state, const RunRecord& record) const;

  void save_checkpoint(const ModelFiles& files, const ModelState& state, const RunRecord& record) const;
  void save_gradients(const ModelState& state) const;

  // Calls `write` with a draft. If that returns true, the draft replaces `target`, and takes over the user's files.
  void publish_model(const fs::path& target, const std::function<bool(const fs::path& draft)>& write) const;
  void publish_final(const RunRecord& record, const std::function<void(const fs::path& draft)>& write) const;

 private:
  void remove_old_checkpoints() const;
  // Runs `find` on the first rank, and gives all ranks the record that it returns. Errors name `source`.
  std::optional<RunRecord> from_first(const fs::path& source, const std::function<std::string()>& find) const;

  const Job& job_;
  fs::path path_;
  std::optional<RunLock> lock_;
  std::vector<fs::path> damaged_;
};

}  // namespace snug
