#pragma once

#include <mutex>

#include "base/files.hpp"
#include "runtime/device.hpp"

namespace snug {

// The arena of Space::disk, which starts as zeros. It is a file without a name, so the system frees it however the
// process ends. It bypasses the page cache where the file system allows that: a step reads each byte once, so the cache
// would only cost a copy and push out other programs' pages. Threads may share it.
class DiskArena {
 public:
  // Reserves the room at once, so that a full disk is found before the first step.
  DiskArena(fs::path folder, int64_t bytes);
  DiskArena(DiskArena&&) = delete;
  ~DiskArena();

  // Any range will do. One that is aligned to kDiskAlignment, on disk and in memory, is not copied on the way.
  void read(int64_t offset, std::byte* to, int64_t bytes);
  void write(int64_t offset, const std::byte* from, int64_t bytes);

 private:
  void move(int64_t offset, std::byte* memory, int64_t bytes, bool writes);
  void move_aligned(int64_t offset, std::byte* memory, int64_t bytes, bool writes) const;

  fs::path folder_;
  int descriptor_;
  std::mutex bouncing_;
  Memory bounce_;
};

// Whether the folder, or the place where it would be made, is in memory, as on a tmpfs.
bool is_in_memory(const fs::path& folder);

}  // namespace snug
