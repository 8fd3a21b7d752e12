#pragma once

#include <bitset>

namespace snug {

// A set of pairs of neighbouring bytes.
class BytePairs {
 public:
  void insert(unsigned char before, unsigned char after) { pairs_[before << 8 | after] = true; }
  void insert_all_after(unsigned char before) {
    for (int after = 0; after < 256; ++after) insert(before, after);
  }
  void insert_all_before(unsigned char after) {
    for (int before = 0; before < 256; ++before) insert(before, after);
  }
  bool contains(unsigned char before, unsigned char after) const { return pairs_[before << 8 | after]; }

 private:
  std::bitset<1 << 16> pairs_;
};

}  // namespace snug
