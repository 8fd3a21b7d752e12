// Nearly every template writes one message per loop iteration, so a single rendering gives the span of each turn. This
// works even if the template renders a turn differently once others follow it, as Qwen3's does.
#include "data/chat/replies.hpp"

#include <algorithm>
#include <map>

#include "data/chat/conversation.hpp"
#include "data/chat/jinja/strings.hpp"

namespace snug {
namespace {

using jinja::kNowhere;
using jinja::Rendering;
using jinja::Span;

constexpr std::string_view kSampleQuestion = "52906113", kSampleReply = "52906114", kSampleReasoning = "52906115";
// Without such a loop, each reply needs its own renderings, so the time is quadratic in the number of messages.
constexpr size_t kMostMessagesWithoutLoop = 1000;
constexpr size_t kLongestToken = 64;

const std::string& role_of(const Conversation& conversation, size_t message) {
  return conversation.messages[message].at("role").get_ref<const std::string&>();
}

std::string_view text_in(std::string_view text, Span span) { return text.substr(span.begin, span.size()); }

// The added token with which a text begins; empty if there is none.
std::string_view leading_token(const Tokenizer& tokenizer, std::string_view text) {
  text = text.substr(0, kLongestToken);
  while (!text.empty() && !tokenizer.find_added(text)) text.remove_suffix(1);
  return jinja::strip(text).empty() ? "" : text;
}

bool ends_with_token(const Tokenizer& tokenizer, std::string_view text) {
  for (size_t length = 1; length <= std::min(text.size(), kLongestToken); ++length) {
    if (tokenizer.find_added(text.substr(text.size() - length))) return true;
  }
  return false;
}

// The text of `prompt` that follows the turn of `message`. Empty if `prompt` has no span for that message.
std::optional<std::string> generation_prompt_after(size_t message, const Rendering& prompt, const Rendering& whole) {
  const Span turn = prompt.span_of(message);
  if (turn.size() == 0) return std::nullopt;
  // The loop's last iteration may also write the generation prompt, so take the turn's length from the whole text.
  const std::string_view in_whole = text_in(whole.text, whole.span_of(message));
  const bool is_alike = !in_whole.empty() && std::string_view(prompt.text).substr(turn.begin).starts_with(in_whole);
  return prompt.text.substr(is_alike ? turn.begin + in_whole.size() : turn.end);
}

// Sample conversations that end with a reply. Templates differ in what they require, so these are tried in order.
std::vector<Conversation> samples(bool needs_tools) {
  std::vector<Conversation> all;
  for (const bool has_parts : {false, true}) {
    for (const bool has_system : {false, true}) {
      Conversation& sample = all.emplace_back();
      const auto add = [&](const char* role, std::string_view text) {
        const Record content = has_parts ? Record::array({{{"type", "text"}, {"text", text}}}) : Record(text);
        sample.messages.push_back({{"role", role}, {"content", content}});
      };
      if (has_system) add("system", "Be brief.");
      add("user", kSampleQuestion);
      add("assistant", kSampleReply);
      if (!needs_tools) continue;
      sample.variables["tools"] = Record::parse(R"([{"type": "function", "function": {"name": "count",
          "description": "Counts.", "parameters": {"type": "object", "properties": {}, "required": []}}}])");
    }
  }
  return all;
}

}  // namespace

ReplyFinder::ReplyFinder(Renderer renderer, const Tokenizer& tokenizer, bool needs_tools)
    : renderer_(std::move(renderer)), tokenizer_(tokenizer) {
  std::string first_fault;
  for (Conversation& sample : samples(needs_tools)) {
    try {
      learn_from(std::move(sample));
      return;
    } catch (const Error& error) {
      if (first_fault.empty()) first_fault = error.what();
    }
  }
  bad_input("{}", first_fault);
}

