#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "base/random.hpp"
#include "base/units.hpp"
#include "tests/data/data_fixture.hpp"
#include "tests/support/errors.hpp"

namespace snug::test {
namespace {

constexpr int32_t kEnd = 256, kNone = kNoTarget;

std::string pair_row(const std::string& prompt, const std::string& completion) {
  return fmt::format("{{\"prompt\": \"{}\", \"completion\": \"{}\"}}\n", prompt, completion);
}

// The bytes that have loss, with $ for the end of text.
std::string taught(const Served& served) {
  std::string text;
  for (const int32_t id : served.targets) {
    if (id != kNone) text += id == kEnd ? '$' : static_cast<char>(id);
  }
  return text;
}

class Rows : public DataFixture {
 protected:
  Rows() { config_.data.chat_template = {"chatml"}; }

  std::string taught_by(const std::string& rows) {
    config_.data.seq_len = 255;
    return taught(epoch_of(open("a.jsonl", rows)));
  }
};

TEST_F(Rows, EachTextRowIsADocument) {
  const Batches batches = open("a.jsonl", "{\"text\": \"a\\u00e9\", \"id\": 4}\n{\"text\": \"b\", \"prompt\": null}\n");
  EXPECT_EQ(all_of(batches), (Ids{97, 195, 169, kEnd, 98, kEnd}));
  EXPECT_FALSE(batches.is_packed());
  EXPECT_EQ(batches.describe(), "2 documents, 6 tokens in 5 sequences");
}

TEST_F(Rows, AreKnownByTheirNameOrTheirStart) {
  const std::string row = R"({"text": "a"})";
  for (const char* name : {"a.JSONL", "a.ndjson", "a.json", "rows"}) EXPECT_EQ(read(name, row), (Ids{97, kEnd}));
  EXPECT_EQ(read("rows.txt", row).size(), row.size() + 1);
}

TEST_F(Rows, ReadTheSameHoweverTheyWereSaved) {
  const std::string a = R"({"text": "a"})", b = R"({"text": "b"})";
  std::string utf16 = "\xff\xfe";
  const std::string narrow = a + "\r\n" + b;
  for (const char letter : narrow) utf16 += {letter, '\0'};
  const std::vector<std::string> contents = {a + "\n" + b, "\uFEFF" + a + "\r\n" + b + "\r\n", utf16,
                                             "\n " + a + " \n\t\n" + b + "\n\n", a + "\n\uFEFF" + b};
  for (const std::string& content : contents) {
    EXPECT_EQ(read("mes données/été 1.jsonl", content), (Ids{97, kEnd, 98, kEnd})) << content;
  }
}

TEST_F(Rows, MayBeLongerThanAPieceOfTheFile) {
  config_.data.seq_len = 1024;
  EXPECT_EQ(open("a.jsonl", "{\"text\": \"" + std::string(2 * kMiB, 'a') + "\"}\n{\"text\": \"\"}").describe(),
            "2 documents, 2,097,154 tokens in 2,048 sequences");
}

TEST_F(Rows, ABadOneIsNamedByFileAndLine) {
  const auto third = [&](const std::string& row) { return taught_by(pair_row("a", "b") + "\n" + row + "\n"); };
  const auto chat = [&](const std::string& message) { return third("{\"messages\": [" + message + "]}"); };
  EXPECT_BAD_INPUT(third(R"({"prompt": "a", "comp)"), "a.jsonl:3", "not valid JSON");
  EXPECT_BAD_INPUT(third(R"({"prompt": "a", "completion": null})"), "a.jsonl:3", "no \"completion\"");
  EXPECT_BAD_INPUT(third(R"({"completion": "b"})"), "a.jsonl:3", "no \"prompt\"");
  EXPECT_BAD_INPUT(third(R"({"prompt": "a", "completion": 4})"), "a.jsonl:3", "must be a string");
  EXPECT_BAD_INPUT(third(R"({"text": "a"})"), "a.jsonl:3", "mixes");
  EXPECT_BAD_INPUT(chat(""), "a.jsonl:3", "one or more messages");
  EXPECT_BAD_INPUT(chat(R"({"role": "Anna", "content": "a"})"), "a.jsonl:3", "message 1", "\"Anna\"");
  EXPECT_BAD_INPUT(chat(R"({"role": "user"})"), "a.jsonl:3", "no \"content\"");
  EXPECT_BAD_INPUT(chat(R"({"role": "user", "content": [{"type": "image"}]})"), "a.jsonl:3", "text alone");
  EXPECT_BAD_INPUT(chat(R"({"role": "assistant", "content": "", "weight": 0.5})"), "a.jsonl:3", "0 or 1");
  EXPECT_BAD_INPUT(chat(R"({"role": "assistant", "content": "a", "reasoning_content": "Hm."})"), "a.jsonl:3",
                   "reasoning_content");
  EXPECT_BAD_INPUT(taught_by("\n\n"), "a.jsonl has no rows");
}

TEST_F(Rows, OnlyRepliesAndTheirEndsHaveLoss) {
  const std::string user = R"({"role": "user", "content": "Q"})", reply = R"({"role": "assistant", "content": "A"})";
  const std::string muted = R"({"role": "assistant", "content": "B", "weight": 0})";
  EXPECT_EQ(taught_by(fmt::format(R"({{"messages": [{0}, {1}, {0}, {2}, {0}, {1}]}})", user, reply, muted)), "A$A$");
  EXPECT_EQ(taught_by(fmt::format(R"({{"prompt": [{0}, {1}, {0}], "completion": [{1}]}})", user, reply)), "A$");
  EXPECT_BAD_INPUT(taught_by(fmt::format(R"({{"messages": [{}]}})", user)), "data.train", "\"assistant\"");

  config_.data.chat_template.reset();
  EXPECT_EQ(taught_by(pair_row("Q", "A")), "A$");
  EXPECT_BAD_INPUT(taught_by(fmt::format(R"({{"messages": [{}, {}]}})", user, reply)), "no chat template");
}

TEST_F(Rows, PackedOnesDoNotSeeOrPredictEachOther) {
  config_.data.seq_len = 9;
  const Batches batches = open("a.jsonl", pair_row("ab", "c") + pair_row("d", "ef"));
  EXPECT_TRUE(batches.is_packed());
  const Served served = epoch_of(batches);
  EXPECT_EQ(served.tokens, (Ids{'a', 'b', 'c', kEnd, 'd', 'e', 'f', kEnd, 0}));
  EXPECT_EQ(served.targets, (Ids{kNone, 'c', kEnd, kNone, 'e', 'f', kEnd, kNone, kNone}));
  EXPECT_EQ(served.first_visible, (Ids{0, 0, 0, 0, 4, 4, 4, 4, 8}));
}

TEST_F(Rows, LongOnesAreCutAndCounted) {
  config_.data.seq_len = 3;
  const std::string rows = pair_row("a", "bc") + pair_row("d", "efgh") + pair_row("ijkl", "m");
  EXPECT_BAD_INPUT(open("a.jsonl", rows), "40% of the tokens with loss", "5 keeps all", "data.long_rows");
  config_.data.long_rows = LongRows::drop;
  EXPECT_EQ(taught(epoch_of(open("a.jsonl", rows))), "bc$");
  config_.data.long_rows = LongRows::cut;
  const Batches batches = open("a.jsonl", rows);
  EXPECT_EQ(taught(epoch_of(batches)), "bc$efg");
  EXPECT_EQ(batches.describe(),
            "2 rows, 8 tokens (6 with loss) in 2 sequences; 1 row cut to fit, 1 dropped with no target left");
  EXPECT_BAD_INPUT(open("a.jsonl", pair_row("ijkl", "m")), "Raise seq_len");
}

TEST_F(Rows, AFewLongOnesAreCutUnasked) {
  config_.data.seq_len = 3;
  std::string rows = pair_row("a", "bcd");  // it loses 1 of 4 targets
  for (int count = 0; count < 5; ++count) rows += pair_row("a", "bc");
  EXPECT_BAD_INPUT(open("a.jsonl", rows), "4 keeps all");
  EXPECT_EQ(open("a.jsonl", rows + pair_row("a", "")).row_counts().cut, 1);
}

TEST_F(Rows, EachComesOnceAnEpochWithLittlePadding) {
  constexpr int kRows = 5000;  // more than are encoded at a time, in more sequences than are open at a time
  std::string rows;
  std::map<std::string, int> once;
  int64_t tokens = 0;
  for (int row = 0; row < kRows; ++row) {
    const std::string prompt(1 + random_bits(1, row) % 30, 'p'), number = std::to_string(row);
    rows += pair_row(prompt, number);
    once[number] = 1;
    tokens += std::ssize(prompt) + std::ssize(number) + 1;
  }
  config_.data.seq_len = 63;
  config_.data.shuffle = true;
  const Batches batches = open("a.jsonl", rows);
  EXPECT_LT(batches.sequences() * 64, tokens * 105 / 100);
  for (const int64_t epoch : {0, 1}) {
    std::map<std::string, int> seen;
    std::istringstream text(taught(serve(batches, epoch * batches.sequences(), batches.sequences())));
    for (std::string number; std::getline(text, number, '$');) ++seen[number];
    EXPECT_TRUE(seen == once);
  }
}

TEST_F(Rows, MayStandBesideText) {
  config_.data.seq_len = 2;
  const Served served = epoch_of(open({folder_.write("a.jsonl", pair_row("a", "b")), folder_.write("b.txt", "cd")}));
  EXPECT_EQ(served, (Served{{'c', 'd', 'a', 'b'}, {'d', kEnd, 'b', kEnd}, {0, 0, 0, 0}}));
}

TEST_F(Rows, ValFractionHoldsOutWholeRowsFromTheEnd) {
  folder_.write("rows/1.jsonl", pair_row("p", "a") + pair_row("p", "b"));
  folder_.write("rows/2.jsonl", pair_row("p", "c") + "\n" + pair_row("p", "d") + pair_row("p", "e"));
  config_.data.seq_len = 31;
  const auto cut = [&](double fraction) {
    config_.data.val_fraction = fraction;
    const Dataset data = load({"rows"});
    return taught(epoch_of(data.train.value())) + " " + taught(epoch_of(data.val.value()));
  };
  EXPECT_EQ(cut(0.01), "a$b$c$d$ e$");
  EXPECT_EQ(cut(0.4), "a$b$c$ d$e$");
  EXPECT_EQ(cut(0.6), "a$b$ c$d$e$");
  EXPECT_EQ(cut(0.8), "a$ b$c$d$e$");
  EXPECT_BAD_INPUT(cut(0.95), "data.val_fraction", "none of 5 rows");
}

TEST_F(Rows, TheCacheFollowsAllThatTheyDependOn) {
  const std::string row = R"({"messages": [{"role": "assistant", "content": " A"}]})";
  EXPECT_EQ(taught_by(row), " A$");
  const uint64_t first = open({"a.jsonl"}).fingerprint();
  EXPECT_EQ(open("b.jsonl", row + "\r\n").fingerprint(), first);
  config_.data.chat_template = {"llama3"};
  EXPECT_EQ(taught_by(row), "A$");
  EXPECT_NE(open({"a.jsonl"}).fingerprint(), first);
  config_.data.seq_len = 100;
  EXPECT_EQ(open({"a.jsonl"}).sequences(), 1);
}

}  // namespace
}  // namespace snug::test
