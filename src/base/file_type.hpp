// Tells what a file really is, for the message that refuses it.
#pragma once

#include <optional>
#include <string_view>

#include "base/files.hpp"

namespace snug {

struct FileType {
  std::string_view name;  // "a gzip archive"
  std::string_view cure;  // "Unpack it first."
  bool is_prose = false;  // whether one might want to train on it as it is
};

// Goes by the first bytes, and knows the formats that people mistake for text, tokens or weights.
std::optional<FileType> recognize(std::string_view head);
std::optional<FileType> recognize(const InputFile& file);

}  // namespace snug
