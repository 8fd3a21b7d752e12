#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "base/files.hpp"

namespace snug {

// A byte range of a file that is read throughout a run, during which another program might truncate or overwrite it.
// Each block is verified against a checksum taken at the start, so a read returns the original bytes or fails the run.
// Threads may share one.
class CheckedFile {
 public:
  static constexpr int64_t kPieceBytes = 1 << 20;
  using Inspect = std::function<void(int64_t offset, std::string_view piece)>;

  // Reads the `bytes` from `first` once, and passes them to `inspect` in pieces of kPieceBytes. Offsets are relative to
  // `first`. `advice` is appended to the error about a changed file.
  CheckedFile(InputFile file, int64_t first, int64_t bytes, std::string_view advice, const Inspect& inspect);
  CheckedFile(CheckedFile&&) = delete;
  ~CheckedFile();

  void read(int64_t offset, void* destination, int64_t bytes) const;
  // A hash of the whole range.
  uint64_t fingerprint() const;

 private:
  fs::path path_;
  std::optional<InputFile> kept_open_;
  int64_t first_, bytes_;
  std::string advice_;
  std::vector<uint64_t> checksums_;
};

}  // namespace snug
