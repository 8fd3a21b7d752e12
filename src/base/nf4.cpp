#include "base/nf4.hpp"

#include <cmath>

namespace snug {
namespace {

// torch.linspace(0.1, 1, steps + 1)[index] in fp32, which counts from the nearer end.
float from_tenth_to_one(int index, int steps) {
  const float step = (1 - 0.1f) / static_cast<float>(steps);
  return index < (steps + 1) / 2 ? std::fma(step, static_cast<float>(index), 0.1f)
                                 : std::fma(-step, static_cast<float>(steps - index), 1.0f);
}

}  // namespace

Nf4Header usual_nf4_header() {
  // Quantiles of the normal distribution, with an exact zero.
  Nf4Header header{.values = {-1.0f, -0.6961928009986877f, -0.5250730514526367f, -0.39491748809814453f,
                              -0.28444138169288635f, -0.18477343022823334f, -0.09105003625154495f, 0.0f,
                              0.07958029955625534f, 0.16093020141124725f, 0.24611230194568634f, 0.33791524171829224f,
                              0.44070982933044434f, 0.5626170039176941f, 0.7229568362236023f, 1.0f},
                   .nested_values = {0, 1}};
  // Seven decades with both signs. Each has twice the steps of the one below.
  float* next = header.nested_values + 2;
  for (int decade = 0; decade < 7; ++decade) {
    const int steps = 1 << decade;
    for (int step = 0; step < steps; ++step) {
      const float middle = (from_tenth_to_one(step, steps) + from_tenth_to_one(step + 1, steps)) / 2;
      const float value = static_cast<float>(std::pow(10.0, decade - 6)) * middle;
      *next++ = value;
      *next++ = -value;
    }
  }
  std::sort(std::begin(header.nested_values), std::end(header.nested_values));
  return header;
}

}  // namespace snug
