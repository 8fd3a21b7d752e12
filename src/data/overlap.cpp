#include "data/overlap.hpp"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "base/batch.hpp"
#include "base/progress_bar.hpp"
#include "base/random.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

// A rolling polynomial hash of the tokens that precede a passage's target.
class RollingContext {
 public:
  static constexpr int64_t kTokens = kPassageTokens - 1;

  void clear() { hash_ = count_ = 0; }
  void push(int32_t token) {
    uint64_t& oldest = terms_[count_ % kTokens];
    hash_ = followed_by(token) - (count_++ >= kTokens ? oldest * kOldestFactor : 0);
    oldest = term_of(token);
  }
  uint64_t followed_by(int32_t token) const { return hash_ * kFactor + term_of(token); }
  int64_t tokens() const { return std::min(count_, kTokens); }

 private:
  static constexpr uint64_t kFactor = 0x9e3779b97f4a7c15;
  static constexpr uint64_t kOldestFactor = [] {
    uint64_t power = 1;
    for (int64_t i = 0; i < kTokens; ++i) power *= kFactor;
    return power;
  }();
  static uint64_t term_of(int32_t token) { return random_bits(0, token); }

  uint64_t terms_[kTokens] = {};
  uint64_t hash_ = 0;
  int64_t count_ = 0;
};

struct Passage {
  uint64_t hash;
  int64_t first, tokens;
};

// A passage of plain text may span sequences, but a passage of a packed row stays within the row.
template <class Visit>
void for_each_passage(const Batches& data, int64_t length, const char* label, const Visit& visit) {
  std::vector<int32_t> tokens(length), targets(length), first_visible(length);
  RollingContext context;
  ProgressBar bar(label, data.sequences() * length, "tokens");
  for (int64_t sequence = 0; sequence < data.sequences(); ++sequence) {
    bar.show(sequence * length);
    const bool has_rows = data.read(sequence, tokens.data(), targets.data(), first_visible.data());
    for (int64_t at = 0; at < length; ++at) {
      if (has_rows && first_visible[at] == at) context.clear();
      context.push(tokens[at]);
      if (targets[at] == kNoTarget) continue;
      const bool ends_reply = has_rows && (at + 1 == length || targets[at + 1] == kNoTarget);
      if (context.tokens() < RollingContext::kTokens && !ends_reply) continue;
      visit(Passage{context.followed_by(targets[at]), sequence * length + at + 1 - context.tokens(),
                    context.tokens() + 1});
    }
  }
}

std::vector<int32_t> ids_of(const Passage& passage, const Batches& data, int64_t length) {
  const int64_t skipped = passage.first % length;
  const int64_t end = skipped + passage.tokens - 1;  // of the inputs
  const int64_t sequences = ceil_div(end, length);
  std::vector<int32_t> tokens(sequences * length), targets(tokens.size()), first_visible(tokens.size());
  for (int64_t at = 0; at < sequences * length; at += length) {
    data.read((passage.first + at) / length, &tokens[at], &targets[at], &first_visible[at]);
  }
  std::vector<int32_t> ids(tokens.begin() + skipped, tokens.begin() + end);
  ids.push_back(targets[end - 1]);
  return ids;
}

}  // namespace

Overlap find_overlap(const Batches& held_out, const Batches& training, int64_t length, int64_t most_passages) {
  // Sampling by hash selects the same passages from both data sets.
  const uint64_t sample_mask = std::bit_ceil<uint64_t>(ceil_div(held_out.sequences() * length, most_passages)) - 1;
  const auto is_sampled = [&](const Passage& passage) { return (passage.hash >> 8 & sample_mask) == 0; };

  struct Wanted {
    Passage first;
    int64_t count = 0;
  };
  std::unordered_map<uint64_t, Wanted> wanted;
  constexpr int kFilterBits = 26;  // most passages are not held out, and never reach the map
  std::vector<bool> filter(size_t{1} << kFilterBits);
  const auto filter_bit = [&](const Passage& passage) { return filter[passage.hash >> (64 - kFilterBits)]; };

  Overlap overlap;
  for_each_passage(held_out, length, "reading the held-out data", [&](const Passage& passage) {
    if (!is_sampled(passage)) return;
    ++wanted.try_emplace(passage.hash, Wanted{passage}).first->second.count;
    filter_bit(passage) = true;
    ++overlap.passages;
  });
  std::optional<Passage> earliest;
  int64_t training_token = 0;
  for_each_passage(training, length, "searching the training data", [&](const Passage& passage) {
    if (!is_sampled(passage) || !filter_bit(passage)) return;
    const auto match = wanted.extract(passage.hash);
    if (!match) return;
    overlap.found += match.mapped().count;
    if (earliest && earliest->first < match.mapped().first.first) return;
    earliest = match.mapped().first;
    training_token = passage.first;
  });
  if (earliest) overlap.first = {ids_of(*earliest, held_out, length), earliest->first, training_token};
  return overlap;
}

}  // namespace snug
