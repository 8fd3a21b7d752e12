// Conversions between fp32 and the two FP8 dtypes, on the host.
#pragma once

#include <algorithm>
#include <limits>
#include <type_traits>

#include "base/dtype.hpp"

namespace snug {

template <class T>
concept Fp8 = std::is_same_v<T, E4m3> || std::is_same_v<T, E5m2>;

constexpr bool is_fp8(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }

// Calls `use` with a value of the FP8 type that `dtype` names.
template <class Use>
auto with_fp8_type(DType dtype, const Use& use) {
  return dtype == DType::e4m3 ? use(E4m3{}) : use(E5m2{});
}

template <Fp8 T>
struct Fp8Format {
  static constexpr int kMantissaBits = std::is_same_v<T, E4m3> ? 3 : 2;
  static constexpr int kBias = std::is_same_v<T, E4m3> ? 7 : 15;
  static constexpr float kLargest = std::is_same_v<T, E4m3> ? 448 : 57344;
  static constexpr float kLeastNormal = 1.0f / (1 << (kBias - 1));
  static constexpr float kLeast = kLeastNormal / (1 << kMantissaBits);
  static constexpr uint32_t kSign = 0x80, kNan = 0x7f;
  static constexpr int kDroppedBits = 23 - kMantissaBits;  // of an fp32 mantissa
};

// Rounds to the nearest, ties to even. What is out of range becomes the largest finite number.
template <Fp8 T>
constexpr T to_fp8(float value) {
  using F = Fp8Format<T>;
  const auto given = std::bit_cast<uint32_t>(value);
  const uint32_t bits = std::min(given & 0x7fffffff, std::bit_cast<uint32_t>(F::kLargest));
  const uint32_t rounded = (bits + (1 << (F::kDroppedBits - 1)) - 1 + (bits >> F::kDroppedBits & 1)) >> F::kDroppedBits;
  const uint32_t normal = rounded - ((127 - F::kBias) << F::kMantissaBits);
  // The last place of this sum is FP8's least number, so the addition does the rounding.
  constexpr float kLarge = F::kLeast * (1 << 23);
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(bits) + kLarge) - std::bit_cast<uint32_t>(kLarge);
  const uint32_t finite = bits < std::bit_cast<uint32_t>(F::kLeastNormal) ? subnormal : normal;
  return {static_cast<uint8_t>((given >> 24 & F::kSign) | ((given & 0x7fffffff) > 0x7f800000 ? F::kNan : finite))};
}

// E5M2's infinity, which to_fp8 never gives, reads as NaN.
template <Fp8 T>
constexpr float from_fp8(T value) {
  using F = Fp8Format<T>;
  const uint32_t bits = value.bits & ~F::kSign;
  const float magnitude = bits >> F::kMantissaBits == 0
                              ? static_cast<float>(bits) * F::kLeast
                              : std::bit_cast<float>((bits << F::kDroppedBits) + ((127 - F::kBias) << 23));
  if (magnitude > F::kLargest) return std::numeric_limits<float>::quiet_NaN();
  return bits == value.bits ? magnitude : -magnitude;
}

}  // namespace snug
