#pragma once

#include "runtime/device.hpp"

namespace snug {

// For a card of compute capability architecture / 10. It needs no card, and no CUDA in the build.
Target cuda_target(int architecture, int cudnn_version = 0);
inline constexpr int kOldestArchitectureWithFp8 = 89;
// For a machine that a plan only describes.
inline constexpr int kNewestCudnn = 99999;

// A matmul's `library` tilings are the best candidates of cuBLASLt's heuristic, and then this one: its first algorithm
// without split-K.
uint8_t cuda_unsplit_algorithm();

// If `op` is so large that it runs other code than a small op does, the variant that makes a small op run that code.
std::optional<KernelVariant> cuda_variant_for_small_check(const Op& op);

// For each file of Hopper kernels that this build will not run, a sentence that says why.
std::vector<std::string> rejected_hopper_kernels();

struct CudaSearch {
  std::unique_ptr<Device> device;
  std::string why_not;  // if there is none
};

// Opens this rank's card, whether it sees all the node's or only its own.
// One that is there but that snug cannot use is an error.
CudaSearch find_cuda(int local_rank = 0);

// The names of all cards that this process sees, usable or not. It opens none.
std::vector<std::string> card_names();
// Nothing if NCCL cannot be opened.
std::optional<std::string> nccl_version();
// Why the NCCL that opens cannot run on the first card, if so.
std::optional<std::string> nccl_problem();
// "cuDNN 9.19.0", or why there is none.
std::string describe_cudnn();

}  // namespace snug
