// Runs the op case table: the CPU against double precision and finite differences, and CUDA against the CPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>
#include <span>

#include "base/units.hpp"
#include "kernels/cpu/kernels.hpp"
#include "plan/passes/split_vocab.hpp"
#include "runtime/cpu_device.hpp"
#include "tests/ops/device_run.hpp"
#include "tests/ops/reference.hpp"
#include "tests/support/cuda_for_tests.hpp"

namespace snug::test {
namespace {

using Numbers = std::vector<double>;

constexpr int kCpuThreads = 3;  // so that work does not split evenly

double dot(const Numbers& a, const Numbers& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

Case::Recorded record(const OpCase& row, DType dtype) {
  RecordSettings settings = row.settings;
  settings.dtype = dtype;
  Case recording(settings);
  row.record(recording);
  return recording.finish();
}

// What the ops added, where a tensor held something before.
Numbers change(const Values& after, const Values& start, int32_t id) {
  Numbers numbers = after.at(id);
  if (start.contains(id))
    std::transform(numbers.begin(), numbers.end(), start.at(id).begin(), numbers.begin(), std::minus());
  return numbers;
}

// The whole tensor within `tolerance`, and no row far off: one wrong row would vanish in the norm of a large tensor.
void expect_close(const Numbers& actual, const Numbers& expected, const Storage& storage, double tolerance) {
  if (storage.dtype == DType::i32) {
    ASSERT_EQ(actual, expected) << storage.name;
  }
  const auto columns = std::min<size_t>(storage.columns, expected.size());
  const double floor = 1e-12 * static_cast<double>(expected.size());  // for a tensor that should be all zeros
  const double squares = dot(expected, expected) + floor / (tolerance * tolerance);
  const double typical_row = squares * static_cast<double>(columns) / static_cast<double>(expected.size());
  double error = 0;
  for (size_t first = 0; first < expected.size(); first += columns) {
    double row_error = 0;
    double row = 0;
    for (size_t i = first; i < first + columns; ++i) {
      row_error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
      row += expected[i] * expected[i];
    }
    ASSERT_LE(std::sqrt(row_error / std::max(row, typical_row)), 8 * tolerance)
        << storage.name << ", row " << first / columns << ", which starts with " << actual[first] << " for "
        << expected[first];
    error += row_error;
  }
  EXPECT_LE(std::sqrt(error / squares), tolerance) << storage.name;
}

// Runs twice, on memory that holds different things: the bits must not depend on it, or on timing.
Values run_checked(Device& device, const Case::Recorded& recorded) {
  const Values bare = run_on_device(device, recorded.graph, recorded.start, Allocations::bare);
  Values guarded = run_on_device(device, recorded.graph, recorded.start, Allocations::guarded);
  for (const auto& [id, numbers] : bare) {
    EXPECT_EQ(std::memcmp(numbers.data(), guarded.at(id).data(), numbers.size() * sizeof(double)), 0)
        << recorded.graph.storages[id].name << " differs between two runs";
  }
  return guarded;
}

// The number whose gradient the backward ops compute.
double objective(const Case::Recorded& recorded, const Values& start) {
  const Values values = run_reference(recorded.graph, start);
  double sum = 0;
  for (const auto& [result, seed] : recorded.seeds) sum += dot(values.at(result), values.at(seed));
  const auto first_of = [&](Role role) {
    const auto& all = recorded.graph.storages;
    const auto found = std::find_if(all.begin(), all.end(), [&](const Storage& s) { return s.role == role; });
    return values.at(static_cast<int32_t>(found - all.begin()));
  };
  const Numbers totals = first_of(Role::totals), scalars = first_of(Role::scalars);
  for (const Op& op : recorded.graph.stages[0].backward) {
    if (const auto* balance = std::get_if<op::BalanceLoss<>>(&op))
      sum += balance->shape.coefficient * totals[2] * scalars[6];
  }
  return sum + totals[0] * scalars[0];
}

// Not from a Case, whose first draw is its input: along that a norm has no slope, whatever the size of its gradient.
Numbers random_direction(int64_t count) {
  std::vector<float> drawn(count);
  initial_values({.name = "direction", .init = normal(1)}, 1, 0, drawn);
  return {drawn.begin(), drawn.end()};
}

// Along a direction of unit normals, the error of the slope is about the norm of the gradient's error.
void expect_slope(const Case::Recorded& recorded, int32_t id, const Numbers& gradient, double tolerance) {
  constexpr double kStep = 1e-6;
  const Numbers direction = random_direction(std::ssize(gradient));
  const auto objective_at = [&](double distance) {
    Values moved = recorded.start;
    for (size_t i = 0; i < direction.size(); ++i) moved[id][i] += distance * direction[i];
    return objective(recorded, moved);
  };
  const double slope = (objective_at(kStep) - objective_at(-kStep)) / (2 * kStep);
  EXPECT_NEAR(dot(gradient, direction), slope, 4 * tolerance * std::max(0.1, std::sqrt(dot(gradient, gradient))))
      << "the gradient of " << recorded.graph.storages[id].name;
}

using Cpu = ::testing::TestWithParam<OpCase>;

TEST_P(Cpu, MatchesTheMaths) {
  const Case::Recorded recorded = record(GetParam(), DType::f32);
  const Values actual = run_checked(*open_cpu(kCpuThreads), recorded);
  const Values expected = run_reference(recorded.graph, recorded.start);

  for (const auto& [id, numbers] : actual) {
    const Storage& storage = recorded.graph.storages[id];
    if (!expected.contains(id) || storage.role == Role::gradient) continue;
    expect_close(change(actual, recorded.start, id), change(expected, recorded.start, id), storage,
                 storage.dtype == DType::bf16 ? 0x1p-8 : GetParam().cpu_error);
  }
  for (const auto& [id, gradient] : recorded.gradients) {
    // A residual's gradient is its sum's, which no op writes.
    const Numbers numbers =
        actual.contains(gradient) ? change(actual, recorded.start, gradient) : expected.at(gradient);
    expect_slope(recorded, id, numbers, GetParam().cpu_error);
  }
}

// Calls `use` with every op on its first variant, then on its second, and so on. An op that has run out of them stays
// on its last.
void for_each_variant(Case::Recorded recorded, const std::function<void(const Case::Recorded&)>& use) {
  const Target& card = cuda_for_tests().device->info().target;
  Stage& stage = recorded.graph.stages[0];
  for (size_t turn = 0, turns = 1; turn < turns; ++turn) {
    std::set<std::string> names;
    for (std::vector<Op>* ops : {&stage.forward, &stage.backward}) {
      for (Op& op : *ops) {
        const std::vector<KernelVariant> variants = card.variants(op);
        if (variants.empty()) continue;
        turns = std::max(turns, variants.size());
        *variant_of(op) = variants[std::min(turn, variants.size() - 1)];
        names.insert(std::string(name_of(op)) + " as " + name_of(*variant_of(op)));
      }
    }
    SCOPED_TRACE(::testing::PrintToString(names));
    use(recorded);
  }
}

using Cuda = ::testing::TestWithParam<OpCase>;

TEST_P(Cuda, MatchesTheCpu) {
  SNUG_NEEDS_CUDA();
  const Case::Recorded twin = record(GetParam(), DType::f32);
  if (std::ranges::any_of(twin.graph.stages[0].forward, is_fp8_matmul) &&
      !cuda_for_tests().device->info().target.has_fp8)
    GTEST_SKIP() << "this card has no FP8";
  const Values expected = run_on_device(*open_cpu(kCpuThreads), twin.graph, twin.start, Allocations::bare);

  for_each_variant(record(GetParam(), DType::bf16), [&](const Case::Recorded& recorded) {
    const Values actual = run_checked(*cuda_for_tests().device, recorded);
    for (const auto& [id, numbers] : expected) {
      const Storage& storage = twin.graph.storages[id];
      expect_close(change(actual, recorded.start, id), change(expected, twin.start, id), storage,
                   storage.dtype == DType::bf16 ? 0x1p-8 : GetParam().cuda_error);
    }
  });
}

TEST(CudaAttention, LaterTokensLeaveEarlierBitsAlone) {
  SNUG_NEEDS_CUDA();
  constexpr int64_t kHeadSize = 64, kKept = 150;  // the cut lies inside a warp's rows
  Tensor qkv, out;
  const auto one_head = [&](Case& t) {
    qkv = t.input(3 * kHeadSize);
    out = attention(t.scope(), qkv, {1, 1, {}});
    t.output(out);
  };
  for_each_variant(record({"", {.length = 270}, one_head}, DType::bf16), [&](const Case::Recorded& recorded) {
    const auto run = [&](double later_factor) {
      Values start = recorded.start;
      for (double& value : std::span(start.at(qkv.buffer)).subspan(kKept * qkv.columns)) value *= later_factor;
      return run_on_device(*cuda_for_tests().device, recorded.graph, start, Allocations::bare).at(out.buffer);
    };
    const Numbers before = run(1), after = run(-16);
    EXPECT_EQ((std::mismatch(before.begin(), before.end(), after.begin()).first - before.begin()) / kHeadSize, kKept);
  });
}

// Recompute runs SwiGLU again without its matmul.
TEST(CudaSwiGlu, AloneGivesTheBitsOfTheEpilogue) {
  SNUG_NEEDS_CUDA();
  Tensor fused, alone;
  const auto twice = [&](Case& t) {
    const Tensor inner = linear(t.scope(), t.input(128), 144, {normal(0.5f)});
    fused = swiglu(t.scope("fused"), inner);
    alone = swiglu(t.scope("alone"), inner);
  };
  for_each_variant(record({"", {.length = 70, .mode = Mode::evaluation}, twice}, DType::bf16),
                   [&](const Case::Recorded& recorded) {
                     ASSERT_EQ(name_of(recorded.graph.stages[0].forward.front()), "matmul_swiglu");
                     const Values values =
                         run_on_device(*cuda_for_tests().device, recorded.graph, recorded.start, Allocations::bare);
                     EXPECT_EQ(values.at(fused.buffer), values.at(alone.buffer));
                   });
}

Case::Recorded record_vocab(int64_t rows, int64_t vocab, int64_t chunk) {
  constexpr int64_t kWidth = 64;
  const auto head = [=](Case& t) {
    t.use_vocab(vocab);
    NextToken().record(lm_head(t.scope(), t.input(kWidth), vocab_table(t.scope(), vocab, kWidth, normal(0.2f))));
  };
  return record({"", {.length = rows, .vocab_rows = chunk}, head}, DType::bf16);
}

// What the loss head writes on the card, by name, with the chunks' rows joined.
std::map<std::string, std::pair<Storage, Numbers>> run_vocab(const Case::Recorded& recorded) {
  const Values values = run_on_device(*cuda_for_tests().device, recorded.graph, recorded.start, Allocations::guarded);
  std::map<std::string, std::pair<Storage, Numbers>> results;
  for (const auto& written : values) {
    const Storage& storage = recorded.graph.storages[written.first];
    const Numbers part = change(values, recorded.start, written.first);
    Numbers& joined = results.try_emplace(storage.name, storage, Numbers{}).first->second.second;
    joined.insert(joined.end(), part.begin(), part.end());
  }
  return results;
}

void expect_one_chunk_like_many(int64_t rows, int64_t vocab, int64_t small_chunk) {
  const auto chunked = run_vocab(record_vocab(rows, vocab, small_chunk));
  ASSERT_EQ(chunked.size(), 5) << "the loss, two numbers a row, and two gradients";
  for_each_variant(record_vocab(rows, vocab, rows), [&](const Case::Recorded& recorded) {
    const auto whole = run_vocab(recorded);
    for (const auto& [name, expected] : chunked) {
      const Numbers& actual = whole.at(name).second;
      ASSERT_EQ(actual.size(), expected.second.size()) << name;
      expect_close(actual, expected.second, expected.first, OpCase{}.cuda_error);
    }
  });
}

TEST(CudaVocab, OneChunkIsLikeMany) {
  SNUG_NEEDS_CUDA();
  expect_one_chunk_like_many(168, 300, 64);
}

// 43,008 x 50,304 logits. The last 318 rows lie past element 2^31.
TEST(CudaVocab, OneChunkPast32BitIndicesIsLikeMany) {
  SNUG_NEEDS_CUDA();
  const Device& card = *cuda_for_tests().device;
  if (card.info().name.starts_with("gpusim")) GTEST_SKIP() << "too large for the simulator: it needs a real card";
  if (card.free_bytes_now() < 6 * kGiB) GTEST_SKIP() << "it needs 6 GiB free on the card";
  expect_one_chunk_like_many(43'008, 50'257, 2048);
}

Case::Recorded record_capped_head(float first_hidden) {
  const auto head = [=](Case& t) {
    t.use_vocab(40);
    VocabTable table = vocab_table(t.scope(), 40, 64, normal(0.2f));
    table.soft_cap = 30;
    const Tensor hidden = t.input(64);
    Numbers values = t.random(hidden.elements(), normal(1));
    values[0] = first_hidden;
    t.set(hidden, values);
    NextToken().record(lm_head(t.scope(), hidden, table));
  };
  return record({"", {.length = 2}, head}, DType::f32);
}

TEST(CpuSoftCap, LetsNanReachTheLoss) {
  const Case::Recorded recorded = record_capped_head(std::nanf(""));
  const Values values = run_on_device(*open_cpu(kCpuThreads), recorded.graph, recorded.start, Allocations::bare);
  const auto& storages = recorded.graph.storages;
  const auto totals = std::ranges::find(storages, Role::totals, &Storage::role) - storages.begin();
  EXPECT_TRUE(std::isnan(values.at(static_cast<int32_t>(totals))[0]));
}

TEST(CpuSoftCap, SurvivesTheSplitOfTheVocab) {
  Request request;
  request.record = [](Mode, int64_t, int64_t) { return record_capped_head(1).graph; };
  request.rank = {.count = 2};
  request.split_vocab = true;
  const Graph graph = graph_for_rank(request, 1, 2048, Mode::training);
  std::vector<std::pair<int64_t, float>> ids_and_caps;
  for (const Op& op : graph.stages[0].backward) {
    if (const auto* o = std::get_if<op::VocabStatistics<>>(&op))
      ids_and_caps.emplace_back(o->shape.vocab, o->shape.soft_cap);
    if (const auto* o = std::get_if<op::VocabGradients<>>(&op))
      ids_and_caps.emplace_back(o->shape.vocab, o->shape.soft_cap);
  }
  EXPECT_EQ(ids_and_caps, (std::vector<std::pair<int64_t, float>>{{20, 30}, {20, 30}}));
}

// Not a row of the table, because every bit counts.
TEST(CpuConvert, GivesTheBitsOfToBf16) {
  std::vector<float> from;
  for (uint32_t upper = 0; upper <= 0xffff; ++upper) {
    for (const uint32_t lower : {0x0000, 0x0001, 0x7fff, 0x8000, 0x8001, 0xffff}) {
      from.push_back(std::bit_cast<float>(upper << 16 | lower));
    }
  }
  from.insert(from.end(), {1, 2, 3});  // a tail
  constexpr uint16_t kUntouched = 0x1234;
  std::vector<Bf16> to(from.size() + 1, Bf16{kUntouched});
  cpu::Context context{{kCpuThreads}};
  cpu::run(context, op::Convert<float>{std::ssize(from), {from.data(), DType::f32}, {to.data(), DType::bf16}});
  for (size_t i = 0; i < from.size(); ++i) ASSERT_EQ(to[i].bits, to_bf16(from[i]).bits) << "element " << i;
  EXPECT_EQ(to.back().bits, kUntouched);
}

std::vector<OpCase> all_cases() {
  std::vector<OpCase> all;
  for (const auto& family : {adapter_cases(), attention_cases(), delta_cases(), dpo_cases(), fp8_cases(),
                             fusion_cases(), grouped_cases(), layer_cases(), muon_cases(), optimizer_cases(),
                             rotary_cases(), routing_cases(), split_vocab_cases(), vocab_cases()}) {
    all.insert(all.end(), family.begin(), family.end());
  }
  return all;
}

const auto kName = [](const ::testing::TestParamInfo<OpCase>& row) { return row.param.name; };
INSTANTIATE_TEST_SUITE_P(, Cpu, ::testing::ValuesIn(all_cases()), kName);
INSTANTIATE_TEST_SUITE_P(, Cuda, ::testing::ValuesIn(all_cases()), kName);

}  // namespace

void PrintTo(const OpCase& row, std::ostream* out) { *out << row.name; }

}  // namespace snug::test
