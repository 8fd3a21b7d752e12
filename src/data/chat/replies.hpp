// Finds what the model would have to generate in the text of a conversation.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/chat/renderer.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace snug {

struct MarkedText {
  std::string text;
  std::vector<jinja::Span> replies;  // those that have loss, in order
};

// Threads may share one.
class ReplyFinder {
 public:
  // Finds out how the template starts and ends a reply, by rendering a short sample conversation. A template that fails
  // on the sample, or leaves out its reply, is bad input. The tokenizer must outlive this.
  ReplyFinder(Renderer renderer, const Tokenizer& tokenizer, bool needs_tools);

  const Renderer& renderer() const { return renderer_; }
  // The added token that ends a plain reply, if the template has one.
  std::optional<int32_t> end_token() const { return end_token_; }
  bool writes_reasoning() const { return writes_reasoning_; }

  // A reply runs from after the generation prompt through the token that ends its turn. It is bad input if that cannot
  // be told for certain.
  MarkedText find(const Conversation& conversation) const;

 private:
  struct Turn {
    size_t message;
    jinja::Span span;
    std::string generation_prompt;  // without any part that the previous turn writes
  };

  void learn_from(Conversation sample);
  void learn_ending(const jinja::Rendering& rendering, size_t reply);

  std::vector<Turn> turns_from_loop(const Conversation& conversation, const jinja::Rendering& whole) const;
  std::vector<Turn> turns_from_prefixes(const Conversation& conversation, const std::string& whole) const;
  size_t begin_of_reply(const Turn& turn, std::string_view text) const;
  size_t end_of_reply(const Turn& turn, std::string_view text) const;
  [[noreturn]] void refuse(size_t message, std::string_view reason) const;

  Renderer renderer_;
  const Tokenizer& tokenizer_;
  std::optional<int32_t> end_token_;
  bool writes_reasoning_ = false;
  std::string generation_prompt_;      // after a user's message
  bool has_closing_ = false;           // whether a reply's turn holds more than white space after its content
  std::vector<std::string> trailers_;  // each an end-of-turn token and the text after it in the turn
};

}  // namespace snug
