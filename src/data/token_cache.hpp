// Ids that are made once and then read from disk, in snug's cache folder.
#pragma once

#include <array>
#include <bit>
#include <functional>
#include <span>
#include <utility>

#include "data/token_file.hpp"

namespace snug {

// The ids stored under `key`, which must cover all that they depend on. If there are none, or they are damaged,
// `produce` hands them piece by piece to its sink; of several processes that ask at once, one does so and the others
// wait. With a `vocab` up to 65,536 an id takes 2 bytes; above that it takes 4, and any int32 is kept as it is.
TokenArray cached_tokens(uint64_t key, int64_t vocab, const std::function<void(const TokenSink&)>& produce);

// The same with a struct that `produce` returns. It is stored after the ids, in pieces that fit the narrowest of them.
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

// The fingerprint of the files' contents and their order, chained to `before`.
class ContentKey {
 public:
  ContentKey(std::vector<fs::path> files, uint64_t before)
      : files_(std::move(files)), before_(before), value_(read()) {}

  uint64_t value() const { return value_; }
  // For the end of `produce`. Without it, the cache could hold ids under the key of another text for ever.
  void require_unchanged() const;

 private:
  uint64_t read() const;

  std::vector<fs::path> files_;
  uint64_t before_, value_;
};

}  // namespace snug
