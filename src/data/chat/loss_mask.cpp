#include "data/chat/loss_mask.hpp"

#include <algorithm>

namespace snug {
namespace {

// Builds the mask from the tokens' byte offsets. False if the tokens do not concatenate to the text, because the
// tokenizer normalizes it, or adds or strips spaces.
bool mark_by_bytes(const Tokenizer& tokenizer, const MarkedText& marked, MaskedIds& row) {
  auto reply = marked.replies.begin();
  size_t begin = 0;
  for (size_t at = 0; at < row.ids.size(); ++at) {
    const std::string_view bytes = tokenizer.bytes_of(row.ids[at]);
    if (marked.text.compare(begin, bytes.size(), bytes) != 0) return false;
    while (reply != marked.replies.end() && reply->end <= begin) ++reply;
    begin += bytes.size();
    row.has_loss[at] = reply != marked.replies.end() && reply->begin < begin;
  }
  return begin == marked.text.size();
}

// Finds each reply's first and last token by encoding the text up to there, and counting the ids shared with the whole
// text's. Encoding restarts at each added token that ends a reply, because text before such a token cannot change the
// ids after it.
void mark_by_prefixes(const Tokenizer& tokenizer, const MarkedText& marked, MaskedIds& row) {
  const std::string_view text = marked.text;
  std::fill(row.has_loss.begin(), row.has_loss.end(), false);
  size_t first_byte = 0;
  auto first_id = row.ids.begin();
  for (const jinja::Span& reply : marked.replies) {
    const std::vector<int32_t> before =
        tokenizer.encode(text.substr(first_byte, std::max(reply.begin, first_byte) - first_byte));
    const std::vector<int32_t> through = tokenizer.encode(text.substr(first_byte, reply.end - first_byte));
    const auto begin = std::mismatch(first_id, row.ids.end(), before.begin(), before.end()).first;
    auto [end, unshared] = std::mismatch(first_id, row.ids.end(), through.begin(), through.end());
    if (unshared != through.end() && end != row.ids.end()) ++end;  // a token that reaches past the reply
    if (begin >= end) continue;
    std::fill_n(row.has_loss.begin() + (begin - row.ids.begin()), end - begin, true);

    const std::string_view last = tokenizer.bytes_of(end[-1]);
    if (tokenizer.find_added(last) && text.substr(0, reply.end).ends_with(last) &&
        tokenizer.encode(last) == std::vector{end[-1]}) {
      first_byte = reply.end - last.size();
      first_id = end - 1;
    }
  }
}

}  // namespace

MaskedIds encode_with_loss(const Tokenizer& tokenizer, const MarkedText& marked) {
  MaskedIds row{tokenizer.encode(marked.text)};
  row.has_loss.resize(row.ids.size());
  if (!mark_by_bytes(tokenizer, marked, row)) mark_by_prefixes(tokenizer, marked, row);
  return row;
}

}  // namespace snug
