// Rounding has no slope for finite differences to find, so these rows record FP8's ops by hand, all as forward ops.
// tests/train/fp8_test.cpp checks the gradients that they make up.
#include <gtest/gtest.h>

#include <cmath>

#include "runtime/cpu_device.hpp"
#include "tests/ops/device_run.hpp"
#include "tests/support/cuda_for_tests.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug::test {
namespace {

Tensor record_maximum(Recorder& r, const Tensor& x) {
  const Tensor maximum = r.tensor("maximum", Role::activation, DType::f32, 1, 1);
  r.record(op::Maximum<>{{x.rows, x.columns}, x, maximum});
  return maximum;
}

enum class Fp8Copies : uint8_t { plain, transposed, both };

op::Quantize<> record_quantize(Recorder& r, const Tensor& x, const Tensor& maximum, DType dtype, Fp8Copies copies) {
  op::Quantize<> quantize{{x.rows, x.columns}, x, maximum};
  if (copies != Fp8Copies::transposed) quantize.out = r.tensor("fp8", Role::activation, dtype, x.rows, x.columns);
  if (copies != Fp8Copies::plain)
    quantize.transposed = r.tensor("transposed", Role::activation, dtype, x.columns, padded_for_fp8(x.rows));
  quantize.scale = r.tensor("scale", Role::activation, DType::f32, 1, 1);
  r.record(quantize);
  return quantize;
}

op::Quantize<> random_fp8(Case& t, MatrixShape shape, DType dtype, Fp8Copies copies, float spread = 1) {
  Recorder& r = t.recorder();
  const Tensor x = r.activation("x", shape.rows, shape.columns);
  t.set(x, t.random(x.elements(), normal(spread)));
  return record_quantize(r, x, record_maximum(r, x), dtype, copies);
}

OpCase fp8_quantize_case(const std::string& name, MatrixShape shape, DType dtype, Fp8Copies copies, float spread) {
  return {"fp8_quantize_" + name, {}, [=](Case& t) { random_fp8(t, shape, dtype, copies, spread); }, 1e-12, 1e-12};
}

OpCase fp8_matmul_case(const std::string& name, int64_t m, int64_t n, int64_t k, DType a_dtype, bool has_bias,
                       bool has_addend) {
  return {"fp8_matmul_" + name, {}, [=](Case& t) {
            Recorder& r = t.recorder();
            const op::Quantize<> a = random_fp8(t, {m, k}, a_dtype, Fp8Copies::plain, 5);
            const op::Quantize<> b = random_fp8(t, {n, k}, DType::e4m3, Fp8Copies::plain, 0.03f);
            const auto optional = [&](bool is_given, int64_t rows) {
              return is_given ? t.random_matrix("term", r.settings().dtype, rows, n) : Tensor{};
            };
            r.record(op::Fp8Matmul<>{{m, n, k, false, true},
                                     Span(a.out),
                                     Span(b.out),
                                     Span(a.scale),
                                     Span(b.scale),
                                     optional(has_bias, 1),
                                     optional(has_addend, m),
                                     r.activation("out", m, n)});
          }};
}

// As for a weight's gradient: k is the number of tokens.
OpCase fp8_matmul_add_case(const std::string& name, int64_t m, int64_t n, int64_t k, bool overwrites) {
  return {"fp8_matmul_add_" + name,
          {},
          [=](Case& t) {
            const op::Quantize<> a = random_fp8(t, {k, m}, DType::e5m2, Fp8Copies::transposed);
            const op::Quantize<> b = random_fp8(t, {k, n}, DType::e4m3, Fp8Copies::transposed);
            AccumulatorOperand sum = overwrites ? t.recorder().tensor("sum", Role::activation, DType::f32, m, n)
                                                : t.random_matrix("sum", DType::f32, m, n);
            sum.overwrites = overwrites;
            t.recorder().record(op::Fp8MatmulAdd<>{
                {m, n, k, false, true}, Span(a.transposed), Span(b.transposed), Span(a.scale), Span(b.scale), sum});
          },
          1e-5,
          1e-5};
}

// A layer, with the maxima of its result and of its input's gradient.
OpCase fp8_maxima_case(const std::string& name, int64_t rows, int64_t columns,
                       Tensor (*layer)(const Scope&, const Tensor&)) {
  return {"fp8_maxima_of_" + name, {.length = rows}, [=](Case& t) {
            Recorder& r = t.recorder();
            const Tensor x = t.input(columns);
            r.on_backward([&r, x] { record_maximum(r, r.gradient(x)); });
            const Tensor out = layer(t.scope(), x);
            record_maximum(r, out);
            t.output(out);
          }};
}

Tensor rms_norm_layer(const Scope& scope, const Tensor& x) { return norm(scope, x, {1e-5f, NormKind::rms}); }

// Runs what `record` records, and returns all that was written.
Values run_fp8_ops(Device& device, const std::function<void(Case&)>& record) {
  Case t({.dtype = device.info().target.dtype});
  record(t);
  const Case::Recorded recorded = t.finish();
  return run_on_device(device, recorded.graph, recorded.start, Allocations::guarded);
}

// tests/fixtures/make_fp8.py writes the files.
void expect_the_fp8_bits_of_pytorch(Device& device) {
  constexpr int64_t kSide = 256;
  for (const auto& [dtype, largest] : {std::pair{DType::e4m3, 448.0}, {DType::e5m2, 57344.0}}) {
    std::vector<double> numbers(kSide * kSide);
    for (size_t bits = 0; bits < numbers.size(); ++bits) numbers[bits] = to_float(Bf16{static_cast<uint16_t>(bits)});
    op::Quantize<> quantize;
    const Values results = run_fp8_ops(device, [&, kind = dtype, maximum = largest](Case& t) {
      const Tensor x = t.recorder().activation("x", kSide, kSide);
      t.set(x, numbers);
      quantize = record_quantize(t.recorder(), x, t.given("maximum", DType::f32, {maximum}), kind, Fp8Copies::both);
    });
    const std::string torch = content_of("tests/fixtures/fp8/" + std::string(name_of(dtype)) + ".bin");
    ASSERT_EQ(torch.size(), numbers.size());
    EXPECT_EQ(results.at(quantize.scale.buffer)[0], 1);
    for (size_t i = 0; i < numbers.size(); ++i) {
      const int kept = std::isnan(numbers[i]) ? 0x7f : 0xff;  // a NaN loses its sign on the way to a card
      const auto byte_of = [&](const Span& copy, size_t at) {
        return static_cast<int>(results.at(copy.buffer)[at]) & kept;
      };
      ASSERT_EQ(byte_of(quantize.out, i), torch[i] & kept) << name_of(dtype) << " of " << numbers[i];
      ASSERT_EQ(byte_of(quantize.transposed, i % kSide * kSide + i / kSide), torch[i] & kept) << numbers[i];
    }
  }
}

// Saturation would hide such a number, and the step would go on with a wrong gradient.
void expect_no_scale_unless_finite(Device& device) {
  for (const double bad : {INFINITY, -INFINITY, NAN}) {
    op::Quantize<> quantize;
    const Values results = run_fp8_ops(device, [&](Case& t) {
      Recorder& r = t.recorder();
      const Tensor x = r.activation("x", 70, 144);
      std::vector<double> numbers = t.random(x.elements(), normal(1));
      numbers[4321] = bad;
      t.set(x, numbers);
      quantize = record_quantize(r, x, record_maximum(r, x), DType::e4m3, Fp8Copies::plain);
    });
    EXPECT_TRUE(std::isnan(results.at(quantize.scale.buffer)[0])) << bad;
  }
}

TEST(CpuFp8, CastsAsPyTorchDoes) { expect_the_fp8_bits_of_pytorch(*open_cpu(3)); }
TEST(CpuFp8, PassesOnWhatIsNotFinite) { expect_no_scale_unless_finite(*open_cpu(3)); }

TEST(CudaFp8, CastsAsPyTorchDoes) {
  SNUG_NEEDS_CUDA();
  expect_the_fp8_bits_of_pytorch(*cuda_for_tests().device);
}

TEST(CudaFp8, PassesOnWhatIsNotFinite) {
  SNUG_NEEDS_CUDA();
  expect_no_scale_unless_finite(*cuda_for_tests().device);
}

TEST(CpuFp8, AnMlpReadsNoActivationForItsMaximumAlone) {
  Case t({.length = 5, .fp8 = true});
  const Tensor wide = linear(t.scope("up"), rms_norm_layer(t.scope("norm"), t.input(16)), 64, {});
  t.output(rms_norm_layer(t.scope("last"), linear(t.scope("down"), swiglu(t.scope(), wide), 16, {})));
  const Graph graph = t.finish().graph;
  std::map<std::string_view, int> counts;
  for (const std::vector<Op>* ops : {&graph.stages[0].forward, &graph.stages[0].backward}) {
    for (const Op& op : *ops) ++counts[name_of(op)];
  }
  EXPECT_EQ(counts["maximum"], 2) << "one for each weight";
  EXPECT_EQ(counts["quantize"], 6) << "one for each weight, input and gradient";
  EXPECT_EQ(counts["fp8_matmul"], 4);
  EXPECT_EQ(counts["fp8_matmul_add"], 2);
}

}  // namespace

