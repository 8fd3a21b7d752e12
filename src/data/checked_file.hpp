#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "base/files.hpp"

namespace snug {

// A range of a file that is read for as long as a run lasts, while another program may cut or overwrite it. A read
// gives the bytes that were there at the start, or fails the run: each block is held to its checksum from then.
// Threads may share one.
class CheckedFile {
 public:
  static constexpr int64_t kPieceBytes = 1 << 20;
  using Inspect = std::function<void(int64_t offset, std::string_view piece)>;

  // Reads the `bytes` from `first` once, and shows them to `inspect` in pieces of kPieceBytes. Offsets count from
  // `first`. `cure` ends the message about a change.
  CheckedFile(InputFile file, int64_t first, int64_t bytes, std::string_view cure, const Inspect& inspect);
  CheckedFile(CheckedFile&&) = delete;
  ~CheckedFile();

  void read(int64_t offset, void* destination, int64_t bytes) const;
  // Of all the bytes.
  uint64_t fingerprint() const;

 private:
  fs::path path_;
  std::optional<InputFile> kept_open_;
  int64_t first_, bytes_;
  std::string cure_;
  std::vector<uint64_t> checksums_;
};

}  // namespace snug
