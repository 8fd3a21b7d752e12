#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace snug {

enum class DType : uint8_t { f32, bf16, i32, bytes, f64, e4m3, e5m2 };

constexpr int64_t size_of(DType dtype) {
  constexpr int64_t kSizes[] = {4, 2, 4, 1, 8, 1, 1};
  return kSizes[static_cast<int>(dtype)];
}

constexpr std::string_view name_of(DType dtype) {
  constexpr std::string_view kNames[] = {"fp32", "bf16", "int32", "bytes", "fp64", "e4m3", "e5m2"};
  return kNames[static_cast<int>(dtype)];
}

inline constexpr std::byte kPoison{0xff};  // NaN in every float type

// The upper half of an fp32 number.
struct Bf16 {
  static constexpr DType kDType = DType::bf16;
  uint16_t bits;
};

constexpr float to_float(Bf16 value) { return std::bit_cast<float>(static_cast<uint32_t>(value.bits) << 16); }

// Rounds to the nearest, ties to even.
constexpr Bf16 to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return {static_cast<uint16_t>(is_nan ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16)};
}

// The two kinds of FP8, named after their bits of exponent and mantissa: torch.float8_e4m3fn and torch.float8_e5m2.
struct E4m3 {
  static constexpr DType kDType = DType::e4m3;
  uint8_t bits;
};

struct E5m2 {
  static constexpr DType kDType = DType::e5m2;
  uint8_t bits;
};

// The dtype of an array of T. A struct names its own.
template <class T>
inline constexpr DType kDTypeOf = T::kDType;
template <>
inline constexpr DType kDTypeOf<float> = DType::f32;
template <>
inline constexpr DType kDTypeOf<double> = DType::f64;
template <>
inline constexpr DType kDTypeOf<int32_t> = DType::i32;
template <>
inline constexpr DType kDTypeOf<std::byte> = DType::bytes;

}  // namespace snug
