// Checkpoint folders: their names, their manifest with its checksums, and their removal.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace snug {

inline constexpr const char* kOptimizerFile = "optimizer.safetensors";

fs::path checkpoint_path(const fs::path& run, int64_t step);
// The newest first.
std::vector<int64_t> checkpoint_steps(const fs::path& run);

// Writes checkpoint.json, which holds `state` (a JSON object) and the size and checksum of every file in the folder.
void seal_checkpoint(const fs::path& folder, const std::string& state);

struct OpenedCheckpoint {
  std::optional<std::string> state;
  std::string damage;  // if there is no state
};
// Verifies every file's checksum. A format that is newer than this snug's throws, and is not reported as damage.
OpenedCheckpoint open_checkpoint(const fs::path& folder);
bool is_checkpoint(const fs::path& folder);
// Whether a checkpoint has LoRA adapters in place of the weights.
bool holds_adapters(const fs::path& checkpoint);

// Renames the folder before deleting it, so that a kill cannot leave half a checkpoint.
void remove_checkpoint(const fs::path& folder);

}  // namespace snug
