#include <nlohmann/json.hpp>

#include "data/records/json_records.hpp"
#include "tests/data/records/records_support.hpp"

namespace snug::test {
namespace {

TEST(JsonRecords, EveryLayoutGivesTheSameRows) {
  const std::string a = R"({"z":"}\"[\\","a":[1,{}]})", b = R"({"text":"b"})", tall = "{\n  \"text\":\n \"b\"\n}";
  const Lines files = {a + "\n" + b,
                       "\n " + a + " \r\n\r\n\uFEFF" + b + "\n\n",
                       a + b,
                       a + "\r" + b + "\r",
                       a + "\n" + tall,
                       "[" + a + "," + b + "]",
                       "[\n" + a + "\n,\n" + tall + "\n]\n",
                       "[" + a + "]\n[]\n[" + b + "]"};
  for (const std::string& file : files) {
    for (const char* name : {"a.json", "a.jsonl"}) EXPECT_EQ(rows_in(name, file), (Lines{a, b})) << file;
  }
  EXPECT_EQ(places_in("a.json", tall + "\n\n" + tall), (Lines{"a.json:1", "a.json:6"}));
  EXPECT_EQ(places_in("a.json", "[" + tall + "," + b + "]"), (Lines{"a.json:1: row 1", "a.json:4: row 2"}));
}

TEST(JsonRecords, RowsMaySpanThePiecesThatAreRead) {
  Lines rows;
  std::string array = "[";
  for (size_t length = 1; length < 200'000; length += length / 2 + 1) {
    rows.push_back(R"({"text":")" + std::string(2 * length, '\\') + "é\"}");
    array += rows.back() + ",";
  }
  array.back() = ']';
  EXPECT_TRUE(rows_in("a.json", array) == rows);
}

TEST(JsonRecords, WhatPythonWritesIsRead) {
  const auto read = [](std::string_view json) { return parse_record_value(json, "it").dump(); };
  EXPECT_EQ(read(R"([NaN, -Infinity,Infinity, 1e999, "NaN \" NaN", 1.5])"),
            R"([null,null,null,null,"NaN \" NaN",1.5])");
  EXPECT_EQ(read(R"("\ud83d \ude00\ud83d\ud83d\uDE00\\ud83d\ud83d")"), "\"\uFFFD \uFFFD\uFFFD😀\\\\ud83d\uFFFD\"");
  EXPECT_EQ(read(R"({"b": 1, "a": 2, "b": 3})"), R"({"b":3,"a":2})");
  EXPECT_BAD_INPUT(read("[1, ]"), "last comma");
  EXPECT_BAD_INPUT(read("{'a': 1}"), "double quotes");
  EXPECT_BAD_INPUT(read("[NaNs]"), "it is not valid JSON", "column 2");
  EXPECT_BAD_INPUT(read(std::string("[1]\0[2]", 7)), "it is not valid JSON");
  EXPECT_EQ(read(std::string(64, '[') + std::string(64, ']')).size(), 128);
  EXPECT_BAD_INPUT(read(std::string(65, '[') + std::string(65, ']')), "it is nested more than 64 deep");
}

TEST(JsonRecords, AnObjectMayHaveManyKeys) {
  std::string json = "{";
  for (int key = 0; key < 50'000; ++key) json += "\"" + std::to_string(key) + "\":0,";
  const Record object = parse_record_value(json + R"("7":1})", "it");
  EXPECT_EQ(object.size(), 50'000);
  EXPECT_EQ(object.at("7"), 1);
}

TEST(JsonRecords, AFaultIsNamedByItsLine) {
  const std::string row = R"({"text": "a"})";
  const std::pair<std::string, Lines> cases[] = {
      {" \n", {"a.json has no rows"}},
      {"[ ]", {"a.json has no rows"}},
      {row + "\n{\"text\": \"a\"\n" + row, {"a.json:2 is not valid JSON", "column 13"}},
      {row + "\n{\"text\": \"cu", {"a.json:2 is not valid JSON", "closing quote"}},
      {row + ",\n" + row, {"a.json:1 is not valid JSON"}},
      {row + "\n\n\"words\"\n", {"a.json:3 must hold a JSON object, and holds a JSON string"}},
      {"```json\n" + row, {"a.json:1", "Markdown fence"}},
      {"// rows\n" + row, {"a.json:1", "no comments"}},
      {"[1, 2]", {"a.json:1: row 1 must hold a JSON object"}},
      {"[" + row + ",\n" + row, {"a.json:2: the file is cut short", "2 rows"}},
      {"[" + row + "\n" + row + "]", {"a.json:2 is not valid JSON", "comma"}},
      {"[" + row + ",\n{\n\"text\": 'a'\n", {"a.json:2: row 2 is not valid JSON", "line 3, column 9"}}};
  for (const auto& one : cases) {
    EXPECT_TRUE(fails([&] { rows_in("a.json", one.first); }, ExitStatus::bad_input, one.second)) << one.first;
    EXPECT_TRUE(fails([&] { places_in("a.json", one.first); }, ExitStatus::bad_input, one.second)) << one.first;
  }
}

}  // namespace
}  // namespace snug::test
