// A fast, non-cryptographic 64-bit hash, to tell whether two copies of something are the same.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/files.hpp"

namespace snug {

// To hash data in chunks, pass the previous chunk's fingerprint as `before`.
uint64_t fingerprint(const void* bytes, int64_t size, uint64_t before = 0);
inline uint64_t fingerprint(std::string_view text) { return fingerprint(text.data(), std::ssize(text)); }

std::string format_fingerprint(uint64_t value);

// Of a whole file, in pieces of 1 MiB, each seeded with the one before. Checkpoints and cached tokens store it.
uint64_t fingerprint_of_file(const InputFile& file, uint64_t before = 0);

}  // namespace snug
