// final/, best/ and `snug export` hold the model that was trained.
#include <cmath>

#include "tests/export/fine_tune.hpp"
#include "weights/rounding.hpp"

namespace snug::test {
namespace {

const Words kAdapters = {"model.lora_rank=4", "optimizer.lr=5e-5"};

class Export : public FineTune {
 protected:
  Outcome export_to(const std::string& model, const std::string& out, const Words& flags = {}) const {
    return run_snug(Words{"export", path(model), "--out", path(out)} + flags);
  }

  // `rounding` is that between the run's device and the CPU's measure.
  void expect_the_logged_gain(double rounding) const {
    const double start = metrics().front().at("initial_val_loss"), logged = metrics().back().at("val_loss");
    ASSERT_GT(start - logged, 10 * rounding);
    for (const std::string model : {"run/final", "run/best"}) {
      EXPECT_EQ(open_safetensors(path(model + "/model.safetensors")).begin()->second.dtype, "BF16");
      const double measured = loss_of(model);
      EXPECT_NEAR(measured, logged, 0.05 * (start - logged) + rounding) << model;
      EXPECT_NEAR(json_in(path(model + "/validation.json")).at("val_loss"), measured, rounding) << model;
    }
  }
};

TEST(Rounding, KeepsTheMeanOfASmallChangeAndTheBitsOfNone) {
  constexpr int64_t kCount = 1 << 18;
  constexpr float kStep = 0x1p-7f;  // of bf16 at 1
  const TempFolder folder;
  const auto round = [&](float value, int64_t piece) {
    WeightsWriter writer(folder / "file", {{.name = "w", .shape = {kCount}}}, {DType::bf16});
    const std::vector<float> values(piece, value);
    for (int64_t at = 0; at < kCount; at += piece) writer.append(values);
    EXPECT_EQ(writer.finish(), value == 1);
    return read_tensors(folder / "file").at("w");
  };
  EXPECT_EQ(round(1, kCount), std::vector<float>(kCount, 1));
  for (const float sign : {1.0f, -1.0f}) {
    const std::vector<float> rounded = round(sign * (1 + kStep / 16), kCount);
    EXPECT_EQ(rounded, round(sign * (1 + kStep / 16), 64));
    const auto moved = static_cast<double>(std::count(rounded.begin(), rounded.end(), sign * (1 + kStep)));
    EXPECT_EQ(moved + std::count(rounded.begin(), rounded.end(), sign), kCount);
    EXPECT_NEAR(moved, kCount / 16.0, 4 * std::sqrt(kCount * 15.0) / 16);  // four deviations of a binomial
  }
}

TEST_F(Export, KeepsAGainThatIsBelowTheStepsOfBf16) {
  ASSERT_TRUE(ended(train(), 0, {"at the start", "in final/", "in best/ (step 6)"}));
  expect_the_logged_gain(2e-6);
}

TEST_F(Export, KeepsThatOfAdaptersAndTheBitsOfWhatIsFrozen) {
  ASSERT_TRUE(ended(train(kAdapters), 0));
  expect_the_logged_gain(2e-6);
  const Tensors before = read_tensors(path("model/model.safetensors"));
  for (const auto& [name, values] : read_tensors(path("run/final/model.safetensors"))) {
    EXPECT_EQ(values == before.at(name), name.find("_proj") == std::string::npos) << name;
  }
}

TEST_F(Export, FromACardHasTheLossThatTheCardLogged) {
  SNUG_NEEDS_SIMULATOR();
  for (const Words& method :
       {Words{"optimizer.lr=2e-5"}, kAdapters + Words{"optimizer.lr=2e-4", "memory.offload=all"}}) {
    fs::remove_all(path("run"));
    fs::remove_all(path("out"));
    ASSERT_TRUE(ended(train(method + Words{"train.device=cuda", "kernels.tune=false"}, simulator()), 0));
    expect_the_logged_gain(1e-3);
    ASSERT_TRUE(ended(export_to("run/step-6", "out"), 0));
    EXPECT_TRUE(weights_in(path("out")) == weights_in(path("run/final")));
  }
}

TEST_F(Export, MeasuringItChangesNoBitOfTheTraining) {
  const Words sharded = {"parallel.shard=all", "parallel.vocab=true", "memory.offload=optimizer"};
  std::vector<std::pair<Words, Words>> cases = {{{}, {}}, {kAdapters, {}}, {sharded, mpirun(2)}};
  if (has_simulator()) cases.emplace_back(kAdapters + Words{"train.device=cuda", "kernels.tune=false"}, simulator());
  for (const auto& [settings, launcher] : cases) {
    for (const char* name : {"run", "seldom", "out"}) fs::remove_all(path(name));
    ASSERT_TRUE(ended(train(settings + Words{"train.eval_every=2"}, launcher), 0));
    ASSERT_TRUE(ended(train(settings + Words{"output.dir=" + path("seldom")}, launcher), 0));
    EXPECT_EQ(metrics().back(), metrics("seldom").back());
    EXPECT_EQ(content_of(path("run/step-6/optimizer.safetensors")),
              content_of(path("seldom/step-6/optimizer.safetensors")));
    ASSERT_TRUE(ended(export_to("run/step-6", "out"), 0));
    for (const char* file : {"model.safetensors", "config.json", "generation_config.json", "tokenizer.json"}) {
      EXPECT_TRUE(content_of(path("out") + "/" + file) == content_of(path("run/final") + "/" + file)) << file;
    }
  }
}

TEST_F(Export, AFinishedRunExportsAgainInAnotherType) {
  ASSERT_TRUE(ended(train(), 0));
  const std::string bf16 = weights_in(path("run/final"));
  ASSERT_TRUE(ended(train({"output.dtype=fp32"}), 0));
  EXPECT_TRUE(weights_in(path("run/final")) == weights_in(path("run/step-6")));
  EXPECT_EQ(json_in(path("run/final/validation.json")).at("val_loss"), metrics().back().at("val_loss"));
  EXPECT_TRUE(ended(train({"output.dtype=fp32"}), 0, {"already finished"}));
  ASSERT_TRUE(ended(export_to("run/final", "out", {"--dtype", "bf16"}), 0));
  EXPECT_TRUE(weights_in(path("out")) == bf16);
  ASSERT_TRUE(ended(train({}, mpirun(2)), 0));
  EXPECT_TRUE(weights_in(path("run/final")) == bf16);
  EXPECT_TRUE(weights_in(path("run/best")) == bf16);
  EXPECT_EQ(metrics().size(), 6);
}

TEST_F(Export, ABaseThatChangesInMidRunCostsNoStep) {
  const Words endless = {"train.steps=1000000", "train.eval_every=3", "optimizer.lr=1e-5"};
  Process run(Words{built("snug"), "train", path("run.toml")} + set(kAdapters + endless));
  ASSERT_TRUE(comes_true([&] { return fs::exists(path("run/best")); }, std::chrono::seconds(60)));
  std::fstream(path("model/model.safetensors"), std::ios::in | std::ios::out).seekp(-4, std::ios::end) << "1234";
  EXPECT_TRUE(ended(run.wait(std::chrono::seconds(60)), 4, {"were overwritten", "last good state"}));
  EXPECT_TRUE(fs::exists(path(fmt::format("run/step-{}", metrics().size()))));
}

TEST_F(Export, ReplacesNoFile) {
  folder_.write("repository/README.md", "mine");
  ASSERT_TRUE(ended(export_to("model", "repository"), 0));
  EXPECT_TRUE(weights_in(path("repository")) == weights_in(path("model")));
  EXPECT_EQ(content_of(path("repository/README.md")), "mine");
  EXPECT_TRUE(ended(export_to("model", "repository"), 2, {"already holds config.json"}));
  EXPECT_TRUE(ended(export_to("model", "rows.jsonl"), 2, {"is not a folder"}));
  folder_.write("other/tokenizer.json", "mine");
  EXPECT_TRUE(ended(export_to("model", "other"), 2, {"already holds tokenizer.json"}));
  EXPECT_EQ(std::distance(fs::directory_iterator(path("other")), {}), 1);
}

TEST_F(Export, BestIsNeverWorseThanTheStart) {
  ASSERT_TRUE(ended(train({"optimizer.lr=3e-3"}), 0));
  fs::remove_all(path("model"));
  fs::rename(path("run/final"), path("model"));
  for (const Words& method : {Words{}, kAdapters}) {
    fs::remove_all(path("run"));
    ASSERT_TRUE(ended(train(method + Words{"optimizer.lr=30", "train.eval_every=3"}), 0, {"best/ holds those"}));
    ASSERT_GT(metrics().back().at("val_loss"), metrics().front().at("initial_val_loss"));
    EXPECT_TRUE(weights_in(path("run/best")) == weights_in(path("model")));
    const Json validation = json_in(path("run/best/validation.json"));
    EXPECT_EQ(validation.at("step"), 0);
    EXPECT_EQ(validation.at("val_loss"), metrics().front().at("initial_val_loss"));
  }
}

TEST_F(Export, BestIsMeasuredAgainOnOtherHeldOutData) {
  ASSERT_TRUE(ended(train({"optimizer.lr=1e-3"}), 0));
  const std::string best = weights_in(path("run/best"));
  const Words other = {"data.val=" +
                       folder_.write("other.jsonl", R"({"prompt": "?", "completion": " the barn."})").string()};
  ASSERT_TRUE(ended(train(other + Words{"train.steps=7", "optimizer.lr=30"}, {}, {"--allow-changes"}), 0));
  EXPECT_TRUE(weights_in(path("run/best")) == best);
  const Json validation = json_in(path("run/best/validation.json"));
  EXPECT_NEAR(validation.at("val_loss"), loss_of("run/best", other), 2e-6);
  EXPECT_NEAR(validation.at("initial_val_loss"), loss_of("model", other), 2e-6);
}

}  // namespace
}  // namespace snug::test
