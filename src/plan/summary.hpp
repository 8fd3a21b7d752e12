// What a plan needs and moves, for people to read.
#pragma once

#include "plan/plan.hpp"

namespace snug {

using BytesByKind = std::array<int64_t, kKinds>;

int64_t total(const BytesByKind& bytes);

// Where a tier holds the most.
struct Peak {
  int instruction;
  BytesByKind bytes;
  std::vector<int32_t> buffers;  // those alive, the largest first
};

// It needs only a draft.
Peak peak_of(const Plan& plan, Tier tier);

// In one optimizer step.
struct Traffic {
  BytesByKind to_device{}, to_host{};
  BytesByKind from_disk{}, to_disk{};
  BytesByKind to_other_ranks{};
};
Traffic traffic_of(const Plan& plan);

// Null for any op but a copy between the device and the host.
const op::Copy<>* copy_over_the_bus(const Plan& plan, const Op& op);

// A copy from or to the disk, or from the model's own files.
struct DiskCopy {
  const op::Copy<>* copy;
  bool writes;
  int64_t bytes;  // as they lie there
};
std::optional<DiskCopy> disk_copy(const Plan& plan, const Op& op);

// What one rank sends in a ring collective; 0 for any other op.
int64_t wire_bytes(const Op& op, int ranks);

// "norm_backward in block 3, backward"
std::string describe_instruction(const Plan& plan, int instruction);
// "fp32 [1024, 768]", or "4 x fp32 [1024, 768]" with slots
std::string describe_shape(const Buffer& buffer);

}  // namespace snug
