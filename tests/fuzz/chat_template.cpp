// The input: a chat template.
#include "data/chat/fields.hpp"
#include "data/chat/jinja/strings.hpp"
#include "data/chat/loss_mask.hpp"
#include "tests/fuzz/target.hpp"

namespace snug::fuzz {
namespace {

// Low, so that a template which runs into them does so quickly.
constexpr jinja::Limits kLimits{.steps = 20'000, .memory_bytes = kMiB, .output_bytes = 64 * kKiB};

const Conversation& plain_conversation() {
  static const Conversation conversation{
      .messages = Record::parse(R"([{"role": "user", "content": " Café ☕?\n"}, {"role": "assistant", "content": "Oui"},
        {"role": "user", "content": [{"type": "text", "text": "Why?"}]}, {"role": "assistant", "content": ""}])"),
      .has_loss = {false, true, false, true}};
  return conversation;
}

const Conversation& conversation_with_tools() {
  static const Conversation conversation{
      .messages = Record::parse(R"([{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Rain?"},
        {"role": "assistant", "tool_calls": [{"function": {"name": "sky", "arguments": "{\"at\": [1, 2.5, null]}"}}]},
        {"role": "tool", "content": "Dry"}, {"role": "assistant", "content": "No", "reasoning_content": "Dry."}])"),
      .has_loss = {false, false, true, false, true},
      .variables = Record::parse(R"({"tools": [{"function": {"name": "sky", "strict": true}}]})")};
  return conversation;
}

void encode(const ReplyFinder& finder, const Tokenizer& tokenizer, const Conversation& conversation) {
  const std::optional<Conversation> changed =
      fit_to_template(finder.renderer(), conversation, finder.writes_reasoning());
  const MarkedText marked = finder.find(changed ? *changed : conversation);
  require(marked.replies.size() == 2, "each reply is found");
  require(marked.replies[0].begin <= marked.replies[0].end && marked.replies[0].end <= marked.replies[1].begin &&
              marked.replies[1].begin <= marked.replies[1].end && marked.replies[1].end <= marked.text.size(),
          "the replies lie in the text, one after the other");
  require_to_pass("the text can be encoded", [&] { encode_with_loss(tokenizer, marked); });
}

}  // namespace

void fuzz_chat_template(std::string_view input, const Folder&) {
  static const std::unique_ptr<Tokenizer> tokenizer = byte_tokenizer();
  const Renderer renderer(input, "the template", {{"eos_token", "<|endoftext|>"}}, kLimits);
  passes([&] {
    const std::string text = renderer.whole(conversation_with_tools()).text;
    require(jinja::is_utf8(text) && std::ssize(text) <= kLimits.output_bytes,
            "the text is UTF-8, and within its limit");
  });
  const ReplyFinder finder(renderer, *tokenizer, false);
  passes([&] { encode(finder, *tokenizer, conversation_with_tools()); });
  encode(finder, *tokenizer, plain_conversation());
}

}  // namespace snug::fuzz
