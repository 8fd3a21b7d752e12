// Takes the place of cuda_device.cpp in a build without nvcc.
#include "runtime/cuda_device.hpp"

namespace snug {

CudaSearch find_cuda(int) { return {.why_not = "this snug was built without CUDA"}; }
std::vector<std::string> card_names() { return {}; }
std::optional<std::string> nccl_version() { return std::nullopt; }
std::optional<std::string> nccl_problem() { return std::nullopt; }
std::string describe_cudnn() { return "no cuDNN: this snug was built without CUDA"; }

}  // namespace snug
