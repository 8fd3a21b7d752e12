#pragma once

#include "kernels/cuda/kernels.hpp"

namespace snug::cuda {

// These cards have 100 KiB a multiprocessor, where others have 164 or more. Two blocks fit if each takes up to 49 KiB.
constexpr bool has_little_shared_memory(const Machine& machine) {
  return machine.architecture == 86 || machine.architecture == 89 || machine.architecture / 10 == 12;
}

}  // namespace snug::cuda
