// The CUDA kernels, in bf16. src/ops says what each computes. This header needs no CUDA toolkit.
#pragma once

#include <vector>

#include "ops/operand.hpp"

struct CUstream_st;

namespace snug {
struct AttentionShape;
struct VocabShape;
}  // namespace snug

namespace snug::cuda {

inline constexpr int kOldestArchitecture = 80;

// What a plan may depend on.
struct Machine {
  int architecture;       // 80 for sm_80
  int cudnn_version = 0;  // 91900 for 9.19.0, or 0 without it
};

class CublasLt;
class Cudnn;

struct Context {
  using Value = Bf16;
  static constexpr bool kIsCpu = false;
  Machine machine;
  int multiprocessors;
  CUstream_st* stream;
  CublasLt* cublas;
  Cudnn* cudnn = nullptr;
};

// A kernel's file specialises this for its op, such as op::Add<Bf16>. The call enqueues its work on the context's
// stream, and never waits for the card.
template <class Op>
void run(Context& context, const Op& args);

// A *_scratch.cpp file specialises this for each op with scratch, such as op::Matmul<>. It is a pure function, so
// planning needs neither a card nor the toolkit.
template <class Op>
int64_t scratch_bytes(const Machine& machine, const Op& args);

int64_t cublas_workspace_bytes(const Machine& machine);

// What can run a shape on a machine, the best guess first. `shape.kernel` is not read.
std::vector<KernelVariant> attention_variants(const Machine& machine, const AttentionShape& shape);
std::vector<KernelVariant> attention_backward_variants(const Machine& machine, const AttentionShape& shape);
std::vector<KernelVariant> vocab_variants(const Machine& machine, const VocabShape& shape);  // of op::VocabStatistics
std::vector<KernelVariant> vocab_gradients_variants(const VocabShape& shape);  // empty if only cuBLASLt is worth trying

}  // namespace snug::cuda
