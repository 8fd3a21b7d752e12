#include "data/corpus.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/progress_bar.hpp"
#include "data/token_cache.hpp"

namespace snug {

// The fingerprint cuts the tokens into even ranges, and hashes each in chunks. Both are part of a checkpoint's format.
constexpr int64_t kHashedRanges = 256, kHashedChunk = 1 << 14;

void Corpus::append(TokenArray part) {
  starts_.push_back(tokens() + part.count);
  parts_.push_back(std::move(part));
}

Corpus Corpus::slice(int64_t first, int64_t count) const {
  Corpus result;
  for (size_t at = 0; at < parts_.size(); ++at) {
    const TokenArray& part = parts_[at];
    const int64_t begin = std::max<int64_t>(first - starts_[at], 0);
    const int64_t end = std::min(first + count - starts_[at], part.count);
    if (begin < end) result.append({part.file, end - begin, part.width, part.skipped + begin});
  }
  return result;
}

uint64_t Corpus::hash_tokens(bool samples) const {
  auto value = static_cast<uint64_t>(tokens());
  std::vector<int32_t> ids;
  std::optional<ProgressBar> progress;
  if (!samples) progress.emplace("reading the tokens", tokens(), "tokens");
  for (int64_t range = 0; range < kHashedRanges; ++range) {
    int64_t first = tokens() * range / kHashedRanges;
    const int64_t end = tokens() * (range + 1) / kHashedRanges;
    do {
      ids.resize(std::min(kHashedChunk, end - first));
      read(first, ids);
      value = snug::fingerprint(ids.data(), std::ssize(ids) * int64_t{sizeof(int32_t)}, value);
      first += std::ssize(ids);
    } while (first < end && !samples);
    if (progress) progress->show(end);
  }
  return value;
}

uint64_t Corpus::sampled_fingerprint() const { return hash_tokens(true); }

uint64_t Corpus::fingerprint() const {
  if (tokens() <= kHashedRanges * kHashedChunk) return sampled_fingerprint();
  // The cache key comes from the checksums taken when the files were opened, so any changed byte changes it, whatever
  // the modification times say.
  uint64_t key = snug::fingerprint("the fingerprint of a corpus");
  for (const TokenArray& part : parts_) {
    const std::array<int64_t, 4> source = {static_cast<int64_t>(part.file->fingerprint()), part.count, part.width,
                                           part.skipped};
    key = snug::fingerprint(source.data(), sizeof source, key);
  }
  using Halves = std::array<int32_t, 2>;
  try {
    Halves halves;
    cached_tokens(key, std::numeric_limits<int32_t>::max(), [&](const TokenSink& sink) {
      sink(std::bit_cast<Halves>(hash_tokens(false)));
    }).read(0, halves);
    return std::bit_cast<uint64_t>(halves);
  } catch (const Error&) {
    return hash_tokens(false);  // token files can be trained on where no cache can be written
  }
}

void Corpus::read(int64_t first, std::span<int32_t> ids) const {
  ensure(first >= 0 && first + std::ssize(ids) <= tokens(), "a read stays inside the corpus");
  for (auto part = std::upper_bound(starts_.begin(), starts_.end(), first) - starts_.begin() - 1; !ids.empty();
       ++part) {
    const int64_t count = std::min<int64_t>(starts_[part + 1] - first, std::ssize(ids));
    parts_[part].read(first - starts_[part], ids.first(count));
    first += count;
    ids = ids.subspan(count);
  }
}

}  // namespace snug
