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

// Each token is stored as a 32-bit word: its id and two flags.
constexpr int32_t kOpensRow = 1 << 29;
constexpr int32_t kHasLoss = 1 << 30;
constexpr int32_t kIdBits = kOpensRow - 1;
constexpr int32_t kPadding = kOpensRow;  // id 0, which attends only to itself

// Part of the cache key. Increase it whenever the same rows would be stored differently.
constexpr int64_t kLayoutVersion = 2;

// Best-fit bin packing over a few open sequences: little padding, bounded memory, and rows stay near their file order.
class Packer {
 public:
  Packer(size_t capacity, bool drops_long_rows, const TokenSink& sink)
      : capacity_(capacity), drops_long_rows_(drops_long_rows), sink_(sink) {}

  void add(const MaskedIds& row) {
    lengths_.add(std::ssize(row.ids));
    const int64_t targets = note_targets(row);
    const bool is_cut = row.ids.size() > capacity_ && std::find(row.has_loss.begin() + std::ptrdiff_t(capacity_),
                                                                row.has_loss.end(), true) != row.has_loss.end();
    // Nothing predicts a row's first token, and what follows its last target teaches nothing.
    size_t size = is_cut && drops_long_rows_ ? 0 : std::min(row.ids.size(), capacity_);
    while (size > 1 && !row.has_loss[size - 1]) --size;
    RowCounts& counts = summary_.counts;
    all_targets_ += targets;
    if (size < 2) {
      ++counts.dropped;
      return;
    }
    summary_.largest_id =
        std::max<int64_t>(summary_.largest_id, *std::max_element(row.ids.data(), row.ids.data() + size));
    Sequence& words = room_for(size);
    words.push_back(row.ids[0] | kOpensRow);
    for (size_t at = 1; at < size; ++at) {
      words.push_back(row.ids[at] | (row.has_loss[at] ? kHasLoss : 0));
      counts.targets += row.has_loss[at] ? 1 : 0;
    }
    ++counts.rows;
    counts.tokens += static_cast<int64_t>(size);
    counts.cut += is_cut ? 1 : 0;
  }

  RowSummary finish(std::vector<int32_t> ends_of_replies) {
    for (Sequence& words : open_) write(words);
    summary_.counts.lost_targets = all_targets_ - summary_.counts.targets;
    summary_.lengths = lengths_.spread();
    summary_.length_for_all = length_that_loses(0);
    summary_.length_for_most = length_that_loses(all_targets_ * kMostPercentCut / 100);
    ends_of_replies.resize(summary_.ends_of_replies.size(), kNoTarget);
    std::copy(ends_of_replies.begin(), ends_of_replies.end(), summary_.ends_of_replies.begin());
    return summary_;
  }

 private:
  using Sequence = std::vector<int32_t>;
  static constexpr size_t kMostOpen = 128;

  int64_t note_targets(const MaskedIds& row) {
    targets_at_.resize(std::max(targets_at_.size(), row.ids.size()));
    int64_t count = 0;
    for (size_t at = 1; at < row.ids.size(); ++at) {
      if (!row.has_loss[at]) continue;
      ++targets_at_[at];
      ++count;
    }
    return count;
  }

  // The shortest sequence length that loses at most `targets` targets. Length T keeps those at positions 1 to T of a
  // row.
  int64_t length_that_loses(int64_t targets) const {
    int64_t length = std::ssize(targets_at_) - 1;
    while (length > 1 && (targets -= targets_at_[length]) >= 0) --length;
    return length;
  }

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
    summary_.fingerprint =
        snug::fingerprint(words.data(), std::ssize(words) * int64_t{sizeof(int32_t)}, summary_.fingerprint);
    sink_(words);
  }

  size_t capacity_;
  bool drops_long_rows_;
  const TokenSink& sink_;
  std::vector<Sequence> open_;
  RowSummary summary_;
  LengthCounter lengths_;
  std::vector<int64_t> targets_at_;  // the number of targets at each position in a row
  int64_t all_targets_ = 0;
};

}  // namespace

PackedRows::PackedRows(uint64_t key, int64_t length, bool drops_long_rows, const Producer& produce) : length_(length) {
  const std::array<int64_t, 3> layout = {kLayoutVersion, length, drops_long_rows ? 1 : 0};
  std::tie(words_, summary_) = cached_tokens_with<RowSummary>(
      fingerprint(layout.data(), sizeof(layout), key), std::numeric_limits<int32_t>::max(), [&](const TokenSink& sink) {
        Packer packer(length + 1, drops_long_rows, sink);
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
