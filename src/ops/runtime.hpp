// The ops that the planner adds to move and check bytes.
#pragma once

#include "ops/operand.hpp"
#include "ops/step.hpp"

namespace snug::op {

// Every rank runs the same collectives in the same order.

template <class T = Planned>
struct AllReduce {
  static constexpr OpInfo kInfo{"all_reduce", OpKind::collective};
  InOut<T, float, Bf16, double> data;
};

// Rank r gets the r-th part of the sum.
template <class T = Planned>
struct ReduceScatter {
  static constexpr OpInfo kInfo{"reduce_scatter", OpKind::collective};
  In<T, float, Bf16> whole;
  Out<T, float, Bf16> part;
};

template <class T = Planned>
struct AllGather {
  static constexpr OpInfo kInfo{"all_gather", OpKind::collective};
  In<T, void> part;
  Out<T, void> whole;
};

template <class T = Planned>
struct Fill {
  static constexpr OpInfo kInfo{"fill", OpKind::runtime};
  std::byte value;
  Out<T, void> out;
};

template <class T = Planned>
struct Copy {
  static constexpr OpInfo kInfo{"copy", OpKind::runtime};
  In<T, void> from;
  Out<T, void> to;
};

// The executor writes the step's batch and scalars.
template <class T = Planned>
struct LoadBatch {
  static constexpr OpInfo kInfo{"load_batch", OpKind::runtime};
  Out<T, void> batch;
};

// The executor reads the totals, and the metrics that follow them in memory. In training these are the previous step's,
// unless they have been collected already.
template <class T = Planned>
struct ReadTotals {
  static constexpr OpInfo kInfo{"read_totals", OpKind::runtime};
  In<T, StepTotals> totals;
};

// *damaged += the bytes that are not kPoison. The gap may start anywhere.
template <class T = Planned>
struct GuardCheck {
  static constexpr OpInfo kInfo{"guard_check"};
  int64_t bytes;
  In<T, std::byte> gap;
  InOut<T, int32_t> damaged;
};

// The executor fails the run if any buffer's count of damaged bytes is above zero.
template <class T = Planned>
struct GuardReport {
  static constexpr OpInfo kInfo{"guard_report", OpKind::runtime};
  In<T, int32_t> damaged;
};

}  // namespace snug::op
