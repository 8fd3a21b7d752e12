// Detects a file's real format, for the error message that rejects it.
#pragma once

#include <optional>
#include <string_view>

#include "base/files.hpp"

namespace snug {

struct FileType {
  std::string_view name;  // "a gzip archive"
  std::string_view cure;  // "Unpack it first."
  bool is_prose = false;  // whether it is text that a user might want to train on
};

// Checks the magic bytes of the formats that people mistake for text, tokens or weights.
std::optional<FileType> recognize(std::string_view head);
std::optional<FileType> recognize(const InputFile& file);

}  // namespace snug
