// gzip, zstd and xz behind one interface.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace snug {

enum class Compression { gzip, zstd, xz };

std::string_view name_of(Compression compression);
// By the magic number in a file's first six bytes.
std::optional<Compression> compression_of(std::string_view head);

// Takes any number of members, frames or streams in a row, and verifies their checksums.
class Decompressor {
 public:
  Decompressor() = default;
  Decompressor(Decompressor&&) = delete;
  virtual ~Decompressor() = default;

  // Drops what it has read from `input`, and what it has filled from `output`. Returns what is wrong with the data, if
  // anything. `input` is empty only where the file has ended.
  virtual std::optional<std::string> step(std::string_view& input, std::span<char>& output) = 0;
  // Whether the file may end here.
  bool is_complete() const { return is_complete_; }

 protected:
  bool is_complete_ = false;
};

// It refuses data that refers back further than 2^`window_bits` bytes, since it would have to keep that many.
std::unique_ptr<Decompressor> make_decompressor(Compression compression, int window_bits);

}  // namespace snug
