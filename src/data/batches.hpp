#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "data/corpus.hpp"
#include "data/packed_rows.hpp"

namespace snug {

// What a list of files holds. Either kind may be absent.
struct Content {
  Corpus text;
  int64_t documents = 0;  // in the text, apart from its token files
  int64_t token_files = 0;
  PackedRows rows;
};

// An endless stream of sequences, each of which comes once an epoch. With T = `length`, sequence i of the text is its
// tokens iT to iT + T inclusive; the packed rows follow. The stream has no state: an index alone decides a sequence.
class Batches {
 public:
  // Without a seed, the sequences come in their own order.
  Batches(Content content, int64_t length, std::optional<int64_t> seed);

  int64_t sequences() const { return text_sequences_ + content_.rows.sequences(); }  // in one epoch
  int64_t text_sequences() const { return text_sequences_; }

  // Whether some sequences hold several rows, which must not see each other.
  bool is_packed() const { return content_.rows.sequences() > 0; }
  // Of the ids, whatever the files are named and however they are encoded.
  // Only the first call reads any.
  uint64_t fingerprint() const;
  // What older checkpoints hold in its place.
  uint64_t sampled_fingerprint() const { return with_rows(content_.text.sampled_fingerprint()); }
  // "1,204 rows, 310,552 tokens (98,001 with loss) in 305 sequences; 3 rows cut to fit"
  std::string describe() const;

  // Writes `count` rows of T values to each array. The index runs on over the epochs. A target without loss is
  // kNoTarget. `first_visible` is as in AttentionArgs, and may be null unless is_packed().
  void fill(int64_t first_index, int64_t count, int32_t* tokens, int32_t* targets,
            int32_t* first_visible = nullptr) const;

 private:
  uint64_t with_rows(uint64_t of_text) const;

  Content content_;
  int64_t length_;
  int64_t text_sequences_;
  std::optional<uint64_t> shuffle_key_;
  mutable std::optional<uint64_t> fingerprint_;
};

}  // namespace snug
