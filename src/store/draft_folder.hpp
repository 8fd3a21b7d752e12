#pragma once

#include "base/files.hpp"

namespace snug {

// The hidden name under which a file or a folder is written.
fs::path draft_path(const fs::path& target);

// Whole or not at all, and in place of any link that is there.
void replace_file(const fs::path& path, std::string_view content);

// A folder that appears whole or not at all. It is written beside its target under a hidden name, and removed again
// unless it is published.
class DraftFolder {
 public:
  // Clears up after a process that was killed while it wrote this target.
  explicit DraftFolder(const fs::path& target);
  DraftFolder(DraftFolder&&) = delete;
  ~DraftFolder();

  const fs::path& path() const { return draft_; }

  // Syncs everything in the draft and renames it to the target, in place of any folder that is there.
  void publish();

 private:
  fs::path target_;
  fs::path draft_;
};

}  // namespace snug
