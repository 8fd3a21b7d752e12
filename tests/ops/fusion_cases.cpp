// Matmuls with what rides on them. Rows named "linear" also run on a cuBLASLt without epilogues. Those named "fused"
// are wide enough for snug's own kernels, and also run on Hopper and Ada.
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

struct GatedMlp {
  int64_t width, inner;
  bool bias = false;
};

Tensor record_gated_mlp(Case& t, const Tensor& x, const GatedMlp& mlp, const Tensor& residual = {}) {
  const Init init = normal(1 / std::sqrt(static_cast<float>(mlp.width)));
  const Tensor inner = joined_linear(t.scope(), x, {{"gate", mlp.inner}, {"up", mlp.inner}}, {init, mlp.bias});
  return linear(t.scope("down"), swiglu(t.scope("act"), inner), mlp.width,
                {.init = init, .bias = mlp.bias, .residual = residual});
}

// The input's gradient has been through about eight roundings to bf16, and SwiGLU multiplies rounded numbers.
constexpr double kGatedMlpError = 1e-2;

OpCase gated_case(const std::string& name, int64_t rows, const GatedMlp& mlp, const Lora& lora = {}) {
  return {name,
          {.length = rows, .lora = lora},
          [=](Case& t) {
            const Tensor x = t.input(mlp.width);
            t.output(record_gated_mlp(t, x, mlp, t.input(mlp.width)));
          },
          OpCase{}.cpu_error,
          kGatedMlpError};
}

// With a rank but no layer to adapt, no weight has a gradient.
OpCase forward_only_case(const std::string& name, int64_t rows, const GatedMlp& mlp) {
  return {name, {.length = rows, .lora = {8, 1, {"none"}}, .mode = Mode::evaluation}, [=](Case& t) {
            record_gated_mlp(t, t.random_matrix("x", t.recorder().settings().dtype, rows, mlp.width), mlp);
          }};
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

TEST(CpuFusion, LeavesAGatedMlpOnlyMatmuls) {
  using Names = std::vector<std::string_view>;
  const auto stage_of = [](const RecordSettings& settings) {
    Case t(settings);
    const Tensor x = t.input(24), out = record_gated_mlp(t, x, {24, 32}, t.input(24));
    t.output(out);
    return t.finish().graph.stages[0];
  };
  const Stage plain = stage_of({});
  EXPECT_EQ(names_of(plain.forward), (Names{"matmul_swiglu", "matmul"}));
  EXPECT_EQ(names_of(plain.backward), (Names{"matmul_add", "matmul_swiglu_backward", "matmul_add", "matmul"}));
  EXPECT_FALSE(std::get<op::MatmulSwiGlu<>>(stage_of({.mode = Mode::evaluation}).forward[0]).inner);

  const Stage adapted = stage_of({.lora = {4}});
  EXPECT_EQ(names_of(adapted.forward),
            (Names{"matmul", "block_diagonal", "matmul_swiglu", "matmul", "block_diagonal", "matmul_low_rank"}));
  EXPECT_EQ(names_of(adapted.backward), (Names{"adapter_backward", "matmul_add", "matmul_swiglu_backward",
                                               "adapter_backward", "matmul_add", "matmul_low_rank"}));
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
      frozen(mlp_case("with_adapters", 63, 24, 72, {.inputs_first = true})),  // so both matmuls have an addend
      gated_case("linear_swiglu_one_row", 1, {13, 8}),
      gated_case("linear_swiglu_bias_and_adapters", 37, {24, 40, true}, {3, 0.5f}),
      forward_only_case("linear_swiglu_forward_only", 37, {24, 40, true}),
      gated_case("fused_swiglu_bias", 137, {136, 264, true}),
      // Three lines of tiles, and two slabs of rows for the adapters' gradients.
      gated_case("fused_swiglu_adapters", 261, {136, 136, true}, {8, 0.125f}),
      gated_case("fused_swiglu_ranks_past_a_slice", 9, {136, 128}, {40, 0.125f}),
      forward_only_case("fused_swiglu_forward_only", 70, {128, 72}),
      overwriting_case("odd_sizes", 37, 67, 13),
      overwriting_case("several_bands_a_thread", 3200, 128, 128),
  };
}

}  // namespace snug::test
