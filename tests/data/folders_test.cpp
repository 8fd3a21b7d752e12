// Only what the user meant as data is trained on.
#include <fmt/format.h>

#include "tests/data/data_fixture.hpp"
#include "tests/support/errors.hpp"

namespace snug::test {
namespace {

class Folders : public DataFixture {
 protected:
  void make(std::initializer_list<const char*> names) {
    for (const char* name : names) folder_.write(name, "{\"text\": \"a\"}\n");
  }

  std::string names_of(const std::vector<DataFile>& files) const {
    std::string names;
    for (const DataFile& file : files) names += file.path.lexically_relative(folder_.path()).string() + " ";
    return names;
  }

  std::string trained_on(const std::vector<fs::path>& entries) {
    std::string names;
    for (const std::vector<DataFile>& files : load(entries).files.train) names += names_of(files);
    return names;
  }
};

TEST_F(Folders, OfADataSetGiveItsSplitAlone) {
  make({"set/README.md", "set/LICENSE", "set/dataset_infos.json", "set/prepare.py", "set/data/train-0.jsonl",
        "set/data/train-1.jsonl", "set/data/train-1.jsonl.bak", "set/data/test-0.jsonl", "set/validation/0.jsonl",
        "set/out/settings.toml", "set/out/metrics.jsonl", "set/model/tokenizer.json"});
  const std::string train = "set/data/train-0.jsonl set/data/train-1.jsonl ";
  for (const char* entry : {"set", "set/", "set/*/", "set/*/*", "set/*", "set/**", "set/**/*", "set/data/train*"}) {
    EXPECT_EQ(trained_on({entry}), train) << entry;
  }
  EXPECT_EQ(trained_on({"set/validation"}), "set/validation/0.jsonl ");
  EXPECT_EQ(trained_on({"set/**/*.jsonl"}), "set/data/test-0.jsonl " + train + "set/validation/0.jsonl ");
  config_.data.val = {folder_ / "set"};
  EXPECT_EQ(names_of(load({"set"}).files.val), "set/validation/0.jsonl ");
  config_.data.val = {folder_ / "set/data"};
  EXPECT_EQ(names_of(load({"set"}).files.val), "set/data/test-0.jsonl ");
}

TEST_F(Folders, OfARunGiveNothingThatItWrote) {
  make({"run/settings.toml", "run/metrics.jsonl", "run/samples.jsonl", "run/report.html", "run/more.jsonl",
        "set/samples.jsonl"});
  for (const char* entry : {"run", "run/*.jsonl", "run/*.[hj]*"})
    EXPECT_EQ(trained_on({entry}), "run/more.jsonl ") << entry;
  EXPECT_EQ(trained_on({"run/samples.jsonl", "set"}), "run/samples.jsonl set/samples.jsonl ");
}

TEST_F(Folders, OfProseAreAllProse) {
  make({"notes/README.md", "notes/a test.txt", "notes/b.txt~", "notes/c.py"});
  EXPECT_EQ(trained_on({"notes"}), "notes/README.md notes/a test.txt notes/c.py ");
  make({"essays/training-dogs.txt", "essays/the-acid-test.txt", "essays/notice.txt"});
  EXPECT_EQ(load({"essays"}).files.train.at(0).size(), 3);
  make({"code/train/CMakeLists.txt", "code/train/train.cpp", "code/test/CMakeLists.txt", "one/README.md",
        "one/train.txt"});
  EXPECT_EQ(trained_on({"code", "one"}),
            "code/test/CMakeLists.txt code/train/CMakeLists.txt code/train/train.cpp one/train.txt ");
  make({"wiki/README.txt", "wiki/wiki.train.txt", "wiki/wiki.test.txt"});
  EXPECT_EQ(trained_on({"wiki"}), "wiki/wiki.train.txt ");
}

TEST_F(Folders, ThatAreAmbiguousAreRefusedWithAList) {
  make({"a/rows.jsonl", "a/notes.txt", "b/rows.jsonl", "b/rows.json"});
  EXPECT_BAD_INPUT(load({"a"}), "text: notes.txt", "rows: rows.jsonl", "*.jsonl");
  EXPECT_BAD_INPUT(load({"b"}), "rows.json and rows.jsonl", "two formats");
  EXPECT_EQ(trained_on({"a/*.jsonl", "a/*.txt"}), "a/rows.jsonl a/notes.txt ");
}

TEST_F(Folders, AWordIsASplitOnlyWhereItCanBeNothingElse) {
  make({"a/training_data/train-00000-of-00002-a09b.jsonl", "a/training_data/train-00001-of-00002-fc1d.jsonl",
        "a/training_data/testset.jsonl", "b/qa_train.jsonl", "b/qa_dev.jsonl", "c/rows.jsonl", "c/license.jsonl",
        "c/test.jsonl"});
  EXPECT_EQ(load({"a"}).files.train.at(0).size(), 2);
  EXPECT_EQ(trained_on({"b", "c"}), "b/qa_train.jsonl c/license.jsonl c/rows.jsonl ");
  make({"d/news.jsonl", "d/python-dev.jsonl", "e/train_sft.jsonl", "e/train_gen.jsonl", "e/test_sft.jsonl",
        "f/test.jsonl", "f/validation.jsonl", "g/all.jsonl", "g/train.jsonl", "g/test.jsonl"});
  for (const char* folder : {"d", "e", "f", "g"}) EXPECT_BAD_INPUT(load({folder}), "leave open", ".jsonl") << folder;
}

TEST_F(Folders, GiveEachFileOnceAndNoneThatIsHeldOut) {
  make({"books/1.txt", "books/2.txt", "books/3.txt"});
  fs::create_symlink("books/1.txt", folder_ / "link.txt");
  EXPECT_EQ(trained_on({"books", "books/*.txt", "link.txt"}), "books/1.txt books/2.txt books/3.txt ");
  config_.data.val = {folder_ / "books/../books/2.txt"};
  EXPECT_EQ(trained_on({"books"}), "books/1.txt books/3.txt ");
  EXPECT_EQ(trained_on({"books/2.txt"}), "books/2.txt ");
}

TEST_F(Folders, KindsInTurnShareOneEntryOfTheCache) {
  for (int file = 0; file < 10; ++file) {
    folder_.write(fmt::format("x{}a.txt", file), "t");
    folder_.write(fmt::format("x{}b.jsonl", file), R"({"text": "r"})");
  }
  const Ids ids = all_of(open({"."}));
  EXPECT_EQ(Ids(ids.end() - 4, ids.end()), (Ids{'t', 256, 'r', 256}));
  EXPECT_EQ(std::distance(fs::directory_iterator(cache_ / "tokens"), {}), 2);  // with its lock
}

}  // namespace
}  // namespace snug::test
