// The whole model against PyTorch. The Cuda cases run on a card, or with this program under the simulator.
#include "tests/support/cuda_for_tests.hpp"
#include "tests/support/training.hpp"

namespace snug::test {
namespace {

struct Variant {
  const char* name;
  Words settings;
  Fixture fixture;
};

void PrintTo(const Variant& variant, std::ostream* out) { *out << variant.name; }

const Words kChecked = {"debug.gradients=true", "debug.poison=true"};

Training train_variant(const Variant& variant, const std::string& device) {
  return Training(kChecked + Words{"train.device=" + device} + variant.settings, {}, variant.fixture.config());
}

using Cpu = ::testing::TestWithParam<Variant>;

TEST_P(Cpu, MatchesPyTorch) { expect_pytorch_in_fp32(train_variant(GetParam(), "cpu"), GetParam().fixture); }

using Cuda = ::testing::TestWithParam<Variant>;

TEST_P(Cuda, IsAsCloseToPyTorchAsAutocast) {
  SNUG_NEEDS_CUDA();
  expect_pytorch_in_bf16(train_variant(GetParam(), "cuda"), GetParam().fixture);
}

// Positions 65 to 79 are in no sequence, so their rows have no gradient.
Training train_with_adafactor(const Words& settings) { return Training(kChecked + settings, {}, kAdafactor.config()); }

using CpuAdafactor = ::testing::TestWithParam<Variant>;

TEST_P(CpuAdafactor, MatchesPyTorch) {
  const Training run = train_with_adafactor(Words{"train.device=cpu"} + GetParam().settings);
  ASSERT_TRUE(ended(run.outcome, 0));
  expect_steps(run, kAdafactor, 1e-6, 1e-5);
  expect_update(run, kAdafactor, 1e-3);
}

using CudaAdafactor = ::testing::TestWithParam<Variant>;

TEST_P(CudaAdafactor, MatchesPyTorchToBf16) {
  SNUG_NEEDS_CUDA();
  const Training run = train_with_adafactor(Words{"train.device=cuda"} + GetParam().settings);
  ASSERT_TRUE(ended(run.outcome, 0));
  expect_steps(run, kAdafactor, 0x1p-8, 0x1p-5);
  expect_update(run, kAdafactor, 0.1);
}

// With debug.collectives one card is enough to drive NCCL.
const Variant kPlaces[] = {
    {"resident", {"memory.offload=none"}},
    {"offloaded", {"memory.offload=optimizer"}},
    {"collectives", {"debug.collectives=true", "parallel.shard=optimizer"}},
};
const Variant kVariants[] = {
    {"whole_batch", {}},
    {"one_sequence_at_a_time", {"train.micro_batch=1", "train.threads=1"}},
    {"short_last_micro_batch", {"train.micro_batch=2", "train.threads=3", "kernels.vocab_rows=48"}},
    {"library_vocab", {"kernels.vocab=library", "kernels.vocab_rows=128", "debug.poison=false"}},
    {"all_reduce", {"debug.collectives=true", "parallel.shard=none", "debug.poison=false"}},
    {"sharded_with_a_split_vocab", {"debug.collectives=true", "parallel.shard=all", "parallel.vocab=true"}},
    // With no check to pass them over, the card's best-guess kernels must be right.
    {"untuned", {"kernels.tune=false"}},
    {"untuned_qwen2", {"kernels.tune=false"}, {fixture_of("qwen2")}},
    {"llama", {}, {fixture_of("llama")}},
    {"qwen2", {}, {fixture_of("qwen2")}},
    {"qwen3", {"train.micro_batch=2"}, {fixture_of("qwen3")}},
    {"qwen3_moe", {"train.micro_batch=2"}, {fixture_of("qwen3_moe")}},
    {"qwen3_5_text", {"train.micro_batch=2"}, {fixture_of("qwen3_5_text")}},
    {"mixtral", {}, {fixture_of("mixtral")}},
    {"mistral", {}, {fixture_of("mistral")}},
    {"gemma2", {}, {fixture_of("gemma2")}},
    {"gemma3_text", {}, {fixture_of("gemma3_text")}},
    {"phi3", {}, {fixture_of("phi3")}},
    {"smollm3", {}, {fixture_of("smollm3")}},
    {"olmo2", {}, {fixture_of("olmo2")}},
    {"olmo3", {}, {fixture_of("olmo3")}},
    {"granite", {}, {fixture_of("granite")}},
    {"granitemoehybrid", {}, {fixture_of("granitemoehybrid")}},
};
const auto kName = [](const ::testing::TestParamInfo<Variant>& row) { return row.param.name; };
INSTANTIATE_TEST_SUITE_P(, Cpu, ::testing::ValuesIn(kVariants), kName);
INSTANTIATE_TEST_SUITE_P(, Cuda, ::testing::ValuesIn(kVariants), kName);
INSTANTIATE_TEST_SUITE_P(, CpuAdafactor, ::testing::ValuesIn(kPlaces), kName);
INSTANTIATE_TEST_SUITE_P(, CudaAdafactor, ::testing::ValuesIn(kPlaces), kName);

}  // namespace
}  // namespace snug::test
