#include "data/batches.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/random.hpp"
#include "base/units.hpp"
#include "data/permutation.hpp"

namespace snug {

Batches::Batches(Content content, int64_t length, std::optional<int64_t> seed)
    : content_(std::move(content)),
      length_(length),
      text_sequences_(std::max<int64_t>(content_.text.tokens() - 1, 0) / length) {
  ensure(sequences() > 0, "an epoch has a sequence");
  if (seed) shuffle_key_ = random_key(*seed, "shuffle");
}

uint64_t Batches::fingerprint() const {
  if (!fingerprint_) fingerprint_ = with_rows(content_.text.fingerprint());
  return *fingerprint_;
}

uint64_t Batches::with_rows(uint64_t of_text) const {
  const uint64_t of_rows = content_.rows.fingerprint();
  return snug::fingerprint(&of_rows, sizeof(of_rows), of_text);
}

std::string Batches::describe() const {
  const RowCounts& rows = content_.rows.counts();
  std::string line;
  if (content_.documents > 0) line += counted(content_.documents, "document") + ", ";
  if (content_.token_files > 0) line += counted(content_.token_files, "token file") + ", ";
  if (is_packed()) line += counted(rows.rows, "row") + ", ";
  line += counted(content_.text.tokens() + rows.tokens, "token");
  if (is_packed()) line += fmt::format(" ({} with loss)", format_count(text_sequences_ * length_ + rows.targets));
  line += " in " + counted(sequences(), "sequence");
  if (is_packed()) line += fmt::format("; {} cut to fit", counted(rows.cut, "row"));
  if (rows.dropped > 0) line += fmt::format(", {} dropped with no target left", format_count(rows.dropped));
  return line;
}

void Batches::fill(int64_t first_index, int64_t count, int32_t* tokens, int32_t* targets,
                   int32_t* first_visible) const {
  ensure(first_visible != nullptr || !is_packed(), "packed rows are served with first_visible");
  std::vector<int32_t> ids(length_ + 1);
  for (int64_t row = 0; row < count; ++row) {
    const int64_t epoch = (first_index + row) / sequences();
    const int64_t turn = (first_index + row) % sequences();
    const int64_t sequence = shuffle_key_ ? permute(turn, sequences(), random_bits(*shuffle_key_, epoch)) : turn;
    const int64_t at = row * length_;
    if (sequence >= text_sequences_) {
      content_.rows.read(sequence - text_sequences_, tokens + at, targets + at, first_visible + at);
      continue;
    }
    content_.text.read(sequence * length_, ids);
    std::copy_n(ids.begin(), length_, tokens + at);
    std::copy_n(ids.begin() + 1, length_, targets + at);
    if (first_visible != nullptr) std::fill_n(first_visible + at, length_, 0);
  }
}

}  // namespace snug
