// LoRA against peft (tests/fixtures/make_lora.py), and what a run of it writes.
#include <algorithm>
#include <cmath>

#include "base/json.hpp"
#include "data/dataset.hpp"
#include "optim/schedule.hpp"
#include "plan/planner.hpp"
#include "runtime/cpu_device.hpp"
#include "tests/support/config_with.hpp"
#include "tests/support/cuda_for_tests.hpp"
#include "tests/support/training.hpp"
#include "tests/train/state_values.hpp"
#include "train/engine.hpp"
#include "weights/adapters.hpp"
#include "weights/starting_weights.hpp"

namespace snug::test {
namespace {

const Words kLora = {"model.lora_rank=3", "model.lora_alpha=5"};

Json json_in(const fs::path& file) { return Json::parse(content_of(file)); }

// No config can start from adapters whose B is not zero, so this drives the engine itself.
class LoraParity : public ::testing::TestWithParam<std::string> {
 protected:
  struct Limits {
    double loss, grad_norm, update;
  };

  // Returns the error of each gradient of the first step.
  std::map<std::string, double> expect_steps_of_peft(Device& device, const Limits& limits) const {
    const World world;
    const Job job(config_with(fixture_.folder / "run.toml", kLora + Words{"debug.gradients=true", "debug.poison=true"}),
                  world);
    const Dataset data = load_dataset(job.config, nullptr, job.model->sizes().vocab, 1, Parts::train);
    Engine engine(job, make_plan(job.request(device.info().target), {2}), device);
    ModelState state = engine.state();
    const Tensors start = read_tensors(fixture_.file("start.safetensors"));
    state.set_weights(starting_weights(job).source);
    state.write(adapter_tensors(state), [&](const Parameter& adapter, int64_t first, std::span<float> values) {
      std::copy_n(start.at(adapter.name).begin() + first, values.size(), values.begin());
    });

    std::map<std::string, double> errors;
    for (int64_t step = 1; step <= 5; ++step) {
      const Batch batch = data.train->batch({3 * (step - 1), 3});
      const StepResult result = take_step(engine, step, learning_rate(job.config.optimizer, step, 5), batch);
      const Json& peft = expected_["steps"][step - 1];
      EXPECT_NEAR(result.loss / peft["loss"].get<double>(), 1, limits.loss) << "step " << step;
      EXPECT_NEAR(result.grad_norm / peft["grad_norm"].get<double>(), 1, limits.grad_norm) << "step " << step;
      if (step > 1) continue;
      const Tensors gradients = read(state, state.gradients());
      for (const auto& [name, values] : read_tensors(fixture_.file("gradients.safetensors"))) {
        errors[name] = relative_error(gradients.at(name.substr(std::strlen("base_model.model."))), values);
      }
      EXPECT_EQ(errors.size(), gradients.size());
    }

    Tensors ours = read(state, adapter_tensors(state));
    Tensors theirs = read_tensors(fixture_.file("final.safetensors"));
    for (const auto& [name, before] : start) {
      for (std::vector<float>* after : {&ours.at(name), &theirs.at(name)}) {
        std::transform(before.begin(), before.end(), after->begin(), after->begin(), std::minus());
      }
      EXPECT_LE(relative_error(ours.at(name), theirs.at(name)), limits.update) << name;
    }
    return errors;
  }

  static Tensors read(ModelState& state, const ModelState::Tensors& tensors) {
    Tensors all;
    for (const ModelState::Tensor& tensor : tensors) all[tensor.about.name] = values_of(state, {tensor});
    return all;
  }

