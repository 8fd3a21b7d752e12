#pragma once

#include "train/run_lock.hpp"
#include "train/run_record.hpp"
#include "weights/model_files.hpp"

namespace snug {

// output.dir: the checkpoints, the best weights and the final model. Every rank makes the same calls, and only the
// first touches the disk. Each folder in it appears whole or not at all.
class RunFolder {
 public:
  // Locks the folder if it exists. One that holds anything but a run is refused. Nothing is written before begin().
  explicit RunFolder(const Job& job);

  const fs::path& path() const { return path_; }
  fs::path final_path() const;

  // That of the run which wrote final/.
  std::optional<RunRecord> finished_run() const;
  // That of the newest checkpoint that is whole. Damaged ones are named, and set aside by begin().
  std::optional<RunRecord> newest_checkpoint();

  void begin(ModelFiles files);
  // All but the frozen weights.
  void restore(ModelState state, const RunRecord& record) const;

  void save_checkpoint(ModelState state, const RunRecord& record) const;
  // `data` is the fingerprint of the held-out sequences: a loss on other data is no rival.
  bool is_best(double val_loss, uint64_t data) const;
  void save_best(ModelState state, DType dtype, int64_t step, double val_loss, uint64_t data) const;
  void save_gradients(const ModelState& state) const;
  void save_final(ModelState state, DType dtype, const RunRecord& record) const;

 private:
  // Calls `write` with a draft, and publishes that as `name`.
  void publish(const fs::path& name, const std::function<void(const fs::path& draft)>& write) const;
  void remove_old_checkpoints() const;
  // What `find` gives on the first rank, from `source`.
  std::optional<RunRecord> from_first(const fs::path& source, const std::function<std::string()>& find) const;

  const Job& job_;
  fs::path path_;
  std::optional<RunLock> lock_;
  std::vector<fs::path> damaged_;
  std::optional<ModelFiles> files_;  // from begin() on
};

}  // namespace snug
