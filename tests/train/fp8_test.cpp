// train.matmul_dtype = "fp8" against torchao's emulation (tests/fixtures/make_fp8.py), and with the other settings.
#include <algorithm>

#include "base/json.hpp"
#include "job/fitting.hpp"
#include "runtime/cpu_device.hpp"
#include "tests/support/config_with.hpp"
#include "tests/support/cuda_for_tests.hpp"
#include "tests/support/launchers.hpp"

#define SNUG_NEEDS_FP8() \
  SNUG_NEEDS_CUDA();     \
  if (!cuda_for_tests().device->info().target.has_fp8) GTEST_SKIP() << "this card has no FP8"

namespace snug::test {
namespace {

const Words kFp8 = {"train.matmul_dtype=fp8"};
const Words kFp8OnCpu = kFp8 + Words{"train.device=cpu", "train.threads=1"};
const Words kFp8OnCard = kFp8 + Words{"train.device=cuda"};
const fs::path kFp8Job = fixture_of("fp8") / "run.toml";

Training train_fp8_fixture(const Words& settings, const std::string& family = "fp8", const Words& launcher = {}) {
  return Training(Words{"train.steps=2", "debug.gradients=true"} + settings, launcher, fixture_of(family) / "run.toml");
}

// For each gradient, its error against fp32 over the largest that torchao has with these recipes; sorted.
std::vector<double> errors_over_torchao(const Training& run, const std::string& family, const Words& recipes) {
  const Json torchao = Json::parse(content_of(fixture_of("fp8") / "torchao_errors.json"))[family];
  const Tensors gradients = run.gradients();
  std::vector<double> ratios;
  for (const auto& [name, exact] : read_tensors(fixture_of(family) / "gradients.safetensors")) {
    double largest = 0;
    for (const std::string& recipe : recipes) largest = std::max(largest, torchao.at(recipe).at(name).get<double>());
    ratios.push_back(relative_error(gradients.at(name), exact) / largest);
  }
  std::sort(ratios.begin(), ratios.end());
  std::printf("%s: errors over torchao's from %.3f to %.3f, median %.3f\n", family.c_str(), ratios.front(),
              ratios.back(), ratios[ratios.size() / 2]);
  return ratios;
}

// Of all the first step's gradients together.
double gradient_distance(const Training& run, const Training& other) {
  const auto joined = [](const Training& one) {
    std::vector<float> all;
    for (const auto& [name, values] : one.gradients()) all.insert(all.end(), values.begin(), values.end());
    return all;
  };
  EXPECT_TRUE(ended(run.outcome, 0));
  return relative_error(joined(run), joined(other));
}

// GPT-2 stores its weights transposed. The third has experts, a router, and a layer of a width that FP8 does not take.
const std::string kFp8Families[] = {"fp8", "gpt2", "qwen3_moe"};

TEST(CpuFp8, RoundsAsTorchaoDoesWithPowersOfTwo) {
  for (const std::string& family : kFp8Families) {
    const Training run = train_fp8_fixture(kFp8OnCpu + Words{"debug.poison=true"}, family);
    ASSERT_TRUE(ended(run.outcome, 0, {"% of training's FLOPs"}));
    const std::vector<double> ratios = errors_over_torchao(run, family, {"powers_of_two_in_fp32"});
    EXPECT_NEAR(ratios.front(), 1, 0.05) << family;
    EXPECT_NEAR(ratios.back(), 1, 0.05) << family;
  }
}

TEST(CudaFp8, IsAsCloseToFp32AsTorchao) {
  SNUG_NEEDS_FP8();
  for (const std::string& family : kFp8Families) {
    const Training run = train_fp8_fixture(kFp8OnCard + Words{"debug.poison=true", "train.steps=1"}, family);
    ASSERT_TRUE(ended(run.outcome, 0));
    const std::vector<double> to_default = errors_over_torchao(run, family, {"default_in_bf16"});
    EXPECT_LE(to_default[to_default.size() / 2], 1.15) << family;
    EXPECT_GE(to_default[to_default.size() / 2], 0.5) << "without FP8 it is far closer";
    // Between torchao's own two recipes, the error of a single gradient differs more than threefold.
    EXPECT_LE(errors_over_torchao(run, family, {"default_in_bf16", "powers_of_two_in_bf16"}).back(), 2) << family;
  }
}

// On a card, the second step of the first run is a CUDA graph.
void expect_recompute_to_keep_fp8_bits(const Words& on_device) {
  for (const Words& method : {Words{}, Words{"model.lora_rank=16", "optimizer.sam_rho=0.05"}}) {
    const Words settings = on_device + method + Words{"train.micro_batch=2", "memory.offload=none"};
    const Words other = {"memory.recompute=all", "train.cuda_graphs=false", "debug.poison=true"};
    EXPECT_TRUE(
        same_bits(train_fp8_fixture(settings + Words{"memory.recompute=none"}), train_fp8_fixture(settings + other)));
  }
}

TEST(CpuFp8, RecomputeChangesNoBit) { expect_recompute_to_keep_fp8_bits(kFp8OnCpu); }

TEST(CudaFp8, RecomputeAndGraphsChangeNoBit) {
  SNUG_NEEDS_FP8();
  expect_recompute_to_keep_fp8_bits(kFp8OnCard + Words{"kernels.tune=false"});
}

// The scales differ with the micro-batch, but only by powers of two. FP8 itself moves these gradients by a tenth.
void expect_placement_to_keep_fp8_gradients(const Words& on_device, double tolerance) {
  const Words settings = on_device + Words{"train.steps=1", "debug.poison=true"};
  const Training plain = train_fp8_fixture(settings);
  for (const Words& other : {Words{"train.micro_batch=1", "memory.offload=all", "memory.recompute=all"},
                             Words{"train.micro_batch=2", "debug.collectives=true", "parallel.shard=all"}}) {
    EXPECT_LE(gradient_distance(train_fp8_fixture(settings + other), plain), tolerance) << other[1];
  }
}

TEST(CpuFp8, MicroBatchesAndPlacementChangeLittle) { expect_placement_to_keep_fp8_gradients(kFp8OnCpu, 0.02); }

TEST(CudaFp8, MicroBatchesAndPlacementChangeLittle) {
  SNUG_NEEDS_FP8();
  expect_placement_to_keep_fp8_gradients(kFp8OnCard + Words{"kernels.tune=false"}, 0.02);
}

// New adapters have a B of zeros, which would hide a missing LoRA term and give A no gradient.
TEST(CpuFp8, TrainedAdaptersGetGradientsNearThoseOfFp32) {
  const Words plain = {"train.matmul_dtype=auto"};
  const Training first = train_fp8_fixture(kFp8OnCpu + plain + Words{"model.lora_rank=16", "optimizer.lr=0.02"});
  const Words lora = kFp8OnCpu + Words{"model.from=" + first.path("final/adapter").string()};
  const Tensors rounded = train_fp8_fixture(lora).gradients();
  for (const auto& [name, exact] : train_fp8_fixture(lora + plain).gradients()) {
    EXPECT_GT(relative_error(rounded.at(name), exact), 0.01) << name;
    EXPECT_LT(relative_error(rounded.at(name), exact), 0.25) << name;
  }
}

TEST(CpuFp8, WeightsAreQuantizedOnceAStepIfThereIsRoom) {
  const Words fixed = kFp8OnCpu + Words{"train.micro_batch=1", "memory.recompute=none", "memory.offload=none"};
  const World world;
  int64_t bytes = 0;
  const auto count_weight_casts = [&](const Words& settings) {
    const Job job(config_with(kFp8Job, settings + Words{"debug.gradients=true"}), world);
    const Plan plan = fit_job(job, open_cpu(1)->info()).choice.plan;
    bytes = plan.device_bytes();
    int64_t casts = 0;
    for_each_instruction(plan, plan.main_loops(), [&](const Instruction& instruction, int64_t runs) {
      const auto* quantize = std::get_if<op::Quantize<>>(&instruction.op);
      if (quantize != nullptr && plan.buffers[quantize->x.buffer].kind == Kind::weights) casts += runs;
    });
    return casts;
  };
  constexpr int64_t kWeights = 8, kMicroBatches = 3;
  EXPECT_EQ(count_weight_casts(fixed), kWeights);
  const Words tight = fixed + Words{"memory.budget=" + std::to_string(bytes - 1) + "B"};
  EXPECT_EQ(count_weight_casts(tight), 2 * kWeights * kMicroBatches);
  EXPECT_TRUE(same_bits(train_fp8_fixture(fixed), train_fp8_fixture(tight)));
}

TEST(CpuFp8, ValidatesWithoutFp8AndResumesOnlyWithIt) {
  const Words settings = kFp8OnCpu + Words{"data.val_fraction=0.2", "output.dtype=fp32"};
  const Training run = train_fp8_fixture(settings);
  ASSERT_TRUE(ended(run.outcome, 0));
  const std::string metrics = content_of(run.path("metrics.jsonl"));
  const Json last = Json::parse(metrics.substr(metrics.rfind('{')));
  const Words plain = settings + Words{"train.matmul_dtype=auto", "train.steps=2"};
  const Outcome exported =
      run_snug(Words{"eval", kFp8Job, "--json"} + set(plain + Words{"model.from=" + run.path("final").string()}));
  ASSERT_TRUE(ended(exported, 0));
  EXPECT_NEAR(last.at("val_loss").get<double>(), Json::parse(exported.out).at("loss").get<double>(), 1e-6);

  EXPECT_TRUE(ended(run_snug(Words{"train", kFp8Job} + set(plain + Words{"output.dir=" + run.path("").string()})), 2,
                    {"train.matmul_dtype", "--allow-changes"}));
}

TEST(CpuFp8, IsRefusedWhereItWouldChangeNothing) {
  const Words odd = {"model.layers=1", "model.width=24", "model.heads=1", "model.vocab=257"};
  EXPECT_TRUE(ended(run_snug(Words{"plan", kFp8Job, "--unset", "model.from"} + set(kFp8OnCpu + odd)), 2,
                    {"train.matmul_dtype", "multiples of 16"}));
}

TEST(SimulatedFp8, IsRefusedOnACardWithoutIt) {
  SNUG_NEEDS_SIMULATOR();
  EXPECT_TRUE(ended(train_fp8_fixture(kFp8OnCard, "fp8", simulator({"--gpu", "a100"})).outcome, 2,
                    {"train.matmul_dtype", "a100 has no FP8"}));
  const Words plan = Words{"plan", kFp8Job} + set(kFp8OnCard + Words{"memory.budget=1GiB"});
  EXPECT_TRUE(ended(run_snug(plan, simulator({"--gpu", "rtx3060"})), 2, {"rtx3060 has no FP8"}));
  EXPECT_TRUE(ended(run_snug(plan, simulator({"--gpu", "none"})), 0));
}

TEST(SimulatedFp8, TheTunerChecksItsMatmulsAndThoseOfEvaluation) {
  SNUG_NEEDS_SIMULATOR();
  const TempFolder cache;
  const Words launcher =
      Words{"env", "SNUG_CACHE=" + (cache / "cache").string()} + simulator({"--gpu", "h100", "--drop-tail", "32"});
  const Training run = train_fp8_fixture(kFp8OnCard + Words{"train.steps=1", "data.val_fraction=0.2"}, "fp8", launcher);
  EXPECT_TRUE(ended(run.outcome, 0,
                    {"of fp8_matmul (99x32x48 NT) is wrong", "of fp8_matmul_add (32x48x99 NT) is wrong",
                     "of matmul (99x32x48 NT) is wrong", "a sum of 48 ones gave 32"}));
}

}  // namespace
}  // namespace snug::test
