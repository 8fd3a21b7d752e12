// Policies that only a tight budget brings about: partly offloaded, in several waves, with offloaded activations.
#include "plan/planner.hpp"
#include "runtime/cpu_device.hpp"
#include "tests/support/config_with.hpp"
#include "tests/support/cuda_for_tests.hpp"
#include "tests/support/dice.hpp"
#include "tests/support/training.hpp"
#include "tests/train/hostile_device.hpp"
#include "tests/train/state_values.hpp"
#include "train/engine.hpp"
#include "weights/starting_weights.hpp"

namespace snug::test {
namespace {

// As in policy.toml.
constexpr int64_t kBatch = 7;
constexpr int64_t kShortLength = 9;

struct Trained {
  std::vector<double> results;  // each step's loss and gradient norm
  std::vector<float> weights;
  bool operator==(const Trained&) const = default;
};

constexpr std::array kOptimizers = {"adamw", "adafactor", "muon"};

class Trainer {
 public:
  explicit Trainer(const std::string& optimizer, const Subject& subject = {})
      : job_(config_with("tests/train/policy.toml",
                         subject.words() + Words{"optimizer.name=" + optimizer, "train.threads=1"}),
             world_) {}

  int64_t layers() const { return job_.model->sizes().layers; }

  Plan plan(const Device& device, const Policy& policy, bool poison = false, Purpose purpose = Purpose::train) const {
    Request request = job_.request(device.info().target);
    request.poison = poison;
    request.purpose = purpose;
    return make_plan(request, policy);
  }

  Trained train(Device& device, const Plan& plan) const {
    Engine engine(job_, plan, device);
    engine.state().set_weights(starting_weights(job_).source);
    Trained trained;
    for (int step = 1; step <= 3; ++step) {
      Batch batch;
      for (int64_t place = 0; place < kBatch * kShortLength; ++place) {
        const int32_t token = batch[kTokens].emplace_back((place * place + step) % 251);
        batch[kTargets].push_back(place % 7 == 0 ? kNoTarget : token / 2);
        batch[kFirstVisible].push_back(0);
      }
      std::optional<SummedLoss> evaluated;
      if (!plan.loops_of(Mode::evaluation).empty()) evaluated = engine.evaluate(batch);
      const StepResult result = take_step(engine, step, job_.config.optimizer.lr, batch);
      if (evaluated && job_.config.optimizer.sam_fraction == 1 && !job_.trains_in_fp8()) {
        EXPECT_EQ(evaluated->loss / static_cast<double>(evaluated->terms), result.loss);
      }
      trained.results.insert(trained.results.end(), {result.loss, result.grad_norm});
    }
    trained.weights = weights_of(engine);
    return trained;
  }

 private:
  World world_;
  Job job_;
};

// `plain` runs the policy with nothing that may change a bit: no recompute, offloaded activations, prefetch or
// evaluation.
void expect_the_same_training(int seed, Device& plain, Device& device, double rounding, const Subject& subject = {}) {
  SCOPED_TRACE(subject.name() + ", seed " + std::to_string(seed));
  Dice dice(seed);
  const Trainer trainer(kOptimizers[seed % 3], subject);
  const Policy policy = dice.policy(kBatch, trainer.layers());
  const Policy bare{.micro_batch = policy.micro_batch, .offload = policy.offload, .wave = policy.wave, .prefetch = 0};
  const Purpose purpose = seed % 2 == 1 ? Purpose::train_and_evaluate : Purpose::train;
  const Trained trained = trainer.train(device, trainer.plan(device, policy, dice.one_in(2), purpose));
  EXPECT_TRUE(trained == trainer.train(plain, trainer.plan(plain, bare)));

  static std::map<std::tuple<bool, int, std::string>, Trained> resident;
  const auto [entry, is_new] = resident.try_emplace({plain.info().is_cuda, seed % 3, subject.name()});
  if (is_new) entry->second = trainer.train(plain, trainer.plan(plain, {kBatch}));
  for (size_t index = 0; index < trained.results.size(); ++index) {
    EXPECT_NEAR(trained.results[index] / entry->second.results[index], 1, rounding);
  }
}

TEST(MixedPolicies, ChangeNothingOnTheCpuInAnyLegalOrder) {
  const std::unique_ptr<Device> cpu = open_cpu(1);
  for (int seed = 0; seed < (runs_in_full() ? 500 : 60); ++seed) {
    expect_the_same_training(seed, *cpu, *(seed % 5 == 0 ? open_cpu(1) : open_hostile_cpu(seed)), 1e-5);
  }
}

TEST(MixedPolicies, ChangeNothingForOtherFamiliesAndMethods) {
  const std::unique_ptr<Device> cpu = open_cpu(1);
  int seed = 0;
  for (const Subject& subject : kOtherSubjects) {
    for (int count = runs_in_full() ? 100 : 12; count > 0; --count, ++seed) {
      expect_the_same_training(seed, *cpu, *open_hostile_cpu(seed), 1e-5, subject);
    }
  }
}

// A weight that differs in its last place can round to another FP8 number, so the later steps agree only roughly.
TEST(MixedPolicies, ChangeNothingInFp8) {
  const std::unique_ptr<Device> cpu = open_cpu(1);
  const Words fp8 = {"train.matmul_dtype=fp8"};
  const Subject subjects[] = {{"fp8", "", fp8},
                              {"gpt2", "fp8_sam", fp8 + Words{"optimizer.sam_rho=0.05"}},
                              {"qwen3_moe", "fp8_lora", fp8 + Words{"model.lora_rank=4"}}};
  for (int seed = 0; seed < (runs_in_full() ? 300 : 24); ++seed)
    expect_the_same_training(seed, *cpu, *open_hostile_cpu(seed), 0x1p-4, subjects[seed / 3 % 3]);
}

TEST(MixedPolicies, ChangeNothingOnCuda) {
  SNUG_NEEDS_CUDA();
  Device& card = *cuda_for_tests().device;
  for (int seed = 0; seed < (runs_in_full() ? 24 : 8); ++seed) expect_the_same_training(seed, card, card, 0x1p-8);
}

TEST(MixedPolicies, AHostileOrderShowsAMissingWait) {
  const Trainer trainer("adamw");
  const std::unique_ptr<Device> cpu = open_cpu(1);
  Plan plan = trainer.plan(*cpu, {.micro_batch = 2, .wave = 3, .offloads_activations = {true, true, true}});
  const Trained expected = trainer.train(*cpu, plan);
  for (Instruction& instruction : plan.instructions) {
    if (instruction.stream == Stream::upload && instruction.part > 0) instruction.waits.clear();
  }
  EXPECT_TRUE(trainer.train(*cpu, plan) == expected);
  int shown = 0;
  for (int seed = 0; seed < 8; ++seed) shown += trainer.train(*open_hostile_cpu(seed), plan) != expected;
  EXPECT_GE(shown, 4);
}

}  // namespace
}  // namespace snug::test
