// The routing ops in double precision, for reference.cpp.
#pragma once

#include <functional>

#include "ops/op.hpp"

namespace snug::test {

// A span's numbers, or null if it is empty. What nothing has written yet is zero.
using NumbersAt = std::function<double*(const Span&)>;

void define(const op::Route<>& o, const NumbersAt& at);
void define(const op::RouterStats<>& o, const NumbersAt& at);
void define(const op::BalanceLoss<>& o, const NumbersAt& at);
void define(const op::ExpertLoad<>& o, const NumbersAt& at);
void define(const op::Combine<>& o, const NumbersAt& at);

}  // namespace snug::test
