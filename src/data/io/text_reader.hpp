#pragma once

#include <cstdint>
#include <string>

#include "base/text.hpp"
#include "data/io/byte_reader.hpp"

namespace snug {

// Reads a file of UTF-8 or UTF-16 piece by piece, compressed or not, as UTF-8 with LF line ends and no byte order mark.
class TextReader {
 public:
  explicit TextReader(const fs::path& path, int64_t piece_bytes = kMiB);

  // Appends the next piece, which ends on a whole character. False at the end of the file.
  bool append_to(std::string& text);

 private:
  ByteReader bytes_;
  int64_t piece_bytes_;
  std::string head_;  // what was read to tell the encoding, and is still to be decoded
  TextDecoder decoder_;
  bool has_ended_ = false;
};

}  // namespace snug
