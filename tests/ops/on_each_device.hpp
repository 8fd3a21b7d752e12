// For the ops that the case table cannot judge, because every bit counts or because they round stochastically.
#pragma once

#include <gtest/gtest.h>

#include "runtime/cpu_device.hpp"
#include "tests/ops/device_run.hpp"
#include "tests/support/cuda_for_tests.hpp"

namespace snug::test {

// Its parameter says whether the device is the card.
class OnEachDevice : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam()) {
      SNUG_NEEDS_CUDA();
    }
  }

  Device& device() { return GetParam() ? *cuda_for_tests().device : *cpu_; }
  Case new_case() { return Case({.dtype = device().info().target.dtype}); }

  Values run(Case& t, Allocations allocations = Allocations::guarded) {
    const Case::Recorded recorded = t.finish();
    return run_on_device(device(), recorded.graph, recorded.start, allocations);
  }

 private:
  std::unique_ptr<Device> cpu_ = open_cpu(3);  // so that work does not split evenly
};

}  // namespace snug::test

#define SNUG_ON_EACH_DEVICE(suite)                                \
  INSTANTIATE_TEST_SUITE_P(Cpu, suite, ::testing::Values(false)); \
  INSTANTIATE_TEST_SUITE_P(Cuda, suite, ::testing::Values(true))
