// Kernels are tried in a process of their own, because one that crashes takes the CUDA context along, and one that
// hangs can only be killed. That process is this executable, started again.
#pragma once

#include <span>
#include <vector>

#include "tune/trial.hpp"

namespace snug {

// The worker's only argument.
inline constexpr std::string_view kWorkerCommand = "--kernel-worker";

// Its main(). It opens the first card, and uses no MPI.
[[noreturn]] void serve_as_kernel_worker();

// A verdict on each attempt, which may take `timeout_s` a real shape. After one that ends the worker, another goes on.
// None is left when this returns. Nothing, if the card gives no results.
std::optional<std::vector<TrialResult>> run_in_workers(std::span<const Trial> trials, double timeout_s);

}  // namespace snug
