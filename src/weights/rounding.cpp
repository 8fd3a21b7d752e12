#include "weights/rounding.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/random.hpp"

namespace snug {
namespace {

std::vector<TensorDeclaration> declare(const std::vector<Parameter>& tensors, DType dtype) {
  std::vector<TensorDeclaration> declarations;
  declarations.reserve(tensors.size());
  for (const Parameter& tensor : tensors)
    declarations.push_back({tensor.name, tensor.shape, tensor.is_saved_in_fp32 ? DType::f32 : dtype});
  return declarations;
}

void require_finite(std::span<const float> values) {
  if (std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); })) return;
  run_failed("the last update left weights that are not finite, so they were not saved. Lower optimizer.lr.");
}

}  // namespace

WeightsWriter::WeightsWriter(const fs::path& file, std::vector<Parameter> tensors, WeightFormat format,
                             const StoredTensors& copied)
    : tensors_(std::move(tensors)), format_(format), writer_(file, declare(tensors_, format.dtype), copied) {}

void WeightsWriter::append(std::span<const float> values) {
  require_finite(values);
  while (element_ == tensors_.at(tensor_).elements()) {
    ++tensor_;
    element_ = 0;
  }
  if (format_.dtype == DType::bf16 && !tensors_[tensor_].is_saved_in_fp32) {
    const uint64_t key = random_key(0, tensors_[tensor_].name);
    rounded_.resize(values.size());
    for (size_t at = 0; at < values.size(); ++at) {
      rounded_[at] = format_.rounding == Rounding::nearest
                         ? to_float(to_bf16(values[at]))
                         : round_stochastically(values[at], random_bits(key, element_ + at));
    }
    is_exact_ = is_exact_ && std::equal(values.begin(), values.end(), rounded_.begin());
    values = rounded_;
    require_finite(values);
  }
  element_ += std::ssize(values);
  writer_.append(values);
}

bool WeightsWriter::finish() {
  writer_.finish();
  return is_exact_;
}

}  // namespace snug
