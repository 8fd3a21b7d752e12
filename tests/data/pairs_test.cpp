// Preference pairs: their shapes, their order, and how a step's are packed.
#include <fmt/format.h>

#include <bit>
#include <numeric>
#include <set>

#include "data/pair_batches.hpp"
#include "data/preview.hpp"
#include "tests/data/data_fixture.hpp"
#include "tests/support/errors.hpp"

namespace snug::test {
namespace {

class Pairs : public DataFixture {
 protected:
  Pairs() {
    config_.data.seq_len = 255;
    const char* const plain =
        "{% for m in messages %}{{ m.role }}:{{ m.content }}<|endoftext|>{% endfor %}{{ 'assistant:' if "
        "add_generation_prompt }}";
    config_.data.chat_template = {"my.jinja", folder_.write("my.jinja", plain)};
  }

  // The first pair, with its targets in brackets and $ for the end of text.
  std::string sides(const std::string& rows, const char* name = "a.jsonl") {
    std::string text;
    for (const auto& [place, row] : first_rows(load({folder_.write(name, rows)}).files, 1, config_, tokenizer_.get())) {
      text += text.empty() ? "" : " | ";
      for (size_t at = 0; at < row.ids.size(); ++at) {
        if (row.has_loss[at] && !row.has_loss[at - 1]) text += '[';
        text += row.ids[at] == tokenizer_->end_of_text() ? "$" : tokenizer_->bytes_of(row.ids[at]);
        if (row.has_loss[at] && (at + 1 == row.ids.size() || !row.has_loss[at + 1])) text += ']';
      }
    }
    return text;
  }

  static std::string pair_with(int chosen, int rejected) {
    return fmt::format(R"({{"prompt": "Q", "chosen": "{}", "rejected": "{}"}})", std::string(chosen, 'a'),
                       std::string(rejected, 'b')) +
           "\n";
  }

  // Most are short, and a few are ten times as long.
  Batches uneven_pairs(int count) {
    std::string rows;
    for (int row = 0; row < count; ++row) rows += pair_with(10 + 2000 / (10 + row * 37 % 101), 10 + row * 13 % 40);
    return open("a.jsonl", rows);
  }

