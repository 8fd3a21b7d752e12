#include "base/json.hpp"
#include "tests/support/training.hpp"

namespace snug::test {
namespace {

TEST(Bench, NeedsNoDataAndNoWeights) {
  const TempFolder model;
  model.write("config.json", content_of(kFixture / "model/config.json"));
  const Words command = Words{"bench", kFixture / "run.toml", "--steps", "2"} +
                        set({"model.from=" + model.path().string(), "data.train=nowhere", "train.device=cpu"});

  const Outcome outcome = run_snug(command + Words{"--json"});
  ASSERT_TRUE(ended(outcome, 0));
  const Json result = Json::parse(outcome.out);
  const double seconds = result.at("step_ms").get<double>() / 1000;
  EXPECT_NEAR(result.at("tokens_per_s").get<double>() * seconds, 3 * 65, 1e-6);
  // Forward and backward are three times the forward's matmuls: two blocks with causal attention, and the head.
  const double flops_per_token = 3 * (2 * (2 * 12 * 48 * 48 + 2 * 66 * 48) + 2 * 257 * 48);
  EXPECT_NEAR(result.at("flops_per_s").get<double>() * seconds, 3 * 65 * flops_per_token, 1);
  int64_t parameters = 0;
  for (const auto& [name, values] : read_tensors(kFixture / "final.safetensors")) parameters += std::ssize(values);
  EXPECT_EQ(result.at("parameters"), parameters);
  EXPECT_GT(result.at("device_bytes"), 16 * parameters);
  EXPECT_GT(result.at("host_bytes"), 0);
  EXPECT_TRUE(result.at("mfu").is_null());
  EXPECT_EQ(result.at("ranks"), 1);
  EXPECT_EQ(result.at("settings").at("micro_batch"), 3);

  const std::string table = run_snug(command).out;
  for (const char* row : {"tokens/s", "step", "MFU", "memory", "seq_len=65"}) {
    EXPECT_NE(table.find(row), std::string::npos) << row << " is not in:\n" << table;
  }
}

}  // namespace
}  // namespace snug::test
