// Hopper's asynchronous instructions: their results, and faults planted beside clean twins.
#include <cuda.h>
#include <cudaTypedefs.h>

#include <numeric>

#include "gpusim/tests/support.hpp"
#include "kernels/cuda/ptx/hopper_instructions.cuh"
#include "kernels/cuda/ptx/hopper_wgmma.cuh"

namespace gpusim {
namespace {

namespace ptx = snug::cuda::ptx;

constexpr int kGroup = 128;

struct MapShape {
  std::vector<cuuint64_t> extents, strides;
  std::vector<cuuint32_t> box;
  CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_NONE;
};

CUtensorMap encode(float* base, const MapShape& shape) {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
  const std::vector<cuuint32_t> steps(shape.box.size(), 1);
  CUtensorMap map;
  EXPECT_EQ(reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function)(
                &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, shape.box.size(), base, shape.extents.data(),
                shape.strides.data(), shape.box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, shape.swizzle,
                CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
            CUDA_SUCCESS);
  return map;
}

__device__ void set_up(ptx::Mbarrier& barrier, int arrivals) {
  if (threadIdx.x == 0) barrier.init(arrivals);
  ptx::fence_async_proxy();
  __syncthreads();
}

// Loads a box of 8 x 2 x 2 x 2 floats, shows it in `seen`, and stores it and then adds it at another place.
__global__ void move_box(const __grid_constant__ CUtensorMap from, int4 from_corner, float* seen,
                         const __grid_constant__ CUtensorMap to, int4 to_corner) {
  __shared__ alignas(1024) float box[64];
  __shared__ ptx::Mbarrier landed;
  set_up(landed, 1);
  if (threadIdx.x == 0) {
    landed.arrive_expecting(sizeof(box));
    ptx::load_box(box, &from, from_corner, landed);
  }
  landed.wait(0);
  seen[threadIdx.x] = box[threadIdx.x];
  if (threadIdx.x != 0) return;
  ptx::store_box(&to, to_corner, box);
  ptx::commit_stores();
  ptx::wait_for_stores();
  asm volatile(
      "cp.reduce.async.bulk.tensor.4d.global.shared::cta.add.tile.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&to),
      "r"(to_corner.x), "r"(to_corner.y), "r"(to_corner.z), "r"(to_corner.w), "r"(ptx::shared_address(box)));
  ptx::commit_stores();
  ptx::wait_for_stores_to_read();
}

TEST(Hopper, BoxesAreFilledAndClipped) {
  // Rows of 10 floats, 12 apart.
  const MapShape shape{{10, 3, 2, 2}, {48, 144, 288}, {8, 2, 2, 2}, CU_TENSOR_MAP_SWIZZLE_32B};
  std::vector<float> values(144);
  std::iota(values.begin(), values.end(), 1);
  const DeviceArray<float> from(values), seen(64), to{std::vector<float>(144, -1)};
  move_box<<<1, 64>>>(encode(from.get(), shape), {4, -1, 0, 0}, seen.get(), encode(to.get(), shape), {8, 1, 0, 1});
  std::vector<float> expected_seen(64), expected_to(144, -1);
  for (int i = 0; i < 64; ++i) {
    const int x = i % 8, y = i / 8 % 2, z = i / 16 % 2, w = i / 32;
    const float value = x < 6 && y == 1 ? values[72 * w + 36 * z + 4 + x] : 0;
    expected_seen[i < 32 ? i : i ^ 4] = value;  // in the second 128 bytes, the halves of each row change places
    if (x < 2 && w == 0) expected_to[72 + 36 * z + 12 * (1 + y) + 8 + x] = 2 * value;
  }
  EXPECT_EQ(seen.read(), expected_seen);
  EXPECT_EQ(to.read(), expected_to);
}

TEST(Hopper, TensorMapRules) {
  const std::pair<const char*, MapShape> cases[] = {
      {"a dimension must be", {{8, 0}, {32}, {8, 1}}},
      {"a stride must be", {{8, 2}, {40}, {8, 1}}},
      {"a side of the box", {{8, 2}, {32}, {8, 257}}},
      {"multiple of 16 bytes", {{8, 2}, {32}, {6, 1}}},
      {"must fit the swizzle", {{16, 2}, {64}, {16, 1}, CU_TENSOR_MAP_SWIZZLE_32B}}};
  for (const auto& one : cases) expect_exit(kFaultStatus, one.first, [&] { encode(nullptr, one.second); });
}

enum Slip {
  kNone,
  kInitUnfenced,
  kLoadUnwaited,
  kTooFewBytes,
  kTooManyBytes,
  kStageNotFreed,
  kFreedByOneLane,
  kWriteUnfenced,
  kStoreUnwaited,
  kStoreLeftRunning,
  kOperandUnfenced,
  kRegistersUnfenced,
  kSumsReadEarly,
  kOperandRewritten,
  kRegisterRewritten
};

// Warp 1 loads two rows of 64 floats in turn into one stage, and warp 0 adds twice the first half of each to `sums`.
__global__ void relay(const float* rows, float* sums, Slip slip) {
  __shared__ alignas(16) float stage[64], result[32];
  __shared__ ptx::Mbarrier full, empty;
  if (threadIdx.x == 0) {
    full.init(1);
    empty.init(1);
    if (slip != kInitUnfenced) ptx::fence_async_proxy();
  }
  __syncthreads();
  for (int turn = 0; turn < 2; ++turn) {
    if (threadIdx.x >= 32) {
      if (!ptx::elect_one()) continue;
      empty.wait(turn - 1);
      full.arrive_expecting(slip == kTooFewBytes ? 128 : slip == kTooManyBytes ? 272 : 256);
      ptx::load_bytes(stage + 32, rows + 64 * turn + 32, 128, full);
      ptx::load_bytes(stage, rows + 64 * turn, 128, full);
      continue;
    }
    if (slip != kLoadUnwaited) full.wait(turn);
    if (slip == kStageNotFreed && threadIdx.x == 0) empty.arrive();
    const float value = stage[threadIdx.x];
    if (slip != kFreedByOneLane) __syncwarp();
    if (slip != kStageNotFreed && threadIdx.x == 0) empty.arrive();
    if (slip != kStoreUnwaited && threadIdx.x == 0) ptx::wait_for_stores_to_read();
    __syncwarp();
    result[threadIdx.x] = 2 * value;
    if (slip != kWriteUnfenced) ptx::fence_async_proxy();
    __syncwarp();
    if (threadIdx.x != 0) continue;
    ptx::add_floats(sums, result, sizeof(result));
    ptx::commit_stores();
  }
  if (slip != kStoreLeftRunning) ptx::wait_for_stores_to_read();
}

void expect_relay_caught(Slip slip, const char* message) {
  expect_caught(message, [&](bool planted) {
    const auto values = random_integers<float>(128, -9, 9);
    const DeviceArray<float> rows(values), sums{std::vector<float>(32)};
    relay<<<1, 64>>>(rows.get(), sums.get(), planted ? slip : kNone);
    EXPECT_EQ(sums.read()[7], 2 * (values[7] + values[71]));
  });
}

TEST(HopperFaults, Loads) {
  expect_relay_caught(kInitUnfenced, "missing proxy fence: no fence.mbarrier_init");
  expect_relay_caught(kLoadUnwaited, "missing mbarrier wait: read|shared memory never written");
  expect_relay_caught(kTooFewBytes, "missing mbarrier wait: read of shared byte");
  expect_relay_caught(kTooManyBytes, "barrier cannot complete.* phase 0 lacks");
  expect_relay_caught(kStageNotFreed, "race: asynchronous write|missing mbarrier wait: read");
  expect_relay_caught(kFreedByOneLane, "race: asynchronous write");
}

TEST(HopperFaults, Stores) {
  expect_relay_caught(kWriteUnfenced, "missing proxy fence: asynchronous read");
  expect_relay_caught(kStoreUnwaited, "missing bulk wait: write");
  expect_relay_caught(kStoreLeftRunning, "missing bulk wait: the block ends");
}

// Multiplies a matrix of twos by one of ones. The slip is a template argument, as it moves registers.
template <Slip kSlip>
__global__ void multiply_ones(float* sums, uint32_t twos) {
  __shared__ alignas(128) uint4 b[64];
  constexpr uint32_t kOnes = 0x3f803f80;
  if (threadIdx.x < 64) b[threadIdx.x] = {kOnes, kOnes, kOnes, kOnes};
  if (kSlip != kOperandUnfenced) ptx::fence_async_proxy();
  __syncthreads();
  float d[4][4] = {};
  uint32_t a[4] = {twos, twos, twos, twos};
  const auto rewrite = [&] { asm volatile("or.b32 %0, %0, 0;" : "+r"(a[0])); };
  rewrite();
  ptx::wgmma_fence();
  if (kSlip == kRegistersUnfenced) rewrite();
  ptx::start_wgmma<false>(d, a, ptx::shared_address(b) / 16 | 8 << 16 | 16ULL << 32, false);
  ptx::wgmma_commit();
  if (kSlip == kRegisterRewritten) rewrite();
  if (kSlip == kOperandRewritten) __syncthreads();
  if (kSlip == kOperandRewritten && threadIdx.x == 0) *const_cast<volatile uint32_t*>(&b[5].x) = 0;
  ptx::wgmma_wait<kSlip == kSumsReadEarly ? 1 : 0>();
  ptx::pin(d[3][3]);
  sums[threadIdx.x] = d[3][3];
  if (threadIdx.x == 0) *const_cast<volatile uint32_t*>(&b[5].x) = 0;
}

template <Slip kSlip>
void expect_product_caught(const char* message) {
  expect_caught(message, [](bool planted) {
    const DeviceArray<float> sums(kGroup);
    (planted ? multiply_ones<kSlip> : multiply_ones<kNone>)<<<1, kGroup>>>(sums.get(), 0x40004000);
    EXPECT_EQ(sums.read(), std::vector<float>(kGroup, 32));
  });
}

TEST(HopperFaults, Products) {
  expect_product_caught<kOperandUnfenced>("missing proxy fence: asynchronous read");
  expect_product_caught<kRegistersUnfenced>("missing wgmma.fence");
  expect_product_caught<kSumsReadEarly>("missing wgmma wait: use of an accumulator");
  expect_product_caught<kRegisterRewritten>("missing wgmma wait: use of a register of A");
  expect_product_caught<kOperandRewritten>("missing wgmma wait: write of shared byte");
}

TEST(Hopper, CountsOfBulkCopies) {
  const CountsOf counts([] {
    const DeviceArray<float> rows{std::vector<float>(128)}, sums{std::vector<float>(32)};
    relay<<<1, 64>>>(rows.get(), sums.get(), kNone);
  });
  EXPECT_EQ(counts["global_load_bytes"], 512);
  EXPECT_EQ(counts["global_load_sectors"], 16);
  EXPECT_EQ(counts["global_store_bytes"], 256);
  EXPECT_EQ(counts["global_store_sectors"], 8);
}

// Two products of zeros, the first while a load is in flight.
__global__ void multiply_during_load(const float* zeros) {
  __shared__ alignas(128) float operands[2][512];
  __shared__ ptx::Mbarrier landed[2];
  for (ptx::Mbarrier& barrier : landed) set_up(barrier, 1);
  for (int i = 0; i < 2 && threadIdx.x == 0; ++i) {
    landed[i].arrive_expecting(sizeof(operands[i]));
    ptx::load_bytes(operands[i], zeros, sizeof(operands[i]), landed[i]);
  }
  float d[4][4] = {};
  for (int i = 0; i < 2; ++i) {
    landed[i].wait(0);
    const uint64_t operand = ptx::shared_address(operands[i]) / 16 | 8 << 16 | 16ULL << 32;
    ptx::wgmma_fence();
    ptx::start_wgmma<false, false>(d, operand, operand, false);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
  }
}

TEST(Hopper, CountsOfProducts) {
  const CountsOf counts([] {
    const DeviceArray<float> zeros{std::vector<float>(512)};
    multiply_during_load<<<1, kGroup>>>(zeros.get());
  });
  EXPECT_EQ(counts["tensor_flops"], 2 * 2 * 64 * 32 * 16);
  EXPECT_EQ(counts["tensor_instructions"], 8);
  EXPECT_EQ(counts["tensor_instructions_during_copy"], 4);
}

// Three warpgroups start with 168 registers a thread.
__global__ void __launch_bounds__(3 * kGroup, 1) share_registers(bool planted) {
  if (threadIdx.x >= kGroup) {
    ptx::grow_registers<240>();
  } else if (planted) {
    ptx::shrink_registers<32>();
  } else {
    ptx::shrink_registers<24>();
  }
}

TEST(HopperFaults, RegisterPool) {
  expect_caught("72 more registers", [](bool planted) { share_registers<<<1, 3 * kGroup>>>(planted); });
}

__global__ void store_one(float* value) { *value = 1; }

TEST(Sabotage, StrikesKernelsThatMatch) {
  const auto with = [](const char* variable, const char* pattern, auto check) {
    expect_exit(0, "^$", [&] {
      setenv(variable, pattern, 1);
      const auto& value = *new DeviceArray<float>(1);  // freeing it would wait
      store_one<<<1, 1>>>(value.get());
      check(value);
    });
  };
  with("GPUSIM_SPOIL", "store_two", [](const auto& value) { EXPECT_EQ(value.read()[0], 1); });
  with("GPUSIM_SPOIL", "store_(one|two)", [](const auto& value) { EXPECT_LT(value.read()[0], 0); });
  with("GPUSIM_CRASH", "store_one", [](const auto&) {
    for (int i = 0; i < 2; ++i) EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  });
  with("GPUSIM_HANG", "store_one", [](const auto&) {
    for (int i = 0; i < 100; ++i) {
      if (cudaStreamQuery(nullptr) != cudaErrorNotReady) std::exit(1);
    }
    std::exit(0);
  });
}

TEST(HopperFaults, AnotherCard) {
  expect_exit(kFaultStatus, "wrong architecture: the kernel is for sm_90a alone, and the a100", [] {
    setenv("GPUSIM_GPU", "a100", 1);
    share_registers<<<1, 3 * kGroup>>>(false);
  });
}

}  // namespace
}  // namespace gpusim