void ReplyFinder::learn_from(Conversation sample) {
  const size_t reply = sample.messages.size() - 1;
  const Rendering whole = renderer_.whole(sample), prompt = renderer_.first_messages(sample, reply, true);
  if (whole.text.find(kSampleReply) == kNowhere) bad_input("{} leaves out the assistant's reply.", renderer_.name());
  if (prompt.text.find(kSampleQuestion) == kNowhere) {
    bad_input("{} leaves the user's message out of the prompt.", renderer_.name());
  }
  generation_prompt_ = generation_prompt_after(reply - 1, prompt, whole).value_or("");
  learn_ending(whole, reply);

  // A template may reject the next two variants of the sample, and still accept the user's rows.
  const auto try_render = [&] {
    try {
      return renderer_.whole(sample);
    } catch (const Error&) {
      return Rendering();
    }
  };
  sample.messages[reply]["reasoning_content"] = kSampleReasoning;
  writes_reasoning_ = try_render().text.find(kSampleReasoning) != kNowhere;
  sample.messages.push_back(Record(sample.messages[reply - 1]));
  if (const Rendering longer = try_render(); longer.span_of(reply).size() > 0) learn_ending(longer, reply);
}

void ReplyFinder::learn_ending(const Rendering& rendering, size_t reply) {
  const std::string_view text = rendering.text;
  const size_t content = text.rfind(kSampleReply);
  if (content == kNowhere) return;
  const size_t content_end = content + kSampleReply.size();
  const size_t turn_end = rendering.span_of(reply).end >= content_end ? rendering.span_of(reply).end : text.size();
  const std::string_view closing = jinja::strip(text.substr(content_end, turn_end - content_end));
  has_closing_ |= !closing.empty();

  std::string_view rest = closing.empty() ? jinja::strip_left(text.substr(content_end)) : closing;
  while (!closing.empty() && !rest.empty() && leading_token(tokenizer_, rest).empty()) rest.remove_prefix(1);
  std::string_view token = leading_token(tokenizer_, rest);
  if (token.empty()) return;
  rest.remove_prefix(token.size());
  // In <|end_of_answer|><|end_of_turn|> it is the second that ends the turn.
  while (!closing.empty() && tokenizer_.find_added(token) != tokenizer_.end_of_text()) {
    const std::string_view next = leading_token(tokenizer_, rest);
    const bool names_an_end = next.find("end") != kNowhere || next.find("END") != kNowhere;
    if (!names_an_end && tokenizer_.find_added(next) != tokenizer_.end_of_text()) break;
    token = next;
    rest.remove_prefix(next.size());
  }
  if (!end_token_) end_token_ = tokenizer_.find_added(token);
  if (!closing.empty() && !rest.empty()) trailers_.push_back(std::string(token).append(rest));
}

MarkedText ReplyFinder::find(const Conversation& conversation) const {
  Rendering whole = renderer_.whole(conversation);
  std::vector<Turn> turns = turns_from_loop(conversation, whole);
  if (turns.empty()) turns = turns_from_prefixes(conversation, whole.text);

  MarkedText marked{std::move(whole.text)};
  for (const Turn& turn : turns) {
    if (!marked.replies.empty() && turn.span.begin < turns[marked.replies.size() - 1].span.end) {
      refuse(turn.message, "it writes the messages in another order");
    }
    // The reply before may have ended with this turn's first token.
    const size_t begin =
        std::max(begin_of_reply(turn, marked.text), marked.replies.empty() ? 0 : marked.replies.back().end);
    marked.replies.push_back({begin, std::max(begin, end_of_reply(turn, marked.text))});
  }
  return marked;
}

// Empty unless each reply has its own loop iteration, and so does each message that might otherwise be written inside a
// reply's.
std::vector<ReplyFinder::Turn> ReplyFinder::turns_from_loop(const Conversation& conversation,
                                                            const Rendering& whole) const {
  std::vector<Turn> turns;
  std::map<std::string, std::optional<std::string>> prompt_after_role;
  for (size_t at = 0; at < conversation.messages.size(); ++at) {
    const std::string& role = role_of(conversation, at);
    const bool must_have_turn =
        conversation.has_loss[at] || (!turns.empty() && role != "system" && role != "developer");
    const Span turn = whole.span_of(at);
    if (must_have_turn && turn.size() == 0) return {};
    if (!conversation.has_loss[at]) continue;
    if (at == 0) {
      turns.push_back({at, turn, generation_prompt_});
      continue;
    }
    if (whole.span_of(at - 1).size() == 0) {
      if (!turns.empty()) return {};
      // The previous message is written outside the loop, as a system message often is, or inside this same iteration.
      const std::string prompt = renderer_.first_messages(conversation, at, true).text;
      if (!whole.text.starts_with(prompt) || prompt.size() < turn.begin || prompt.size() > turn.end) return {};
      turns.push_back({at, turn, prompt.substr(turn.begin)});
      continue;
    }
    const auto [known, is_new] = prompt_after_role.try_emplace(role_of(conversation, at - 1));
    if (is_new)
      known->second = generation_prompt_after(at - 1, renderer_.first_messages(conversation, at, true), whole);
    if (!known->second) return {};
    turns.push_back({at, turn, *known->second});
  }
  return turns;
}

