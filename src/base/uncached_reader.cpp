#include "base/uncached_reader.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/units.hpp"

namespace snug {
namespace {

constexpr int64_t kPageBytes = 4096;  // direct I/O moves whole, aligned pages

// Returns how many bytes came. Direct I/O is a property of an open file, and others read this one through the cache, so
// it is opened again: not by its name, which another file may have taken.
int64_t try_direct_read(const InputFile& file, int64_t offset, std::byte* pages, int64_t bytes) {
  const std::string same_file = "/proc/self/fd/" + std::to_string(file.descriptor());
  const int direct = open(same_file.c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC);
  if (direct < 0) return 0;
  const ssize_t count = pread(direct, pages, round_up(bytes, kPageBytes), offset);
  close(direct);
  return std::clamp<int64_t>(count, 0, bytes);
}

}  // namespace

void UncachedReader::read(const InputFile& file, int64_t offset, int64_t bytes, const Take& take) {
  buffer_.resize(std::max(std::ssize(buffer_), std::min(bytes, kPieceBytes) + 3 * kPageBytes));
  std::byte* const pages = buffer_.data() + -reinterpret_cast<uintptr_t>(buffer_.data()) % kPageBytes;
  const int64_t lead = offset % kPageBytes;
  for (int64_t done = 0; done < bytes; done += kPieceBytes) {
    const int64_t count = std::min(kPieceBytes, bytes - done), start = offset + done - lead;
    const int64_t got = try_direct_read(file, start, pages, lead + count);
    // An ordinary read gets whatever is left, or says what is wrong.
    file.read(start + got, pages + got, lead + count - got);
    take(done, {pages + lead, static_cast<size_t>(count)});
  }
}

}  // namespace snug