  const std::string user_ = R"({"role": "user", "content": "Q"})", good_ = R"({"role": "assistant", "content": "A"})",
                    bad_ = R"({"role": "assistant", "content": "B"})";
};

TEST_F(Pairs, EachShapeOfAChatGivesTheSameIds) {
  const std::string rows[] = {
      fmt::format(R"({{"prompt": [{}], "chosen": [{}], "rejected": [{}]}})", user_, good_, bad_),
      fmt::format(R"({{"prompt": [{}], "chosen": "A", "rejected": "B"}})", user_),
      fmt::format(R"({{"prompt": "Q", "chosen": {}, "rejected": "B"}})", good_),
      fmt::format(R"({{"chosen": [{0}, {1}], "rejected": [{0}, {2}]}})", user_, good_, bad_),
      fmt::format(R"({{"prompt": "Q", "chosen": [{0}, {1}], "rejected": [{0}, {2}]}})", user_, good_, bad_),
      R"({"instruction": "Q", "input": "", "chosen": "A", "rejected": "B"})",
      R"({"conversations": [{"from": "human", "value": "Q"}], "chosen": {"from": "gpt", "value": "A"}, "rejected": "B"})"};
  for (const std::string& row : rows) EXPECT_EQ(sides(row), "user:Q$assistant:[A$] | user:Q$assistant:[B$]") << row;
  EXPECT_EQ(sides(R"({"system": "S", "prompt": "Q", "chosen": "A", "rejected": "B"})"),
            "system:S$user:Q$assistant:[A$] | system:S$user:Q$assistant:[B$]");
  for (const char* empty : {R"("")", "null"}) {
    EXPECT_EQ(sides(fmt::format(R"({{"system": {}, "prompt": "Q", "chosen": "A", "rejected": "B"}})", empty)),
              "user:Q$assistant:[A$] | user:Q$assistant:[B$]");
  }
  EXPECT_EQ(
      sides(fmt::format(R"({{"chosen": [{0}, {2}, {0}, {1}], "rejected": [{0}, {2}, {0}, {2}]}})", user_, good_, bad_)),
      "user:Q$assistant:B$user:Q$assistant:[A$] | user:Q$assistant:B$user:Q$assistant:[B$]");
}

TEST_F(Pairs, StringsGoThroughNoTemplate) {
  EXPECT_EQ(sides(R"({"prompt": "Q", "chosen": "A", "rejected": ""})"), "Q[A$] | Q[$]");
  EXPECT_EQ(sides("Prompt,Chosen,Rejected\nQ,A,B\n", "a.csv"), "Q[A$] | Q[B$]");
  EXPECT_EQ(sides(R"({"chosen": "Is it? Yes", "rejected": "Is it? Yak"})"), "Is it?[ Yes$] | Is it?[ Yak$]");
  EXPECT_EQ(sides(R"({"chosen": "问é", "rejected": "问è"})"), "问[é$] | 问[è$]");
  config_.data.columns = {{"prompt", "q"}, {"chosen", "good"}, {"rejected", "bad"}};
  EXPECT_EQ(sides(R"({"q": "Q", "good": "A", "bad": "B", "text": "T"})"), "Q[A$] | Q[B$]");
}

TEST_F(Pairs, RowsThatCouldBeEitherNeedTheObjective) {
  const std::string row =
      fmt::format(R"({{"chosen": [{0}, {1}], "rejected": [{0}, {2}], "messages": [{0}, {1}]}})", user_, good_, bad_);
  EXPECT_BAD_INPUT(sides(row), "a.jsonl:1", R"(objective = "dpo")", R"(objective = "next_token")");
  config_.train.objective = ObjectiveName::dpo;
  EXPECT_EQ(sides(row), "user:Q$assistant:[A$] | user:Q$assistant:[B$]");
  EXPECT_BAD_INPUT(sides("some text", "a.txt"), "train.objective", "a.txt has none");
  EXPECT_BAD_INPUT(sides(R"({"question": "Q", "winner": "A", "loser": "B"})"),
                   R"({ chosen = "winner", prompt = "question", rejected = "loser" })");
  config_.train.objective = ObjectiveName::next_token;
  EXPECT_EQ(sides(row), "user:Q$assistant:[A$]");
}

TEST_F(Pairs, BadRowsAreRefusedWithTheirPlace) {
  const std::string first = pair_with(1, 1);
  EXPECT_BAD_INPUT(sides(first + R"({"prompt": "Q", "chosen": "A", "rejected": null})"), "a.jsonl:2",
                   R"("rejected" is null)");
  EXPECT_BAD_INPUT(sides(first + R"({"prompt": "Q", "chosen": 1, "rejected": 0})"), "a.jsonl:2", "must be a string");
  EXPECT_BAD_INPUT(sides(first + R"({"prompt": "Q", "completion": "A"})"), "a.jsonl:2", "mixes pairs");
  EXPECT_BAD_INPUT(sides(R"({"question": "Q", "chosen": "It is", "rejected": "It was"})"),
                   R"({ prompt = "question" })");
  EXPECT_BAD_INPUT(sides(R"({"chosen": "A", "rejected": "B"})"), R"(no "prompt")");
  EXPECT_BAD_INPUT(sides(fmt::format(R"({{"chosen": [{}], "rejected": [{}]}})", good_, bad_)), "no prompt");
  EXPECT_BAD_INPUT(sides(fmt::format(R"({{"chosen": [{}, {}], "rejected": [{{"role": "user", "content": "R"}}, {}]}})",
                                     user_, good_, bad_)),
                   "the same prompt");
  EXPECT_BAD_INPUT(load({folder_.write("a.jsonl", first), folder_.write("b.txt", "text")}), "a.jsonl holds pairs",
                   "b.txt");
}

TEST_F(Pairs, ALongRowIsCutOrTakesItsPairWithIt) {
  config_.data.seq_len = 8;
  const std::string rows = pair_with(7, 2) + pair_with(1, 20);
  EXPECT_BAD_INPUT(open("a.jsonl", rows), "Raise seq_len: 21 keeps all");
  config_.data.long_rows = LongRows::cut;
  EXPECT_EQ(open("a.jsonl", rows).describe(), "2 pairs, 25 tokens (21 with loss); 1 row cut to fit");
  config_.data.long_rows = LongRows::drop;
  EXPECT_EQ(open("a.jsonl", rows).describe(), "1 pair, 13 tokens (11 with loss); 0 rows cut to fit, 1 pair dropped");
}

TEST_F(Pairs, BothRowsLieInOneSequenceAndSeeOnlyThemselves) {
  Batches data = open("a.jsonl", pair_with(1, 0) + pair_with(2, 1) + pair_with(0, 0));
  data.set_references({1, 2, 3});
  // Sizes 3, 5 and 2: the largest opens the first sequence, and the smallest fills it.
  const Batch batch = pair_batch(data, {0, 3}, {.length = 7, .first = 0, .stride = 1, .count = 2});
  constexpr int32_t kEnd = 256, kNone = kNoTarget;
  EXPECT_EQ(batch.at(kTokens), (Ids{'Q', 'a', 'a', 'Q', 'b', 'Q', 'Q', 'Q', 'a', 'Q', 0, 0, 0, 0}));
  EXPECT_EQ(batch.at(kTargets),
            (Ids{'a', 'a', kEnd, 'b', kEnd, kEnd, kEnd, 'a', kEnd, kEnd, kNone, kNone, kNone, kNone}));
  EXPECT_EQ(batch.at(kFirstVisible), (Ids{0, 0, 0, 3, 3, 5, 6, 0, 0, 2, 3, 4, 5, 6}));
  EXPECT_EQ(batch.at(kReplies), (Ids{2, 2, 2, 3, 3, 4, 5, 0, 0, 1, kNone, kNone, kNone, kNone}));
  const auto bits = [](float value) { return std::bit_cast<int32_t>(value); };
  EXPECT_EQ(batch.at(kReferences), (Ids{0, 0, 0, 0, bits(2), 0, bits(3), 0, 0, bits(1), 0, 0, 0, 0}));
}

TEST_F(Pairs, EachComesOnceAnEpochInANewOrder) {
  config_.data.shuffle = true;
  for (const int64_t batch_size : {1, 8, 103, 250}) {
    config_.train.batch_size = batch_size;
    const Batches data = uneven_pairs(103);
    std::set<std::vector<int64_t>> orders;
    for (int64_t epoch = 0; epoch < 4; ++epoch) {
      std::vector<int64_t> order(103), all(103);
      for (int64_t at = 0; at < 103; ++at) order[at] = data.example_at(epoch * 103 + at);
      std::iota(all.begin(), all.end(), 0);
      EXPECT_TRUE(std::ranges::is_permutation(order, all)) << batch_size;
      orders.insert(order);
    }
    EXPECT_EQ(orders.size(), 4) << batch_size;
  }
}

TEST_F(Pairs, ARunShorterThanABatchGetsRoomOnlyForItsPairs) {
  const Batches data = open("a.jsonl", pair_with(30, 30) + pair_with(30, 30));  // 62 places each
  const StepShape shape = choose_shape(data, {{0, 2, 32}, 0, 1, largest_pair(data), 510});
  EXPECT_EQ(shape.sequences * shape.length, 128);
}

TEST_F(Pairs, ShuffledStepsFillTheirSequences) {
  config_.data.shuffle = true;
  const Batches data = uneven_pairs(1000);
  const PairSteps steps{0, 3000, config_.train.batch_size};
  const StepShape shape = choose_shape(data, {steps, 5, 2, largest_pair(data), 2 * config_.data.seq_len});
  EXPECT_GT(fullness(data, steps, shape), 0.85);
  for (int64_t step = 0; step < steps.count(); ++step) {
    std::set<int32_t> replies;
    for (const int64_t rank : {0, 1}) {
      const Ids own = pair_batch(data, steps[step], {shape.length, rank, 2, shape.sequences / 2}).at(kReplies);
      replies.insert(own.begin(), own.end());
    }
    replies.erase(kNoTarget);
    ASSERT_EQ(replies.size(), 2 * steps[step].count) << step;
  }
}

}  // namespace
}  // namespace snug::test
