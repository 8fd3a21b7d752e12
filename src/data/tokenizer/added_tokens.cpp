#include "data/tokenizer/added_tokens.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "data/tokenizer/unicode.hpp"

namespace snug {

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::sort(tokens_.begin(), tokens_.end(), [](const AddedToken& a, const AddedToken& b) { return a.text < b.text; });
  for (const AddedToken& token : tokens_) starts_one_[static_cast<unsigned char>(token.text.front())] = true;
}

const AddedToken* AddedTokens::longest_at_start(std::string_view text) const {
  const AddedToken* longest = nullptr;
  // [first, end) are the tokens that match the first `at` bytes of the text and are longer than that.
  auto first = tokens_.begin(), end = tokens_.end();
  for (size_t at = 0; at < text.size() && first != end; ++at) {
    const auto order = [&](const AddedToken& token) {
      return static_cast<unsigned char>(token.text[at]) - static_cast<unsigned char>(text[at]);
    };
    first = std::partition_point(first, end, [&](const AddedToken& token) { return order(token) < 0; });
    end = std::partition_point(first, end, [&](const AddedToken& token) { return order(token) == 0; });
    while (first != end && first->text.size() == at + 1) longest = &*first++;
  }
  return longest;
}

void AddedTokens::split(std::string_view text, std::vector<int32_t>& ids,
                        const std::function<void(std::string_view)>& encode) const {
  size_t done = 0;
  for (size_t at = 0; at < text.size() && !tokens_.empty();) {
    const bool may_start = starts_one_[static_cast<unsigned char>(text[at])];
    const AddedToken* const token = may_start ? longest_at_start(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    std::string_view before = text.substr(done, at - done);
    while (token->strips_left && is_white_space(last_character(before).code)) {
      before.remove_suffix(last_character(before).bytes);
    }
    if (!before.empty()) encode(before);
    ids.push_back(token->id);
    at += token->text.size();
    while (token->strips_right && is_white_space(first_character(text.substr(at)).code)) {
      at += first_character(text.substr(at)).bytes;
    }
    done = at;
  }
  if (done < text.size()) encode(text.substr(done));
}

}  // namespace snug
