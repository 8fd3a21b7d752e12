// For scripts/peer/chat_templates.py, which also needs the text of conversations that snug refuses to train on.
//
// Each line of the input is {"template": a file, "messages": [...], "variables": {...}}. Each line of the output has
// the "text" and the "prompt" for the last message, or an "error"; and the "ids", their "loss" and the id that is
// the "end" of a plain reply, or a "refusal".
#include <iostream>

#include "base/text.hpp"
#include "data/chat/chat_template.hpp"
#include "data/chat/conversation.hpp"
#include "data/chat/renderer.hpp"
#include "tests/benchmarks/program.hpp"

namespace snug {
namespace {

Record answer(const Tokenizer& tokenizer, const Record& request) {
  const std::string file = request.at("template");
  Conversation conversation{.messages = request.at("messages"), .variables = request.at("variables")};
  for (const Record& message : conversation.messages) conversation.has_loss.push_back(message["role"] == "assistant");
  Record result = Record::object();
  try {
    const Renderer renderer(read_text(file, jinja::kMostSourceBytes), file, tokenizer.special_tokens());
    result["text"] = renderer.whole(conversation).text;
    result["prompt"] = renderer.first_messages(conversation, conversation.messages.size() - 1, true).text;
  } catch (const Error& error) {
    result["error"] = error.what();
  }
  try {
    const ChatTemplate chat(tokenizer, Location{fs::path(file).filename(), file}, "");
    const MaskedIds row = chat.encode(conversation);
    result["end"] = chat.end_of_reply();
    result["ids"] = row.ids;
    result["loss"] = row.has_loss;
  } catch (const Error& error) {
    result["refusal"] = error.what();
  }
  return result;
}

void run(const std::vector<std::string>& words) {
  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(words.at(0));
  if (!tokenizer) bad_input("{} has no tokenizer.", words[0]);
  for (std::string line; std::getline(std::cin, line);) std::cout << answer(*tokenizer, Record::parse(line)) << '\n';
}

}  // namespace
}  // namespace snug

int main(int argc, char** argv) {
  return snug::run_program("apply_template", "TOKENIZER < REQUESTS", argc, argv, snug::run);
}
