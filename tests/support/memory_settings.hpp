#pragma once

#include "tests/support/command.hpp"

namespace snug::test {

// In the build folder, because /tmp may be a tmpfs, which counts as no disk. Runs can share it: their files have no
// name.
inline std::string disk_setting() { return "memory.disk=" + built("tests/disk"); }

// For runs whose updates are compared to rounding. AdamW divides a gradient by its size plus eps, so at the default of
// 1e-8, fp32's rounding of one element near zero can be most of the error.
inline Words optimizer_settings(const std::string& name) {
  return Words{"optimizer.name=" + name} + (name == "adamw" ? Words{"optimizer.eps=1e-6"} : Words{});
}

inline const Words kCompactState = {"optimizer.name=adamw", "optimizer.state=compact"};
inline const Words kExactLora = {"model.lora_rank=4", "model.lora_alpha=32"};
inline const Words kLoraOnNf4 = kExactLora + Words{"model.frozen_dtype=nf4"};

}  // namespace snug::test
