#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/data/records/records_support.hpp"

namespace snug::test {
namespace {

TEST(Formats, EachGivesTheRowsThatPythonWrote) {
  Lines endings = {".jsonl", ".jsonl.gz", ".jsonl.zst", ".jsonl.xz", ".json", ".csv", ".tsv"};
  if (kHasArrow) endings.insert(endings.end(), {".parquet", ".arrow", ".feather"});
  for (const std::string stem : {"chats", "prompts"}) {
    Lines expected;
    std::istringstream lines(record_fixture(stem + ".jsonl"));
    for (std::string line; std::getline(lines, line);) expected.push_back(Record::parse(line).dump());
    ASSERT_EQ(expected.size(), 6);

    const auto is_known = [](std::string_view name) { return name == "id" || is_usual_column(name); };
    for (const std::string& ending : endings) {
      // A file without an ending goes by its content.
      for (const std::string& name : {stem + ending, stem}) {
        Lines rows = rows_in(name, record_fixture(stem + ending), is_known);
        for (std::string& row : rows) {
          Record record = Record::parse(row);
          if (ending.ends_with("sv") && stem == "chats") {
            record["messages"] = Record::parse(record["messages"].get<std::string>());
          }
          row = record.dump();
        }
        EXPECT_EQ(rows, expected) << stem << ending << " as " << name;
      }
    }
  }
}

TEST(Formats, ANameSaysItInAnyCaseAndBeforeOtherEndings) {
  EXPECT_EQ(format_by_name("a/Rows.JSONL.GZ"), FileFormat::jsonl);
  EXPECT_EQ(format_by_name("chat.jsonl.txt"), FileFormat::jsonl);
  EXPECT_EQ(format_by_name("qa.tsv.txt.zst"), FileFormat::csv);
  EXPECT_EQ(format_by_name("part-0.snappy.parquet"), FileFormat::parquet);
  EXPECT_EQ(format_by_name("book.txt.xz"), FileFormat::text);
  EXPECT_EQ(format_by_name("about.bin.txt"), FileFormat::text);
  EXPECT_EQ(format_by_name("train.bin"), FileFormat::tokens);
  EXPECT_EQ(format_by_name("rows.json/notes.md"), std::nullopt);
  EXPECT_EQ(format_by_name("shard.gz"), std::nullopt);
}

TEST(Formats, ATableIsToldFromProse) {
  const TempFolder folder;
  const auto format = [&](const char* name, std::string_view text) {
    return format_of(folder.write(name, text), is_usual_column);
  };
  for (const char* table : {"prompt\tcompletion\na\tb\n", "\nid,Text\n1,a b\n", "Prompt; Completion\na; b\n",
                            "row id,prompt,completion\n1,a\n", "sep=;\na;b\n1;2\n"}) {
    EXPECT_EQ(format("qa.txt", table), FileFormat::csv) << table;
    EXPECT_EQ(format("qa", table), FileFormat::csv) << table;
  }
  for (const char* prose :
       {"", "text\nand more\n", "Input, output, and all between\nOne, two, three\n", "Text, he said\nNo, she said\n",
        "Input,\nOutput,\n", "A story\nprompt,completion\na,b\n", "[1] A note\n", "[{a}]"}) {
    EXPECT_EQ(format("book.txt", prose), FileFormat::text) << prose;
    EXPECT_EQ(format("book", prose), FileFormat::text) << prose;
  }
  EXPECT_EQ(format("about-json.txt", R"({"text": "a"})"), FileFormat::text);
}

}  // namespace
}  // namespace snug::test
