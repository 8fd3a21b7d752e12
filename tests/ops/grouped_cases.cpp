#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "runtime/cpu_device.hpp"
#include "tests/ops/device_run.hpp"
#include "tests/ops/op_case.hpp"
#include "tests/support/cuda_for_tests.hpp"

namespace snug::test {
namespace {

struct GroupedRow {
  const char* name;
  std::vector<double> counts;  // of each expert's rows
  int64_t n, k;
};

std::vector<double> with_many_experts() {
  std::vector<double> counts(70);
  counts[0] = counts[31] = counts[32] = counts[64] = counts[69] = 3;
  return counts;
}

Tensor offsets_of(Case& t, const std::string& name, const std::vector<double>& counts) {
  std::vector<double> offsets{0};
  std::partial_sum(counts.begin(), counts.end(), std::back_inserter(offsets));
  return t.given(name, DType::i32, offsets);
}

// Every form of both ops, as forward ops: the reference has them all.
void record_grouped(Case& t, const GroupedRow& row) {
  Recorder& r = t.recorder();
  const DType dtype = r.settings().dtype;
  const auto rows = static_cast<int64_t>(std::accumulate(row.counts.begin(), row.counts.end(), 0.0));
  const GroupedShape shape{rows, row.n, row.k, std::ssize(row.counts)};
  GroupedShape turned = shape;
  turned.b_transposed = true;

  const int64_t tokens = (rows + 1) / 2;
  std::vector<double> picks(rows);
  for (int64_t i = 0; i < rows; ++i) picks[i] = static_cast<double>((i * i + 7 * i + tokens - 1) % tokens);
  const Tensor sources = t.given("sources", DType::i32, picks);
  const Tensor offsets = offsets_of(t, "offsets", row.counts);
  const Tensor rows_n = t.random_matrix("rows by n", dtype, rows, row.n);
  const Tensor rows_k = t.random_matrix("rows by k", dtype, rows, row.k);
  const Tensor tokens_n = t.random_matrix("tokens by n", dtype, tokens, row.n);
  const Tensor tokens_k = t.random_matrix("tokens by k", dtype, tokens, row.k);
  const Tensor weights = t.random_matrix("weights", dtype, shape.experts * row.n, row.k);

  const auto out = [&](const char* name) { return r.activation(name, rows, row.n); };
  r.record(op::GroupedMatmul<>{shape, rows_k, weights, {}, offsets, out("plain")});
  r.record(op::GroupedMatmul<>{shape, tokens_k, weights, sources, offsets, out("gathered")});
  r.record(op::GroupedMatmul<>{turned, rows_k, weights, {}, offsets, out("transposed")});
  r.record(op::GroupedMatmul<>{turned, tokens_k, weights, sources, offsets, out("gathered and transposed")});

  const auto sum = [&](const char* name) { return t.random_matrix(name, DType::f32, shape.experts * row.n, row.k); };
  r.record(op::GroupedMatmulAdd<>{shape, rows_n, rows_k, {}, {}, offsets, sum("sum")});
  r.record(op::GroupedMatmulAdd<>{shape, tokens_n, rows_k, sources, {}, offsets, sum("sum, a gathered")});
  r.record(op::GroupedMatmulAdd<>{shape, rows_n, tokens_k, {}, sources, offsets, sum("sum, b gathered")});
  const Tensor blank = r.tensor("sum, overwritten", Role::activation, DType::f32, shape.experts * row.n, row.k);
  op::GroupedMatmulAdd<> first{shape, tokens_n, rows_k, sources, {}, offsets, blank};
  first.sum.overwrites = true;
  r.record(first);
}

// One token's row, from among few rows of its expert and from among many, at every place of a tile.
void expect_bits_of_a_row_alone(Device& device, DType dtype) {
  constexpr int64_t kN = 40;
  constexpr int64_t kK = 520;
  Case t({.dtype = dtype});
  const Tensor tokens = t.random_matrix("tokens", dtype, 2, kK);
  const Tensor weights = t.random_matrix("weights", dtype, 2 * kN, kK);
  struct Result {
    Tensor out;
    int64_t first;  // of the token's rows, which go on to the end
  };
  std::vector<Result> results;
  for (const auto& [first, count] : {std::pair{0, 1}, {5, 2}, {3, 131}}) {
    std::vector<double> picks(first + count);
    std::fill_n(picks.begin(), first, 1);
    const Tensor out = t.recorder().activation("out", first + count, kN);
    t.recorder().record(op::GroupedMatmul<>{{out.rows, kN, kK, 2, true},
                                            tokens,
                                            weights,
                                            t.given("sources", DType::i32, picks),
                                            offsets_of(t, "offsets", {1.0 * first, 1.0 * count}),
                                            out});
    results.push_back({out, first});
  }

  const Case::Recorded recorded = t.finish();
  const Values values = run_on_device(device, recorded.graph, recorded.start, Allocations::bare);
  const std::vector<double>& alone = values.at(results[0].out.buffer);
  for (const auto& [out, first] : results) {
    for (int64_t row = first; row < out.rows; ++row) {
      ASSERT_TRUE(std::equal(alone.begin(), alone.end(), values.at(out.buffer).begin() + row * kN))
          << "row " << row << " of " << out.rows;
    }
  }
}

TEST(CpuGrouped, ARowKeepsItsBitsAmongOthers) { expect_bits_of_a_row_alone(*open_cpu(3), DType::f32); }

TEST(CudaGrouped, ARowKeepsItsBitsAmongOthers) {
  SNUG_NEEDS_CUDA();
  expect_bits_of_a_row_alone(*cuda_for_tests().device, DType::bf16);
}

}  // namespace

std::vector<OpCase> grouped_cases() {
  const GroupedRow rows[] = {
      {"one_row", {1}, 8, 8},
      {"empty_experts", {0, 37, 0, 0, 5, 0}, 24, 40},
      {"all_rows_on_one_expert", {0, 300, 0}, 16, 24},
      {"around_whole_tiles", {128, 127, 129, 256}, 8, 16},
      {"wide_and_deep", {7, 18}, 520, 280},
      {"more_experts_than_lanes", with_many_experts(), 8, 8},
      {"several_blocks_of_rows", {1600, 1}, 8, 8},
  };
  std::vector<OpCase> cases;
  for (const GroupedRow& row : rows) {
    cases.push_back({std::string("grouped_") + row.name, {}, [row](Case& t) { record_grouped(t, row); }});
  }
  return cases;
}

}  // namespace snug::test
