#include "data/checked_file.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "base/batch.hpp"
#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

// A sequence costs a block or two to read, and the checksums take 0.5 MiB of memory for each GiB of a file.
constexpr int64_t kChecksumBlockBytes = 16 * kKiB;
static_assert(CheckedFile::kPieceBytes % kChecksumBlockBytes == 0);

// An open file stays readable after it is deleted or replaced, so the run can go on. But the limit on descriptors is
// often 1,024, so files beyond this number are reopened for each read.
constexpr int kMostKeptOpen = 256;
std::atomic<int> files_kept_open = 0;

}  // namespace

CheckedFile::CheckedFile(InputFile file, int64_t first, int64_t bytes, std::string_view advice, const Inspect& inspect)
    : path_(file.path()), first_(first), bytes_(bytes), advice_(advice) {
  checksums_.reserve(ceil_div(bytes, kChecksumBlockBytes));
  std::string piece;
  for (int64_t offset = 0; offset < bytes; offset += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, bytes - offset));
    file.read(first + offset, piece.data(), std::ssize(piece));
    inspect(offset, piece);
    for (size_t at = 0; at < piece.size(); at += kChecksumBlockBytes) {
      checksums_.push_back(snug::fingerprint(std::string_view(piece).substr(at, kChecksumBlockBytes)));
    }
  }
  if (files_kept_open >= kMostKeptOpen) return;
  kept_open_.emplace(std::move(file));
  ++files_kept_open;
}

CheckedFile::~CheckedFile() {
  if (kept_open_) --files_kept_open;
}

void CheckedFile::read(int64_t offset, void* destination, int64_t bytes) const {
  ensure(offset >= 0 && offset + bytes <= bytes_, "a read stays inside the checked range");
  try {
    std::optional<InputFile> opened;
    const InputFile& file = kept_open_ ? *kept_open_ : opened.emplace(path_);
    std::array<char, kChecksumBlockBytes> block;
    for (int64_t done = 0; done < bytes;) {
      const int64_t index = (offset + done) / kChecksumBlockBytes, start = index * kChecksumBlockBytes;
      const int64_t size = std::min(kChecksumBlockBytes, bytes_ - start);
      file.read(first_ + start, block.data(), size);
      if (snug::fingerprint(block.data(), size) != checksums_[index]) {
        run_failed("{} was changed during the run, within its bytes {} to {}.", path_.string(),
                   format_count(first_ + start), format_count(first_ + start + size - 1));
      }
      const int64_t skipped = offset + done - start, count = std::min(size - skipped, bytes - done);
      std::memcpy(static_cast<char*>(destination) + done, block.data() + skipped, count);
      done += count;
    }
  } catch (const Error& error) {
    run_failed("{} {}", error.what(), advice_);
  }
}

uint64_t CheckedFile::fingerprint() const {
  return snug::fingerprint(checksums_.data(), std::ssize(checksums_) * int64_t{sizeof(uint64_t)});
}

}  // namespace snug
