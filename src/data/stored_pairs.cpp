#include "data/stored_pairs.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>

#include "base/batch.hpp"
#include "base/fingerprint.hpp"
#include "data/permutation.hpp"
#include "data/token_cache.hpp"

namespace snug {
namespace {

// Part of the cache key. Increase it whenever the same pairs would be stored differently.
constexpr int64_t kPairLayoutVersion = 1;

bool has_a_target(const MaskedIds& row) {
  return row.ids.size() > 1 && std::find(row.has_loss.begin() + 1, row.has_loss.end(), true) != row.has_loss.end();
}

// Writes the words of all rows, and after them the number of words in each.
RowSummary write_pairs(RowCutter cutter, const RowProducer& produce, const TokenSink& sink) {
  std::vector<int32_t> sizes, words;
  uint64_t hash = fingerprint("pairs");
  const auto add_pair = [&](const std::array<const MaskedIds*, 2>& rows) {
    if (!has_a_target(*rows[0]) || !has_a_target(*rows[1])) {
      for (const MaskedIds* row : rows) cutter.skip(*row);
      return;
    }
    const std::array<size_t, 2> kept = {cutter.measure(*rows[0]), cutter.measure(*rows[1])};
    words.clear();
    for (size_t side = 0; side < 2; ++side) {
      kept[0] == 0 || kept[1] == 0 ? cutter.drop() : cutter.keep(*rows[side], kept[side], words);
    }
    if (words.empty()) return;
    for (const size_t size : kept) sizes.push_back(static_cast<int32_t>(size));
    hash = fingerprint(words.data(), std::ssize(words) * int64_t{sizeof(int32_t)}, hash);
    sink(words);
  };
  std::optional<MaskedIds> chosen;
  std::vector<int32_t> ends_of_replies = produce([&](const MaskedIds& row) {
    if (!chosen) {
      chosen = row;
      return;
    }
    add_pair({&*chosen, &row});
    chosen.reset();
  });
  sink(sizes);
  return cutter.finish(std::move(ends_of_replies), hash);
}

}  // namespace

StoredPairs::StoredPairs(uint64_t key, int64_t length, bool drops_long_rows, const RowProducer& produce) {
  const std::array<int64_t, 3> layout = {kPairLayoutVersion, length, drops_long_rows ? 1 : 0};
  std::tie(words_, summary_) = cached_tokens_with<RowSummary>(
      fingerprint(layout.data(), sizeof(layout), key), std::numeric_limits<int32_t>::max(), [&](const TokenSink& sink) {
        return write_pairs({length, drops_long_rows}, produce, sink);
      });
  std::vector<int32_t> sizes(summary_.counts.rows);
  words_.read(summary_.counts.tokens, sizes);
  for (const int32_t size : sizes) starts_.push_back(starts_.back() + size);
  by_size_.resize(sizes.size() / 2);
  std::iota(by_size_.begin(), by_size_.end(), 0);
  std::ranges::stable_sort(by_size_, {}, [&](int64_t pair) { return pair_size(pair); });
}

void StoredPairs::read(int64_t row, int32_t* tokens, int32_t* targets) const {
  std::vector<int32_t> words(row_size(row) + 1);
  words_.read(starts_[row], words);
  for (size_t at = 0; at + 1 < words.size(); ++at) {
    tokens[at] = words[at] & kIdBits;
    targets[at] = (words[at + 1] & kHasLoss) != 0 ? words[at + 1] & kIdBits : kNoTarget;
  }
}

int64_t StoredPairs::shuffled(int64_t index, int64_t batch_size, uint64_t key) const {
  const int64_t epoch = index / pairs(), begin = epoch * pairs(), end = begin + pairs();
  key = random_bits(key, epoch);
  // Each batch is shuffled too, so that its first pairs, which SAM's ascent takes, are not the smallest.
  const int64_t batch = index / batch_size, first = std::max(begin, batch * batch_size);
  const int64_t count = std::min(end, (batch + 1) * batch_size) - first;
  index = first + permute(index - first, count, random_bits(~key, batch));

  // Index i draws from stratum i % batch_size, so a stratum has as many pairs as the epoch has such indices.
  const auto start_of = [&](int64_t stratum) {
    const auto below = [&](int64_t limit) {
      return limit / batch_size * stratum + std::min(limit % batch_size, stratum);
    };
    return below(end) - below(begin);
  };
  const int64_t stratum = index % batch_size, start = start_of(stratum);
  return by_size_[start +
                  permute((index - begin) / batch_size, start_of(stratum + 1) - start, random_bits(key, stratum))];
}

}  // namespace snug
