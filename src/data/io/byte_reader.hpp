// A file's content from start to end, decompressed if it is gzip, zstd or xz.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/files.hpp"
#include "base/units.hpp"
#include "data/io/decompressor.hpp"

namespace snug {

// Text compresses 3 to 20 times. A far higher ratio means a mistake or a decompression bomb, whose tokens would fill
// the disk.
struct DecompressionLimits {
  int64_t free_bytes = kGiB;
  int64_t ratio = 200;
  int window_bits = 31;  // as with `zstd --long=31`

  int64_t most_from(int64_t compressed_bytes) const { return free_bytes + ratio * compressed_bytes; }
};

// A compressed file that is damaged, cut short or over the limits is bad input, with its name and the place.
class ByteReader {
 public:
  explicit ByteReader(const fs::path& path, const DecompressionLimits& limits = {});

  // The next bytes, and fewer than `most` only where the content ends.
  std::string read(int64_t most);

 private:
  std::string decompress(int64_t most);
  void step(std::span<char>& output);

  InputFile file_;
  DecompressionLimits limits_;
  std::optional<Compression> compression_;
  std::unique_ptr<Decompressor> decompressor_;
  std::string input_;
  size_t input_taken_ = 0;
  int64_t offset_ = 0;  // in the file, of the first byte that is not yet taken
  int64_t produced_ = 0;
  bool has_ended_ = false;
  bool has_looked_ahead_ = false;
};

}  // namespace snug
