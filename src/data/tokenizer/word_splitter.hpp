#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

struct pcre2_real_code_8;

namespace snug {

// Splits text into the words within which BPE merges. It has only rules that are known to take linear time and to
// end a word where always_ends_word() says. Threads may share one.
class WordSplitter {
 public:
  enum class Rule { gpt2, llama3, qwen2, each_digit, digit_runs };

  // The rule that tokenizer.json spells with this regular expression.
  static std::optional<Rule> find_rule(std::string_view pattern);
  // Whether the rules of GPT-2, Llama 3 and Qwen2 all split here, and give each side the words that it has alone.
  static bool always_ends_word(char32_t before, char32_t after);

  explicit WordSplitter(Rule rule);

  // The text must be valid UTF-8.
  void split(std::string_view text, const std::function<void(std::string_view)>& take) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace snug
