// best/ and final/: the trained model as users take it away, and its loss as it is stored.
#pragma once

#include "data/dataset.hpp"
#include "train/engine.hpp"
#include "train/run_folder.hpp"

namespace snug {

// Every rank makes the same calls, between steps. None of them changes a bit of the training.
class Exports {
 public:
  Exports(const Job& job, const Dataset& data, Engine& engine, const RunFolder& folder, const ModelFiles& files,
          const StartingWeights& start, WeightFormat format, bool is_on_a_card);

  // Finds the losses that best/ has to beat. Call it before a checkpoint is restored: it overwrites the engine's
  // weights.
  void begin(bool resumes);
  std::optional<double> initial_loss() const { return initial_loss_; }

  // Takes note of the present weights' validation loss. Returns whether it calls for save_best().
  bool offer(int64_t step, double val_loss);
  // best/ is the lowest in loss of all that were validated, the starting weights among them.
  void save_best();
  void save_final(const RunRecord& record);

 private:
  struct Measured {
    int64_t step;
    double loss;
  };

  double validate();
  void load_start(const ModelState::Tensors& tensors);
  bool measures_adapters() const;
  double loss_as_stored(const fs::path& model);
  // Runs `work`, which may load other weights, and then restores the present ones from a file in `scratch`.
  void with_weights_set_aside(const fs::path& scratch, const std::function<void()>& work);
  // Returns whether the files have the loss of the present weights, so that they need not be measured.
  bool write(const fs::path& draft);
  void write_validation(const fs::path& model, const Measured& measured) const;
  void report(double final_loss) const;

  const Job& job_;
  const Dataset& data_;
  Engine& engine_;
  const RunFolder& folder_;
  const ModelFiles& files_;
  const StartingWeights& start_;
  WeightFormat format_;
  bool computes_as_stored_;             // whether the device rounds its weights just as an export does
  std::optional<double> initial_loss_;  // with held-out data
  std::optional<Measured> best_;        // the step and loss of best/
  std::optional<Measured> offered_;     // the latest validation
  std::optional<Measured> latest_;      // the latest export
};

}  // namespace snug
