#pragma once

#include <mpi.h>

#include "runtime/addresses.hpp"
#include "runtime/world.hpp"

namespace snug {

// Collectives on host memory, over a communicator of their own. A call returns when its work is done.
class MpiCollectives {
 public:
  // Every rank makes one at the same point.
  explicit MpiCollectives(const World& world);

  void run(const Op& op, const Addresses& at) const;

 private:
  MPI_Op sum_of(DType dtype) const { return dtype == DType::bf16 ? bf16_sum_ : MPI_SUM; }

  int rank_, size_;
  // Freeing a communicator is a collective, which a failing rank must not wait for. MPI_Finalize frees it.
  MPI_Comm ranks_ = MPI_COMM_NULL;
  MPI_Op bf16_sum_ = MPI_OP_NULL;
};

}  // namespace snug
