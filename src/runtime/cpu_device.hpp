#pragma once

#include "runtime/device.hpp"

namespace snug {

Target cpu_target(int threads);

// It runs each op synchronously, on the calling thread.
std::unique_ptr<Device> open_cpu(int threads);

}  // namespace snug
