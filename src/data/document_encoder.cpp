#include "data/document_encoder.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "data/io/text_reader.hpp"
#include "data/on_threads.hpp"

namespace snug {

constexpr size_t kPieceBytes = 32 * kKiB;
constexpr int64_t kBytesPerThread = 512 * kKiB;
// Merging takes some 30 bytes of memory for each byte of a word.
constexpr size_t kLongestUncut = 64 * kMiB;

std::optional<int32_t> last_visible_id(std::span<const int32_t> ids, const Tokenizer& tokenizer) {
  const auto last = std::find_if(ids.rbegin(), ids.rend(), [&](int32_t id) {
    return tokenizer.bytes_of(id).find_first_not_of(" \t\n") != std::string_view::npos;
  });
  return last == ids.rend() ? std::nullopt : std::optional(*last);
}

DocumentEncoder::DocumentEncoder(const Tokenizer& tokenizer, int threads, TokenSink sink)
    : tokenizer_(tokenizer), threads_(threads), sink_(std::move(sink)) {}

void DocumentEncoder::add_text(std::string_view text) {
  add_document("a row", [&](std::string& buffer) {
    const std::string_view next = text.substr(0, kPieceBytes);
    buffer += next;
    text.remove_prefix(next.size());
    return !next.empty();
  });
}

void DocumentEncoder::add_file(const fs::path& text_file) {
  TextReader reader(text_file, kPieceBytes);
  add_document(text_file.native(), [&](std::string& buffer) { return reader.append_to(buffer); });
}

void DocumentEncoder::add_document(std::string_view name, const std::function<bool(std::string&)>& append_more) {
  std::string text;
  bool opens = true;
  size_t enough = kPieceBytes;
  while (append_more(text)) {
    if (text.size() < enough) continue;
    if (const size_t cut = tokenizer_.last_cut(text); cut > 0) {
      add_piece({text.substr(0, cut), std::exchange(opens, false), false});
      text.erase(0, cut);
    } else if (text.size() >= kLongestUncut) {
      bad_input("{} has {} in which no word ends, and that is the most that snug tokenizes. Break it into lines.", name,
                format_bytes(kLongestUncut));
    }
    // Doubling keeps the search linear in text that has no cut.
    enough = std::clamp(2 * text.size(), kPieceBytes, kLongestUncut);
  }
  add_piece({std::move(text), opens, true});
}

void DocumentEncoder::add_piece(Piece piece) {
  waiting_bytes_ += static_cast<int64_t>(piece.text.size() + sizeof(Piece));
  waiting_.push_back(std::move(piece));
  if (waiting_bytes_ >= threads_ * kBytesPerThread) flush();
}

void DocumentEncoder::flush() {
  on_threads(threads_, waiting_.size(), [&](size_t at) {
    const Piece& piece = waiting_[at];
    std::vector<int32_t> ids;  // local, since the piece's vector shares a cache line with another thread's
    piece.opens ? tokenizer_.encode(piece.text, ids) : tokenizer_.encode_after_cut(piece.text, ids);
    const std::optional<int32_t> first = tokenizer_.first_id();
    if (first && piece.opens && (ids.empty() || ids[0] != first)) ids.insert(ids.begin(), *first);
    waiting_[at].ids = std::move(ids);
  });
  for (Piece& piece : waiting_) {
    const std::optional<int32_t> last = last_visible_id(piece.ids, tokenizer_);
    if (last || piece.opens) has_its_end_ = last == tokenizer_.end_of_text();
    if (piece.closes && !has_its_end_) piece.ids.push_back(tokenizer_.end_of_text());
    sink_(piece.ids);
    for (const int32_t id : piece.ids) largest_id_ = std::max(largest_id_, id);
    length_ += std::ssize(piece.ids);
    if (piece.closes) lengths_.add(std::exchange(length_, 0));
  }
  waiting_.clear();
  waiting_bytes_ = 0;
}

}  // namespace snug
