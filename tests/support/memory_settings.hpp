#pragma once

#include "tests/support/command.hpp"

namespace snug::test {

// In the build folder, because /tmp may be a tmpfs, which counts as no disk. Runs can share it: their files have no
// name.
inline std::string disk_setting() { return "memory.disk=" + built("tests/disk"); }

inline const Words kCompactState = {"optimizer.name=adamw", "optimizer.state=compact"};
inline const Words kExactLora = {"model.lora_rank=4", "model.lora_alpha=32"};
inline const Words kLoraOnNf4 = kExactLora + Words{"model.frozen_dtype=nf4"};

}  // namespace snug::test
