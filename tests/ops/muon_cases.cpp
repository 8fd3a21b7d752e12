#include <cmath>
#include <limits>

#include "tests/ops/op_case.hpp"

namespace snug::test {
namespace {

struct MuonUpdate {
  int64_t count;
  int64_t past_matrices = 0;
  double clip = 1;
  StepTotals totals = {3, 25};
  bool is_for_a_card = false;  // the direction is in bf16 on the CPU too, as on the host beside a GPU
  bool rounded = true;
};

Tensor normals(Case& t, const char* name, DType dtype, int64_t count) {
  return t.given(name, dtype, t.random(count, normal(1)));
}

Tensor begin_update(Case& t, const MuonUpdate& row) {
  Recorder& r = t.recorder();
  t.set(r.scalars(), {1, 0.0625});
  t.set(r.totals(), {row.totals.loss, row.totals.grad_squares});
  return normals(t, "direction", row.is_for_a_card ? DType::bf16 : r.settings().dtype, row.count);
}

OpCase momentum_case(const std::string& name, const MuonUpdate& row) {
  return {"muon_momentum_" + name, {}, [=](Case& t) {
            const Tensor direction = begin_update(t, row);
            t.recorder().record(op::MuonMomentum<>{row.count, row.count - row.past_matrices, row.clip,
                                                   t.recorder().totals(), normals(t, "gradient", DType::f32, row.count),
                                                   normals(t, "momentum", DType::f32, row.count), direction});
          }};
}

OpCase apply_case(const std::string& name, const MuonUpdate& row) {
  const auto record = [=](Case& t) {
    Recorder& r = t.recorder();
    const Tensor direction = begin_update(t, row);
    r.record(op::MuonApply<>{row.count, 0.5, r.scalars(), r.totals(), direction,
                             normals(t, "master", DType::f32, row.count),
                             row.rounded ? t.given("rounded", DType::bf16, std::vector(row.count, 0.0)) : Tensor{}});
  };
  return {"muon_apply_" + name, {}, record, 1e-5, 1e-5};
}

// `torch_error` is the largest that tests/fixtures/make_muon.py finds at this shape, between torch's iteration and the
// same in float64. A card may have twice that.
OpCase newton_schulz_case(const std::string& name, NewtonSchulzShape shape, double torch_error,
                          float spread = 0x1p-10F) {
  const auto record = [=](Case& t) {
    // Each matrix has another norm. All are small, so that the change that the table compares is the result itself.
    std::vector<double> values = t.random(shape.matrices * shape.elements(), normal(spread));
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = std::ldexp(values[i], -static_cast<int>(i / shape.elements()));
    const Tensor x = t.recorder().activation("x", shape.matrices * shape.rows, shape.columns);
    t.set(x, values);
    t.recorder().record(op::NewtonSchulz<>{shape, x});
  };
  return {"newton_schulz_" + name, {}, record, 1e-5, 2 * torch_error};
}

}  // namespace

std::vector<OpCase> muon_cases() {
  const StepTotals infinite_gradient{3, std::numeric_limits<double>::infinity()}, nan_loss{std::nan(""), 25};
  return {
      momentum_case("one", {1}),
      momentum_case("odd_counts", {4099, 1001}),
      momentum_case("large", {70'016, 128}),
      momentum_case("no_matrices", {256, 256}),
      momentum_case("no_clip", {.count = 1000, .clip = 0}),
      momentum_case("for_a_card", {.count = 1001, .past_matrices = 30, .is_for_a_card = true}),
      momentum_case("skips_an_infinite_gradient", {.count = 1000, .clip = 0, .totals = infinite_gradient}),
      momentum_case("skips_a_nan_loss", {.count = 1000, .totals = nan_loss}),

      newton_schulz_case("wide", {1, 70, 264}, 0.014),
      newton_schulz_case("tall", {1, 131, 37}, 0.020),
      newton_schulz_case("square", {1, 136, 136}, 0.013),
      newton_schulz_case("three_matrices", {3, 24, 40}, 0.016),
      newton_schulz_case("thin", {1, 3, 4001}, 0.028),
      newton_schulz_case("one_column", {1, 50, 1}, 0.025),
      newton_schulz_case("under_the_least_norm", {1, 24, 40}, 0.016, 0x1p-34F),
      newton_schulz_case("zeros", {1, 24, 40}, 0.016, 0),

      apply_case("one", {1}),
      apply_case("odd_count", {4099}),
      apply_case("large", {70'016}),
      apply_case("for_a_card", {.count = 1001, .is_for_a_card = true, .rounded = false}),
      apply_case("skips_an_infinite_gradient", {.count = 1000, .totals = infinite_gradient}),
      apply_case("skips_a_nan_loss", {.count = 1000, .totals = nan_loss}),
  };
}

}  // namespace snug::test
