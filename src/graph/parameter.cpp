#include "graph/parameter.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>

#include "base/random.hpp"

namespace snug {

int64_t Parameter::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

void initial_values(const Parameter& parameter, uint64_t seed, int64_t first, std::span<float> values) {
  const Init init = parameter.init;
  if (init.spread == 0) return std::fill(values.begin(), values.end(), init.mean);

  const uint64_t key = random_key(seed, parameter.name);
  if (init.is_log_of_uniform) {
    for (int64_t at = 0; at < std::ssize(values); ++at)
      values[at] =
          std::log(std::lerp(0.01f, init.spread, static_cast<float>(random_bits(key, first + at) >> 40) * 0x1p-24f));
    return;
  }

  // Box-Muller: each 64 random bits give two neighbours.
  const int64_t end = first + static_cast<int64_t>(values.size());
#pragma omp parallel for
  for (int64_t pair = first / 2; pair < (end + 1) / 2; ++pair) {
    const uint64_t bits = random_bits(key, pair);
    const float uniform = (static_cast<float>(bits >> 32) + 0.5f) * 0x1p-32f;
    const float angle = static_cast<float>(bits & 0xffffff) * 0x1p-23f * std::numbers::pi_v<float>;
    const float radius = init.spread * std::sqrt(-2 * std::log(uniform));
    const float even = init.mean + (init.is_uniform ? init.spread * (2 * uniform - 1) : radius * std::cos(angle));
    const float odd = init.mean + (init.is_uniform ? init.spread * (angle * std::numbers::inv_pi_v<float> - 1)
                                                   : radius * std::sin(angle));
    if (2 * pair >= first) values[2 * pair - first] = even;
    if (2 * pair + 1 < end) values[2 * pair + 1 - first] = odd;
  }
  if (init.zero_row < 0) return;
  const auto start_of = [&](int64_t row) {
    return values.begin() + (std::clamp(row * parameter.shape.back(), first, end) - first);
  };
  std::fill(start_of(init.zero_row), start_of(init.zero_row + 1), 0.0f);
}

}  // namespace snug
