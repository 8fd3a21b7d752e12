#include "tests/ops/delta_reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace snug::test {
namespace {

int64_t position_in_document(int64_t row, int64_t length, const double* first_visible) {
  return row % length - (first_visible != nullptr ? std::llround(first_visible[row]) : 0);
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

std::vector<double> unit_vector(const double* x, int64_t size) {
  const double length = std::sqrt(std::inner_product(x, x + size, x, 0.0) + kL2NormEpsilon);
  std::vector<double> unit(size);
  std::transform(x, x + size, unit.begin(), [&](double value) { return value / length; });
  return unit;
}

}  // namespace

void reference_of(const op::CausalConv<>& o, const NumbersAt& at) {
  const auto [sequences, length, channels, taps] = o.shape;
  const int64_t kept = (kMostConvTaps - 1) * channels;
  const double *weight = at(o.weight), *first_visible = at(o.first_visible);
  double *out = at(o.out), *history = at(o.history);
  std::vector<double> x(kept);
  if (history != nullptr && first_visible[0] < 0) x.assign(history, history + kept);
  x.insert(x.end(), at(o.x), at(o.x) + sequences * length * channels);
  for (int64_t i = 0; i < sequences * length * channels; ++i) {
    double sum = 0;
    for (int64_t d = 0; d < taps && d <= position_in_document(i / channels, length, first_visible); ++d)
      sum += weight[i % channels * taps + taps - 1 - d] * x[kept + i - d * channels];
    out[i] = sum * logistic(sum);
  }
  if (history == nullptr) return;
  const int64_t tokens = std::count_if(first_visible, first_visible + length, [](double first) { return first <= 0; });
  std::copy_n(&x[tokens * channels], kept, history);
}

void reference_of(const op::DeltaRule<>& o, const NumbersAt& at) {
  const auto [sequences, length, key_heads, heads, key_size, value_size] = o.shape;
  std::vector<double> own(heads * value_size * key_size);
  double *states = o.state ? at(o.state) : own.data(), *out = at(o.out);
  for (int64_t gate = 0; gate < sequences * length * heads; ++gate) {
    const int64_t row = gate / heads, head = gate % heads, key_head = head / (heads / key_heads);
    const double* qkv = at(o.qkv) + row * o.shape.qkv_columns();
    const std::vector<double> q = unit_vector(qkv + key_head * key_size, key_size);
    const std::vector<double> k = unit_vector(qkv + (key_heads + key_head) * key_size, key_size);
    const double* v = qkv + 2 * key_heads * key_size + head * value_size;
    const double g = -std::exp(at(o.a_log)[head]) * std::log1p(std::exp(at(o.a)[gate] + at(o.dt_bias)[head]));
    const bool is_padding = o.state && at(o.first_visible)[row] > 0;
    const double decay = is_padding ? 1 : position_in_document(row, length, at(o.first_visible)) == 0 ? 0 : std::exp(g);
    const double beta = is_padding ? 0 : logistic(at(o.b)[gate]);
    for (int64_t c = 0; c < value_size; ++c) {
      double* s = states + (head * value_size + c) * key_size;
      for (int64_t i = 0; i < key_size; ++i) s[i] *= decay;
      const double update = beta * (v[c] - std::inner_product(k.begin(), k.end(), s, 0.0));
      for (int64_t i = 0; i < key_size; ++i) s[i] += update * k[i];
      out[gate * value_size + c] = std::inner_product(q.begin(), q.end(), s, 0.0) / std::sqrt(key_size);
    }
  }
}

}  // namespace snug::test
