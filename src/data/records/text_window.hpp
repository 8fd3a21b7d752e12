#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "data/io/text_reader.hpp"

namespace snug {

// The part of a text file that has been read and not yet taken, for parsers whose rows may span pieces.
class TextWindow {
 public:
  explicit TextWindow(const fs::path& path, int64_t piece_bytes = 64 * kKiB);

  // Valid until the window grows.
  std::string_view text() const { return std::string_view(buffer_).substr(taken_); }
  bool reaches_end() const { return reaches_end_; }
  const std::string& name() const { return name_; }
  // The number of the line in which text() begins.
  int64_t line() const { return line_; }

  void take(size_t bytes);
  // False if the file has fewer bytes left.
  bool grow_to(size_t bytes);
  // Doubles the window, so that re-parsing a long row takes linear time in all. False if the window already exceeds
  // kLongestRecord.
  bool grow();

 private:
  std::string name_;
  TextReader reader_;
  std::string buffer_;
  size_t taken_ = 0;
  int64_t line_ = 1;
  bool reaches_end_ = false;
};

}  // namespace snug
