#include "data/batches.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/random.hpp"
#include "base/units.hpp"
#include "data/permutation.hpp"

namespace snug {
namespace {

uint64_t with_rows(const Content& part, uint64_t of_text) {
  const uint64_t of_rows = part.summary().fingerprint;
  return fingerprint(&of_rows, sizeof(of_rows), of_text);
}

template <class Count>
int64_t sum_over(const std::vector<Content>& parts, const Count& count) {
  return std::accumulate(parts.begin(), parts.end(), int64_t{0},
                         [&](int64_t sum, const Content& part) { return sum + count(part); });
}

// How many of the first `turns` go to a part that has `weight` of `total`, to the nearest.
int64_t turns_of(int64_t turns, int64_t weight, int64_t total) {
  return static_cast<int64_t>((static_cast<__int128_t>(turns) * weight + total / 2) / total);
}

}  // namespace

void pad_sequence(int64_t length, int32_t* tokens, int32_t* targets, int32_t* first_visible) {
  std::fill_n(tokens, length, 0);
  std::fill_n(targets, length, kNoTarget);
  std::iota(first_visible, first_visible + length, 0);
}

Batches::Batches(std::vector<Content> parts, std::vector<double> shares, int64_t length, std::optional<int64_t> seed,
                 int64_t batch_size)
    : parts_(std::move(parts)), length_(length), batch_size_(batch_size) {
  constexpr double kWholeWeight = 1e9;
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (size_t at = 0; at < parts_.size(); ++at) {
    const int64_t size = text_sequences(parts_[at]) + parts_[at].rows.sequences() + parts_[at].pairs.pairs();
    ensure(size > 0, "an epoch has a sequence");
    starts_.push_back(examples() + size);
    weights_.push_back(shares.empty() ? size : std::max<int64_t>(1, std::llround(shares[at] / sum * kWholeWeight)));
  }
  if (seed) shuffle_key_ = random_key(*seed, "shuffle");
}

int64_t Batches::text_sequences(const Content& part) const {
  return std::max<int64_t>(part.text.tokens() - 1, 0) / length_;
}

RowCounts Batches::row_counts() const {
  RowCounts sum;
  for (const Content& part : parts_) {
    for (const auto field : {&RowCounts::rows, &RowCounts::tokens, &RowCounts::targets, &RowCounts::cut,
                             &RowCounts::dropped, &RowCounts::lost_targets}) {
      sum.*field += part.summary().counts.*field;
    }
  }
  return sum;
}

int64_t Batches::documents() const {
  int64_t count = 0;
  for (const Content& part : parts_) {
    for (const LengthSpread& some : part.documents) count += some.count;
  }
  return count;
}

int64_t Batches::tokens() const {
  return row_counts().tokens + sum_over(parts_, [](const Content& part) { return part.text.tokens(); });
}

int64_t Batches::targets() const {
  return row_counts().targets + sum_over(parts_, [&](const Content& part) { return text_sequences(part) * length_; });
}

double Batches::fullness() const {
  const int64_t of_text = sum_over(parts_, [&](const Content& part) { return text_sequences(part) * (length_ + 1); });
  return static_cast<double>(of_text + row_counts().tokens) / static_cast<double>(sequences() * (length_ + 1));
}

double Batches::target_share() const {
  if (has_pairs()) return static_cast<double>(targets()) / static_cast<double>(tokens());
  double sum = 0;
  for (size_t at = 0; at < parts_.size(); ++at) {
    const int64_t targets = text_sequences(parts_[at]) * length_ + parts_[at].rows.summary().counts.targets;
    const int64_t places = (starts_[at + 1] - starts_[at]) * length_;
    sum += static_cast<double>(weights_[at]) * static_cast<double>(targets) / static_cast<double>(places);
  }
  return sum / static_cast<double>(std::accumulate(weights_.begin(), weights_.end(), int64_t{0}));
}

std::vector<int32_t> Batches::ends_of_replies() const {
  std::vector<int32_t> ids;
  for (const Content& part : parts_) {
    if (part.summary().counts.rows == 0) continue;
    const auto& ends = part.summary().ends_of_replies;
    ids.insert(ids.end(), ends.begin(), std::find(ends.begin(), ends.end(), kNoTarget));
  }
  return ids;
}

uint64_t Batches::fingerprint() const {
  if (fingerprint_) return *fingerprint_;
  uint64_t value = with_rows(parts_[0], parts_[0].text.fingerprint());
  for (size_t at = 1; at < parts_.size(); ++at) {
    const std::array<uint64_t, 3> more = {with_rows(parts_[at], parts_[at].text.fingerprint()),
                                          static_cast<uint64_t>(weights_[at - 1]), static_cast<uint64_t>(weights_[at])};
    value = snug::fingerprint(more.data(), sizeof more, value);
  }
  return fingerprint_.emplace(value);
}

uint64_t Batches::sampled_fingerprint() const {
  return parts_.size() == 1 ? with_rows(parts_[0], parts_[0].text.sampled_fingerprint()) : fingerprint();
}

std::string Batches::describe() const {
  const RowCounts rows = row_counts();
  if (has_pairs()) {
    return fmt::format("{}, {} ({} with loss); {} cut to fit{}", counted(examples(), "pair"),
                       counted(tokens(), "token"), format_count(targets()), counted(rows.cut, "row"),
                       rows.dropped > 0 ? ", " + counted(rows.dropped / 2, "pair") + " dropped" : "");
  }
  const int64_t token_files = sum_over(parts_, [](const Content& part) { return part.token_files; });
  std::string line;
  if (documents() > 0) line += counted(documents(), "document") + ", ";
  if (token_files > 0) line += counted(token_files, "token file") + ", ";
  if (is_packed()) line += counted(rows.rows, "row") + ", ";
  line += counted(tokens(), "token");
  if (is_packed()) line += fmt::format(" ({} with loss)", format_count(targets()));
  line += " in " + counted(sequences(), "sequence");
  if (is_packed()) line += fmt::format("; {} cut to fit", counted(rows.cut, "row"));
  if (rows.dropped > 0) line += fmt::format(", {} dropped with no target left", format_count(rows.dropped));
  return line;
}

// The first part takes its turns among all, the second among those that are left, and so on.
int64_t Batches::example_at(int64_t index) const {
  const int64_t whole = std::accumulate(weights_.begin(), weights_.end(), int64_t{0});
  int64_t total = whole;
  for (size_t part = 0;; total -= weights_[part++]) {
    const int64_t taken = turns_of(index, weights_[part], total);
    if (turns_of(index + 1, weights_[part], total) == taken) {
      index -= taken;
      continue;
    }
    if (shuffle_key_ && has_pairs()) {
      const int64_t in_a_batch = std::max<int64_t>(1, turns_of(batch_size_, weights_[part], whole));
      return starts_[part] + parts_[part].pairs.shuffled(taken, in_a_batch, *shuffle_key_ + part);
    }
    const int64_t size = starts_[part + 1] - starts_[part], epoch = taken / size, turn = taken % size;
    return starts_[part] + (shuffle_key_ ? permute(turn, size, random_bits(*shuffle_key_ + part, epoch)) : turn);
  }
}

std::pair<const StoredPairs&, int64_t> Batches::find_pair(int64_t example) const {
  const auto start = std::upper_bound(starts_.begin(), starts_.end(), example) - 1;
  return {parts_[start - starts_.begin()].pairs, example - *start};
}

Batch Batches::batch(const Range& sequences) const {
  Batch batch;
  for (const char* name : {kTokens, kTargets, kFirstVisible}) batch[name].resize(sequences.count * length_);
  for (int64_t row = 0; row < sequences.count; ++row) {
    const int64_t at = row * length_;
    read(example_at(sequences.first + row), &batch[kTokens][at], &batch[kTargets][at], &batch[kFirstVisible][at]);
  }
  return batch;
}

bool Batches::read(int64_t sequence, int32_t* tokens, int32_t* targets, int32_t* first_visible) const {
  if (has_pairs()) {
    const auto [pairs, pair] = find_pair(sequence / 2);
    const int64_t row = 2 * pair + sequence % 2, size = pairs.row_size(row);
    pad_sequence(length_, tokens, targets, first_visible);
    std::fill_n(first_visible, size, 0);
    pairs.read(row, tokens, targets);
    return true;
  }
  const auto start = std::upper_bound(starts_.begin(), starts_.end(), sequence) - 1;
  const Content& part = parts_[start - starts_.begin()];
  sequence -= *start;
  if (sequence >= text_sequences(part)) {
    part.rows.read(sequence - text_sequences(part), tokens, targets, first_visible);
    return true;
  }
  std::vector<int32_t> ids(length_ + 1);
  part.text.read(sequence * length_, ids);
  std::copy_n(ids.begin(), length_, tokens);
  std::copy_n(ids.begin() + 1, length_, targets);
  if (first_visible != nullptr) std::fill_n(first_visible, length_, 0);
  return false;
}

}  // namespace snug
