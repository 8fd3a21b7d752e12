#include <gtest/gtest.h>

#include <future>

#include "data/chat/chat_template.hpp"
#include "data/chat/conversation.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug::test {
namespace {

using Ids = std::vector<int32_t>;
using Texts = std::vector<std::string>;

const fs::path kFolder = "tests/fixtures/chat";  // tests/fixtures/make_chat.py makes it

Record cases_in(const char* file) { return Record::parse(content_of(kFolder / file))["cases"]; }

// One of the fixture's tokenizers, with its own templates.
struct Model {
  explicit Model(const std::string& jinja, const std::string& name = "chatml", const std::string& for_tools = "") {
    const TempFolder folder;
    fs::copy(kFolder / name, folder.path());
    folder.write("chat_template.jinja", jinja);
    if (!for_tools.empty()) folder.write("additional_chat_templates/tool_use.jinja", for_tools);
    tokenizer = load_tokenizer(folder.path());
  }

  ChatTemplate chat() const { return {*tokenizer, std::nullopt, "acme/chatty"}; }

  std::unique_ptr<Tokenizer> tokenizer;
};

Conversation conversation(const Record& messages, const Record& variables = Record::object()) {
  Conversation result{.messages = messages, .variables = variables};
  for (const Record& message : messages) result.has_loss.push_back(message["role"] == "assistant");
  return result;
}

Record message(const char* role, const std::string& content) { return {{"role", role}, {"content", content}}; }

Conversation exchanges(int count) {
  Record messages;
  for (int at = 0; at < count; ++at) {
    messages.push_back(message("user", fmt::format("Q{}", at)));
    messages.push_back(message("assistant", fmt::format("A{}", at)));
  }
  return conversation(messages);
}

void expect_row(const MaskedIds& row, const Record& expected) {
  std::string flags;
  for (const bool has_loss : row.has_loss) flags += has_loss ? '1' : '0';
  EXPECT_EQ(row.ids, expected["ids"].get<Ids>());
  EXPECT_EQ(flags, expected["loss"].get<std::string>());
}

// The ranges of text that have loss.
Texts learnt(const Tokenizer& tokenizer, const MaskedIds& row) {
  Texts texts;
  for (size_t at = 0; at < row.ids.size(); ++at) {
    if (row.has_loss[at] && (at == 0 || !row.has_loss[at - 1])) texts.emplace_back();
    if (row.has_loss[at]) texts.back() += tokenizer.bytes_of(row.ids[at]);
  }
  return texts;
}

Texts learnt(const Model& model, const Conversation& row) { return learnt(*model.tokenizer, model.chat().encode(row)); }

const std::string kPlainTurn = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n";

std::string chatml(const std::string& turn = kPlainTurn, const std::string& messages = "messages") {
  return "{% for m in " + messages + " %}" + turn +
         "{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}";
}

std::string thinker() {
  const Record cases = cases_in("masks.json");
  for (const Record& one : cases) {
    if (one["name"] == "earlier thinking is stripped") return one["template"];
  }
  return "";
}

void expect_rows(const ChatTemplate& chat, const Record& expected) {
  std::ifstream rows(kFolder / "conversations.jsonl");
  for (const Record& row : expected) {
    std::string line;
    std::getline(rows, line);
    expect_row(chat.encode(conversation(Record::parse(line)["messages"])), row);
  }
  EXPECT_EQ(chat.prompt({{"user", "When?"}}), expected[0]["prompt"].get<Ids>());
}

TEST(Chat, GivesTheIdsOfApplyChatTemplate) {
  const Record cases = cases_in("expected.json");
  ASSERT_EQ(cases.size(), 10);
  for (const Record& one : cases) {
    SCOPED_TRACE(one["name"].get<std::string>());
    const auto name = one["tokenizer"].get<std::string>(), jinja = one["template"].get<std::string>();
    expect_rows(Model(jinja, name).chat(), one["rows"]);
    if (one["given"].is_null()) continue;

    const auto base = load_tokenizer(kFolder / name);
    const ChatTemplate given(*base, Location{one["given"]}, "the model");
    expect_rows(given, one["rows"]);
    EXPECT_EQ(given.jinja(), jinja);
    EXPECT_EQ(given.end_of_reply(), base->find_added(name == "base"     ? "<|endoftext|>"
                                                     : name == "chatml" ? "<|im_end|>"
                                                                        : "<|eot_id|>"));
  }
}

TEST(Chat, FindsTheRepliesThatGenerationTagsWouldMark) {
  const Record cases = cases_in("masks.json");
  ASSERT_EQ(cases.size(), 13);
  for (const Record& one : cases) {
    SCOPED_TRACE(one["name"].get<std::string>());
    const Model model(one["template"]);
    EXPECT_NO_THROW(expect_row(model.chat().encode(conversation(one["messages"], one["variables"])), one));
    EXPECT_EQ(model.chat().end_of_reply(), model.tokenizer->find_added("<|im_end|>"));
  }
}

TEST(Chat, OnlyTheChosenRepliesHaveLoss) {
  Conversation row = exchanges(3);
  row.has_loss[1] = row.has_loss[5] = false;
  EXPECT_EQ(learnt(Model(chatml()), row), Texts{"A1<|im_end|>"});
}

TEST(Chat, AnEmptyListOfPartsIsNoText) {
  Conversation row = exchanges(1);
  row.messages[1]["content"] = Record::array();
  EXPECT_EQ(learnt(Model(chatml()), row), Texts{"<|im_end|>"});
}

TEST(Chat, APromptAfterEveryConversationIsKeptWithoutLoss) {
  const Model model("{% set add_generation_prompt = true %}" + chatml());
  const MaskedIds row = model.chat().encode(exchanges(1));
  EXPECT_EQ(row.ids,
            model.tokenizer->encode(
                "<|im_start|>user\nQ0<|im_end|>\n<|im_start|>assistant\nA0<|im_end|>\n<|im_start|>assistant\n"));
  EXPECT_EQ(learnt(*model.tokenizer, row), Texts{"A0<|im_end|>"});
}

TEST(Chat, AReplyMayComeFirst) {
  const Conversation row = conversation(Record::array({message("assistant", "Hello"), message("user", "Hi")}));
  EXPECT_EQ(learnt(Model(chatml("{{ eos_token if loop.first }}" + kPlainTurn)), row), Texts{"Hello<|im_end|>"});
}

TEST(Chat, ATurnWithoutAnEndIsEndedByTheNextToken) {
  const Model model(chatml("<|im_start|>{{ m.role }}\n{{ m.content }}") +
                    "{{ eos_token if not add_generation_prompt }}");
  EXPECT_EQ(learnt(model, exchanges(2)), (Texts{"A0<|im_start|>", "A1<|endoftext|>"}));
}

// Rendering each prefix would take minutes here, and is refused above 1000 messages.
TEST(Chat, TakesThousandsOfTurns) {
  const Texts replies =
      learnt(Model(chatml("<|im_start|>{{ m.role }}\n{{ '<think>' if loop.last and m.role != 'user' }}"
                          "{{ m.content }}<|im_end|>\n")),
             exchanges(5000));
  ASSERT_EQ(replies.size(), 5000);
  EXPECT_EQ(replies[4998], "A4998<|im_end|>");
  EXPECT_EQ(replies[4999], "<think>A4999<|im_end|>");
}

TEST(Chat, RefusesWhereItCannotTellTheReplies) {
  const auto encode = [](const std::string& jinja, int count) { Model(jinja).chat().encode(exchanges(count)); };
  const auto captured = [](const std::string& jinja) { return "{% set all %}" + jinja + "{% endset %}{{ all }}"; };
  EXPECT_EQ(learnt(Model(captured(chatml())), exchanges(2)), (Texts{"A0<|im_end|>", "A1<|im_end|>"}));
  EXPECT_BAD_INPUT(encode(captured(chatml()), 501), "1000 messages");
  EXPECT_BAD_INPUT(encode(captured("{{ messages | length }}" + chatml()), 2), "acme/chatty", "message 2",
                   "one after another");
  EXPECT_BAD_INPUT(encode(chatml("<|im_start|>{{ m.role[0] | upper }}\n{{ m.content }}<|im_end|>"), 1),
                   "generation prompt");
  EXPECT_BAD_INPUT(encode(chatml(kPlainTurn + "{{ 'Round two' if loop.index == 4 }}"), 2), "message 4",
                   "no special token");
}

TEST(Chat, RefusesAFieldThatTheTemplateLeavesOut) {
  const auto with = [](size_t at, const char* key, const char* json) {
    Conversation row = exchanges(2);
    (at < row.messages.size() ? row.messages[at] : row.variables)[key] = Record::parse(json);
    return row;
  };
  const auto encode = [](const std::string& jinja, const Conversation& row) { Model(jinja).chat().encode(row); };
  EXPECT_BAD_INPUT(encode(chatml(), with(3, "reasoning_content", R"("So")")), "acme/chatty",
                   R"("reasoning_content" of message 4)", "data.chat_template");
  EXPECT_BAD_INPUT(encode(chatml(), with(1, "thinking", R"("So")")), R"("thinking" of message 2)");
  EXPECT_BAD_INPUT(encode(chatml(), with(1, "tool_calls", R"([{"name": "f"}])")), R"("tool_calls" of message 2)");
  EXPECT_BAD_INPUT(encode(chatml(), with(9, "tools", R"([{"name": "f"}])")), R"("tools")");
  EXPECT_BAD_INPUT(encode(chatml(), with(9, "documents", R"([{"title": "f"}])")), R"("documents")");
  EXPECT_BAD_INPUT(encode(chatml(kPlainTurn, "messages if m.role != 'system'"), with(2, "role", R"("system")")),
                   "message 3 (system)");
  EXPECT_BAD_INPUT(
      encode(chatml("{{ m.content.split('</think>')[-1] }}<|im_end|>"), with(3, "content", R"("<think>So</think>A")")),
      R"("<think>" of message 4)");
  EXPECT_BAD_INPUT(encode(chatml("{{ m.tool_calls[0].name if m.tool_calls }}" + kPlainTurn),
                          with(1, "tool_calls", R"([{"name": "f", "arguments": {"a": 1}}])")),
                   R"("arguments" of message 2)");

  Conversation ends_with_question = with(3, "reasoning_content", R"("So")");
  ends_with_question.messages.push_back(message("user", "And?"));
  EXPECT_BAD_INPUT(encode(thinker(), conversation(ends_with_question.messages)), "reasoning_content");
  EXPECT_NO_THROW(encode(chatml(), with(3, "reasoning_content", R"(" ")")));
  EXPECT_NO_THROW(encode(chatml(), with(9, "tools", "[]")));
}

TEST(Chat, RowsWithToolsTakeTheTemplateForTools) {
  Conversation with_tools = exchanges(1);
  with_tools.variables["tools"] = Record::parse(R"([{"name": "f"}])");
  const Model model(chatml(), "chatml",
                    "{{ tools[0] | tojson }}" + chatml("<|im_start|>{{ m.role }}\n{{ m.content }}!<|im_end|>"));
  EXPECT_EQ(learnt(model, exchanges(1)), Texts{"A0<|im_end|>"});
  EXPECT_EQ(learnt(model, with_tools), Texts{"A0!<|im_end|>"});

  const Model broken(chatml(), "chatml", "{{");
  EXPECT_EQ(learnt(broken, exchanges(1)), Texts{"A0<|im_end|>"});
  EXPECT_BAD_INPUT(learnt(broken, with_tools), "tool_use", "line 1");
}

TEST(Chat, AGivenFileReplacesTheModelsOwnTemplate) {
  const TempFolder folder;
  const Model model("{{ '");
  EXPECT_BAD_INPUT(model.chat(), "chat template of acme/chatty", "line 1", "data.chat_template");
  EXPECT_BAD_INPUT(ChatTemplate(*byte_tokenizer(), std::nullopt, "gpt2"), "gpt2 has no chat template",
                   "data.chat_template");

  Config config;
  config.data.chat_template = Location{"my.jinja", folder / "my.jinja"};
  EXPECT_BAD_INPUT(ChatTemplate(config, *model.tokenizer), "my.jinja", "\"chatml\"");
  folder.write("my.jinja", chatml());
  const ChatTemplate chat(config, *model.tokenizer);
  EXPECT_EQ(chat.jinja(), chatml());
  EXPECT_EQ(chat.prompt({{"user", "Hi"}}),
            model.tokenizer->encode("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"));

  const uint64_t before = template_fingerprint(config, *model.tokenizer);
  folder.write("my.jinja", "." + chatml());
  EXPECT_NE(template_fingerprint(config, *model.tokenizer), before);
}

TEST(Chat, FindsTheRepliesWhereTheTokenizerAddsSpaces) {
  const TempFolder folder;
  folder.write("tokenizer_config.json", R"({"eos_token": "</s>"})");
  for (const char* name : {"llama2.json", "mixtral.json"}) {
    SCOPED_TRACE(name);
    const auto tokenizer = load_tokenizer(folder.write("tokenizer.json", content_of(kFolder / "../tokenizers" / name)));
    const Location given{"my.jinja", folder.write("my.jinja",
                                                  "{% for m in messages %}{{ '[INST] ' ~ m.content ~ ' [/INST]' if "
                                                  "m.role == 'user' else ' ' ~ m.content ~ eos_token }}{% endfor %}")};
    const MaskedIds row = ChatTemplate(*tokenizer, given, "").encode(exchanges(3));
    EXPECT_EQ(row.ids, tokenizer->encode("[INST] Q0 [/INST] A0</s>[INST] Q1 [/INST] A1</s>[INST] Q2 [/INST] A2</s>"));
    EXPECT_EQ(learnt(*tokenizer, row), (Texts{" A0</s>", " A1</s>", " A2</s>"}));
  }
}

TEST(Chat, ThreadsShareOneTemplate) {
  const Model model(thinker());
  const ChatTemplate chat = model.chat();
  const auto encode = [&](int count) { return chat.encode(exchanges(count)).ids; };
  std::vector<std::future<Ids>> rows;
  for (int count = 50; count < 58; ++count) rows.push_back(std::async(std::launch::async, encode, count));
  for (int count = 50; count < 58; ++count) EXPECT_EQ(rows[count - 50].get(), encode(count));
}

}  // namespace
}  // namespace snug::test
