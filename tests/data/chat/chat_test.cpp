#include "data/chat.hpp"

#include <gtest/gtest.h>

#include "base/json.hpp"
#include "tests/data/data_fixture.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug::test {
namespace {

const fs::path kFolder = "tests/fixtures/chat";  // tests/fixtures/make_chat.py makes it

// One of the fixture's tokenizers, with this template.
std::unique_ptr<Tokenizer> tokenizer_with(const std::string& name, const std::string& jinja) {
  const TempFolder folder;
  fs::copy(kFolder / name, folder.path());
  folder.write("chat_template.jinja", jinja);
  return load_tokenizer(folder.path());
}

std::string loss_of(const MaskedIds& row) {
  std::string flags;
  for (const bool has_loss : row.has_loss) flags += has_loss ? '1' : '0';
  return flags;
}

void expect_rows(const ChatTemplate& chat, const Json& expected) {
  JsonRows rows(kFolder / "conversations.jsonl");
  for (const Json& row : expected) {
    Conversation messages = std::get<Conversation>(rows.next().value());
    const MaskedIds encoded = chat.encode(messages);
    EXPECT_EQ(encoded.ids, row["ids"].get<Ids>());
    EXPECT_EQ(loss_of(encoded), row["loss"].get<std::string>());
    messages.pop_back();
    EXPECT_EQ(chat.prompt(messages), row["prompt"].get<Ids>());
  }
  EXPECT_FALSE(rows.next());
}

TEST(Chat, GivesTheIdsOfApplyChatTemplate) {
  const Json cases = parse_json_object(content_of(kFolder / "expected.json"), "the fixture")["cases"];
  ASSERT_EQ(cases.size(), 10);
  for (const Json& one : cases) {
    SCOPED_TRACE(one["name"].get<std::string>());
    const auto name = one["tokenizer"].get<std::string>(), jinja = one["template"].get<std::string>();
    const auto own = tokenizer_with(name, jinja);
    expect_rows(ChatTemplate(*own, std::nullopt, "the model"), one["rows"]);
    if (one["given"].is_null()) continue;

    const auto base = load_tokenizer(kFolder / name);
    const ChatTemplate given(*base, one["given"] == "chatml" ? ChatFormat::chatml : ChatFormat::llama3, "the model");
    expect_rows(given, one["rows"]);
    EXPECT_EQ(given.jinja(), jinja);
    EXPECT_EQ(given.end_of_reply(), base->find_added(name == "base"     ? "<|endoftext|>"
                                                     : name == "chatml" ? "<|im_end|>"
                                                                        : "<|eot_id|>"));
  }
}

std::string chatml_around(const std::string& turn) {
  return "{% for m in messages %}" + turn + "{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}";
}

const std::string kPlainTurn = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n";

void follow(const std::string& jinja) { ChatTemplate(*tokenizer_with("chatml", jinja), std::nullopt, "acme/chatty"); }

TEST(Chat, RefusesAnyOtherTemplateByItsModelsName) {
  EXPECT_NO_THROW(follow(chatml_around(kPlainTurn)));
  for (const std::string& jinja : {
           std::string("{% for m in messages %}[INST] {{ m.content }} [/INST]{% endfor %}"),
           std::string("{{ '"),
           chatml_around(kPlainTurn + "\n"),
           chatml_around("<|im_start|>{{ m.role }}\n\n{{ m.content }}<|im_end|>\n"),
           chatml_around("<|im_start|>{{ m.role }}\n{{ m.content }} <|im_end|>\n"),
           chatml_around("<|im_start|>{{ m.role }}\n{{ m.content | lower }}<|im_end|>\n"),
           chatml_around("<|im_start|>{{ m.role }}\n{{ m.content.lstrip() }}<|im_end|>\n"),
           chatml_around(kPlainTurn) + "<think>\n",
           chatml_around(kPlainTurn) + "{{ eos_token }}",
           "{{ bos_token }}" + chatml_around(kPlainTurn),
           "<|im_start|>system\nSaid every time.<|im_end|>\n" + chatml_around(kPlainTurn),
           std::string(100'000, ' ') + chatml_around(kPlainTurn),
       }) {
    EXPECT_BAD_INPUT(follow(jinja), "chat template of acme/chatty", "data.chat_template") << jinja;
  }
}

TEST(Chat, AGivenFormatReplacesTheModelsOwnOrStandsForNone) {
  const Conversation question = {{"user", "Hi"}};
  const auto odd = tokenizer_with("chatml", "{{ messages }}");
  EXPECT_EQ(ChatTemplate(*odd, ChatFormat::chatml, "").prompt(question),
            odd->encode("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"));
  EXPECT_BAD_INPUT(ChatTemplate(*byte_tokenizer(), std::nullopt, "gpt2"), "gpt2 has no chat template",
                   "data.chat_template");
}

TEST(Chat, GivesTheIdsOfTheWholeTextWhereATextGetsASpaceInFront) {
  const Conversation messages = {{"user", "Hi"}, {"assistant", "Yes", true}, {"user", "So"}};
  const TempFolder folder;
  folder.write("tokenizer_config.json", R"({"eos_token": "</s>"})");
  for (const char* name : {"llama2.json", "mixtral.json"}) {
    const auto tokenizer = load_tokenizer(folder.write("tokenizer.json", content_of(kFolder / "../tokenizers" / name)));
    EXPECT_EQ(ChatTemplate(*tokenizer, ChatFormat::chatml, "").prompt(messages),
              tokenizer->encode("<s><|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nYes</s>\n"
                                "<|im_start|>user\nSo<|im_end|>\n<|im_start|>assistant\n"))
        << name;
  }
}

TEST(Chat, ACompletionHasOneFirstAndOneLastToken) {
  const auto tokenizer = load_tokenizer(kFolder / "llama3");
  for (const Completion& row : {Completion{"1", "2"}, Completion{"<|begin_of_text|>1", "2<|endoftext|>"}}) {
    const MaskedIds encoded = encode_completion(row, *tokenizer);
    EXPECT_EQ(encoded.ids, tokenizer->encode("<|begin_of_text|>12<|endoftext|>"));
    EXPECT_EQ(loss_of(encoded), "0011");
  }
}

}  // namespace
}  // namespace snug::test
