#pragma once

#include <cstddef>
#include <span>

namespace snug::cpu {

// From bf16, at any address, to fp32. The results bypass the caches, so it suits arrays that are larger than those.
void widen_bf16(const std::byte* from, std::span<float> values);

}  // namespace snug::cpu