std::vector<OpCase> fp8_cases() {
  return {
      fp8_quantize_case("one_row", {1, 16}, DType::e4m3, Fp8Copies::both, 1),
      fp8_quantize_case("ragged_tiles", {261, 144}, DType::e4m3, Fp8Copies::both, 300),
      fp8_quantize_case("small_gradient", {67, 272}, DType::e5m2, Fp8Copies::both, 1e-9f),
      fp8_quantize_case("zeros", {17, 32}, DType::e5m2, Fp8Copies::both, 0),
      fp8_matmul_case("one_row", 1, 16, 16, DType::e4m3, false, false),
      fp8_matmul_case("bias", 37, 48, 80, DType::e4m3, true, false),
      fp8_matmul_case("bias_and_residual", 131, 144, 128, DType::e4m3, true, true),
      fp8_matmul_case("of_a_gradient", 65, 32, 48, DType::e5m2, false, true),
      fp8_matmul_add_case("ragged_tokens", 48, 32, 67, false),
      fp8_matmul_add_case("overwrites", 16, 80, 1, true),
      fp8_maxima_case("a_norm", 700, 48, rms_norm_layer),
      fp8_maxima_case("a_wide_norm", 9, 1600, rms_norm_layer),
      fp8_maxima_case("an_odd_norm", 9, 37, rms_norm_layer),
      fp8_maxima_case("swiglu", 9, 2 * 1040, [](const Scope& scope, const Tensor& x) { return swiglu(scope, x); }),
      fp8_maxima_case("gelu", 37, 267, gelu),
  };
}

}  // namespace snug::test
