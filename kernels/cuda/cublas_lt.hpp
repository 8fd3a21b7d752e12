// cuBLASLt, opened by soname, so that snug starts on a machine without it. This header needs no CUDA toolkit.
#pragma once

#include <memory>
#include <string>

#include "kernels/cuda/kernels.hpp"

namespace snug::cuda {

// One handle on the current device, and the algorithms chosen so far. For one thread at a time.
class CublasLt {
 public:
  // What a product does besides, and what that makes of its `side`.
  enum class Epilogue : uint8_t {
    none,
    gelu,           // the sum goes to `side`, and its GELU to `out`
    gelu_backward,  // `out` is multiplied by GELU's slope at `side`
    a_sums,         // `side` gets the sums of a over k, in the output's type
    b_sums          // or those of b
  };

  // out = a * b + bias + addend, with a, b and the bias in bf16.
  struct Product {
    MatmulShape shape;
    const Bf16 *a, *b;
    const Bf16* bias;    // optional
    DType dtype;         // of the addend and the output
    const void* addend;  // optional; may be the output itself
    void* out;
    std::byte* workspace;  // of matmul_scratch bytes
    Epilogue epilogue = Epilogue::none;
    const void* side = nullptr;
  };

  // A shape's tiling is a place among the heuristic's answers. This one is the first answer that does not split the sum
  // over k, for the shapes where those that do leave out its tail.
  static constexpr uint8_t kUnsplit = 4;

  CublasLt();
  ~CublasLt();

  // As in "13.1.0".
  std::string version() const;

  // Returns false, having enqueued nothing, if the library has no algorithm for this product.
  [[nodiscard]] bool try_multiply(const Context& context, const Product& product);
  // Fails the run instead.
  void multiply(const Context& context, const Product& product);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::cuda
