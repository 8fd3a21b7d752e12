// What the planner is asked to plan.
#pragma once

#include <functional>
#include <optional>

#include "graph/graph.hpp"
#include "graph/optimizer.hpp"
#include "plan/home.hpp"
#include "plan/policy.hpp"
#include "plan/rank.hpp"
#include "plan/rates.hpp"

namespace snug {

// All that a plan knows of a device.
struct Target {
  DType dtype;  // of weights and activations
  Rates rates;
  std::function<int64_t(const Op&)> scratch_bytes;
  // An op's kernel variants, the best guess first; none if there is nothing to choose.
  std::function<std::vector<KernelVariant>(const Op&)> variants = [](const Op&) {
    return std::vector<KernelVariant>();
  };
  bool has_fp8 = true;
};

// A plan that does not train has no gradients and no optimizer state.
enum class Purpose : uint8_t { train, evaluate, train_and_evaluate, generate };

// Sharpness-aware minimization: a first gradient moves the weights `rho` uphill, and the step's is taken there.
struct Ascent {
  double rho;
  int64_t batch_size;  // of this rank, and the same on all
};

struct Request {
  PerTier<Target> targets;
  std::function<Graph(Mode mode, int64_t sequences, int64_t vocab_rows)> record;  // the model on a micro-batch
  const Optimizer* optimizer;
  int64_t batch_size, length;  // of this rank, and the same on all
  bool keep_gradients = false;
  bool poison = false;
  Rank rank;
  bool split_vocab = false;
  Purpose purpose = Purpose::train;
  std::optional<Ascent> ascent;
  std::optional<int64_t> vocab_rows;  // in a chunk of the loss, whatever the policy says
  // Kernels are chosen after the plan is made, so each op gets the most scratch that any of its variants needs. cuDNN's
  // workspace is large, and counts only if this is set, or if cuDNN is the op's first variant.
  bool has_room_for_cudnn = false;
  bool has_disk = false;            // a folder to write to
  std::optional<DType> file_dtype;  // of the model's own files, if frozen weights can be read from them
  int64_t prefill_length = 0;       // above 0: the plan also generates, one sequence at a time

  PerTier<Rates> rates() const { return {targets.device.rates, targets.host.rates}; }
  int64_t vocab_rows_under(const Policy& policy) const { return vocab_rows.value_or(policy.vocab_rows); }
  // Whether the device's memory is the host's, so that the disk reads and writes it with no staging buffer.
  bool disk_reaches_device() const { return !targets.device.rates.has_own_cores; }
  bool can_stay_in_files(const ParameterGroup& group) const {
    return file_dtype && !group.is_nf4 && (group.is_frozen || !trains());
  }
  // Whether the master weights and the summed gradients are in bf16.
  bool is_compact() const { return trains() && optimizer->dtype() != DType::f32; }
  bool trains() const { return purpose == Purpose::train || purpose == Purpose::train_and_evaluate; }
  // The main mode comes first.
  std::vector<Mode> modes() const {
    std::vector<Mode> all;
    if (trains()) all.push_back(Mode::training);
    if (purpose == Purpose::evaluate || purpose == Purpose::train_and_evaluate) all.push_back(Mode::evaluation);
    if (prefill_length > 0) {
      all.push_back(Mode::decode);
      all.push_back(Mode::prefill);
    }
    return all;
  }
};

}  // namespace snug
