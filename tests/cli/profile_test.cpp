// `snug bench --profile`, and the ranges that NVIDIA's profilers see.
#include "diagnosis/profile.hpp"

#include <gmock/gmock.h>

#include "base/json.hpp"
#include "tests/support/training.hpp"

namespace snug::test {
namespace {

const Words kProfiled = {"bench", kFixture / "run.toml", "--steps", "1", "--profile"};

Json profile_from(const Outcome& outcome) {
  EXPECT_TRUE(ended(outcome, 0));
  return Json::parse(outcome.out).at("profile");
}

// Over the rows whose `key` is `value`.
double column_total(const Json& profile, const char* column, const char* key, const char* value) {
  double sum = 0;
  for (const Json& row : profile.at("ops")) sum += row.at(key) == value ? row.at(column).get<double>() : 0;
  return sum;
}

TEST(Profile, TimesEveryKindOfOpOnEveryLane) {
  const Words settings =
      set({"train.device=cpu", "train.micro_batch=1", "memory.offload=all", "memory.recompute=none"});
  const Json profile = profile_from(run_snug(kProfiled + settings + Words{"--json"}));
  for (const Json& row : profile.at("ops")) {
    EXPECT_GT(row.at("ms").get<double>(), 0) << row;
    EXPECT_EQ(row.at("bound_ms").is_null(), row.at("needs") == "host") << row;
  }
  // Three sequences of 65 through two blocks of width 48, with two matmuls over the causal half.
  EXPECT_EQ(column_total(profile, "calls", "name", "attention"), 3 * 2);
  EXPECT_EQ(column_total(profile, "flops", "name", "attention"), 3 * 2 * 2 * 65 * 66 * 48);
  EXPECT_GT(column_total(profile, "bytes", "name", "copy to the device"), 0);
  for (const char* resource : {"memory", "bus", "host"}) {
    EXPECT_GT(profile.at("busy_ms").at(resource).get<double>(), 0) << resource;
    EXPECT_NEAR(profile.at("busy_ms").at(resource).get<double>(), column_total(profile, "ms", "needs", resource), 1e-9);
  }
  EXPECT_EQ(profile.at("busy_ms").at("network"), 0);
}

TEST(Profile, NamesTheBusiestResource) {
  const auto limit = [](std::array<double, kResources> busy) { return name_of(Profile{.busy_seconds = busy}.limit()); };
  EXPECT_EQ(limit({3, 2, 4, 1, 1}), "compute");  // the device's two parts take turns
  EXPECT_EQ(limit({2, 3, 1, 4, 1}), "memory");
  EXPECT_EQ(limit({3, 2, 6, 1, 1}), "bus");
  EXPECT_EQ(limit({3, 2, 6, 7, 1}), "network");
  EXPECT_EQ(limit({3, 2, 6, 7, 8}), "host");
}

TEST(Profile, HasCountsAndNoTimesOnTheSimulator) {
  if (!has_simulator()) GTEST_SKIP() << "built without CUDA";
  const Json profile = profile_from(run_snug(kProfiled + Words{"--json"}, simulator({"--dry"})));
  EXPECT_TRUE(profile.at("limit").is_null());
  for (const Json& row : profile.at("ops")) EXPECT_TRUE(row.at("ms").is_null() && row.at("bound_ms").is_null()) << row;
  EXPECT_EQ(column_total(profile, "calls", "name", "attention_backward"), 2);
  EXPECT_THAT(run_snug(kProfiled, simulator({"--dry"})).out, ::testing::HasSubstr("limit      not measured"));
}

TEST(Profile, NvtxRangesNestOpsInStagesInSteps) {
  if (!has_simulator()) GTEST_SKIP() << "built without CUDA";
  const Words listening = {"env", "NVTX_INJECTION64_PATH=" + built("tests/libnvtx_listener.so")};
  const Outcome outcome = run_snug({"bench", kFixture / "run.toml", "--steps", "1"}, listening + simulator({"--dry"}));
  EXPECT_TRUE(ended(outcome, 0, {"range /step/block 1, backward/attention_backward\n", "range /step/graph\n"}));
}

TEST(LibraryAttention, IsPlannedWithoutACardAndRefusedWhereItCannotRun) {
  const Words plan = Words{"plan", "configs/gpt2-124m.toml", "--json"} +
                     set({"train.device=cuda", "memory.budget=70GiB", "train.micro_batch=8", "model.vocab=257"});
  const Words library = set({"kernels.attention=library"});
  const Words no_card = {"env", "CUDA_VISIBLE_DEVICES="};
  const auto device_bytes = [&](const Words& command) {
    return Json::parse(run_snug(command, no_card).out).at("device_bytes").get<int64_t>();
  };
  EXPECT_GT(device_bytes(plan + library), device_bytes(plan));
  const Words refusal = {"kernels.attention=library", "cuDNN cannot run", "multiple of 8"};
  EXPECT_TRUE(ended(run_snug(plan + library + set({"model.heads=64"}), no_card), 2, refusal));
  if (!has_simulator()) return;
  EXPECT_TRUE(ended(run_snug(plan + library, simulator()), 2, refusal + Words{"no cuDNN"}));
}

}  // namespace
}  // namespace snug::test
