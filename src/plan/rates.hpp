// How fast a tier of a machine works. Plans are timed by these rates, and `auto` compares those times.
#pragma once

#include <cstdint>

namespace snug {

// All rates are per second. An op takes op_seconds, plus the time for its FLOPs, plus the time for its bytes.
struct Rates {
  double flops;            // in matmuls
  double fp8_flops;        // in matmuls on FP8 operands; 0 if those are no faster
  double attention_flops;  // counting only what the maths needs
  double memory_bytes;
  double bus_bytes;         // each way, between the device and the host
  double network_bytes;     // from one rank to the others
  double op_seconds;        // to start and drain one op
  bool has_own_cores;       // whether copies and the host's work go on beside its compute
  int64_t enough_tokens;    // in a micro-batch, past which its kernels get no faster
  double disk_bytes = 2e9;  // read and written together. It is assumed: an ordinary NVMe drive's
};

// Round figures for ordinary hardware. They choose the plan where nothing better is known, and are never shown.
inline constexpr Rates kCudaRates{200e12, 400e12, 100e12, 1.2e12, 20e9, 20e9, 4e-6, true, 65536};
inline constexpr Rates kCpuRates{0.5e12, 0, 0.25e12, 50e9, 25e9, 4e9, 20e-6, false, 2048};

}  // namespace snug
