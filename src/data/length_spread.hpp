#pragma once

#include <cstdint>
#include <map>

namespace snug {

// The distribution of row or document lengths, in tokens.
struct LengthSpread {
  int64_t count = 0, shortest = 0, median = 0, percentile_90 = 0, percentile_99 = 0, longest = 0;
};

// A histogram, so its memory grows only with the number of distinct lengths.
class LengthCounter {
 public:
  void add(int64_t length) {
    ++counts_[length];
    ++total_;
  }

  LengthSpread spread() const {
    return {total_, percentile(0), percentile(50), percentile(90), percentile(99), percentile(100)};
  }

 private:
  int64_t percentile(int64_t percent) const {
    int64_t seen = 0;
    for (const auto& [length, count] : counts_) {
      if ((seen += count) * 100 >= total_ * percent) return length;
    }
    return 0;
  }

  std::map<int64_t, int64_t> counts_;
  int64_t total_ = 0;
};

}  // namespace snug
