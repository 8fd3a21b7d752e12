// The fixed table by which plans are compared. It holds round figures for ordinary hardware, and measures nothing:
// only their ratios matter, and one config must give one plan on every machine with the same memory.
#pragma once

#include <cstdint>

namespace snug {

struct Rates {
  double flops;           // a second, in matmuls
  double memory_bytes;    // a second
  double bus_bytes;       // a second, each way between the host and the device
  double network_bytes;   // a second, from one rank to the others
  double op_seconds;      // to start and drain one op
  bool has_own_cores;     // whether copies and the host's work go on beside its compute
  int64_t enough_tokens;  // in a micro-batch, past which its kernels get no faster
};

inline constexpr Rates kCudaRates{200e12, 1.2e12, 20e9, 20e9, 8e-6, true, 65536};
inline constexpr Rates kCpuRates{0.5e12, 50e9, 25e9, 4e9, 20e-6, false, 2048};

}  // namespace snug
