// AdamW's moments in a byte each. The second is kept as its root, which halves its range, and the first as its ratio to
// that root, which stays near 1. So neither needs a scale, and an element depends on no other.
//
// A code is the upper bits of the fp32 number |x| + floor, counted from the floor. Above the floor that is a small
// floating-point number, and below it the steps are even, down to an exact zero. Random bits are added before the lower
// ones are cut off, so each value is kept on average, however little a step changes it.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace snug {

struct RootCode {
  static constexpr float kFloor = 0x1p-30f;
  static constexpr int kCutBits = 20;     // which leaves three of the mantissa
  static constexpr uint32_t kMost = 255;  // 3.75
};

// Its sign is the upper bit of the byte. The divisor is the stored root plus that root's floor, so it is never zero.
struct RatioCode {
  static constexpr float kFloor = 0x1p-4f;
  static constexpr int kCutBits = 19;
  static constexpr uint32_t kMost = 127;  // 15.4
};

// The multipliers of Wellons' integer hash "lowbias32", and one that derives more random bits from its result.
inline constexpr uint32_t kHashFirst = 0x7feb352d, kHashSecond = 0x846ca68b, kHashAgain = 0x9e3779b1;

struct Moments {
  float first, second;
};

struct MomentCodes {
  uint8_t first, second;
};

// Both take and give a magnitude plus the floor.
template <class Code>
uint32_t encode(float floored, uint32_t random) {
  const uint32_t above = std::bit_cast<uint32_t>(floored) - std::bit_cast<uint32_t>(Code::kFloor);
  return std::min((above + (random >> (32 - Code::kCutBits))) >> Code::kCutBits, Code::kMost);
}

template <class Code>
float decode(uint32_t code) {
  return std::bit_cast<float>((code << Code::kCutBits) + std::bit_cast<uint32_t>(Code::kFloor));
}

inline MomentCodes to_codes(const Moments& moments, uint64_t random) {
  const uint32_t root = encode<RootCode>(std::sqrt(moments.second) + RootCode::kFloor, random >> 32);
  const float ratio = std::abs(moments.first) / decode<RootCode>(root);
  const uint32_t sign = std::signbit(moments.first) ? RatioCode::kMost + 1 : 0;
  return {static_cast<uint8_t>(sign | encode<RatioCode>(ratio + RatioCode::kFloor, random)),
          static_cast<uint8_t>(root)};
}

inline Moments to_moments(const MomentCodes& codes) {
  const float floored = decode<RootCode>(codes.second), root = floored - RootCode::kFloor;
  const float first = (decode<RatioCode>(codes.first & RatioCode::kMost) - RatioCode::kFloor) * floored;
  return {codes.first > RatioCode::kMost ? -first : first, root * root};
}

}  // namespace snug
