// Gated DeltaNet's ops in double precision, straight from their definitions.
#pragma once

#include <functional>

#include "ops/delta_net.hpp"

namespace snug::test {

// The numbers of an operand, or null if it is empty.
using NumbersAt = std::function<double*(const Span&)>;

void reference_of(const op::CausalConv<>& o, const NumbersAt& at);
void reference_of(const op::DeltaRule<>& o, const NumbersAt& at);

}  // namespace snug::test
