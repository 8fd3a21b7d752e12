#include "runtime/disk_arena.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "base/units.hpp"
#include "runtime/host.hpp"

namespace snug {
namespace {

constexpr int64_t kBounceBytes = 8 * kMiB;

int open_without_a_name(const fs::path& folder) {
  int descriptor = open(folder.c_str(), O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor >= 0 || errno != EOPNOTSUPP) return descriptor;
  // NFS, among others, has no such files.
  std::string name = (folder / ".snug-XXXXXX").string();
  descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor >= 0) unlink(name.c_str());
  return descriptor;
}

}  // namespace

DiskArena::DiskArena(fs::path folder, int64_t bytes)
    : folder_(std::move(folder)), bounce_(allocate_host(kBounceBytes)) {
  make_folder(folder_);
  descriptor_ = open_without_a_name(folder_);
  if (descriptor_ < 0) {
    bad_input("memory.disk: cannot write in {}: {}. Choose another folder.", folder_.string(), std::strerror(errno));
  }
  if (fallocate(descriptor_, 0, 0, bytes) != 0 && (errno != EOPNOTSUPP || ftruncate(descriptor_, bytes) != 0)) {
    const std::string cause = std::strerror(errno);
    close(descriptor_);
    does_not_fit("memory.disk: cannot take {} in {}: {}. Make room, or choose another folder.", format_bytes(bytes),
                 folder_.string(), cause);
  }
  fcntl(descriptor_, F_SETFL, O_DIRECT);
}

DiskArena::~DiskArena() { close(descriptor_); }

void DiskArena::read(int64_t offset, std::byte* to, int64_t bytes) { move(offset, to, bytes, false); }

void DiskArena::write(int64_t offset, const std::byte* from, int64_t bytes) {
  move(offset, const_cast<std::byte*>(from), bytes, true);
}

void DiskArena::move(int64_t offset, std::byte* memory, int64_t bytes, bool writes) {
  const bool is_aligned = offset % kDiskAlignment == 0 && reinterpret_cast<uintptr_t>(memory) % kDiskAlignment == 0;
  int64_t done = is_aligned ? bytes - bytes % kDiskAlignment : 0;
  move_aligned(offset, memory, done, writes);
  while (done < bytes) {
    const std::lock_guard lock(bouncing_);
    const int64_t lead = (offset + done) % kDiskAlignment, start = offset + done - lead;
    const int64_t count = std::min(bytes - done, kBounceBytes - lead), size = round_up(lead + count, kDiskAlignment);
    if (writes) {
      // The first and the last page also hold bytes that must stay.
      const int64_t last = size - kDiskAlignment;
      if (lead > 0) move_aligned(start, bounce_.get(), kDiskAlignment, false);
      if (lead + count < size) move_aligned(start + last, bounce_.get() + last, kDiskAlignment, false);
      std::memcpy(bounce_.get() + lead, memory + done, count);
    }
    move_aligned(start, bounce_.get(), size, writes);
    if (!writes) std::memcpy(memory + done, bounce_.get() + lead, count);
    done += count;
  }
}

void DiskArena::move_aligned(int64_t offset, std::byte* memory, int64_t bytes, bool writes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = writes ? pwrite(descriptor_, memory + done, bytes - done, offset + done)
                                 : pread(descriptor_, memory + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      run_failed(
          "memory.disk: cannot {} {}: {}. The checkpoints are unharmed, and the same command goes on from the last.",
          writes ? "write to" : "read from", folder_.string(), std::strerror(count < 0 ? errno : EIO));
    }
    done += count;
  }
}

bool is_in_memory(const fs::path& folder) {
  struct statfs system {};
  return statfs(nearest_existing(folder).c_str(), &system) == 0 &&
         (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

}  // namespace snug
