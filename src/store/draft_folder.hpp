#pragma once

#include "base/files.hpp"

namespace snug {

// The hidden temporary name under which a file or a folder is written.
fs::path draft_path(const fs::path& target);

// Replaces the file atomically. A link at `path` is replaced, not followed.
void replace_file(const fs::path& path, std::string_view content);

// A folder that is written atomically: it has a hidden name beside its target until publish(), and is removed if that
// is never called.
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
