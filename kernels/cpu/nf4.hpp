// To and from the NF4 of base/nf4.hpp, a piece of a matrix at a time.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/nf4.hpp"

namespace snug::cpu {

// Gives the bits of bitsandbytes' quantize_4bit. Only the offset can differ in its last bit, as it is a mean.
class Nf4Quantizer {
 public:
  Nf4Quantizer(const Nf4Layout& layout, int threads);

  // The next elements: whole blocks, except at the matrix's end.
  void append(std::span<const float> values);
  std::vector<std::byte> finish();

 private:
  void nest_scales();

  Nf4Layout layout_;
  int threads_;
  Nf4Header header_ = usual_nf4_header();
  std::vector<std::byte> packed_;
  std::vector<float> scales_;  // of the blocks so far
};

// The matrix's elements from `first` on.
void expand_nf4(const Nf4Layout& layout, const std::byte* packed, int64_t first, std::span<float> values);

}  // namespace snug::cpu
