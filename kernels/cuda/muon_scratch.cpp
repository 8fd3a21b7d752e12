#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/muon_layout.hpp"

namespace snug::cuda {

template <>
int64_t scratch_bytes(const Machine& machine, const op::NewtonSchulz<>& args) {
  return NewtonSchulzScratch(args.shape).workspace + cublas_workspace_bytes(machine);
}

}  // namespace snug::cuda
