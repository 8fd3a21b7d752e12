#include "base/fingerprint.hpp"

#include <fmt/format.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace snug {

uint64_t fingerprint(const void* bytes, int64_t size, uint64_t before) {
  return XXH3_64bits_withSeed(bytes, size, before);
}

uint64_t fingerprint_of_file(const InputFile& file, uint64_t before) {
  constexpr int64_t kPieceBytes = 1 << 20;
  for (int64_t at = 0; at < file.size(); at += kPieceBytes) {
    const std::string piece = file.read_up_to(at, kPieceBytes);
    before = fingerprint(piece.data(), std::ssize(piece), before);
  }
  return before;
}

std::string format_fingerprint(uint64_t value) { return fmt::format("{:016x}", value); }

}  // namespace snug
