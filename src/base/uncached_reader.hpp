#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/files.hpp"

namespace snug {

// Reads files by direct I/O, where their file system allows that. For bytes that are read over and over but do not fit
// in memory, the page cache never hits, costs more CPU time than the read, and pushes out other programs' pages.
class UncachedReader {
 public:
  using Take = std::function<void(int64_t done, std::span<const std::byte> piece)>;

  static constexpr int64_t kPieceBytes = 8 << 20;

  // Gives exactly `bytes` bytes, from any offset, in pieces of kPieceBytes and a last shorter one.
  void read(const InputFile& file, int64_t offset, int64_t bytes, const Take& take);

 private:
  std::vector<std::byte> buffer_;
};

}  // namespace snug
