// cuDNN's attention. The library is opened by soname, so that snug starts on a machine without it. This header needs
// no CUDA toolkit.
#pragma once

#include <memory>
#include <string>

#include "kernels/cuda/kernels.hpp"
#include "ops/attention.hpp"

namespace snug::cuda {

struct CudnnSearch {
  int version = 0;      // 91900 for 9.19.0, or 0 if there is none that snug can use
  std::string why_not;  // if there is none: why, and what to do about it
};

// Loads cuDNN on the first call. Needs no card.
const CudnnSearch& find_cudnn();

// A handle on the current device, made on first use, and the graphs built so far. For one thread at a time.
class Cudnn {
 public:
  Cudnn();
  ~Cudnn();

  void attention(const Context& context, const op::Attention<Bf16>& args);
  void attention_backward(const Context& context, const op::AttentionBackward<Bf16>& args);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// These two need cuDNN and no card, and fail the run on a graph, forward or backward, that is refused.
// By the frontend's rules:
void validate_cudnn_graphs(int architecture, const AttentionShape& shape);
// By cuDNN itself, which compiles its engines for a card that is described in its JSON:
void compile_cudnn_graphs(int architecture, const AttentionShape& shape, const std::string& card);

}  // namespace snug::cuda
