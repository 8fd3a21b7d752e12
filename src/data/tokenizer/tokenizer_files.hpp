// The files of a tokenizer, and what `AutoTokenizer` makes of them together.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.hpp"
#include "data/tokenizer/tokenizer_json.hpp"

namespace snug {

class TokenizerFiles {
 public:
  // Contents by name.
  using Contents = std::map<std::string, std::string>;

  // From a folder or one of its files. Nothing for a folder without a tokenizer.
  static std::optional<Contents> read(const fs::path& path);

  // `path` is for messages. `spec` is filled in.
  TokenizerFiles(Contents contents, const fs::path& path, TokenizerSpec& spec);

  // A self-contained tokenizer.json, with the settings of the other files merged in.
  const std::string& tokenizer_json() const;
  // See Tokenizer.
  const std::map<std::string, std::string>& special_tokens() const { return special_tokens_; }
  std::optional<std::string> chat_template(std::string_view name) const;
  std::vector<TokenizerFile> for_export(std::string_view model_config) const;
  bool can_be_copied(std::string_view model_config) const;

  // The tokenizer classes of `transformers`. All but `plain` rebuild the tokenizer from the vocab and the merges, by
  // their own rules.
  enum class Class { plain, gpt2, qwen2, qwen3_5, llama, gemma, other };

 private:
  void merge(const fs::path& path, TokenizerSpec& spec);

  Contents contents_;
  std::map<std::string, std::string> special_tokens_;
  std::map<std::string, std::string, std::less<>> templates_;
  std::string added_tokens_decoder_;  // as JSON
  std::optional<std::string> special_that_takes_spaces_;
  Class class_ = Class::plain;
  std::optional<Class> qwen_rules_;  // the class of Qwen's whose rules tokenizer.json has
  bool can_be_copied_ = true;
};

}  // namespace snug
