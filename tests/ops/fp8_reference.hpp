// The FP8 ops in double precision, for reference.cpp. The numbers of an FP8 tensor are its bytes.
#pragma once

#include "tests/ops/routing_reference.hpp"

namespace snug::test {

void define(const op::Maximum<>& o, const NumbersAt& at);
void define(const op::Quantize<>& o, const NumbersAt& at);
void define(const op::Fp8Matmul<>& o, const NumbersAt& at);
void define(const op::Fp8MatmulAdd<>& o, const NumbersAt& at);

}  // namespace snug::test
