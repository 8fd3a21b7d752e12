#include "kernels/cuda/check.hpp"

#include "base/error.hpp"

namespace snug::cuda {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears the error, or the next launch would report it again
  // A card that the build has no machine code for needs PTX, and a driver as new as the toolkit to compile it.
  const bool lacks_code = status == cudaErrorUnsupportedPtxVersion || status == cudaErrorNoKernelImageForDevice;
  run_failed("CUDA failed while {}: {} ({}).{}", doing, cudaGetErrorString(status), cudaGetErrorName(status),
             lacks_code ? " Update the driver, or build for this card with -DCMAKE_CUDA_ARCHITECTURES=native." : "");
}

}  // namespace snug::cuda
