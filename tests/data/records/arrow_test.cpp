#include "tests/data/records/records_support.hpp"

namespace snug::test {
namespace {

class ArrowRecords : public testing::Test {
 protected:
  void SetUp() override {
    if (!kHasArrow) GTEST_SKIP() << "this build has no Arrow C++";
  }
};

TEST(WithoutArrow, TheRefusalSaysHowToGetIt) {
  if (kHasArrow) GTEST_SKIP() << "this build has Arrow C++";
  EXPECT_BAD_INPUT(rows_in("a.parquet", record_fixture("chats.parquet")), "a.parquet", "Arrow C++", "scripts/build.sh");
}

TEST_F(ArrowRecords, EachTypeBecomesJson) {
  const Lines expected = {
      R"({"image":null,"nested":[{"role":"assistant","calls":[{"name":"f","args":{"x":1}},{"name":"g","args":)"
      R"({"y":"z"}}]}],"map":{"b":1,"a":null},"coded":"yes","large":["é"],"view":"short","json":{"z":null,"a":[null]},)"
      R"("fixed":[1,-2],"unsigned":18446744073709551615,"real":0.5,"truth":true,"bytes":"plain","day":"2024-07-26",)"
      R"("price":"1.50","nothing":null})",
      R"({"image":null,"nested":[{"role":"user"},null],"map":{},"coded":null,"large":[],)"
      R"("view":"longer than twelve bytes","json":"text","fixed":[3,4],"unsigned":0,"real":null,"truth":false,)"
      R"("bytes":"","day":null,"price":null,"nothing":null})"};
  for (const char* name : {"types.parquet", "types.arrow"}) {
    EXPECT_EQ(rows_in(name, record_fixture(name), [](std::string_view column) { return column != "image"; }), expected);
    EXPECT_BAD_INPUT(rows_in(name, record_fixture(name), is_any_column), name, "row 1", "\"image\" is not UTF-8");
    // With no known column, the values show the caller what to suggest.
    EXPECT_TRUE(rows_in(name, record_fixture(name))[1].starts_with(R"({"image":null,"nested":[{"role":"user"})"));
  }
}

TEST_F(ArrowRecords, ChecksumsAreVerifiedInTheColumnsThatAreRead) {
  const auto with_change_in = [](const char* text) {
    std::string file = record_fixture("checksums.parquet");
    file.at(file.find(text)) ^= 1;
    return file;
  };
  EXPECT_BAD_INPUT(rows_in("a.parquet", with_change_in("Paris")), "a.parquet: row 1", "damaged", "CRC");
  EXPECT_EQ(rows_in("a.parquet", with_change_in("pair-3"))[0],
            R"({"id":null,"prompt":"What is the capital of France?","completion":" Paris."})");
}

TEST_F(ArrowRecords, ACutAnywhereIsRefused) {
  for (const char* name : {"chats.parquet", "chats.arrow", "chats.feather"}) {
    const std::string file = record_fixture(name);
    for (size_t length = 8; length < file.size(); length += 8) {
      EXPECT_BAD_INPUT(rows_in(name, file.substr(0, length)), name, "cut short") << length;
    }
  }
  const std::string stream = record_fixture("chats.arrow");
  EXPECT_BAD_INPUT(rows_in("a.arrow", stream + stream), "a.arrow: row 7", "more follows");
}

TEST_F(ArrowRecords, NoChangedByteEndsInAnythingButRowsOrARefusal) {
  for (const char* name : {"types.parquet", "types.arrow", "chats.arrow"}) {
    const std::string file = record_fixture(name);
    int refused = 0;
    for (size_t at = 8; at < file.size(); at += 13) {
      std::string changed = file;
      changed[at] ^= 0x50;
      try {
        rows_in(name, changed, [](std::string_view column) { return column != "image"; });
      } catch (const Error& error) {
        EXPECT_EQ(error.status(), ExitStatus::bad_input);
        ++refused;
      }
    }
    EXPECT_GT(refused, 50) << name;
  }
}

TEST_F(ArrowRecords, AFileThatShrinksWhileItIsReadIsRefused) {
  const TempFolder folder;
  const auto reader = open_records(folder.write("a", record_fixture("chats.arrow")), FileFormat::arrow, is_any_column);
  ASSERT_TRUE(reader->skip());
  fs::resize_file(folder / "a", 0);
  EXPECT_BAD_INPUT(reader->skip(), "row 2", "shrunk");
}

TEST_F(ArrowRecords, OtherFaultsAreNamed) {
  EXPECT_EQ(places_in("a.parquet", record_fixture("chats.parquet")).back(), "a.parquet: row 6");
  EXPECT_BAD_INPUT(rows_in("a.parquet", record_fixture("empty.parquet")), "a.parquet has no rows");
  EXPECT_BAD_INPUT(rows_in("a.parquet", record_fixture("bomb.parquet")), "a.parquet: the rows decompress to more than");
  EXPECT_BAD_INPUT(rows_in("a.parquet", "version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  EXPECT_BAD_INPUT(rows_in("a.parquet", "prompt,completion\n"), "a.parquet is not a Parquet file");
}

}  // namespace
}  // namespace snug::test
