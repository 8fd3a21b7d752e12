#include "tests/data/records/records_support.hpp"

namespace snug::test {
namespace {

TEST(CsvRecords, EveryWayToSaveATableGivesTheCleanRows) {
  const Lines clean = {R"({"prompt":"a, b; c","completion":" d"})", R"({"prompt":"say \"x\"","completion":"1\n2"})"};
  const std::string second = "\"say \"\"x\"\"\",\"1\n2\"", body = "\"a, b; c\", d\n" + second;
  const std::string commas = "prompt,completion\n" + body + "\n";
  const std::string semicolons = "prompt;completion\n\"a, b; c\"; d\n\"say \"\"x\"\"\";\"1\n2\"\n";
  std::string wide = "\xff\xfe";
  for (const char letter : commas) wide += letter == '\n' ? std::string("\r\0\n\0", 4) : std::string{letter, '\0'};
  const Lines files = {commas,
                       semicolons,
                       wide,
                       "\uFEFF" + commas,
                       "prompt\tcompletion\na, b; c\t d\n\"say \"\"x\"\"\"\t\"1\n2\"\n",
                       "prompt,completion\r\"a, b; c\", d\r" + second + "\r",
                       "sep=;\r\n" + semicolons,
                       "\"prompt\", \"completion\"\n\"a, b; c\",  d\n\"say \"\"x\"\"\", \"1\n2\"",
                       "\n,\nprompt ,completion\n,\n \n" + body + "\n,\n\n",
                       "prompt,completion,,\n\"a, b; c\", d,,\n" + second + ",,\n",
                       ",prompt,completion\n0,\"a, b; c\", d\n1," + second,
                       "Our questions\n" + commas,
                       "Output\n" + commas,
                       "Our questions,\nExported:,today\n,\n" + commas,
                       "\"Best\" questions, answers, and more\n\n" + semicolons,
                       "prompt,completion\n\"a, b; c\", d\n\uFEFFprompt,completion\n" + second};
  for (const std::string& file : files) EXPECT_EQ(rows_in("a.csv", file), clean) << file;
  EXPECT_EQ(places_in("a.csv", "Title\n" + commas + "\nx,y"), (Lines{"a.csv:3", "a.csv:4", "a.csv:7"}));
}

TEST(CsvRecords, OneColumnHasNoDelimiter) {
  const Lines rows = {R"({"text":"a, b"})", R"({"text":"text"})", R"({"text":"c;\nd"})"};
  EXPECT_EQ(rows_in("a.csv", "text\na, b\ntext\n\"c;\nd\"\n"), rows);
  EXPECT_EQ(rows_in("a.csv", "Stories\n\ntext\na, b\ntext\n\"c;\nd\"\n"), rows);
  EXPECT_EQ(rows_in("a.csv", "text\nInput, please\nOutput, please\n").size(), 2);
}

TEST(CsvRecords, DataIsNotTakenForTheHeader) {
  EXPECT_EQ(rows_in("a.csv", "id,text\ninput,output\n"), Lines{R"({"id":"input","text":"output"})"});
  EXPECT_EQ(rows_in("a.csv", "kind,body\ntext,hello\ncode,x\n")[0], R"({"kind":"text","body":"hello"})");
}

TEST(CsvRecords, UnknownColumnsStillGetTheirHeader) {
  for (const char* file : {"question;answer\na, b;c\n", "Quiz, part 1\n\nquestion\tanswer\na, b\tc\n"}) {
    EXPECT_EQ(rows_in("a.csv", file), Lines{R"({"question":"a, b","answer":"c"})"}) << file;
  }
  EXPECT_EQ(rows_in("a.csv", "story\na, b\nc\n")[0], R"({"story":"a, b"})");
}

TEST(CsvRecords, ATsvFileNeedNotQuote) {
  EXPECT_EQ(
      rows_in("a.tsv", "prompt\tcompletion\n\"Hi\"\tyes\n\"No,\" she said\t5\" long\n"),
      (Lines{R"({"prompt":"\"Hi\"","completion":"yes"})", R"({"prompt":"\"No,\" she said","completion":"5\" long"})"}));
}

TEST(CsvRecords, RowsMaySpanThePiecesThatAreRead) {
  std::string file = "prompt,completion\n";
  Lines rows;
  for (size_t length = 1; length < 600'000; length += length / 2 + 1) {
    file += "\"" + std::string(2 * length, '"') + "\",x\n";
    rows.emplace_back(R"({"prompt":")");
    for (size_t count = 0; count < length; ++count) rows.back() += "\\\"";
    rows.back() += R"(","completion":"x"})";
  }
  EXPECT_TRUE(rows_in("a.csv", file) == rows);
}

TEST(CsvRecords, WhatIsAmbiguousIsRefusedWithItsCause) {
  const auto read = [](const std::string& rows) { return rows_in("a.csv", "prompt,completion\n\"a\nb\",c\n" + rows); };
  EXPECT_BAD_INPUT(read("one, two,three\n"), "a.csv:4", "3 cells", "header in line 1 has 2", "double quotes");
  EXPECT_BAD_INPUT(read("half a ro"), "a.csv:4", "1 cell,", "cut short");
  EXPECT_BAD_INPUT(read("a,\"half a\nce"), "a.csv:4", "cell 2", "never closed");
  EXPECT_BAD_INPUT(read(R"("say \"x\"",b)"), "a.csv:4", "cell 1", "each quote in it doubled");
  EXPECT_BAD_INPUT(read("caf\xe9,b\n"), "a.csv:4", "offset 29", "iconv");
  EXPECT_BAD_INPUT(read(std::string(20'000, ',')), "a.csv:4", "more than 16384 cells");
  EXPECT_BAD_INPUT(rows_in("a.tsv", "prompt\tcompletion\na\t\"half a ce"), "a.tsv:2", "never closed");
  EXPECT_BAD_INPUT(rows_in("a.csv", "text,Text\na,b\n"), "a.csv:1", "two columns are named \"text\"");
  EXPECT_BAD_INPUT(rows_in("a.csv", "prompt,completion\n,\n"), "a.csv has no rows");
  EXPECT_BAD_INPUT(rows_in("a.csv", ""), "a.csv has no rows");
}

}  // namespace
}  // namespace snug::test
