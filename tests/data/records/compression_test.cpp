#include "data/io/text_reader.hpp"
#include "tests/data/records/records_support.hpp"

namespace snug::test {
namespace {

class Compressed : public testing::TestWithParam<const char*> {
 protected:
  std::string read(std::string_view content, int64_t piece_bytes = kMiB) const {
    std::string text;
    for (TextReader reader(folder.write("packed", content), piece_bytes); reader.append_to(text);) continue;
    return text;
  }

  TempFolder folder;
  std::string plain = record_fixture("chats.jsonl");
  std::string packed = record_fixture(std::string("chats.jsonl.") + GetParam());
};

TEST_P(Compressed, MembersInARowAreAllReadInPiecesOfAnySize) {
  std::string many, expected;
  for (int count = 0; count < 500; ++count) {
    many += packed;
    expected += plain;
  }
  for (const int64_t piece_bytes : {int64_t{7}, std::ssize(plain), kMiB}) {
    EXPECT_TRUE(read(many, piece_bytes) == expected) << piece_bytes;
  }
}

TEST_P(Compressed, ACutAnywhereIsRefusedWithItsPlace) {
  for (size_t length = 6; length < packed.size(); ++length) {
    EXPECT_BAD_INPUT(read(packed.substr(0, length)), "packed is cut short", "byte " + std::to_string(length));
  }
  EXPECT_BAD_INPUT(read(packed + packed.substr(0, 40)), "packed is cut short");
}

TEST_P(Compressed, NoChangedByteChangesTheText) {
  size_t refused = 0;
  for (size_t at = 6; at < packed.size(); ++at) {
    std::string changed = packed;
    changed[at] ^= 4;
    try {
      EXPECT_EQ(read(changed), plain) << at;
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), ExitStatus::bad_input);
      ++refused;
    }
  }
  EXPECT_GT(refused, packed.size() - 20);
  EXPECT_BAD_INPUT(read(packed + "and then some plain text"), "packed: the", "damaged near byte");
}

TEST_P(Compressed, ABombIsRefusedAtTheFirstRead) {
  const fs::path path = folder.write("bomb", packed + packed + packed);
  const int64_t size = 3 * std::ssize(plain);
  EXPECT_BAD_INPUT(ByteReader(path, {.free_bytes = size - 1, .ratio = 0}).read(100), "bomb: its first", "the limit");
  EXPECT_EQ(ByteReader(path, {.free_bytes = size, .ratio = 0}).read(size + 1), plain + plain + plain);
}

INSTANTIATE_TEST_SUITE_P(Records, Compressed, testing::Values("gz", "zst", "xz"));

TEST(Compression, OtherArchivesAreNamed) {
  EXPECT_BAD_INPUT(rows_in("a.jsonl", "BZh91AY&SY..."), "a.jsonl is not text but a bzip2 archive", "Unpack");
  EXPECT_BAD_INPUT(rows_in("a.jsonl", "rows" + std::string(253, '\0') + "ustar"), "a tar archive", "Unpack");
  EXPECT_BAD_INPUT(rows_in("a.parquet.gz", record_fixture("chats.jsonl.gz")), "a gzip archive", "Unpack");
}

}  // namespace
}  // namespace snug::test
