#pragma once

#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace snug {

inline constexpr int64_t kMemberAlignment = 128;  // 256 bytes of bf16, which cuBLASLt assumes

// The parameters that the same stages use, as one flat buffer: a stage's own, or those tied between two stages. Frozen
// parameters form separate groups, and so do those in NF4. Weights, gradients and optimizer state all follow this
// layout, and move or update as a whole.
struct ParameterGroup {
  struct Member {
    int parameter;
    int64_t offset;  // in elements
    std::vector<int64_t> shape;
  };
  std::string name;
  std::vector<Member> members;
  int64_t decayed = 0;    // the members that take weight decay come first, and end here
  int64_t elements = 0;   // in memory
  bool is_split = false;  // then it has one member, and holds this rank's rows of it
  bool is_frozen = false;
  bool is_of_a_block = false;  // not of the embedding or the head
  bool is_nf4 = false;         // then it is frozen, and its elements and offsets are packed bytes
  bool is_bf16 = false;        // on a device that computes in fp32

  // Then a group in the device's dtype follows it, with the stage's vectors.
  bool has_own_dtype() const { return is_nf4 || is_bf16; }
  // Of its weights, as the ops of a device that computes in `compute` take them.
  DType dtype_on(DType compute) const { return is_nf4 ? DType::bytes : is_bf16 ? DType::bf16 : compute; }
};

// Whether members of the same shapes lie at the same offsets.
bool have_same_layout(const ParameterGroup& a, const ParameterGroup& b);

// In the order of their first use, each padded so that it divides into `shards` aligned parts.
std::vector<ParameterGroup> group_parameters(const Graph& graph, int64_t shards = 1);

}  // namespace snug
