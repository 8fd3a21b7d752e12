// The on-disk cache of token ids, in snug's cache folder.
#pragma once

#include <array>
#include <bit>
#include <functional>
#include <utility>

#include "data/token_file.hpp"

namespace snug {

// The ids stored under `key`, which must cover everything that they depend on. If the entry is missing or damaged,
// `produce` streams the ids to its sink. If several processes ask at once, one produces and the others wait. With a
// `vocab` up to 65,536 an id takes 2 bytes; above that it takes 4, and can be any int32.
TokenArray cached_tokens(uint64_t key, int64_t vocab, const std::function<void(const TokenSink&)>& produce);

// The same, if the entry is there and whole.
std::optional<TokenArray> find_cached_tokens(uint64_t key, int64_t vocab);

// Also caches a struct that `produce` returns. It is stored after the ids as 16-bit values, which fit either id width.
template <class Notes>
std::pair<TokenArray, Notes> cached_tokens_with(uint64_t key, int64_t vocab,
                                                const std::function<Notes(const TokenSink&)>& produce) {
  using Pieces = std::array<uint16_t, sizeof(Notes) / sizeof(uint16_t)>;
  TokenArray tokens = cached_tokens(key, vocab, [&](const TokenSink& sink) {
    const auto pieces = std::bit_cast<Pieces>(produce(sink));
    sink(std::vector<int32_t>(pieces.begin(), pieces.end()));
  });
  Pieces pieces;
  std::vector<int32_t> last(pieces.size());
  tokens.read(tokens.count - std::ssize(last), last);
  tokens.count -= std::ssize(last);
  std::copy(last.begin(), last.end(), pieces.begin());
  return {tokens, std::bit_cast<Notes>(pieces)};
}

// A hash of the files' contents in order, seeded with `before`.
class ContentKey {
 public:
  ContentKey(std::vector<fs::path> files, uint64_t before)
      : files_(std::move(files)), before_(before), value_(read()) {}

  uint64_t value() const { return value_; }
  // Call at the end of `produce`. Otherwise a file that changed meanwhile would be cached for ever under its old
  // content's key.
  void require_unchanged() const;

 private:
  uint64_t read() const;

  std::vector<fs::path> files_;
  uint64_t before_, value_;
};

}  // namespace snug
