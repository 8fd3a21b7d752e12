// snug deletes only what it wrote and no longer needs.
#include <gmock/gmock.h>

#include "store/checkpoint.hpp"
#include "tests/export/fine_tune.hpp"

namespace snug::test {
namespace {

using testing::ElementsAre;

class UserFiles : public FineTune {
 protected:
  std::vector<int64_t> steps() const { return checkpoint_steps(path("run")); }
  Outcome train_to(int step, const Words& settings = {}, const Words& flags = {}) const {
    return train(Words{fmt::format("train.steps={}", step), "output.save_every=2"} + settings, {}, flags);
  }
};

TEST_F(UserFiles, StayInFinalAndBestWhenTheRunIsMadeLonger) {
  ASSERT_TRUE(ended(train_to(2), 0));
  const Words names = {"README.md", ".git/objects/ab/cd", "adapter/notes.txt", "quantized.safetensors"};
  for (const std::string model : {"run/final/", "run/best/"}) {
    for (const std::string& name : names) folder_.write(model + name, name);
    fs::create_directories(path(model + ".git/refs"));
    fs::create_symlink("nowhere", path(model + "link"));
    folder_.write(model + "generation_config.json", "edited");
  }
  ASSERT_TRUE(ended(train_to(4), 0));
  ASSERT_TRUE(ended(train_to(6), 0));
  for (const std::string model : {"run/final/", "run/best/"}) {
    for (const std::string& name : names) EXPECT_EQ(content_of(path(model + name)), name);
    EXPECT_TRUE(fs::is_directory(path(model + ".git/refs")));
    EXPECT_EQ(fs::read_symlink(path(model + "link")), "nowhere");
    EXPECT_EQ(content_of(path(model + "generation_config.json.bak")), "edited");
    EXPECT_EQ(json_in(path(model + "validation.json")).at("step"), 6);
    const auto is_backup = [](const auto& file) { return file.path().string().find(".bak") != std::string::npos; };
    EXPECT_EQ(std::count_if(fs::directory_iterator(path(model)), {}, is_backup), 1);
  }
}

TEST_F(UserFiles, ACheckpointWithOneInItStays) {
  ASSERT_TRUE(ended(train_to(4), 0));
  folder_.write("run/step-2/notes.txt", "the good one");
  ASSERT_TRUE(ended(train_to(10), 0));
  EXPECT_THAT(steps(), ElementsAre(10, 8, 2));
}

TEST_F(UserFiles, AForgottenKeepRemovesNoCheckpoint) {
  ASSERT_TRUE(ended(train_to(8, {"output.keep=10"}), 0));
  ASSERT_TRUE(ended(train_to(12, {}, {"--unset", "output.keep"}), 0, {"output.keep = 10 all stay"}));
  ASSERT_TRUE(ended(train_to(14), 0));
  EXPECT_THAT(steps(), ElementsAre(14, 12, 8, 6, 4, 2));
  fs::remove(path("run/step-4/keep"));
  ASSERT_TRUE(ended(train_to(16, {"output.keep=1"}), 0));
  EXPECT_THAT(steps(), ElementsAre(16, 8, 6, 2));
}

TEST_F(UserFiles, ACheckpointThatWasBroughtInStays) {
  ASSERT_TRUE(ended(train_to(2, {"output.dir=" + path("first")}), 0));
  fs::create_directory(path("run"));
  fs::rename(path("first/step-2"), path("run/step-2"));
  ASSERT_TRUE(ended(train_to(8), 0, {"resuming from"}));
  EXPECT_THAT(steps(), ElementsAre(8, 6, 2));
}

TEST_F(UserFiles, WeightsThatDivergedDoNotReplaceTheOnlyCheckpoint) {
  ASSERT_TRUE(ended(train_to(2, {"output.keep=1"}), 0));
  const Words diverges = {"output.keep=1", "output.save_every=1h", "optimizer.lr=1e30"};
  ASSERT_TRUE(ended(train_to(9, diverges, {"--allow-changes"}), 4, {"not finite"}));
  EXPECT_EQ(steps().size(), 2);
  EXPECT_EQ(steps().back(), 2);
}

TEST_F(UserFiles, WhatWasSetAsideStays) {
  ASSERT_TRUE(ended(train_to(2), 0));
  for (const int step : {4, 6}) {
    folder_.write("run/step-99/notes.txt", std::to_string(step));
    ASSERT_TRUE(ended(train_to(step), 0, {"damaged"}));
  }
  EXPECT_EQ(content_of(path("run/step-99.damaged/notes.txt")) + content_of(path("run/step-99.damaged.2/notes.txt")),
            "46");
}

TEST_F(UserFiles, AChangedStartIsHonouredOrRefusedAndNeverRemoved) {
  ASSERT_TRUE(ended(train_to(4), 0));
  const auto from = [&](const char* model) { return train_to(10, {"model.from=" + path(model)}, {"--allow-changes"}); };
  EXPECT_TRUE(ended(from("run/step-2"), 2, {"model.from", "step-4", "another output.dir"}));
  EXPECT_TRUE(ended(from("run/final"), 2, {"would replace that model"}));
  EXPECT_THAT(steps(), ElementsAre(4, 2));
  ASSERT_TRUE(ended(from("run/step-4"), 0, {"resuming from"}));
  EXPECT_THAT(steps(), ElementsAre(10, 8, 4));
}

}  // namespace
}  // namespace snug::test
