// Replays tests/fuzz/inputs/TARGET/. A file named good-* must be accepted, and any other refused as bad input.
#include <gtest/gtest.h>

#include "tests/fuzz/target.hpp"

namespace snug::fuzz {
namespace {

class Replay : public testing::TestWithParam<Target> {};

TEST_P(Replay, GoodInputsAreAcceptedAndTheOthersRefused) {
  const Target& target = GetParam();
  if (target.name == "arrow" && SNUG_HAS_ARROW == 0) GTEST_SKIP() << "this build has no Arrow C++";
  int good_inputs = 0;
  for (const auto& entry : std::filesystem::directory_iterator("tests/fuzz/inputs/" + std::string(target.name))) {
    SCOPED_TRACE(entry.path().string());
    const bool is_good = entry.path().filename().string().starts_with("good-");
    good_inputs += is_good ? 1 : 0;
    EXPECT_NO_THROW(EXPECT_EQ(target.accepts(test::content_of(entry)), is_good));
  }
  EXPECT_GT(good_inputs, 0);
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Replay, testing::ValuesIn(kTargets),
                         [](const auto& one) { return std::string(one.param.name); });

}  // namespace
}  // namespace snug::fuzz
