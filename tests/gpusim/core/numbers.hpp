// The 8- and 16-bit float formats, and the simulator's source of chance.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace gpusim {

inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float from_f16(uint16_t bits) {
  const uint32_t magnitude = uint32_t{bits & 0x7fffU} << 13;
  const float value = (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(magnitude | 0x7f800000)
                                                : std::bit_cast<float>(magnitude) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -value : value;
}

inline uint16_t to_f16(float value) {
  if (std::isnan(value)) return 0x7fff;
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const float magnitude = std::fabs(value);
  if (magnitude >= 65520.0F) return sign | 0x7c00;
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - (112U << 23);
  return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

inline float from_e5m2(uint8_t bits) { return from_f16(bits << 8); }

// It has no infinity, and one NaN of each sign.
inline float from_e4m3(uint8_t bits) {
  return (bits & 0x7f) == 0x7f ? NAN : from_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 0x1p8F;
}

constexpr uint64_t round_up(uint64_t value, uint64_t multiple) { return (value + multiple - 1) / multiple * multiple; }

// A linear congruential generator: unlike the standard distributions, it draws the same with every library.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed * 0x9e3779b97f4a7c15) {}

  uint64_t below(uint64_t limit) {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return (state_ >> 24) % limit;
  }

 private:
  uint64_t state_;
};

}  // namespace gpusim
