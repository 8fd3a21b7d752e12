// cuBLASLt, opened by soname, so that snug starts on a machine without it. This header needs no CUDA toolkit.
#pragma once

#include <memory>
#include <string>

#include "kernels/cuda/kernels.hpp"
#include "ops/matmul.hpp"

namespace snug::cuda {

// One handle on the current device, and the algorithms chosen so far. For one thread at a time.
class CublasLt {
 public:
  // The fused epilogue, and what `side` means for each.
  enum class Epilogue : uint8_t {
    none,
    gelu,           // the sum goes to `side`, and its GELU to `out`
    gelu_backward,  // `out` is multiplied by GELU's slope at `side`
    a_sums,         // `side` gets the sums of a over k, in the output's type
    b_sums          // or those of b
  };

  // A matrix in bf16, or in FP8 with its scale.
  struct Input {
    Input(const Bf16* elements) : data(elements) {}
    Input(const TypedPointer& elements, const float* its_scale)
        : data(elements.data), dtype(elements.dtype), scale(its_scale) {}

    const void* data;
    DType dtype = DType::bf16;
    const float* scale = nullptr;
  };

  // out = a * b + bias + addend
  struct Matmul {
    MatmulShape shape;
    Input a, b;
    const Bf16* bias;    // optional
    DType dtype;         // of the addend and the output
    const void* addend;  // optional; may be the output itself
    void* out;
    std::byte* workspace;  // of matmul_scratch bytes
    Epilogue epilogue = Epilogue::none;
    const void* side = nullptr;
    float scale = 1, addend_scale = 1;  // of a * b, and of the addend
  };

  // A shape's tiling is an index into the heuristic's algorithms. This value instead selects the first without split-K,
  // for shapes on which the split-K algorithms drop the tail of the sum.
  static constexpr uint8_t kUnsplit = 4;

  CublasLt();
  ~CublasLt();

  // As in "13.1.0".
  std::string version() const;

  // Returns false, having enqueued nothing, if the library has no algorithm for this matmul.
  [[nodiscard]] bool try_multiply(const Context& context, const Matmul& matmul);
  // As try_multiply, but fails the run if there is no algorithm.
  void multiply(const Context& context, const Matmul& matmul);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::cuda
