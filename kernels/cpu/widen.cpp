// Bound by memory. Streaming stores spare it the read of each cache line that it overwrites.
#include "kernels/cpu/widen.hpp"

#include <hwy/cache_control.h>

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/widen.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

void widen(const std::byte* from, std::span<float> values) {
  const auto widen_one = [&](int64_t at) {
    Bf16 value;
    std::memcpy(&value, from + 2 * at, sizeof value);
    values[at] = to_float(value);
  };
  const int64_t count = std::ssize(values);
  int64_t at = 0;
  for (; at < count && reinterpret_cast<uintptr_t>(&values[at]) % (kLanes * sizeof(float)) != 0; ++at) widen_one(at);
  for (; at + kLanes <= count; at += kLanes) {
    Bf16 packed[kLanes];
    std::memcpy(packed, from + 2 * at, sizeof packed);
    hn::Stream(load(packed, {0}), kFloats, &values[at]);
  }
  for (; at < count; ++at) widen_one(at);
  hwy::FlushStream();
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(widen);

void widen_bf16(const std::byte* from, std::span<float> values) { HWY_DYNAMIC_DISPATCH(widen)(from, values); }

}  // namespace snug::cpu
#endif
