// Ids that are made once and then read from disk, in snug's cache folder.
#pragma once

#include <functional>
#include <span>

#include "data/token_file.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace snug {

// The ids stored under `key`, which must cover all that they depend on. If there are none, or they are damaged,
// `produce` hands them piece by piece to its sink; of several processes that ask at once, one does so and the others
// wait. With a `vocab` up to 65,536 an id takes 2 bytes; above that it takes 4, and any int32 is kept as it is.
TokenArray cached_tokens(uint64_t key, int64_t vocab, const std::function<void(const TokenSink&)>& produce);

// The fingerprint of the files' contents and their order, chained to `before`. The list must outlive it.
class ContentKey {
 public:
  ContentKey(std::span<const fs::path> files, uint64_t before) : files_(files), before_(before), value_(read()) {}

  uint64_t value() const { return value_; }
  // For the end of `produce`. Without it, the cache could hold ids under the key of another text for ever.
  void require_unchanged() const;

 private:
  uint64_t read() const;

  std::span<const fs::path> files_;
  uint64_t before_, value_;
};

// Each file as one document, as Tokenizer::encode_document gives it.
TokenArray tokenize_documents(std::span<const fs::path> text_files, const Tokenizer& tokenizer, int threads);

}  // namespace snug
