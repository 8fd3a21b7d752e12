// Policies that only a tight budget brings about: partly offloaded, in several waves, with offloaded activations,
// partly on disk, in tiles.
#include "plan/planner.hpp"
#include "plan/summary.hpp"
#include "runtime/cpu_device.hpp"
#include "tests/support/config_with.hpp"
#include "tests/support/cuda_for_tests.hpp"
#include "tests/support/dice.hpp"
#include "tests/support/memory_settings.hpp"
#include "tests/support/training.hpp"
#include "tests/train/hostile_device.hpp"
#include "tests/train/long_model.hpp"
#include "tests/train/state_values.hpp"
#include "train/engine.hpp"
#include "weights/starting_weights.hpp"

namespace snug::test {
namespace {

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
                         Words{"optimizer.name=" + optimizer, "train.threads=1", disk_setting()} + subject.words()),
             world_) {}

  int64_t layers() const { return job_.model->sizes().layers; }
  int64_t batch_size() const { return job_.config.train.batch_size; }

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
      for (int64_t place = 0; place < job_.tokens_per_step(); ++place) {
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
    trained.weights = values_of(engine.state(), engine.state().trained());
    return trained;
  }

 private:
  World world_;
  Job job_;
};

// `plain` runs the policy with nothing that may change a bit: no recompute, offloaded activations, disk, prefetch
// or evaluation.
void expect_the_same_training(int seed, Device& plain, Device& device, double rounding, const Subject& subject = {}) {
  SCOPED_TRACE(subject.name() + ", seed " + std::to_string(seed));
  Dice dice(seed);
  const Trainer trainer(kOptimizers[seed % 3], subject);
  const Policy policy = dice.policy(trainer.batch_size(), trainer.layers());
  Policy bare{.micro_batch = policy.micro_batch, .wave = policy.wave, .prefetch = 0, .mlp_tiles = policy.mlp_tiles};
  for (const Offload offload : policy.offload) bare.offload.push_back(std::min(offload, Offload::all));
  const Purpose purpose = seed % 2 == 1 ? Purpose::train_and_evaluate : Purpose::train;
  const Trained trained = trainer.train(device, trainer.plan(device, policy, dice.one_in(2), purpose));
  EXPECT_TRUE(trained == trainer.train(plain, trainer.plan(plain, bare)));

  static std::map<std::tuple<bool, int, std::string>, Trained> resident;
  const auto [entry, is_new] = resident.try_emplace({plain.info().is_cuda, seed % 3, subject.name()});
  if (is_new) entry->second = trainer.train(plain, trainer.plan(plain, {trainer.batch_size()}));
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

TEST(MixedPolicies, ChangeNothingWithFrozenWeightsInNf4) {
  const std::unique_ptr<Device> cpu = open_cpu(1);
  const Subject subjects[] = {{"gpt2", "nf4", kLoraOnNf4},
                              {"llama", "nf4_sam", kLoraOnNf4 + Words{"optimizer.sam_rho=0.05"}},
                              {"qwen3_moe", "nf4", kLoraOnNf4}};
  for (int seed = 0; seed < (runs_in_full() ? 300 : 9); ++seed)
    expect_the_same_training(seed, *cpu, *open_hostile_cpu(seed), 1e-5, subjects[seed / 3 % 3]);
}

// Each wave rounds the gradient's sum to bf16, so other waves agree only that far.
TEST(MixedPolicies, ChangeNothingWithACompactState) {
  const std::unique_ptr<Device> cpu = open_cpu(1);
  const Subject subjects[] = {{"gpt2", "compact", kCompactState},
                              {"mixtral", "compact", kCompactState},
                              {"llama", "compact_nf4", kCompactState + kLoraOnNf4}};
  for (int seed = 0; seed < (runs_in_full() ? 300 : 9); ++seed)
    expect_the_same_training(seed, *cpu, *open_hostile_cpu(seed), 0x1p-7, subjects[seed / 3 % 3]);
}

TEST(MixedPolicies, ChangeNothingOnSequencesLongEnoughForTiles) {
  const std::unique_ptr<Device> cpu = open_cpu(1);
  const Words gpt2 = on_long_sequences("gpt2"), llama = on_long_sequences("llama"), lora = {"model.lora_rank=4"};
  const Subject subjects[] = {{"gpt2", "long", gpt2},
                              {"llama", "long", llama},
                              {"gpt2", "long_lora", gpt2 + lora},
                              {"llama", "long_lora", llama + lora},
                              {"llama", "long_nf4", llama + kLoraOnNf4}};
  for (int seed = 0; seed < (runs_in_full() ? 200 : 10); ++seed)
    expect_the_same_training(seed, *cpu, *open_hostile_cpu(seed), 1e-5, subjects[seed % 5]);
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

TEST(MixedPolicies, AHostileOrderShowsADiskThatDoesNotWait) {
  const Trainer trainer("adamw");
  const std::unique_ptr<Device> cpu = open_cpu(1);
  Plan plan = trainer.plan(*cpu, {.micro_batch = 2, .offload = std::vector(5, Offload::disk), .wave = 4});
  const auto is_update = [](const Instruction& one) { return std::holds_alternative<op::AdamW<>>(one.op); };
  ASSERT_GT(std::ranges::count_if(plan.instructions, is_update), 3 * plan.groups.size()) << "in several parts each";
  const Trained expected = trainer.train(*cpu, plan);
  for (Instruction& instruction : plan.instructions) {
    const std::optional<DiskCopy> disk = disk_copy(plan, instruction.op);
    if (!disk || !disk->writes) continue;
    std::erase_if(instruction.waits, [&](int other) { return plan.instructions[other].stream == Stream::compute; });
  }
  EXPECT_TRUE(trainer.train(*cpu, plan) == expected);
  int shown = 0;
  for (int seed = 0; seed < 8; ++seed) shown += trainer.train(*open_hostile_cpu(seed), plan) != expected;
  EXPECT_GE(shown, 4);
}

}  // namespace
}  // namespace snug::test
