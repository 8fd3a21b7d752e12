#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "base/units.hpp"
#include "data/data_files.hpp"
#include "data/permutation.hpp"
#include "tests/data/data_fixture.hpp"
#include "tests/support/errors.hpp"

namespace snug::test {
namespace {

std::string shard_header(int32_t magic, int32_t version, int32_t tokens) {
  Ids header = {magic, version, tokens};
  header.resize(256);
  return bytes_of(header);
}

template <class Id>
std::vector<Id> counting(size_t count) {
  std::vector<Id> ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

int64_t resident_bytes() {
  int64_t pages = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

class DataTest : public DataFixture {
 protected:
  // Over a corpus whose every token is its own position.
  Batches batches(size_t tokens, int64_t length, bool shuffle) {
    config_.data.seq_len = length;
    config_.data.shuffle = shuffle;
    return open(std::to_string(tokens) + ".bin", bytes_of(counting<uint16_t>(tokens)));
  }
};

TEST_F(DataTest, TextIsItsBytesAndAnEndOfText) {
  EXPECT_EQ(read("a.txt", "\uFEFFhé\r\n"), (Ids{104, 195, 169, 10, 256}));
  EXPECT_EQ(read("a.txt", "a<|endoftext|><|e"), (Ids{97, 256, 60, 124, 101, 256}));
  EXPECT_EQ(all_of(open({folder_.write("a.txt", ""), folder_.write("b.txt", "")})), (Ids{256, 256}));
}

TEST_F(DataTest, ATypedEndOfTextIsOneTokenAcrossPieces) {
  const Ids ids = read("a.txt", std::string(kMiB - 5, 'a') + "<|endoftext|>b");
  EXPECT_EQ(Ids(ids.begin() + kMiB - 6, ids.end()), (Ids{97, 256, 98, 256}));
}

TEST_F(DataTest, TextNeedsATokenizerThatFitsTheModel) {
  vocab_ = 256;
  EXPECT_BAD_INPUT(read("a.txt", "a"), "the id 256", "only 256");
  tokenizer_.reset();
  EXPECT_BAD_INPUT(read("a.txt", "a"), "a.txt", "data.tokenizer = \"bytes\"", "token files");
  config_.model.from = {"gpt2", folder_ / "gpt2"};
  EXPECT_BAD_INPUT(read("a.txt", "a"), "gpt2 has no tokenizer.json");
}

TEST_F(DataTest, NothingIsReadAsSomethingElse) {
  EXPECT_BAD_INPUT(read("a.bin", std::string(100, 'a')), "holds text");
  EXPECT_BAD_INPUT(read("a.bin", "\x93NUMPY\x01\x01"), "NumPy");
  EXPECT_BAD_INPUT(read("a.bin", "<!DOCTYPE html>\n"), "HTML");
  EXPECT_BAD_INPUT(read("a.tokens", shard_header(20240520, 1, 0)), "a.tokens");
}

TEST_F(DataTest, ReadsEachKindOfTokenFile) {
  tokenizer_.reset();
  vocab_ = 128256;
  EXPECT_EQ(read("a.bin", bytes_of<uint16_t>({7, 50256, 0})), (Ids{7, 50256, 0}));
  EXPECT_EQ(read("a.bin", shard_header(20240520, 1, 2) + bytes_of<uint16_t>({50256, 1})), (Ids{50256, 1}));
  EXPECT_EQ(read("a.bin", shard_header(20240801, 7, 2) + bytes_of<uint32_t>({128000, 1})), (Ids{128000, 1}));
}

TEST_F(DataTest, RefusesADamagedTokenFile) {
  const std::string header = shard_header(20240520, 1, 100);
  EXPECT_BAD_INPUT(read("a.bin", ""), "a.bin", "empty");
  EXPECT_BAD_INPUT(read("a.bin", header.substr(0, 6)), "cut short");
  EXPECT_BAD_INPUT(read("a.bin", header + bytes_of(counting<uint16_t>(99))), "cut short", "100 tokens", "198 bytes");
  EXPECT_BAD_INPUT(read("a.bin", header + bytes_of(counting<uint16_t>(101))), "too long");
  EXPECT_BAD_INPUT(read("a.bin", header + bytes_of(counting<uint32_t>(100))), "wrong width", "400 bytes");
  EXPECT_BAD_INPUT(read("a.bin", shard_header(20240520, 2, 0)), "version 2");
  EXPECT_BAD_INPUT(read("a.bin", bytes_of(counting<uint32_t>(100))), "wrong width");
  EXPECT_BAD_INPUT(read("a.bin", bytes_of(counting<int64_t>(100))), "wrong width");
  EXPECT_BAD_INPUT(read("a.bin", bytes_of(counting<uint16_t>(100)) + "a"), "201 bytes");
}

TEST_F(DataTest, AnOddNumberOfSmallIdsCannotBeWiderOnes) {
  std::vector<uint16_t> ids(4201, 1);
  ids[0] = 200;
  EXPECT_EQ(read("a.bin", bytes_of(ids)).size(), ids.size());
}

TEST_F(DataTest, RefusesAnIdPastTheVocab) {
  vocab_ = 300;
  std::vector<uint16_t> ids(200'000, 299);
  EXPECT_EQ(read("a.bin", bytes_of(ids)).size(), ids.size());
  ids.back() = 300;
  EXPECT_BAD_INPUT(read("a.bin", bytes_of(ids)), "a.bin", "position 199999", "id 300", "only 300");
  EXPECT_BAD_INPUT(read("a.bin", shard_header(20240801, 7, 1) + bytes_of<int32_t>({-1})), "id 4294967295");
}

TEST_F(DataTest, ATokenFileIsOnlyMapped) {
  fs::resize_file(folder_.write("a.bin", ""), 128 * kMiB);
  const int64_t before = resident_bytes();
  const Batches stream = open({"a.bin"});
  EXPECT_EQ(serve(stream, stream.sequences() - 1, 1).targets, Ids{0});
  EXPECT_LT(resident_bytes() - before, 16 * kMiB);
}

TEST_F(DataTest, ReadsPastFourBillionTokens) {
  if (std::getenv("SNUG_FULL_TESTS") == nullptr) GTEST_SKIP() << "It reads 8 GiB of a sparse file; use --full.";
  constexpr int64_t kZeros = int64_t{1} << 32;
  fs::resize_file(folder_.write("a.bin", ""), 2 * kZeros);
  std::ofstream(folder_ / "a.bin", std::ios::app) << bytes_of<uint16_t>({5, 6, 7});
  config_.data.seq_len = 2;
  const auto [inputs, targets, first_visible] = serve(open({"a.bin"}), kZeros / 2, 1);
  EXPECT_EQ(inputs, (Ids{5, 6}));
  EXPECT_EQ(targets, (Ids{6, 7}));
}

TEST_F(DataTest, FindsFilesInAFixedOrder) {
  for (const char* name : {"[x]/b.txt", "[x]/a.txt", "[x]/B.md", "[x]/in/c.txt", "[x]/.hidden", "[x]/.git/d.txt"}) {
    folder_.write(name, "");
  }
  fs::create_directory_symlink("..", folder_ / "[x]/in/up");
  const auto find = [&](const char* pattern) {
    std::string names;
    for (const fs::path& path : find_data(folder_ / "[x]" / pattern, Split::train, "").files)
      names += path.filename().string() + " ";
    return names;
  };
  EXPECT_EQ(find(""), "B.md a.txt b.txt c.txt ");
  EXPECT_EQ(find("*.txt"), "a.txt b.txt ");
  EXPECT_EQ(find("**/*.txt"), "a.txt b.txt c.txt ");
  EXPECT_EQ(find("i?/[a-c].txt"), "c.txt ");
  EXPECT_EQ(find(".hidden"), ".hidden ");
  EXPECT_BAD_INPUT(find("a.txt/*"), "no file matches");
}

TEST_F(DataTest, JoinsFilesInTheOrderGiven) {
  folder_.write("texts/1.txt", "a");
  folder_.write("texts/2.txt", "b");
  folder_.write("z.bin", bytes_of<uint16_t>({1, 2}));
  folder_.write("none.bin", shard_header(20240520, 1, 0));
  const Batches joined = open({"z.bin", "none.bin", "texts"});
  EXPECT_EQ(joined.describe(), "2 documents, 2 token files, 6 tokens in 5 sequences");
  EXPECT_EQ(all_of(joined), (Ids{1, 2, 97, 256, 98, 256}));
  config_.data.seq_len = 5;
  EXPECT_EQ(epoch_of(open({"z.bin", "none.bin", "texts"})).tokens, (Ids{1, 2, 97, 256, 98}));

  fs::create_directory(folder_ / "empty");
  EXPECT_BAD_INPUT(load({"texts", "absent.txt"}), "data.train", "no file matches", "absent.txt");
  EXPECT_BAD_INPUT(open({"empty"}), "no files in the folder");
  EXPECT_BAD_INPUT(open({"."}), "several kinds", "tokens: none.bin, z.bin", "*.bin");
  EXPECT_BAD_INPUT(open({}), "data.train is missing");
}

TEST_F(DataTest, HeldOutDataIsNamedOrCutFromTheEnd) {
  folder_.write("1.bin", bytes_of<uint16_t>({0, 1, 2, 3, 4, 5, 6, 7}));
  folder_.write("2.bin", bytes_of<uint16_t>({8, 9}));
  EXPECT_FALSE(load({"*.bin"}).val);
  EXPECT_BAD_INPUT(load({"*.bin"}, Parts::val), "data.val is missing");

  config_.data.val_fraction = 0.3;
  EXPECT_EQ(all_of(open({"*.bin"})), counting<int32_t>(7));
  config_.data.shuffle = true;
  EXPECT_EQ(all_of(load({"*.bin"}, Parts::val).val.value()), (Ids{7, 8, 9}));
  config_.data.val_fraction = 0.1;
  EXPECT_BAD_INPUT(load({"*.bin"}), "data.val_fraction", "takes 2 tokens", "held-out text has 1");

  config_.data.val_fraction.reset();
  config_.data.val = {folder_ / "1.bin"};
  EXPECT_EQ(all_of(load({"absent.txt"}, Parts::val).val.value()), counting<int32_t>(8));
}

TEST_F(DataTest, AMixGivesEachEntryItsShareAtEveryMoment) {
  folder_.write("a.bin", bytes_of(counting<uint16_t>(101)));
  folder_.write("b.bin", bytes_of<uint16_t>({200, 201, 202, 203}));
  folder_.write("c.bin", bytes_of<uint16_t>({300, 301}));
  config_.data.shuffle = true;
  const uint64_t unmixed = open({"a.bin", "b.bin", "c.bin"}).fingerprint();
  config_.data.mix = {0.5, 0.3, 0.2};
  const Batches mixed = open({"a.bin", "b.bin", "c.bin"});
  EXPECT_EQ(mixed.sequences(), 104);
  std::array<Ids, 3> taken;
  int served = 0;
  for (const int32_t token : serve(mixed, 0, 200).tokens) {
    taken[token < 200 ? 0 : token / 100 - 1].push_back(token);
    ++served;
    for (size_t entry = 0; entry < 3; ++entry) EXPECT_NEAR(taken[entry].size(), served * config_.data.mix[entry], 1);
  }
  EXPECT_TRUE(std::is_permutation(taken[0].begin(), taken[0].end(), counting<int32_t>(100).begin()));
  EXPECT_EQ(std::count(taken[1].begin(), taken[1].end(), 201), 20);
  EXPECT_NE(mixed.fingerprint(), unmixed);
  config_.data.mix = {0.5, 0.2, 0.3};
  EXPECT_NE(open({"a.bin", "b.bin", "c.bin"}).fingerprint(), mixed.fingerprint());
  EXPECT_BAD_INPUT(open({"a.bin", "b.bin", "a.*"}), "data.mix", "none for its share");
}

TEST_F(DataTest, AMixHoldsOutSomeOfEachEntry) {
  folder_.write("a.bin", bytes_of<uint16_t>({0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
  folder_.write("b.bin", bytes_of<uint16_t>({20, 21, 22, 23, 24, 25}));
  config_.data.mix = {1, 9};
  config_.data.val_fraction = 0.5;
  EXPECT_EQ(epoch_of(load({"a.bin", "b.bin"}).val.value()).tokens, (Ids{5, 23, 6, 7, 24, 8}));
}

TEST_F(DataTest, TheFingerprintIsOfTheIdsAlone) {
  const uint64_t of_text = open("a.txt", "ab\r\n").fingerprint();
  EXPECT_EQ(open("b.bin", bytes_of<uint16_t>({97, 98, 10, 256})).fingerprint(), of_text);
  EXPECT_NE(open("a.txt", "ba\r\n").fingerprint(), of_text);
}

TEST_F(DataTest, SequencesShareTheirEdgesAndDropAPartialOne) {
  const Batches stream = batches(9, 3, false);
  EXPECT_EQ(stream.sequences(), 2);
  const auto [inputs, targets, first_visible] = serve(stream, 1, 3);
  EXPECT_EQ(inputs, (Ids{3, 4, 5, 0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(targets, (Ids{4, 5, 6, 1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(batches(10, 3, false).sequences(), 3);
  EXPECT_EQ(batches(4, 3, true).sequences(), 1);
  EXPECT_BAD_INPUT(batches(3, 3, false), "too little data", "takes 4 tokens", "has 3");
}

TEST_F(DataTest, EachEpochIsANewOrderThatOnlyTheSeedDecides) {
  const auto order = [&](int64_t seed, int64_t first, int64_t count) {
    config_.train.seed = seed;
    const auto [inputs, targets, first_visible] = serve(batches(101, 1, true), first, count);
    for (int64_t row = 0; row < count; ++row) EXPECT_EQ(targets[row], inputs[row] + 1);
    return inputs;
  };
  const Ids first = order(1, 0, 100), second = order(1, 100, 100), all = counting<int32_t>(100);
  EXPECT_TRUE(std::is_permutation(first.begin(), first.end(), all.begin()));
  EXPECT_TRUE(std::is_permutation(second.begin(), second.end(), all.begin()));
  EXPECT_NE(first, all);
  EXPECT_NE(first, second);
  EXPECT_NE(first, order(2, 0, 100));
  EXPECT_EQ(order(1, 99, 2), (Ids{first.back(), second.front()}));
}

TEST(Permutation, IsOneToOneForAnySize) {
  for (const int64_t size : {1, 2, 3, 255, 256, 257, 1024, 1025, 70'001}) {
    std::vector<int64_t> images(size);
    for (int64_t index = 0; index < size; ++index) images[index] = permute(index, size, 7);
    std::sort(images.begin(), images.end());
    EXPECT_EQ(images, counting<int64_t>(size));
  }
}

TEST(Permutation, FavoursNoPairOfNeighbours) {
  constexpr int kSize = 10, kDraws = 9000;
  int counts[kSize][kSize] = {};
  for (int draw = 0; draw < kDraws; ++draw) {
    ++counts[permute(0, kSize, random_bits(1, draw))][permute(1, kSize, random_bits(1, draw))];
  }
  constexpr double kExpected = kDraws / (kSize * (kSize - 1.0));
  double chi_squared = 0;
  for (int a = 0; a < kSize; ++a) {
    for (int b = 0; b < kSize; ++b) {
      if (a != b) chi_squared += (counts[a][b] - kExpected) * (counts[a][b] - kExpected) / kExpected;
    }
  }
  EXPECT_LT(chi_squared, 136);  // the 99.9th percentile for 89 degrees of freedom
}

}  // namespace
}  // namespace snug::test
