// What the build found in the machine code of each *_sm90.cu. Some releases of ptxas reuse the registers of a wgmma
// that is still running, which corrupts results only occasionally, so a trial on a card cannot prove a kernel right.
#pragma once

#include <cstdlib>
#include <span>
#include <string_view>

namespace snug::cuda {

struct HopperCheck {
  std::string_view file;   // as in "vocab_sm90"
  std::string_view fault;  // empty if it passed
};

// cmake/hopper_checks.cmake writes the definition.
std::span<const HopperCheck> hopper_checks();

// Why the file's kernels must not run; empty if they may.
inline std::string_view why_disabled(std::string_view file) {
  for (const char* name : {"CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT"}) {
    const char* value = std::getenv(name);
    if (value != nullptr && std::string_view(value) == "1") {
      return "CUDA_FORCE_PTX_JIT or CUDA_FORCE_JIT has the driver replace the machine code that was checked";
    }
  }
  for (const HopperCheck& check : hopper_checks()) {
    if (check.file == file) return check.fault;
  }
  return "the build did not check it";
}

}  // namespace snug::cuda
