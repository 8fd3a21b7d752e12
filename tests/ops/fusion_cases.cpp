// Matmuls with what rides on them. The names hold "linear", so that they also run on a cuBLASLt without epilogues.
#include <gtest/gtest.h>

#include <cmath>

#include "tests/ops/op_case.hpp"

namespace snug::test {
namespace {

void record_mlp(Case& t, int64_t width, int64_t inner, LinearOptions options) {
  options.init = normal(1 / std::sqrt(static_cast<float>(width)));
  const Tensor h = gelu(t.scope("act"), linear(t.scope("up"), t.input(width), inner, options));
  t.output(linear(t.scope("down"), h, width, options));
}

OpCase mlp_case(const std::string& name, int64_t rows, int64_t width, int64_t inner, const LinearOptions& options) {
  return {"linear_gelu_" + name, {.length = rows}, [=](Case& t) { record_mlp(t, width, inner, options); }};
}

// The sum holds no numbers at the start.
OpCase overwriting_case(const std::string& name, int64_t m, int64_t n, int64_t k) {
  return {"linear_overwrites_" + name, {.length = k}, [=](Case& t) {
            Recorder& r = t.recorder();
            const auto operand = [&](int64_t columns) {
              return t.random_matrix("operand", r.settings().dtype, k, columns);
            };
            op::MatmulAdd<> matmul{
                {m, n, k, true, false}, operand(m), operand(n), r.tensor("sum", Role::activation, DType::f32, m, n)};
            matmul.sum.overwrites = true;
            r.record(matmul);
          }};
}

std::vector<std::string_view> names_of(const std::vector<Op>& ops) {
  std::vector<std::string_view> names;
  names.reserve(ops.size());
  for (const Op& op : ops) names.push_back(name_of(op));
  return names;
}

TEST(CpuFusion, LeavesAnMlpOnlyProducts) {
  Case t({});
  record_mlp(t, 8, 32, {});
  const Stage stage = t.finish().graph.stages[0];
  using Names = std::vector<std::string_view>;
  EXPECT_EQ(names_of(stage.forward), (Names{"matmul_gelu", "matmul"}));
  EXPECT_EQ(names_of(stage.backward), (Names{"matmul_add", "matmul_gelu_backward", "matmul_add", "matmul"}));
}

}  // namespace

std::vector<OpCase> fusion_cases() {
  return {
      mlp_case("one_row", 1, 16, 64, {}),
      mlp_case("inputs_first", 65, 40, 136, {.inputs_first = true}),
      mlp_case("no_bias", 63, 24, 72, {.bias = false}),
      mlp_case("odd_sizes", 37, 13, 67, {}),  // rows that no GELU epilogue takes
      // From 128 on every side, a CPU with AVX2 takes snug's own matmul.
      mlp_case("large", 131, 130, 264, {.inputs_first = true}),
      frozen(mlp_case("with_adapters", 63, 24, 72, {})),  // so both matmuls have an addend
      overwriting_case("odd_sizes", 37, 67, 13),
      overwriting_case("several_bands_a_thread", 3200, 128, 128),
  };
}

}  // namespace snug::test
