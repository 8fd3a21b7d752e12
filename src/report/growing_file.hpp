#pragma once

#include <functional>
#include <string>

#include "base/files.hpp"

namespace snug {

// Follows a file of lines, as `tail -F` does. The file need not exist.
class GrowingFile {
 public:
  explicit GrowingFile(fs::path path) : path_(std::move(path)) {}

  // Gives `take` each whole line that it has not had yet. If the file was cut or rewritten since the last call, this
  // calls `forget` and starts from the top.
  void read(const std::function<void(const std::string&)>& take, const std::function<void()>& forget);

 private:
  fs::path path_;
  int64_t offset_ = 0;
  std::string last_line_;  // which ends at offset_
};

}  // namespace snug