  Fixture fixture_{fixture_of(GetParam()), "lora"};
  Json expected_ = json_in(fixture_.file("expected.json"));
};

TEST_P(LoraParity, MatchesPeft) {
  for (const auto& [name, error] : expect_steps_of_peft(*open_cpu(2), {1e-6, 1e-5, 1e-3})) {
    EXPECT_LE(error, 1e-5) << name;
  }
}

TEST_P(LoraParity, OnCudaIsAsCloseToPeftAsAutocast) {
  SNUG_NEEDS_CUDA();
  expect_as_close_as_autocast(expect_steps_of_peft(*cuda_for_tests().device, {0x1p-8, 0x1p-5, 0.1}), fixture_);
}

const Words kHeldOut = {"train.device=cpu", "data.val_fraction=0.1"};

Outcome evaluate_from(const fs::path& config, const fs::path& model) {
  return run_snug(Words{"eval", config, "--json"} + set(kHeldOut + Words{"model.from=" + model.string()}));
}

// The run's validation computes with the adapters apart, so it is a witness of the merge.
TEST_P(LoraParity, WritesTheMergedModelAndPeftsFiles) {
  const fs::path config = fixture_.folder / "run.toml";
  const Training run(kLora + kHeldOut + Words{"optimizer.lr=0.03", "output.dtype=fp32"}, {}, config);
  ASSERT_TRUE(ended(run.outcome, 0));
  const double trained = json_in(run.path("final/validation.json"))["val_loss"];
  const auto loss_of = [&](const fs::path& model) -> double {
    return Json::parse(evaluate_from(config, model).out).at("loss");
  };
  ASSERT_GT(std::abs(loss_of(fixture_.folder / "model") - trained), 1e-3);
  for (const char* name : {"final", "step-5"}) EXPECT_NEAR(loss_of(run.path(name)), trained, 1e-5) << name;
  EXPECT_NEAR(loss_of(run.path("best")), json_in(run.path("best/validation.json"))["val_loss"], 1e-5);
  EXPECT_FALSE(fs::exists(run.path("step-5/model.safetensors")));

  const StoredTensors peft = open_safetensors(fixture_.file("start.safetensors"));
  const StoredTensors ours = open_safetensors(run.path("final/adapter/adapter_model.safetensors"));
  ASSERT_EQ(ours.size(), peft.size());
  for (const auto& [name, tensor] : peft) EXPECT_EQ(ours.at(name).shape, tensor.shape) << name;
  EXPECT_EQ(read_tensors(run.path("step-5/optimizer.safetensors")).size(), 2 * peft.size());
  const Json settings = json_in(run.path("final/adapter/adapter_config.json"));
  EXPECT_EQ(settings["target_modules"], expected_["target_modules"]);
  EXPECT_EQ(settings["fan_in_fan_out"], GetParam() == "gpt2");
}

INSTANTIATE_TEST_SUITE_P(, LoraParity, ::testing::Values("gpt2", "llama", "mixtral"),
                         [](const auto& row) { return row.param; });

// With no learning the adapters stay as they began, and the merge adds nothing: not even the card's rounding.
void expect_a_fresh_start(const std::string& device) {
  const Training run(kLora + Words{"optimizer.lr=0", "train.steps=1", "train.batch_size=1", "train.device=" + device});
  ASSERT_TRUE(ended(run.outcome, 0));
  EXPECT_EQ(run.weights(), read_tensors(kFixture / "model/model.safetensors"));
  for (const auto& [name, values] : read_tensors(run.path("final/adapter/adapter_model.safetensors"))) {
    const double bound = name.ends_with("lora_A.weight") ? 1 / std::sqrt(static_cast<double>(values.size()) / 3) : 0;
    const auto [least, most] = std::minmax_element(values.begin(), values.end());
    for (const double reach : {-*least, *most}) EXPECT_TRUE(reach >= 0.9 * bound && reach <= bound) << name;
  }
}

TEST(Lora, StartsAsPeftDoes) { expect_a_fresh_start("cpu"); }

TEST(Lora, OnCudaMergesIntoTheStoredWeights) {
  SNUG_NEEDS_CUDA();
  expect_a_fresh_start("cuda");
}

TEST(Lora, ResumesToTheSameBitsAndOnTheSameTerms) {
  const Words settings = {"train.device=cpu", "output.save_every=3", "model.lora_rank=3"};
  const Training whole(settings);
  const TempFolder again;
  fs::copy(whole.path("step-3"), again / "step-3");
  const auto resume = [&](const Words& more) {
    return run_snug(Words{"train", kFixture / "run.toml"} +
                    set(settings + more + Words{"output.dir=" + again.path().string()}));
  };
  EXPECT_TRUE(ended(resume({"model.lora_alpha=6"}), 2, {"model.lora_alpha: 3, and now 6"}));
  ASSERT_TRUE(ended(resume({}), 0, {"resuming from"}));
  EXPECT_EQ(read_tensors(again / "final/model.safetensors"), whole.weights());
}

TEST(Lora, ACheckpointFindsItsBaseAndRefusesAnother) {
  const TempFolder folder;
  const fs::path config = kFixture / "run.toml";
  fs::create_directory(folder / "old");
  fs::copy(kFixture / "model", folder / "old/base");
  const Words places = {"model.from=" + (folder / "old/base").string(), "output.dir=" + (folder / "old/run").string()};
  ASSERT_TRUE(ended(
      run_snug(Words{"train", config} + set(kLora + places + Words{"train.device=cpu", "data.tokenizer=bytes"})), 0));
  fs::rename(folder / "old", folder / "new");
  const fs::path checkpoint = folder / "new/run/step-5";
  const auto sample = [](const fs::path& model) {
    return run_snug({"sample", model, "--prompt", "The", "--tokens", "20"});
  };
  const Outcome sampled = sample(checkpoint);
  ASSERT_TRUE(ended(sampled, 0));
  EXPECT_EQ(sampled.out, sample(folder / "new/run/final").out);

  fs::rename(folder / "new/run/final/model.safetensors", folder / "new/base/model.safetensors");
  EXPECT_TRUE(ended(evaluate_from(config, checkpoint), 2, {"adapters for other weights", "new/base"}));
  fs::remove_all(folder / "new/base");
  EXPECT_TRUE(ended(evaluate_from(config, checkpoint), 2, {"is gone", "old/base"}));
  fs::create_directory_symlink(checkpoint, folder / "new/base");
  EXPECT_TRUE(ended(evaluate_from(config, checkpoint), 2, {"adapters for other weights"}));
}

// Going on from the run's own final/ would add the adapters twice, and then overwrite the weights that they adapt.
TEST(Lora, NeverResumesOnOtherWeights) {
  const Words settings = kLora + Words{"train.device=cpu"};
  const Training run(settings);
  fs::rename(run.path("final"), run.folder / "merged");
  const Words again = {"model.from=" + (run.folder / "merged").string(), "output.dir=" + run.path("").string()};
  const Words command = {"train", kFixture / "run.toml", "--allow-changes"};
  EXPECT_TRUE(ended(run_snug(command + set(settings + again)), 2, {"is of another model", "another output.dir"}));
}

TEST(Lora, RefusesRandomWeights) {
  EXPECT_TRUE(ended(Training(kLora + Words{"model.init=random"}).outcome, 2, {"model.lora_rank", "random"}));
}

}  // namespace
}  // namespace snug::test
