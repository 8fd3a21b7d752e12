// A run's history in bounded memory, however long the run is.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <vector>

namespace snug {

// The values of one metric over a range of steps.
struct Bin {
  int64_t first_step, last_step;
  int64_t finite = 0, not_finite = 0;  // how many values are
  double sum = 0;                      // this and the rest are of the finite values
  double min = std::numeric_limits<double>::infinity(), max = -std::numeric_limits<double>::infinity();
  int64_t step_of_max = 0;

  void merge(const Bin& other);
};

// One metric. Each value has a bin of its own until there are too many, and then the bins double in width. They keep
// their extremes, so no spike is lost.
class ThinnedSeries {
 public:
  static constexpr size_t kMostBins = 512;  // about one for each pixel of a plot

  void add(int64_t step, double value);

  const std::map<int64_t, Bin>& bins() const { return bins_; }
  double latest() const { return latest_; }

 private:
  int64_t width_ = 1;
  std::map<int64_t, Bin> bins_;  // by step / width_
  double latest_ = 0;
};

struct Sample {
  std::string prompt, text;
};

// The samples of evenly spaced validations, always with the first and the latest.
class ThinnedSamples {
 public:
  static constexpr size_t kMostValidations = 64;
  static constexpr size_t kMostBytes = size_t{512} * 1024;

  struct Validation {
    int64_t index, step;
    std::vector<Sample> samples;
  };

  void add(int64_t step, Sample sample);

  const std::vector<Validation>& validations() const { return kept_; }

 private:
  bool is_too_large() const;

  int64_t stride_ = 1, count_ = 0;
  std::vector<Validation> kept_;
};

}  // namespace snug
