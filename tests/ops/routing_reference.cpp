#include "tests/ops/routing_reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace snug::test {
namespace {

// The indices of `keys` in their order, and in their own where keys are equal.
template <class Order>
std::vector<int64_t> stable_order(const double* keys, int64_t count, Order order) {
  std::vector<int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::stable_sort(indices.begin(), indices.end(), [&](int64_t a, int64_t b) { return order(keys[a], keys[b]); });
  return indices;
}

}  // namespace

void define(const op::Route<>& o, const NumbersAt& at) {
  const auto [sequences, length, experts, top_k, renormalizes] = o.shape;
  double *choices = at(o.choices), *places = at(o.places), *sources = at(o.sources), *scales = at(o.scales);
  std::vector<double> weights;
  for (int64_t token = 0; token < sequences * length; ++token) {
    const double* logits = at(o.logits) + token * experts;
    double* p = at(o.probabilities) + token * experts;
    double odds = 0;
    for (int64_t e = 0; e < experts; ++e) odds += std::exp(logits[e]);
    for (int64_t e = 0; e < experts; ++e) p[e] = std::exp(logits[e]) / odds;

    std::vector<int64_t> best = stable_order(logits, experts, std::greater());
    best.resize(top_k);
    std::copy(best.begin(), best.end(), choices + token * top_k);
    double chosen = 0;
    for (const int64_t e : best) chosen += p[e];
    for (const int64_t e : best) weights.push_back(renormalizes ? p[e] / chosen : p[e]);
  }

  const int64_t rows = std::ssize(weights);
  const std::vector<int64_t> pairs = stable_order(choices, rows, std::less());
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t token = pairs[row] / top_k;
    places[pairs[row]] = row;
    sources[row] = token;
    scales[row] = weights[pairs[row]];
  }
  for (int64_t e = 0; e <= experts; ++e) {
    at(o.offsets)[e] = std::count_if(choices, choices + rows, [&](double choice) { return choice < e; });
  }
}

void define(const op::RouterStats<>& o, const NumbersAt& at) {
  const auto [sequences, length, experts, top_k, renormalizes] = o.shape;
  const double *targets = at(o.targets), *choices = at(o.choices), *p = at(o.probabilities);
  double *tally = at(o.stats), *lengths = at(o.lengths);
  if (o.before) std::copy_n(at(o.before), sequences * 2 * experts, tally);
  for (int64_t token = 0; token < sequences * length; ++token) {
    const int64_t s = token / length;
    if (std::all_of(targets + token, targets + (s + 1) * length, [](double id) { return id == kNoTarget; })) continue;
    ++lengths[s];
    for (int64_t e = 0; e < experts; ++e) {
      tally[2 * s * experts + e] += std::count(choices + token * top_k, choices + (token + 1) * top_k, e);
      tally[(2 * s + 1) * experts + e] += p[token * experts + e];
    }
  }
}

void define(const op::BalanceLoss<>& o, const NumbersAt& at) {
  const auto [sequences, experts, layers, coefficient] = o.shape;
  const double* tally = at(o.stats);
  double* d_balance = at(o.d_balance);
  for (int64_t s = 0; s < sequences; ++s) {
    const double rows = layers * at(o.lengths)[s];
    for (int64_t e = 0; e < experts && rows > 0; ++e) {
      const double fraction = tally[2 * s * experts + e] / rows;
      at(o.totals)[2] += experts * fraction * tally[(2 * s + 1) * experts + e] / rows;
      d_balance[s * experts + e] = coefficient * at(o.scalars)[6] * experts * fraction / rows;
    }
  }
}

void define(const op::ExpertLoad<>& o, const NumbersAt& at) {
  const auto [sequences, experts] = o.shape;
  for (int64_t s = 0; s < sequences; ++s) {
    for (int64_t e = 0; e < experts; ++e) {
      at(o.load)[e] += at(o.stats)[2 * s * experts + e] - (o.before ? at(o.before)[2 * s * experts + e] : 0);
    }
  }
}

void define(const op::Combine<>& o, const NumbersAt& at) {
  const auto [tokens, width, top_k] = o.shape;
  const double *rows = at(o.rows), *places = at(o.places);
  double* out = at(o.out);
  if (o.addend) std::copy_n(at(o.addend), tokens * width, out);
  for (int64_t pair = 0; pair < tokens * top_k; ++pair) {
    for (int64_t c = 0; c < width; ++c) out[pair / top_k * width + c] += rows[std::llround(places[pair]) * width + c];
  }
}

}  // namespace snug::test
