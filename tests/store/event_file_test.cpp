#include "store/event_file.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "tests/support/temp_folder.hpp"

namespace snug {
namespace {

double stopped_clock() { return 1.7e9; }

TEST(EventFile, WritesTheBytesThatTensorBoardWrites) {
  const test::TempFolder folder;
  EventFile events(folder.path(), 300, stopped_clock);
  events.add(300, "loss", 2.5);

  std::string hex;
  for (const unsigned char byte : test::content_of(folder / "events.out.tfevents.1700000000.snug")) {
    hex += fmt::format("{:02x}", byte);
  }
  // From TensorBoard's RecordWriter and Event class, each at step 300: the version, SessionLog.START, and the scalar.
  EXPECT_EQ(hex,
            "1b000000000000001a0d9e130900000040fc54d94110ac021a0d627261696e2e4576656e743a32429497ae"
            "100000000000000095fbfe180900000040fc54d94110ac023a02080195410618"
            "1b000000000000001a0d9e130900000040fc54d94110ac022a0d0a0b0a046c6f73731500002040a0903283");
}

TEST(EventFile, WritesATextAsCode) {
  const test::TempFolder folder;
  EventFile(folder.path(), 300, stopped_clock).add_text(300, "s", "a\n*b");
  // TensorBoard's Summary.Value with the tag, a TensorProto of one string, and the text plugin's metadata.
  const std::string value = "\x0a\x01s\x42\x10\x08\x07\x42\x0c    a\n    *b\x4a\x08\x0a\x06\x0a\x04text";
  EXPECT_NE(test::content_of(folder / "events.out.tfevents.1700000000.snug").find(value), std::string::npos);
}

TEST(EventFile, ComesAfterAllEarlierFilesWhateverTheClockSays) {
  const test::TempFolder folder;
  const fs::path earlier = folder.write("events.out.tfevents.1700000050.node7", "kept");
  const EventFile second(folder.path(), 5, stopped_clock), third(folder.path(), 9, stopped_clock);
  EXPECT_EQ(test::content_of(earlier), "kept");
  EXPECT_TRUE(fs::exists(folder / "events.out.tfevents.1700000051.snug"));
  EXPECT_TRUE(fs::exists(folder / "events.out.tfevents.1700000052.snug"));
}

}  // namespace
}  // namespace snug
