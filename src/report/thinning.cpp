#include "report/thinning.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace snug {
namespace {

void merge_into(std::map<int64_t, Bin>& bins, int64_t key, const Bin& bin) {
  if (const auto [place, is_new] = bins.try_emplace(key, bin); !is_new) place->second.merge(bin);
}

}  // namespace

void Bin::merge(const Bin& other) {
  first_step = std::min(first_step, other.first_step);
  last_step = std::max(last_step, other.last_step);
  finite += other.finite;
  not_finite += other.not_finite;
  sum += other.sum;
  min = std::min(min, other.min);
  if (other.max > max) step_of_max = other.step_of_max;
  max = std::max(max, other.max);
}

void ThinnedSeries::add(int64_t step, double value) {
  latest_ = value;
  merge_into(bins_, step / width_,
             std::isfinite(value) ? Bin{step, step, 1, 0, value, value, value, step} : Bin{step, step, 0, 1});
  while (bins_.size() > kMostBins) {
    width_ *= 2;
    for (const auto& [key, bin] : std::exchange(bins_, {})) merge_into(bins_, key / 2, bin);
  }
}

void ThinnedSamples::add(int64_t step, Sample sample) {
  if (kept_.empty() || kept_.back().step != step) kept_.push_back({count_++, step, {}});
  kept_.back().samples.push_back(std::move(sample));
  for (;; stride_ *= 2) {
    std::erase_if(kept_, [&](const Validation& one) { return one.index % stride_ != 0 && one.index != count_ - 1; });
    if (kept_.size() <= 2 || !is_too_large()) return;
  }
}

bool ThinnedSamples::is_too_large() const {
  size_t bytes = 0;
  for (const Validation& validation : kept_) {
    for (const Sample& sample : validation.samples) bytes += sample.prompt.size() + sample.text.size();
  }
  return kept_.size() > kMostValidations || bytes > kMostBytes;
}

}  // namespace snug
