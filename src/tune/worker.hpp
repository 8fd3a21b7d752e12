// Kernels are tried in a worker process, because a kernel that crashes destroys the CUDA context, and one that hangs
// can only be killed. The worker is this executable, started again.
#pragma once

#include <span>
#include <vector>

#include "tune/trial.hpp"

namespace snug {

// The worker's only argument.
inline constexpr std::string_view kWorkerCommand = "--kernel-worker";

// The worker's main(). It opens the first card, and uses no MPI.
[[noreturn]] void serve_as_kernel_worker();

// The result of each trial, which may take `timeout_s` for each real shape. If a trial kills the worker, a new worker
// takes the remaining trials. No worker outlives the call. Returns nothing if the card computes no results.
std::optional<std::vector<TrialResult>> run_in_workers(std::span<const Trial> trials, double timeout_s);

}  // namespace snug
