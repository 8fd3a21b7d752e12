#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/batch.hpp"
#include "data/corpus.hpp"
#include "data/packed_rows.hpp"
#include "data/stored_pairs.hpp"

namespace snug {

// What a list of files holds. Either kind may be absent. With T = the length of a sequence, sequence i of the text is
// its tokens iT to iT + T inclusive; the packed rows follow. Pairs come with neither.
struct Content {
  Corpus text;
  std::vector<LengthSpread> documents;  // of the text between its token files
  int64_t token_files = 0;
  PackedRows rows;
  StoredPairs pairs;

  const RowSummary& summary() const { return pairs.pairs() > 0 ? pairs.summary() : rows.summary(); }
};

// Fills a sequence with padding: tokens without a target, each of which sees only itself.
void pad_sequence(int64_t length, int32_t* tokens, int32_t* targets, int32_t* first_visible);

// An endless stream of examples: sequences, or else pairs. It has no state: an index alone decides an example.
class Batches {
 public:
  // Each part comes once an epoch of its own, and the parts take turns as evenly as their `shares` allow. With no
  // shares, each has that of its size. Without a seed, a part's sequences come in their own order.
  // `batch_size` guides only the shuffling of pairs.
  Batches(std::vector<Content> parts, std::vector<double> shares, int64_t length, std::optional<int64_t> seed,
          int64_t batch_size = 1);

  const std::vector<Content>& parts() const { return parts_; }
  int64_t examples() const { return starts_.back(); }  // of all parts
  // Those that read() takes. It gives each row of a pair a sequence of its own.
  int64_t sequences() const { return has_pairs() ? 2 * examples() : examples(); }
  bool has_pairs() const { return parts_[0].pairs.pairs() > 0; }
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

  // Which example stands at an index of the stream, counted through the parts in their own order.
  int64_t example_at(int64_t index) const;
  // The part's pairs that hold such an example, and its number among them.
  std::pair<const StoredPairs&, int64_t> find_pair(int64_t example) const;

  // For each pair, the reference model's log(p(chosen) / p(rejected)). They are empty until the run has computed them.
  std::span<const float> references() const { return references_; }
  void set_references(std::vector<float> references) { references_ = std::move(references); }

  // The kTokens, kTargets and kFirstVisible of some sequences. Their indices run on over the epochs. For pairs, see
  // pair_batches.hpp.
  Batch batch(const Range& sequences) const;
  // Writes those of one sequence, counted through the parts in their own order. Returns whether it holds packed rows.
  bool read(int64_t sequence, int32_t* tokens, int32_t* targets, int32_t* first_visible) const;

 private:
  int64_t text_sequences(const Content& part) const;

  std::vector<Content> parts_;
  std::vector<int64_t> starts_ = {0};  // of each part's examples, and the end of the last
  std::vector<int64_t> weights_;       // the shares, as integers
  int64_t length_, batch_size_;
  std::vector<float> references_;
  std::optional<uint64_t> shuffle_key_;
  mutable std::optional<uint64_t> fingerprint_;
};

}  // namespace snug
