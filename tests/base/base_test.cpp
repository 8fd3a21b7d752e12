#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cmath>

#include "base/dtype.hpp"
#include "base/files.hpp"
#include "base/random.hpp"
#include "base/spelling.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug::test {
namespace {

using namespace std::string_literals;

TEST(Units, FormatsForPeople) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(6'230'444'800), "5.80 GiB");
  EXPECT_EQ(format_count(50257), "50,257");
  EXPECT_EQ(format_count(-123456), "-123,456");
  EXPECT_EQ(format_duration(59.6), "1m00s");
  EXPECT_EQ(format_duration(13800), "3h50m");
}

TEST(Units, ParsesSizes) {
  EXPECT_EQ(parse_bytes("7GiB"), 7'516'192'768);
  EXPECT_EQ(parse_bytes("8GB"), 8'000'000'000);
  EXPECT_EQ(parse_bytes("1.5 mib"), 1'572'864);
  EXPECT_EQ(parse_bytes("512B"), 512);
  for (const char* text : {"", "7", "7G", "GiB", "-1GB", "nanGB", "infGB", "1,5GB", "99999999TiB", "7GiBs"}) {
    EXPECT_EQ(parse_bytes(text), std::nullopt) << text;
  }
}

TEST(Bf16, RoundsToNearestEven) {
  EXPECT_EQ(to_bf16(1 + 0x1p-8F).bits, 0x3f80);
  EXPECT_EQ(to_bf16(1 + 0x3p-8F).bits, 0x3f82);
  EXPECT_EQ(to_float(Bf16{0xc040}), -3.0F);
  EXPECT_TRUE(std::isnan(to_float(to_bf16(std::bit_cast<float>(0x7fffffff)))));
}

TEST(Random, IsSplitMix64) {
  EXPECT_EQ(random_bits(0, 0), 0xe220a8397b1dcdaf);
  EXPECT_EQ(random_bits(0, 1), 0x6e789e6aa1b965f4);
}

TEST(Spelling, SuggestsOnlyWhatIsNear) {
  const std::vector<std::string> words = {"layers", "width", "warmup_steps", "lr"};
  EXPECT_EQ(nearest_word("widht", words), "width");
  EXPECT_EQ(nearest_word("LR", words), "lr");
  EXPECT_EQ(nearest_word("warmup", words), "warmup_steps");
  EXPECT_EQ(nearest_word("num_hidden_layers", words), "layers");
  EXPECT_EQ(nearest_word("dropout", words), std::nullopt);
}

TEST(Files, RefusesWhatIsNoFile) {
  const TempFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_BAD_INPUT(InputFile(folder / "absent"), "absent", "No such file");
  EXPECT_BAD_INPUT(InputFile(folder.path()), "a folder");
  EXPECT_BAD_INPUT(InputFile(folder / "pipe"), "a pipe");
  EXPECT_BAD_INPUT(make_folder(folder / "pipe/below"), "cannot make the folder");
}

TEST(Files, NoticesAFileThatShrinks) {
  const TempFolder folder;
  const InputFile file(folder.write("a", "12345678"));
  fs::resize_file(file.path(), 3);
  EXPECT_BAD_INPUT(file.read_up_to(0, 8), "ends at byte 3");
}

TEST(Files, AFullDiskFailsTheRun) { EXPECT_RUN_FAILED(write_file("/dev/full", "x"), "/dev/full", "No space left"); }

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST(Text, EveryWayToSaveItGivesTheCleanTextInPiecesOfAnySize) {
  const std::string clean = "plain words\né€😀\r!\n\uFEFF";
  const std::u16string windows = u"plain words\r\né€😀\r!\r\n\uFEFF";
  const TempFolder folder;
  for (const std::string& saved :
       {clean, "\uFEFF" + clean, "plain words\r\né€😀\r!\r\n\uFEFF"s, utf16(u"\uFEFF" + windows, false),
        utf16(u"\uFEFF" + windows, true), utf16(windows, false), utf16(windows, true)}) {
    EXPECT_EQ(read_text(folder.write("a.txt", saved), kKiB), clean);
    for (size_t piece = 1; piece < 50; ++piece) {
      TextDecoder decoder("a.txt", saved);
      std::string text;
      for (size_t at = 0; at < saved.size(); at += piece) {
        decoder.decode(saved.substr(at, piece), at + piece >= saved.size(), text);
      }
      ASSERT_EQ(text, clean) << testing::PrintToString(saved) << " in pieces of " << piece;
    }
  }
}

TEST(Text, Utf16WithoutAMarkIsReadInItsOwnByteOrder) {
  const TempFolder folder;
  // The low byte of U+3000 and of U+4E00 is zero, so in the other order they are ASCII.
  const std::pair<std::u16string, std::string> texts[] = {
      {u"hi", "hi"}, {u"“Well,” she said", "“Well,” she said"}, {u"\u3000\u3000一一言\r\n", "\u3000\u3000一一言\n"}};
  for (const auto& [wide, clean] : texts) {
    for (const bool big_endian : {false, true}) {
      EXPECT_EQ(read_text(folder.write("a.txt", utf16(wide, big_endian)), kKiB), clean);
    }
  }
  EXPECT_BAD_INPUT(read_text(folder.write("a.txt", "so \0 it is"s), kKiB), "NUL", "offset 3");
}

TEST(Text, RefusesInvalidBytesWithTheirPlace) {
  const TempFolder folder;
  const auto read = [&](const std::string& content) { return read_text(folder.write("a.txt", content), kKiB); };
  // Latin-1, a stray continuation, an overlong form, a surrogate, a code past U+10FFFF, a character cut short.
  for (const char* bytes : {"\xe9 x", "\x80", "\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"}) {
    EXPECT_BAD_INPUT(read("one\ntwo"s + bytes), "a.txt:2", "offset 7", "UTF-8");
  }
  EXPECT_BAD_INPUT(read(utf16(u"\uFEFFab\xd800z", false)), "offset 6", "UTF-16");
  EXPECT_BAD_INPUT(read(utf16(u"\uFEFFab", false) + "c"), "offset 6", "UTF-16");
  EXPECT_BAD_INPUT(read("some text\0"s), "NUL", "offset 9");
  EXPECT_BAD_INPUT(read("\x1f\x8b\x08 and so on"), "gzip", "Unpack");
  EXPECT_BAD_INPUT(read("version https://git-lfs.github.com/spec/v1\n"), "Git LFS");
  EXPECT_BAD_INPUT(read(std::string(1025, 'a')), "at most 1.00 KiB");
  EXPECT_EQ(read("<html>"), "<html>");
  EXPECT_EQ(read(""), "");
}

}  // namespace
}  // namespace snug::test
