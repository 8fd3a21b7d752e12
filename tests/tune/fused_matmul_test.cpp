// The matmuls that snug fuses itself, in whole runs: their choice, their bytes, and their shared memory.
#include "base/json.hpp"
#include "base/units.hpp"
#include "job/fitting.hpp"
#include "plan/passes/recompute.hpp"
#include "plan/planner.hpp"
#include "runtime/cuda_device.hpp"
#include "tests/support/config_with.hpp"
#include "tests/support/training.hpp"
#include "tune/candidates.hpp"

namespace snug::test {
namespace {

constexpr const char* kQwen = "configs/qwen2.5-0.5b.toml";
constexpr const char* kLora = "configs/llama3-8b-lora-8gb.toml";

Stage first_block(Recompute recompute) {
  const World world;
  const Job job(config_with(kLora, {"model.layers=1"}), world, Job::Use::sizes_only);
  return with_recompute(job.record(DType::bf16, 1), {1, std::vector(3, recompute)}).stages.at(1);
}

template <class One>
std::vector<One> all_of(const std::vector<Op>& ops) {
  std::vector<One> found;
  for (const Op& op : ops) {
    if (const auto* one = std::get_if<One>(&op)) found.push_back(*one);
  }
  return found;
}

TEST(FusedMatmuls, CheapRecomputeRunsSwiGluWithoutItsMatmul) {
  const Stage block = first_block(Recompute::cheap);
  EXPECT_EQ(all_of<op::MatmulSwiGlu<>>(block.backward).size(), 0);
  const auto again = all_of<op::SwiGlu<>>(block.backward);
  ASSERT_EQ(again.size(), 1);
  EXPECT_EQ(again[0].x.buffer, all_of<op::MatmulSwiGlu<>>(block.forward).at(0).inner.buffer);
}

TEST(FusedMatmuls, FullRecomputeWritesGateAndUpOnceAndSharesTheChoice) {
  const Stage block = first_block(Recompute::all);
  const auto first = all_of<op::MatmulSwiGlu<>>(block.forward).at(0),
             again = all_of<op::MatmulSwiGlu<>>(block.backward).at(0);
  EXPECT_FALSE(first.inner);
  EXPECT_TRUE(again.inner);
  EXPECT_EQ(choice_key(first), choice_key(again));
}

// In GiB, by op, as `snug bench --profile` counts them. The policy is the one that the search picks on an H100 for
// snug's own matmuls, so that only the kernels differ with `matmul`.
std::map<std::string, double> bytes_of_a_step(const char* config, const std::string& matmul) {
  const World world;
  const DeviceInfo card{.is_cuda = true, .name = "H100", .target = cuda_target(90)};
  const auto with = [&](const std::string& kernels) {
    return config_with(config, {"memory.budget=78GiB", "memory.host_budget=64GiB", "kernels.matmul=" + kernels});
  };
  const Job fused(with("fused"), world, Job::Use::sizes_only), job(with(matmul), world, Job::Use::sizes_only);
  const Plan plan = make_plan(job.request(card.target), fit_job(fused, card).choice.policy);
  std::map<std::string, double> bytes;
  for_each_instruction(plan, plan.main_loops(), [&](const Instruction& instruction, int64_t runs) {
    const double gib = static_cast<double>(runs) * moved_bytes(instruction.op) / kGiB;
    bytes[std::string(name_of(instruction.op))] += gib;
    bytes["all"] += gib;
  });
  return bytes;
}

TEST(FusedMatmuls, QwenMeetsItsBytesAndTheLibraryCountsItsOwn) {
  const double fused = bytes_of_a_step(kQwen, "fused").at("all");
  EXPECT_LE(fused, 230);
  // The library reads gate and up again, and writes and reads the gradient of SwiGLU's result, in each of 24 blocks.
  constexpr double kActivation = 32 * 1024 * 4864 * 2.0 / kGiB;
  const double library = bytes_of_a_step(kQwen, "library").at("all");
  EXPECT_NEAR(library - fused, 24 * 4 * kActivation, 1e-6);
}

// The plain matmuls that are left are those of the adapters' A.
TEST(FusedMatmuls, LorasThinMatmulsMeetTheirBytes) {
  auto bytes = bytes_of_a_step(kLora, "fused");
  EXPECT_LE(bytes.at("matmul") + bytes.at("matmul_add") + bytes.at("adapter_backward") + bytes["add"], 260);
  // The main ones now also do SwiGLU's work: they write its result, read gate and up, and write a gradient twice as
  // wide.
  constexpr double kSwiGlu = 32 * 4 * (32 * 1024 * 14336 * 2.0 / kGiB);
  EXPECT_LE(bytes.at("matmul_low_rank") + bytes.at("matmul_swiglu") + bytes.at("matmul_swiglu_backward") - kSwiGlu,
            408);
}

struct FusedOnSimulator : ::testing::Test {
  void SetUp() override {
    if (!has_simulator()) GTEST_SKIP() << "built without CUDA";
  }
};

// Of their 100 KiB a multiprocessor, each block takes 1 KiB more than it asks for.
TEST_F(FusedOnSimulator, EveryKernelKeepsTwoBlocksOnConsumerCards) {
  const TempFolder folder;
  const std::string counts_file = folder / "counts.json";
  const std::string config = folder.write("run.toml", R"(
    model = { layers = 1, width = 128, inner = 128, vocab = 512 }
    data = { seq_len = 128 }
    train = { steps = 1, batch_size = 1 }
    kernels = { tune = false, matmul = "fused" })");
  const Words large_heads = {"model.family=llama", "model.heads=1", "model.lora_rank=16"};
  const Words small_heads = {"model.family=mixtral", "model.heads=2"};
  for (const char* card : {"rtx3060", "rtx4090", "rtx5090"}) {
    std::string launched;
    for (const Words& model : {large_heads, small_heads}) {
      const Words machine = simulator({"--gpu", card, "--dry", "--counts", counts_file});
      ASSERT_TRUE(ended(run_snug(Words{"bench", config, "--steps", "1"} + set(model), machine), 0));
      const Json counts = Json::parse(content_of(counts_file));
      for (const auto& [kernel, count] : counts.at("kernels").items()) {
        const auto bytes = count.at("dynamic_shared_bytes").get<int64_t>();
        if (bytes > 0) launched += kernel;
        // One block of that kernel has the warps of two others, and all the registers.
        const bool is_double = model == large_heads && kernel.find("attention_backward_main") != std::string::npos;
        EXPECT_LE(bytes, (is_double ? 99 : 49) * kKiB) << kernel << " on " << card;
      }
    }
    for (const char* kernel : {"attention_forward", "attention_backward_main", "vocab_project", "grouped_matmul_kernel",
                               "grouped_matmul_add_kernel", "fused_matmul_kernel", "adapter_backward_kernel"}) {
      EXPECT_NE(launched.find(kernel), std::string::npos) << kernel << " on " << card;
    }
  }
}

// Wide enough for snug's own kernels. The rate is high, so that B is far from zero by the second step.
TEST_F(FusedOnSimulator, TrainLikeTheLibraryWithTheSameBitsUnderRecompute) {
  const TempFolder folder;
  const std::filesystem::path config = folder.write("run.toml", R"(
    data = { tokenizer = "bytes", seq_len = 24 }
    train = { steps = 3, batch_size = 1 }
    optimizer = { lr = 1e-2, warmup_steps = 0 }
    kernels = { tune = false, matmul = "fused" })");
  const Words text = {"data.train=CONTRIBUTING.md"};
  const Training base(text + Words{"model.family=llama", "model.layers=1", "model.width=128", "model.heads=2",
                                   "model.inner=136", "train.device=cpu"},
                      {}, config);
  ASSERT_TRUE(ended(base.outcome, 0));
  const Words lora = {"model.from=" + base.path("final").string(), "model.lora_rank=8"};
  const auto train = [&](const Words& settings) {
    return Training(text + lora + settings, simulator({"--gpu", "h100"}), config);
  };
  const Training fused = train({"memory.recompute=none"}), library = train({"kernels.matmul=library"});
  EXPECT_TRUE(same_bits(fused, train({"memory.recompute=all"})));
  ASSERT_EQ(library.metrics().size(), 3);
  for (size_t step = 0; step < 3; ++step) {
    EXPECT_NEAR(fused.metrics().at(step).loss / library.metrics()[step].loss, 1, kBf16Rounding.loss);
    EXPECT_NEAR(fused.metrics().at(step).grad_norm / library.metrics()[step].grad_norm, 1, 0x1p-5);
  }
}

}  // namespace
}  // namespace snug::test
