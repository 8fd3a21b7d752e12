// Checks and times one variant, in this process. It may crash or hang: see worker.hpp.
#pragma once

#include "runtime/device.hpp"
#include "tune/program.hpp"
#include "tune/results.hpp"

namespace snug {

// A tuning case's programs, and the one variant to run them on.
struct Trial {
  KernelVariant variant;
  bool is_for_speed;  // one of cuBLASLt's alternative algorithms, worth trying only if it can be timed
  Program reduced;
  std::vector<Program> real;
};

// False for a card that takes launches and computes nothing.
bool gives_results(Device& card);

// Called with true before a launch that may have to load or compile its kernels, and with false after it.
using LoadingNotice = std::function<void(bool is_loading)>;

// Compares the reduced program's outputs with the CPU's. Then, for each real program, it checks the matmuls against
// known answers, and that two runs give the same bits. It times the first real program that the variant can run.
TrialResult run_trial(const Trial& trial, Device& card, Device& cpu, const LoadingNotice& notice);

}  // namespace snug
