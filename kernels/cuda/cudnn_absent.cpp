// Takes the place of cudnn.cpp in a build without cuDNN's headers.
#include "base/error.hpp"
#include "kernels/cuda/cudnn.hpp"
#include "ops/attention.hpp"

namespace snug::cuda {
namespace {

void refuse() { bad_input("{}.", find_cudnn().why_not); }

}  // namespace

const CudnnSearch& find_cudnn() {
  static const CudnnSearch none{
      .why_not = "this snug was built without cuDNN (install cuDNN 9 with its headers, and build snug again)"};
  return none;
}

struct Cudnn::State {};
Cudnn::Cudnn() = default;
Cudnn::~Cudnn() = default;

void Cudnn::attention(const Context&, const op::Attention<Bf16>&) { refuse(); }
void Cudnn::attention_backward(const Context&, const op::AttentionBackward<Bf16>&) { refuse(); }
void validate_cudnn_graphs(int, const AttentionShape&) { refuse(); }
void compile_cudnn_graphs(int, const AttentionShape&, const std::string&) { refuse(); }

}  // namespace snug::cuda
