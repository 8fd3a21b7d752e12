#include "data/packed_rows.hpp"

#include <algorithm>
#include <limits>
#include <tuple>
#include <vector>

#include "base/batch.hpp"
#include "base/fingerprint.hpp"
#include "data/token_cache.hpp"

namespace snug {
namespace {

constexpr int32_t kPadding = kOpensRow;  // id 0, which attends only to itself

// Part of the cache key. Increase it whenever the same rows would be stored differently.
constexpr int64_t kLayoutVersion = 2;

// Best-fit bin packing over a few open sequences: little padding, bounded memory, and rows stay near their file order.
class Packer {
 public:
  Packer(int64_t length, bool drops_long_rows, const TokenSink& sink)
      : capacity_(length + 1), cutter_(length, drops_long_rows), sink_(sink) {}

  void add(const MaskedIds& row) {
    const size_t size = cutter_.measure(row);
    size == 0 ? cutter_.drop() : cutter_.keep(row, size, room_for(size));
  }

  RowSummary finish(std::vector<int32_t> ends_of_replies) {
    for (Sequence& words : open_) write(words);
    return cutter_.finish(std::move(ends_of_replies), fingerprint_);
  }

 private:
  using Sequence = std::vector<int32_t>;
  static constexpr size_t kMostOpen = 128;

  Sequence& room_for(size_t size) {
    Sequence* best = nullptr;
    for (Sequence& words : open_) {
      if (words.size() + size <= capacity_ && (best == nullptr || words.size() > best->size())) best = &words;
    }
    if (best != nullptr) return *best;
    if (open_.size() == kMostOpen) {
      const auto fullest = std::max_element(open_.begin(), open_.end(),
                                            [](const Sequence& a, const Sequence& b) { return a.size() < b.size(); });
      write(*fullest);
      open_.erase(fullest);
    }
    return open_.emplace_back();
  }

  void write(Sequence& words) {
    words.resize(capacity_, kPadding);
    fingerprint_ = snug::fingerprint(words.data(), std::ssize(words) * int64_t{sizeof(int32_t)}, fingerprint_);
    sink_(words);
  }

  size_t capacity_;
  RowCutter cutter_;
  const TokenSink& sink_;
  std::vector<Sequence> open_;
  uint64_t fingerprint_ = 0;
};

}  // namespace

PackedRows::PackedRows(uint64_t key, int64_t length, bool drops_long_rows, const RowProducer& produce)
    : length_(length) {
  const std::array<int64_t, 3> layout = {kLayoutVersion, length, drops_long_rows ? 1 : 0};
  std::tie(words_, summary_) = cached_tokens_with<RowSummary>(
      fingerprint(layout.data(), sizeof(layout), key), std::numeric_limits<int32_t>::max(), [&](const TokenSink& sink) {
        Packer packer(length, drops_long_rows, sink);
        return packer.finish(produce([&](const MaskedIds& row) { packer.add(row); }));
      });
}

void PackedRows::read(int64_t sequence, int32_t* tokens, int32_t* targets, int32_t* first_visible) const {
  words_.read(sequence * (length_ + 1), std::span(tokens, length_));
  words_.read(sequence * (length_ + 1) + 1, std::span(targets, length_));
  int32_t row_start = 0;
  for (int32_t at = 0; at < length_; ++at) {
    if ((tokens[at] & kOpensRow) != 0) row_start = at;
    first_visible[at] = row_start;
    tokens[at] &= kIdBits;
    targets[at] = (targets[at] & kHasLoss) != 0 ? targets[at] & kIdBits : kNoTarget;
  }
}

}  // namespace snug
