#include "base/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

int64_t nanoseconds_of(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

}  // namespace

// Without O_NONBLOCK, opening a pipe that nobody writes to would hang before it could be refused.
InputFile::InputFile(fs::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) bad_input("cannot read {}: {}.", path_.string(), std::strerror(errno));
  struct stat status {};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    bad_input("cannot read {}: it is {}, not a file.", path_.string(),
              S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
  }
  size_ = status.st_size;
  written_at_ = nanoseconds_of(status.st_mtim);
}

InputFile::InputFile(InputFile&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      size_(other.size_),
      written_at_(other.written_at_) {}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void InputFile::read(int64_t offset, void* destination, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, static_cast<char*>(destination) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) bad_input("cannot read {}: {}.", path_.string(), std::strerror(errno));
    if (count == 0) {
      bad_input("{} ends at byte {}, and had {} bytes when it was opened. Is another program changing it?",
                path_.string(), format_count(offset + done), format_count(size_));
    }
    done += count;
  }
}

std::string InputFile::read_up_to(int64_t offset, int64_t most) const {
  std::string bytes(std::clamp<int64_t>(size_ - offset, 0, most), '\0');
  read(offset, bytes.data(), std::ssize(bytes));
  return bytes;
}

void InputFile::require_unchanged() const {
  struct stat status {};
  if (fstat(descriptor_, &status) == 0 && status.st_size == size_ && nanoseconds_of(status.st_mtim) == written_at_)
    return;
  run_failed("{} was changed while the run was reading it. If its content is as it was, the same command goes on.",
             path_.string());
}

OutputFile::OutputFile(fs::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail();
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void OutputFile::write(const void* source, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = ::write(descriptor_, static_cast<const char*>(source) + done, bytes - done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail();
    done += count;
  }
}

// Network file systems report a full disk as late as the close.
void OutputFile::finish() {
  if (fsync(descriptor_) != 0 || close(std::exchange(descriptor_, -1)) != 0) fail();
}

void OutputFile::fail() const { run_failed("cannot write {}: {}.", path_.string(), std::strerror(errno)); }

bool is_there(const fs::path& path) {
  std::error_code unreadable;
  return fs::symlink_status(path, unreadable).type() != fs::file_type::not_found;
}

void write_file(const fs::path& path, std::string_view content) {
  OutputFile file(path);
  file.write(content);
  file.finish();
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) bad_input("cannot make the folder {}: {}.", path.string(), error.message());
}

fs::path nearest_existing(const fs::path& path) {
  fs::path found = fs::absolute(path);
  for (std::error_code unreadable; !fs::exists(found, unreadable) && found.has_relative_path();)
    found = found.parent_path();
  return found;
}

void sync_to_disk(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // EINVAL: this file system cannot sync a folder.
  const bool synced = descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL);
  const std::string cause = std::strerror(errno);
  if (descriptor >= 0) close(descriptor);
  if (!synced) run_failed("cannot write {} to disk: {}.", path.string(), cause);
}

}  // namespace snug
