// bitsandbytes' NF4. Each element is one of 16 values, times the scale of its block of 64. The scales are usually
// quantised again ("nested"): each is one of 256 values, times the scale of its group of 256 blocks, plus an offset.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/units.hpp"

namespace snug {

inline constexpr int kNf4Block = 64;
inline constexpr int kNf4Group = 256;   // blocks
inline constexpr int kNf4Multiple = 8;  // of a matrix's elements, so that its codes are whole words

// The start of a matrix. A stored model brings its own tables, so they are data.
struct Nf4Header {
  float values[16];
  float nested_values[256];
  float offset;
};

// With bitsandbytes' tables, and no offset.
Nf4Header usual_nf4_header();

// Where the parts of a matrix lie, in bytes from its header.
struct Nf4Layout {
  static constexpr int64_t kAlignment = 256;

  int64_t elements;
  bool is_nested;

  int64_t blocks() const { return ceil_div(elements, kNf4Block); }
  int64_t groups() const { return is_nested ? ceil_div(blocks(), kNf4Group) : 0; }

  // Two to a byte, the first in the upper half.
  static int64_t codes() { return round_up(sizeof(Nf4Header), kAlignment); }
  // Of each block: a byte if they are nested, and else fp32.
  int64_t scales() const { return codes() + round_up(ceil_div(elements, 2), kAlignment); }
  int64_t group_scales() const { return scales() + round_up(blocks() * (is_nested ? 1 : 4), kAlignment); }
  int64_t bytes() const { return group_scales() + round_up(groups() * 4, kAlignment); }

  bool operator==(const Nf4Layout&) const = default;
};

// How a model's matrices are quantised.
struct Nf4Settings {
  bool is_nested = true;
  std::vector<std::string> skipped;  // modules that stay as they are, by the start or the end of their names

  bool skips(const std::string& layer) const {
    return std::any_of(skipped.begin(), skipped.end(), [&](const std::string& module) {
      return layer.starts_with(module + ".") || layer.ends_with(module);
    });
  }
};

}  // namespace snug
