#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace snug {

// A token that is matched literally in the text, such as <|endoftext|>.
struct AddedToken {
  std::string text;
  int32_t id = 0;
  bool strips_left = false, strips_right = false;  // whether it swallows the white space beside it
  bool is_normalized = false;                      // whether it is looked for after the normalizer has run
};

class AddedTokens {
 public:
  AddedTokens() = default;
  explicit AddedTokens(std::vector<AddedToken> tokens);

  // Appends the id of each added token in the text (leftmost, then longest match), and passes the text between them to
  // `encode`.
  void split(std::string_view text, std::vector<int32_t>& ids,
             const std::function<void(std::string_view)>& encode) const;

 private:
  const AddedToken* longest_at_start(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // sorted by text
  std::array<bool, 256> starts_one_ = {};
};

}  // namespace snug
