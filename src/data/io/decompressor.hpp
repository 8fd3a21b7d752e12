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

  // Advances `input` past the bytes consumed, and `output` past the bytes written. Returns what is wrong with the data,
  // if anything. `input` is empty only at the end of the file.
  virtual std::optional<std::string> step(std::string_view& input, std::span<char>& output) = 0;
  // Whether the file may end here.
  bool is_complete() const { return is_complete_; }

 protected:
  bool is_complete_ = false;
};

// Rejects data whose window exceeds 2^`window_bits` bytes, since the whole window must stay in memory.
std::unique_ptr<Decompressor> make_decompressor(Compression compression, int window_bits);

}  // namespace snug
