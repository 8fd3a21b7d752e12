#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/batch.hpp"
#include "data/corpus.hpp"
#include "data/packed_rows.hpp"

namespace snug {

// What a list of files holds. Either kind may be absent. With T = the length of a sequence, sequence i of the text is
// its tokens iT to iT + T inclusive; the packed rows follow.
struct Content {
  Corpus text;
  std::vector<LengthSpread> documents;  // of the text between its token files
  int64_t token_files = 0;
  PackedRows rows;
};

// An endless stream of sequences. It has no state: an index alone decides a sequence.
class Batches {
 public:
  // Each part comes once an epoch of its own, and the parts take turns as evenly as their `shares` allow. With no
  // shares, each has that of its size. Without a seed, a part's sequences come in their own order.
  Batches(std::vector<Content> parts, std::vector<double> shares, int64_t length, std::optional<int64_t> seed);

  const std::vector<Content>& parts() const { return parts_; }
  int64_t sequences() const { return starts_.back(); }  // of all parts
  // Whether some sequences hold several rows, which must not see each other.
  bool is_packed() const { return row_counts().rows > 0; }
  RowCounts row_counts() const;
  int64_t documents() const;
  int64_t tokens() const;
  int64_t targets() const;
  // The share of the sequences' places that hold no padding.
  double fullness() const;
  // The share of the stream's places that have a target.
  double target_share() const;
  std::vector<int32_t> ends_of_replies() const;

  // Of the ids and the shares, whatever the files are named and however they are encoded. Only the first call reads
  // any.
  uint64_t fingerprint() const;
  // What older checkpoints hold in its place.
  uint64_t sampled_fingerprint() const;
  // "1,204 rows, 310,552 tokens (98,001 with loss) in 305 sequences; 3 rows cut to fit"
  std::string describe() const;

  // The kTokens, kTargets and kFirstVisible of some sequences. Their indices run on over the epochs.
  Batch batch(const Range& sequences) const;
  // Writes those of one sequence, counted through the parts in their own order. Returns whether it holds packed rows.
  bool read(int64_t sequence, int32_t* tokens, int32_t* targets, int32_t* first_visible) const;

 private:
  int64_t text_sequences(const Content& part) const;
  int64_t sequence_at(int64_t index) const;

  std::vector<Content> parts_;
  std::vector<int64_t> starts_ = {0};  // of each part's sequences, and the end of the last
  std::vector<int64_t> weights_;       // the shares, as integers
  int64_t length_;
  std::optional<uint64_t> shuffle_key_;
  mutable std::optional<uint64_t> fingerprint_;
};

}  // namespace snug
