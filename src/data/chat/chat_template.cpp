#include "data/chat/chat_template.hpp"

#include "base/fingerprint.hpp"
#include "base/text.hpp"
#include "data/chat/builtin_templates.hpp"
#include "data/chat/fields.hpp"
#include "data/chat/loss_mask.hpp"
#include "data/chat/replies.hpp"

namespace snug {
namespace {

constexpr std::string_view kForTools = "tool_use";

std::string given_source(const Location& given, const Tokenizer& tokenizer) {
  if (std::optional<std::string> builtin = builtin_template(given.name, tokenizer)) return *builtin;
  if (std::error_code unreadable; !fs::is_regular_file(given.path, unreadable)) {
    bad_input(R"(data.chat_template must be "chatml", "llama3" or the path of a Jinja file, and there is no file {}.)",
              given.path.string());
  }
  return read_text(given.path, jinja::kMostSourceBytes);
}

std::string own_source(const Tokenizer& tokenizer, const std::string& model) {
  if (std::optional<std::string> source = tokenizer.chat_template()) return *source;
  bad_input(R"({} has no chat template. To teach it one, train it with data.chat_template = "chatml" or "llama3".)",
            model);
}

std::string owner_of_template(const Config& config) {
  if (config.data.tokenizer) return "the tokenizer " + config.data.tokenizer->name;
  return config.model.from ? config.model.from->name : "the model";
}

std::shared_ptr<const ReplyFinder> load(const std::string& source, const std::string& name, const Tokenizer& tokenizer,
                                        bool needs_tools) {
  try {
    return std::make_shared<ReplyFinder>(Renderer(source, name, tokenizer.special_tokens()), tokenizer, needs_tools);
  } catch (const Error& error) {
    bad_input(R"({} Set data.chat_template to a mended copy, or to "chatml" or "llama3".)", error.what());
  }
}

}  // namespace

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer, const std::optional<Location>& given, const std::string& model)
    : tokenizer_(tokenizer),
      source_(given ? given_source(*given, tokenizer) : own_source(tokenizer, model)),
      usual_(load(source_, given ? "the chat template " + given->name : "the chat template of " + model, tokenizer,
                  false)),
      for_tools_(usual_) {
  const std::optional<std::string> source = given ? std::nullopt : tokenizer.chat_template(kForTools);
  if (!source) return;
  try {
    for_tools_ = load(*source, fmt::format("the {} chat template of {}", kForTools, model), tokenizer, true);
  } catch (const Error& error) {
    fault_with_tools_ = error.what();
  }
}

ChatTemplate::ChatTemplate(const Config& config, const Tokenizer& tokenizer)
    : ChatTemplate(tokenizer, config.data.chat_template, owner_of_template(config)) {}

MaskedIds ChatTemplate::encode(const Conversation& conversation) const {
  ensure(conversation.has_loss.size() == conversation.messages.size(), "each message has loss or not");
  const auto tools = conversation.variables.find("tools");
  const bool has_tools = tools != conversation.variables.end() && !tools->is_null();
  if (has_tools && !fault_with_tools_.empty()) bad_input("{}", fault_with_tools_);
  const ReplyFinder& finder = has_tools ? *for_tools_ : *usual_;
  const std::optional<Conversation> changed =
      fit_to_template(finder.renderer(), conversation, finder.writes_reasoning());
  return encode_with_loss(tokenizer_, finder.find(changed ? *changed : conversation));
}

std::vector<int32_t> ChatTemplate::prompt(const std::vector<Message>& messages) const {
  Conversation question;
  for (const auto& [role, content] : messages) question.messages.push_back({{"role", role}, {"content", content}});
  return tokenizer_.encode(usual_->renderer().first_messages(question, messages.size(), true).text);
}

int32_t ChatTemplate::end_of_reply() const { return usual_->end_token().value_or(tokenizer_.end_of_text()); }

uint64_t template_fingerprint(const Config& config, const Tokenizer& tokenizer) {
  uint64_t result = 0;
  const auto add = [&](const std::string& text) { result = fingerprint(text.c_str(), std::ssize(text) + 1, result); };
  if (config.data.chat_template) {
    add(given_source(*config.data.chat_template, tokenizer));
  } else {
    add(tokenizer.chat_template().value_or(""));
    add(tokenizer.chat_template(kForTools).value_or(""));
  }
  for (const auto& [name, token] : tokenizer.special_tokens()) {
    add(name);
    add(token);
  }
  return result;
}

}  // namespace snug
