// The CPU's kernels, in fp32. src/ops says what each computes.
#pragma once

#include <cstdint>
#include <string>

namespace snug::cpu {

struct Machine {
  int threads;
};

struct Context {
  using Value = float;
  static constexpr bool kIsCpu = true;
  Machine machine;
};

// A kernel's file specialises this for its op, such as op::Add<float>. The call returns when its work is done.
template <class Op>
void run(Context& context, const Op& args);

// And this, for an op with scratch, such as op::Matmul<>. It is a pure function, which planning calls.
template <class Op>
int64_t scratch_bytes(const Machine& machine, const Op& args);

// The SIMD level and the matrix library in use, such as "AVX-512, oneDNN 2.6.3".
std::string describe_kernels();

}  // namespace snug::cpu