std::vector<ReplyFinder::Turn> ReplyFinder::turns_from_prefixes(const Conversation& conversation,
                                                                const std::string& whole) const {
  std::vector<Turn> turns;
  for (size_t at = 0; at < conversation.messages.size(); ++at) {
    if (!conversation.has_loss[at]) continue;
    if (conversation.messages.size() > kMostMessagesWithoutLoop) {
      refuse(at, fmt::format(
                     "it has no loop that writes one message at a time, and the conversation has more than {} messages",
                     kMostMessagesWithoutLoop));
    }
    const std::string prompt = renderer_.first_messages(conversation, at, true).text;
    const std::string through = renderer_.first_messages(conversation, at + 1, false).text;
    const std::string before =
        whole.starts_with(prompt) ? prompt : renderer_.first_messages(conversation, at, false).text;
    if (!whole.starts_with(through) || !through.starts_with(before) || !prompt.starts_with(before) ||
        through == before) {
      refuse(at, "it does not write the messages one after another");
    }
    turns.push_back({at, {before.size(), through.size()}, prompt.substr(before.size())});
  }
  return turns;
}

size_t ReplyFinder::begin_of_reply(const Turn& turn, std::string_view text) const {
  const std::string_view written = text_in(text, turn.span), prompt = turn.generation_prompt;
  // The first iteration may also write the conversation's preamble.
  if (turn.message == 0 && written.find(prompt) != kNowhere)
    return turn.span.begin + written.find(prompt) + prompt.size();

  // The generation prompt may end with a tag, such as <think>, that this reply lacks.
  size_t shared = std::mismatch(prompt.begin(), prompt.end(), written.begin(), written.end()).first - prompt.begin();
  for (;; --shared) {
    const std::string_view rest = jinja::strip_left(prompt.substr(shared));
    const bool is_tag = shared > 0 ? rest.starts_with('<') || rest.starts_with('[')
                                   : rest.starts_with("<think>") || rest.starts_with("</think>");
    if (rest.empty() || is_tag) return turn.span.begin + shared;
    if (shared == 0) refuse(turn.message, "the turn does not begin with the generation prompt");
  }
}

size_t ReplyFinder::end_of_reply(const Turn& turn, std::string_view text) const {
  if (!has_closing_) {
    // The model ends such a turn by writing the token that comes next.
    const std::string_view rest = jinja::strip_left(text.substr(turn.span.end));
    const std::string_view token = leading_token(tokenizer_, rest);
    return token.empty() ? turn.span.end : text.size() - rest.size() + token.size();
  }
  const std::string_view written = jinja::strip_right(text_in(text, turn.span));
  const size_t end = turn.span.begin + written.size();
  for (const std::string& trailer : trailers_) {
    if (written.ends_with(trailer)) return end - trailer.size() + leading_token(tokenizer_, trailer).size();
  }
  if (end_token_ && !ends_with_token(tokenizer_, written)) refuse(turn.message, "no special token ends its turn");
  return end;
}

void ReplyFinder::refuse(size_t message, std::string_view reason) const {
  bad_input(
      "snug cannot tell where {} writes the reply that is message {}: {}. Write the conversation out as \"prompt\" and "
      "\"completion\" strings, or set data.chat_template to another template.",
      renderer_.name(), message + 1, reason);
}

}  // namespace snug
