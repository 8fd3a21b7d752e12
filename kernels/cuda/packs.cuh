// Vectorized loads and stores: a pack is N adjacent elements. Code written over a Span<N> serves the wide accesses
// and, with N = 1, the sizes that they do not divide.
#pragma once

#include <cuda_bf16.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "base/dtype.hpp"
#include "base/units.hpp"

namespace snug::cuda {

inline constexpr int kBf16Pack = 8;   // in 16 bytes
inline constexpr int kFloatPack = 4;  // in 16 bytes

// N elements from `first`, which is a multiple of N.
template <int N>
struct Span {
  static constexpr int kSize = N;
  int64_t first;
};

template <int N>
struct alignas(4 * (N < kFloatPack ? N : kFloatPack)) Floats {
  float values[N];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
  __device__ Floats& operator+=(const Floats& other) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] += other[i];
    return *this;
  }
};

// bf16 values as they lie in memory, in half the registers of Floats.
template <int N>
struct alignas(2 * N) Bf16s {
  uint32_t pairs[N / 2];

  __device__ float operator[](int i) const {
    return __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xffff0000);
  }
};

template <>
struct Bf16s<1> {
  uint16_t bits;

  __device__ float operator[](int) const { return __uint_as_float(uint32_t{bits} << 16); }
};

// element(0) to element(N - 1)
template <int N, class Element>
__device__ Floats<N> map(Span<N>, Element element) {
  Floats<N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = element(i);
  return result;
}

template <int N>
__device__ Floats<N> to_float(const Bf16s<N>& pack) {
  return map(Span<N>{}, [&](int i) { return pack[i]; });
}

template <int N>
__device__ Floats<N> to_float(const Floats<N>& pack) {
  return pack;
}

template <int N>
__device__ Bf16s<N> round_to_bf16(const Floats<N>& pack) {
  Bf16s<N> result;
  if constexpr (N == 1) {
    result.bits = __bfloat16_as_ushort(__float2bfloat16_rn(pack[0]));
  } else {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      const __nv_bfloat162 pair = __floats2bfloat162_rn(pack[2 * i], pack[2 * i + 1]);
      memcpy(&result.pairs[i], &pair, sizeof(pair));
    }
  }
  return result;
}

template <int N>
__device__ Bf16s<N> load(const Bf16* array, Span<N> at) {
  return *reinterpret_cast<const Bf16s<N>*>(array + at.first);
}

template <int N>
__device__ Floats<N> load(const float* array, Span<N> at) {
  return *reinterpret_cast<const Floats<N>*>(array + at.first);
}

// An ordinary store, as an intrinsic: nvcc is free to split an assignment into words, and in some loops it does.
template <class Pack>
__device__ void store_whole(void* global, const Pack& pack) {
  using Word = std::conditional_t<sizeof(Pack) == sizeof(uint4), uint4, uint2>;
  if constexpr (sizeof(Pack) == sizeof(Word)) {
    Word word;
    memcpy(&word, &pack, sizeof(word));
    __stwb(static_cast<Word*>(global), word);
  } else {
    *static_cast<Pack*>(global) = pack;
  }
}

template <int N>
__device__ void store(Bf16* array, Span<N> at, const Bf16s<N>& pack) {
  store_whole(array + at.first, pack);
}

template <int N>
__device__ void store(Bf16* array, Span<N> at, const Floats<N>& pack) {
  store(array, at, round_to_bf16(pack));
}

template <int N>
__device__ void store(float* array, Span<N> at, const Floats<N>& pack) {
  store_whole(array + at.first, pack);
}

// The threads that share an array, and this one's place among them.
struct ThreadGroup {
  int rank, size;
};

__device__ inline ThreadGroup whole_block() { return {static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)}; }

__device__ inline ThreadGroup whole_grid() {
  return {static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x), static_cast<int>(gridDim.x * blockDim.x)};
}

// Calls use(at, fetch(at)) over `count` elements: in spans of N, and one by one for the few left over. A thread fetches
// kInFlight spans before it uses the first, which the compiler cannot arrange, as a store might change the next load.
template <int N, int kInFlight, class Fetch, class Use>
__device__ void for_each_span(ThreadGroup threads, int64_t count, Fetch fetch, Use use) {
  const int64_t whole = count - count % N;
  const int64_t stride = int64_t{threads.size} * N;
#pragma unroll 1
  for (int64_t first = int64_t{threads.rank} * N; first < whole; first += kInFlight * stride) {
    decltype(fetch(Span<N>{})) fetched[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * stride < whole) fetched[i] = fetch(Span<N>{first + i * stride});
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * stride < whole) use(Span<N>{first + i * stride}, fetched[i]);
    }
  }
  if (const Span<1> at{whole + threads.rank}; at.first < count) use(at, fetch(at));
}

inline constexpr int kBlockThreads = 256;

// The number of blocks of kBlockThreads for a grid-stride loop in which a thread takes `per_thread` elements at a time.
inline unsigned grid_size(int64_t count, int per_thread, int64_t most = 1 << 16) {
  return std::clamp<int64_t>(ceil_div(count, kBlockThreads * per_thread), 1, most);
}

}  // namespace snug::cuda
