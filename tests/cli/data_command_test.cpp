#include <gmock/gmock.h>

#include "base/json.hpp"
#include "tests/support/training.hpp"

namespace snug::test {
namespace {

using testing::HasSubstr;

class DataCommand : public testing::Test {
 protected:
  Outcome show(const Words& more) const { return run_snug(Words{"data", config_} + more); }

  TempFolder folder_;
  std::filesystem::path config_ = folder_.write("run.toml", R"(
    model = { layers = 1, width = 16, heads = 1 }
    train = { steps = 2, batch_size = 2, threads = 1, device = "cpu" }
    [data]
    train = "set"
    tokenizer = "bytes"
    chat_template = "chatml"
    seq_len = 511
  )");
};

TEST_F(DataCommand, ShowsFilesColumnsLengthsAndTargets) {
  folder_.write("set/rows.csv", "id,Question,Answer\n1,Q\x1b,A\n2,Why?,So.\n");
  folder_.write("set/README.md", "About the rows.");
  const Words columns = set({R"(data.columns={ prompt = "Question", completion = "Answer" })"});
  const Outcome text = show(columns);
  ASSERT_TRUE(ended(text, 0));
  for (const char* part : {"rows.csv", "2 rows (prompt) from the columns Answer, Question; ignored: id",
                           "4 to 8 tokens", "2.3% full", "README.md", "Q\\x1b⟦A<|endoftext|>⟧"}) {
    EXPECT_THAT(text.out, HasSubstr(part));
  }
  const Json fields = Json::parse(show(columns + Words{"--json", "--rows", "1"}).out);
  EXPECT_EQ(fields.at("files").at(0).at("kind"), "csv");
  EXPECT_EQ(fields.at("files").at(0).at("rows"), 2);
  ASSERT_EQ(fields.at("rows").size(), 1);
  EXPECT_EQ(fields.at("rows")[0].at("ids"), Json({'Q', 0x1b, 'A', 256}));
  EXPECT_EQ(fields.at("rows")[0].at("loss"), Json({0, 0, 1, 1}));
}

TEST_F(DataCommand, TheSameRowsInEveryFormatGiveTheSameIdsAndLosses) {
  std::map<std::string, std::pair<Json, std::vector<Metrics>>> first_by_rows;
  int files = 0;
  for (const auto& file : std::filesystem::directory_iterator("tests/fixtures/records")) {
    const std::string name = file.path().filename().string(), rows = name.substr(0, name.find('.'));
    if (rows != "chats" && rows != "prompts") continue;
    const bool needs_arrow = name.ends_with(".parquet") || name.ends_with(".arrow") || name.ends_with(".feather");
    if (needs_arrow && SNUG_HAS_ARROW == 0) continue;
    const Words data = {"data.train=" + file.path().string()};
    const Outcome shown = show(set(data) + Words{"--json", "--rows", "99"});
    ASSERT_TRUE(ended(shown, 0)) << name;
    Json ids = Json::parse(shown.out).at("rows");
    for (Json& row : ids) row.erase("place");
    const Training run(data, {}, config_);
    ASSERT_TRUE(ended(run.outcome, 0)) << name;
    const auto& first = first_by_rows.try_emplace(rows, ids, run.metrics()).first->second;
    EXPECT_EQ(ids, first.first) << name;
    EXPECT_EQ(run.metrics(), first.second) << name;
    ++files;
  }
  EXPECT_EQ(files, SNUG_HAS_ARROW != 0 ? 20 : 14);
}

}  // namespace
}  // namespace snug::test
