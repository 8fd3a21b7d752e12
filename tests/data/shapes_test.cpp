// The shapes that rows come in, and the columns that hold them.
#include <fmt/format.h>

#include "data/preview.hpp"
#include "tests/data/data_fixture.hpp"
#include "tests/support/errors.hpp"

namespace snug::test {
namespace {

class Shapes : public DataFixture {
 protected:
  Shapes() {
    config_.data.seq_len = 255;
    const char* const shows_all =
        "{{ tools | tojson if tools }}{% for m in messages %}{{ m.role }}:{{ m.reasoning_content }}{{ m.content }}"
        "{{ m.tool_calls | tojson if m.tool_calls }}<|endoftext|>{% endfor %}{{ 'assistant:' if add_generation_prompt "
        "}}";
    config_.data.chat_template = {"my.jinja", folder_.write("my.jinja", shows_all)};
  }

  // The first row, with its targets in brackets and $ for the end of text.
  std::string shown(const std::string& rows, const char* name = "a.jsonl") {
    const Dataset data = load({folder_.write(name, rows)});
    const MaskedIds row = first_rows(data.files, 1, config_, tokenizer_.get()).at(0).row;
    std::string text;
    for (size_t at = 0; at < row.ids.size(); ++at) {
      if (row.has_loss[at] && (at == 0 || !row.has_loss[at - 1])) text += '[';
      text += row.ids[at] == tokenizer_->end_of_text() ? "$" : tokenizer_->bytes_of(row.ids[at]);
      if (row.has_loss[at] && (at + 1 == row.ids.size() || !row.has_loss[at + 1])) text += ']';
    }
    return text;
  }
};

TEST_F(Shapes, TheSameChatInEachGivesTheSameIds) {
  const std::string system = R"({"role": "system", "content": "S"})", user = R"({"role": "user", "content": "Q\n\nI"})";
  const std::string reply = R"({"role": "assistant", "content": "A"})";
  const std::string rows[] = {
      fmt::format(R"({{"messages": [{}, {}, {}]}})", system, user, reply),
      fmt::format(R"({{"System": "S", "Messages": [{}, {}]}})", user, reply),
      fmt::format(R"({{"system": "S", "messages": [{}, {}, {}]}})", system, user, reply),
      fmt::format(R"({{"prompt": [{}, {}], "completion": [{}]}})", system, user, reply),
      fmt::format(R"({{"system": "S", "prompt": "Q\n\nI", "completion": [{}, {}]}})", user, reply),
      fmt::format(R"({{"prompt": [{}, {}], "completion": "A"}})", system, user),
      R"({"conversations": [{"from": "system", "value": "S"}, {"from": "human", "value": "Q\n\nI"}, {"from": "gpt", "value": "A", "weight": null}]})",
      R"({"system": "S", "instruction": "Q", "input": "I", "output": "A", "text": "Below is an instruction"})",
      R"({"system": "S", "instruction": "Q\n\nI", "input": "", "output": "A"})"};
  for (const std::string& row : rows) EXPECT_EQ(shown(row), "system:S$user:Q\n\nI$assistant:[A$]") << row;
  EXPECT_EQ(shown("System;Instruction ;INPUT;Output\nS;Q;I;A\n", "a.csv"), shown(rows[0]));
}

TEST_F(Shapes, ATableHoldsMessagesAsJson) {
  EXPECT_EQ(shown("id,messages\n1,\"[{\"\"role\"\": \"\"user\"\", \"\"content\"\": \"\"Q\"\"}, "
                  "{\"\"role\"\": \"\"assistant\"\", \"\"content\"\": \"\"A\"\"}]\"\n",
                  "a.csv"),
            "user:Q$assistant:[A$]");
  EXPECT_BAD_INPUT(shown("id,messages\n1,\"[{'role': 'user', 'content': 'Q'}]\"\n", "a.csv"), "json.dumps");
  EXPECT_EQ(
      shown("messages,prompt,completion\n,\"[{\"\"role\"\": \"\"user\"\", \"\"content\"\": \"\"Q\"\"}]\",A\n", "a.csv"),
      "user:Q$assistant:[A$]");
}

TEST_F(Shapes, ToolsAndReasoningReachTheTemplate) {
  EXPECT_EQ(shown(R"({"tools": "[{\"name\": \"f\"}]", "conversations": [{"from": "human", "value": "Q"}, )"
                  R"({"from": "function_call", "value": "{\"name\": \"f\"}"}, {"from": "observation", "value": "7"}, )"
                  R"({"from": "gpt", "value": "A", "reasoning_content": "Hm."}]})"),
            R"([{"name": "f"}]user:Q$assistant:[[{"type": "function", "function": {"name": "f"}}]$])"
            "tool:7$assistant:[Hm.A$]");
}

TEST_F(Shapes, Olmo3sCallsReachATemplateThatWritesThem) {
  const std::string row = R"({"messages": [{"role": "user", "content": "Q", "functions": "F"}, )"
                          R"({"role": "assistant", "content": null, "function_calls": "C"}, )"
                          R"({"role": "environment", "content": "7"}, {"role": "assistant", "content": "A"}]})";
  const auto shown_with = [&](const std::string& fields) {
    const std::string jinja = "{% for m in messages %}{{ m.role }}:{{ m.content }}" + fields +
                              "<|endoftext|>{% endfor %}{{ 'assistant:' if add_generation_prompt }}";
    config_.data.chat_template = {"my.jinja", folder_.write("my.jinja", jinja)};
    return shown(row);
  };
  EXPECT_EQ(shown_with("{{ m.functions }}{{ m.function_calls }}"),
            "user:QF$assistant:[C$]environment:7$assistant:[A$]");
  EXPECT_BAD_INPUT(shown_with("{{ m.functions }}"), "leaves out the \"function_calls\" of message 2");
  EXPECT_BAD_INPUT(shown_with("{{ m.function_calls }}"), "leaves out the \"functions\" of message 1");
}

TEST_F(Shapes, WhatIsMarkedNotToBeTrainedOnHasNoLoss) {
  EXPECT_EQ(
      shown(R"({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "B", "train": false}, )"
            R"({"role": "user", "content": "R"}, {"role": "assistant", "content": "A"}]})"),
      "user:Q$assistant:B$user:R$assistant:[A$]");
  const std::string good = R"({"prompt": "Q", "completion": "A"})";
  EXPECT_EQ(shown(R"({"prompt": "Q", "completion": "B", "weight": 0})"
                  "\n" +
                  good),
            "QB$");
}

TEST_F(Shapes, BadAnswersAreNeverTrainedOnUnasked) {
  const std::string judged = "prompt,completion,label\nQ,B,False\nQ,A,True\n";
  EXPECT_BAD_INPUT(shown(judged, "a.csv"), "a.csv", "columns = { train = \"label\" }");
  const std::string pair = R"({"prompt": "Q", "chosen": "A", "rejected": "B"})";
  config_.train.objective = ObjectiveName::next_token;
  EXPECT_BAD_INPUT(shown(pair), "preference", R"(columns = { completion = "chosen", prompt = "prompt" })");
  EXPECT_BAD_INPUT(shown(R"({"chosen": "A", "rejected": "B"})"), R"(columns = { text = "chosen" })");
  config_.train.objective.reset();
  EXPECT_BAD_INPUT(shown(R"({"prompt": "Q", "completion": "B", "label": -1})"), "a bad one");

  config_.data.columns = {{"train", "label"}};
  EXPECT_EQ(shown(judged, "a.csv"), "QB$");
  EXPECT_EQ(open({"a.csv"}).row_counts().rows, 1);
  EXPECT_EQ(shown("prompt,completion,label\nQ,B,\nQ,A,True\n", "a.csv"), "QB$");
  config_.data.columns = {{"completion", "answer"}};
  EXPECT_BAD_INPUT(shown(R"({"prompt": "Q", "answer": "B", "label": false})"),
                   R"({ completion = "answer", train = "label" })");
  config_.data.columns = {{"train", ""}};
  EXPECT_EQ(shown(judged, "a.csv"), "Q[B$]");
  config_.data.columns = {{"completion", "chosen"}};
  EXPECT_EQ(shown(pair), "Q[A$]");
}

TEST_F(Shapes, UnknownColumnsAreRefusedWithTheLineThatWouldDo) {
  const std::string row = R"({"id": 1, "answer": "A", "question": "Q"})";
  EXPECT_BAD_INPUT(shown(row), "a.jsonl:1", R"("id", "answer", "question")",
                   R"(columns = { completion = "answer", prompt = "question" })");
  EXPECT_BAD_INPUT(shown(R"({"system_prompt": "S", "question": "Q", "response": "A"})"),
                   R"(output = "response", system = "system_prompt")");
  EXPECT_BAD_INPUT(shown(R"({"url": "u", "content": "c"})"), R"(columns = { text = "content" })");
  EXPECT_BAD_INPUT(shown(R"({"system": "S", "prompt": "Q", "completion": "A"})"), "would be lost",
                   "instruction = \"prompt\"");

  config_.data.columns = {{"prompt", "question"}, {"completion", "answer"}};
  EXPECT_EQ(shown(row), "Q[A$]");
  config_.data.columns = {{"instruction", "prompt"}, {"output", "completion"}};
  EXPECT_EQ(shown(R"({"system": "S", "prompt": "Q", "completion": "A"})"), "system:S$user:Q$assistant:[A$]");
  config_.data.columns = {{"text", "contnet"}};
  EXPECT_BAD_INPUT(shown(R"({"text": "t", "content": "c"})"), "data.columns", "contnet", "content, text");
  config_.data.columns = {{"question", "prompt"}};
  EXPECT_BAD_INPUT(shown(row), "no field \"question\"");
}

TEST_F(Shapes, IdsNeedNoTokenizer) {
  EXPECT_EQ(
      shown(R"({"input_ids": [0, 97, 98, 99], "labels": [-100, -100, 98, -100], "attention_mask": [0, 1, 1, 1]})"),
      "a[b]c");
  EXPECT_EQ(shown(R"({"input_ids": [97, 98, 99], "completion_mask": [0, 0, 1]})"), "ab[c]");
  EXPECT_BAD_INPUT(shown(R"({"input_ids": [97, 98], "labels": [98, -100]})"), "a.jsonl:1", "Do not shift");
  EXPECT_BAD_INPUT(shown(R"({"input_ids": [97, 60000]})"), "60000", "only 50257");
  tokenizer_.reset();
  config_.data.seq_len = 2;
  EXPECT_EQ(epoch_of(open("a.jsonl", R"({"input_ids": [5, 6, 7]})")).targets, (Ids{6, 7}));
}

TEST_F(Shapes, NothingIsAddedToWhatIsTyped) {
  config_.data.seq_len = 1;
  tokenizer_ = load_tokenizer("tests/fixtures/tokenizers/llama2.json");
  EXPECT_EQ(shown(R"({"text": "the"})"), "[<s> the$]");
  EXPECT_EQ(shown(R"({"text": "<s> the<|endoftext|>"})"), shown(R"({"text": "<s> the"})"));
  EXPECT_FALSE(shown(R"({"text": "<s>the"})").starts_with("[<s><s>"));
  EXPECT_TRUE(shown(R"({"text": "the<|endoftext|>\n"})").ends_with("\n]"));
  config_.data.seq_len = 63;
  EXPECT_EQ(shown(R"({"prompt": "So:\n", "completion": "the sea"})"), "<s> So:\n[the sea$]");
}

TEST_F(Shapes, ATokenPastTheEmbeddingIsFineWhileItIsUnused) {
  tokenizer_ = load_tokenizer("tests/fixtures/chat/chatml");
  vocab_ = tokenizer_->find_added("<|im_end|>").value();
  EXPECT_NO_THROW(shown(R"({"prompt": "Q", "completion": "A"})"));
  EXPECT_BAD_INPUT(shown(R"({"prompt": "Q", "completion": "A<|im_end|>"})"), "(\"<|im_end|>\")", "vocab has only");
}

}  // namespace
}  // namespace snug::test
