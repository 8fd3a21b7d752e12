// Puts one variant to the test, in this process. It may crash or hang: see worker.hpp.
#pragma once

#include "runtime/device.hpp"
#include "tune/program.hpp"
#include "tune/results.hpp"

namespace snug {

// A contest's programs on one of its variants.
struct Trial {
  KernelVariant variant;
  bool is_for_speed;  // a library's further answer, which is of no interest without times
  Program reduced;
  std::vector<Program> real;
};

// False for a card that takes launches and computes nothing.
bool gives_results(Device& card);

// Is told true before a launch that may have to load or compile its kernels, and false after it.
using LoadingNotice = std::function<void(bool is_loading)>;

// Compares the reduced program with the CPU's. Then it checks each real one's matmuls against known answers, runs it
// twice for its bits, and times the first.
TrialResult run_trial(const Trial& trial, Device& card, Device& cpu, const LoadingNotice& notice);

}  // namespace snug
