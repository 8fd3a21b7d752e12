#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/cpu_device.hpp"
#include "tests/ops/device_run.hpp"
#include "tests/ops/op_case.hpp"
#include "tests/support/cuda_for_tests.hpp"

namespace snug::test {
namespace {

// These ops are fp32 on both devices.
constexpr double kError = 1e-5;

OpCase square_sum_case(const std::string& name, int64_t count, DType dtype = DType::f32) {
  return {"square_sum_" + name,
          {},
          [=](Case& t) {
            const Tensor x = t.given("x", dtype, t.random(count, normal(1)));
            // Twice, as each launch must leave the count of arrivals ready for the next.
            for (int turn = 0; turn < 2; ++turn) t.recorder().record(op::SquareSum<>{count, x, t.recorder().totals()});
          },
          1e-7,
          1e-7};
}

// The table cannot compare results that are not finite, so the engine's tests have the other cases.
OpCase latch_case() {
  return {"latch_failure_passes_a_finite_step", {}, [=](Case& t) {
            Recorder& r = t.recorder();
            t.set(r.totals(), {3, 25});
            r.record(op::LatchFailure<>{r.totals(), t.given("has failed", DType::i32, {0})});
          }};
}

// Under SAM the host is told the first pass's loss, so only the norm can tell it that the second pass was not applied.
void expect_the_norm_to_show_an_infinite_loss(Device& device) {
  Case t({.dtype = device.info().target.dtype});
  Recorder& r = t.recorder();
  t.set(r.totals(), {std::numeric_limits<double>::infinity(), 25});
  const op::LatchFailure<> latch{r.totals(), t.given("has failed", DType::i32, {0})};
  r.record(latch);
  const Case::Recorded recorded = t.finish();
  const Values values = run_on_device(device, recorded.graph, recorded.start, Allocations::guarded);
  EXPECT_TRUE(std::isnan(values.at(latch.totals.buffer)[1]));
  EXPECT_EQ(values.at(latch.has_failed.buffer)[0], 1);
}

TEST(CpuLatchFailure, ShowsAnInfiniteLossInTheNorm) { expect_the_norm_to_show_an_infinite_loss(*open_cpu(1)); }

TEST(CudaLatchFailure, ShowsAnInfiniteLossInTheNorm) {
  SNUG_NEEDS_CUDA();
  expect_the_norm_to_show_an_infinite_loss(*cuda_for_tests().device);
}

struct Update {
  int64_t count, decayed;
  double clip = 1;
  StepTotals totals = {3, 25};
  bool rounded = true;
};

OpCase adamw_case(const std::string& name, const Update& update) {
  return {"adamw_" + name,
          {},
          [=](Case& t) {
            Recorder& r = t.recorder();
            t.set(r.scalars(), {1, 0.0625, 0.25, 0.125});
            t.set(r.totals(), {update.totals.loss, update.totals.grad_squares});
            const auto normals = [&](const char* what, float spread) {
              return t.given(what, DType::f32, t.random(update.count, normal(spread)));
            };
            std::vector<double> squares = t.random(update.count, normal(0.1f));
            for (double& value : squares) value *= value;
            r.record(op::AdamW<>{
                {0.9, 0.95, 1e-3, 0.5, update.clip},
                update.count,
                update.decayed,
                r.scalars(),
                r.totals(),
                normals("gradient", 1),
                normals("master", 1),
                normals("first_moment", 0.1f),
                t.given("second_moment", DType::f32, squares),
                update.rounded ? t.given("rounded", DType::bf16, std::vector(update.count, 0.0)) : Tensor{}});
          },
          kError,
          kError};
}

// Only the CPU can write fp32, so with `is_rounded` off each device writes its own type.
OpCase ascend_case(const std::string& name, int64_t count, StepTotals totals, bool is_rounded = false) {
  return {"ascend_" + name, {}, [=](Case& t) {
            Recorder& r = t.recorder();
            t.set(r.totals(), {totals.loss, totals.grad_squares});
            op::Ascend<> op{count, 2, r.totals(), t.given("gradient", DType::f32, t.random(count, normal(1))),
                            t.given("master", DType::f32, t.random(count, normal(1)))};
            const DType dtype = is_rounded ? DType::bf16 : r.settings().dtype;
            op.out = t.given("ascended", dtype, std::vector(count, 0.0));
            r.record(op);
          }};
}

struct Factored {
  int64_t rows, columns;
  int64_t first = 0, left_out = 0;  // elements before the range, and after it
  float gradient = 1, master = 1;   // their spreads
  float history = 0.1f;             // the spread of earlier gradients, as a fraction of this one's
  int64_t unused_rows = 0;          // the last ones, which have never had a gradient
  AdafactorSettings settings = {.weight_decay = 0.5, .clip = 1};
  StepTotals totals = {3, 25};
  bool rounded = true;
};

// The buffers hold the whole tensor, so that reading or writing outside the range shows.
void record_adafactor(Case& t, const Factored& row) {
  Recorder& r = t.recorder();
  t.set(r.scalars(), {1, 0.0625, 0, 0, 0.375, 0.25});
  t.set(r.totals(), {row.totals.loss, row.totals.grad_squares});
  AdafactorShape shape{row.rows, row.columns, row.first};
  const int64_t elements = shape.elements();
  shape.count = elements - row.first - row.left_out;

  std::vector<double> gradients = t.random(elements, normal(row.gradient));
  std::vector<double> history = t.random(shape.statistics(), normal(row.history * row.gradient));
  for (double& value : history) value = static_cast<float>(value * value + std::pow(row.history * row.gradient, 2));
  std::fill(gradients.end() - row.unused_rows * row.columns, gradients.end(), 0);
  std::fill_n(history.begin() + row.rows - row.unused_rows, row.unused_rows, 0);

  const auto range = [&](const char* name, DType dtype, const std::vector<double>& values) {
    return t.given(name, dtype, values).part(shape.first * size_of(dtype), shape.count * size_of(dtype));
  };
  const Span gradient = range("gradient", DType::f32, gradients);
  const Span master = range("master", DType::f32, t.random(elements, normal(row.master)));
  const Span rounded = row.rounded ? range("rounded", DType::bf16, std::vector(elements, 0.0)) : Span{};
  const Tensor averages = t.given("averages", DType::f32, history);
  const Tensor sums = r.tensor("sums", Role::scratch, DType::f32, shape.statistics(), 1);
  const Tensor squares = r.tensor("update_squares", Role::scratch, DType::f32, 1, 1);
  r.record(op::AdafactorSums<>{shape, gradient, master, sums});
  r.record(op::AdafactorAverages<>{shape, row.settings, r.scalars(), r.totals(), gradient, sums, averages, squares});
  r.record(op::AdafactorApply<>{shape, row.settings, r.scalars(), r.totals(), gradient, sums, averages, squares, master,
                                rounded});
}

OpCase adafactor_case(const std::string& name, const Factored& row) {
  return {"adafactor_" + name, {}, [=](Case& t) { record_adafactor(t, row); }, kError, kError};
}

}  // namespace

std::vector<OpCase> optimizer_cases() {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return {
      square_sum_case("one", 1),
      square_sum_case("odd_count", 4099),
      square_sum_case("large", 1'500'001),
      square_sum_case("bf16_one", 1, DType::bf16),
      square_sum_case("bf16_odd_count", 300'007, DType::bf16),

      latch_case(),

      adamw_case("one", {1, 1}),
      adamw_case("odd_counts", {4099, 1001}),
      adamw_case("large", {300'032, 299'904}),
      adamw_case("no_decay_no_clip", {.count = 1000, .decayed = 0, .clip = 0}),
      adamw_case("under_the_clip", {.count = 1000, .decayed = 1000, .clip = 10}),
      adamw_case("master_alone", {.count = 1001, .decayed = 500, .rounded = false}),
      adamw_case("skips_an_infinite_gradient", {.count = 1000, .decayed = 500, .clip = 0, .totals = {3, kInfinity}}),
      adamw_case("skips_a_nan_loss", {.count = 1000, .decayed = 500, .totals = {std::nan(""), 25}}),

      ascend_case("one", 1, {3, 25}),
      ascend_case("odd_count", 4099, {3, 25}),
      ascend_case("large_rounded", 300'032, {3, 25}, true),

      adafactor_case("one", {1, 1}),
      adafactor_case("one_row", {1, 1000}),
      adafactor_case("one_column", {1000, 1}),
      adafactor_case("odd_sizes", {131, 301}),
      adafactor_case("odd_rows_of_whole_packs", {131, 520}),
      adafactor_case("tall", {16'501, 12}),
      adafactor_case("wide", {3, 9000}),
      adafactor_case("from_mid_row_to_mid_row", {200, 300, 20'096, 9'952}),
      adafactor_case("from_mid_row_with_odd_columns", {200, 301, 20'096, 9'001}),
      adafactor_case("to_mid_pack", {70, 300, 128, 1'001}),
      adafactor_case("from_a_multiple_of_8", {70, 300, 1'208, 392}),
      adafactor_case("within_a_row", {3, 1000, 1'152, 1'592}),
      adafactor_case("empty_range", {70, 300, 1'280, 19'720}),
      adafactor_case("unused_rows", {.rows = 80, .columns = 48, .unused_rows = 15}),
      adafactor_case("update_under_its_clip", {.rows = 70, .columns = 48, .history = 2}),
      adafactor_case("no_decay_no_clip", {.rows = 70, .columns = 48, .settings = {0, 0}, .rounded = false}),
      adafactor_case("under_the_clip", {.rows = 70, .columns = 48, .settings = {0.5, 10}}),
      adafactor_case("floors_the_mean", {.rows = 70, .columns = 48, .gradient = 1e-4f, .history = 4}),
      adafactor_case("floors_the_variance", {.rows = 70, .columns = 48, .gradient = 1e-7f}),
      adafactor_case("floors_the_weights", {.rows = 70, .columns = 48, .master = 1e-4f}),
      adafactor_case("skips_an_infinite_gradient", {.rows = 70, .columns = 48, .totals = {3, kInfinity}}),
      adafactor_case("skips_a_nan_loss", {.rows = 70, .columns = 48, .totals = {std::nan(""), 25}}),
      adafactor_case("vector_of_one", {0, 1}),
      adafactor_case("vector", {0, 6400}),
      adafactor_case("vector_range", {0, 5001, 256, 102}),
      adafactor_case("vector_from_a_multiple_of_8", {0, 301, 24, 13}),
      adafactor_case("vector_empty_range", {0, 300, 128, 172}),
      adafactor_case("vector_floors_the_variance", {.rows = 0, .columns = 301, .gradient = 1e-7f}),
      adafactor_case("vector_skips_a_nan_loss", {.rows = 0, .columns = 300, .totals = {std::nan(""), 25}}),

      {"guard_check",
       {},
       [](Case& t) {
         std::vector<double> bytes(300, 0xff);
         bytes[2] = bytes[3] = bytes[170] = bytes[299] = 0;
         const Tensor gap = t.given("gap", DType::bytes, bytes);
         t.recorder().record(op::GuardCheck<>{297, gap.row_range(3, 297), t.given("damaged", DType::i32, {10})});
       }},
  };
}

}  // namespace snug::test
