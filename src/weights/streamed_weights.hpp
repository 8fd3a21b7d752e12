#pragma once

#include "base/uncached_reader.hpp"
#include "weights/weight_source.hpp"

namespace snug {

// Reads the frozen weights that stay in the model's files, as each step needs them. It checks no values: they were
// checked at the start, and a file that has changed since then fails the run. Only one thread may use it.
class StreamedWeights {
 public:
  explicit StreamedWeights(WeightSource source) : source_(std::move(source)) {}

  // Fills `to` with the parameter's elements from `first` on, in fp32 or bf16. `is_shared` says that other ranks read
  // the same bytes, which the page cache then saves from being read again.
  void read(const Parameter& parameter, int64_t first, DType dtype, std::span<std::byte> to, bool is_shared);

 private:
  void read_uncached(const StoredTensor& tensor, int64_t first, DType dtype, std::span<std::byte> to);

  WeightSource source_;
  UncachedReader reader_;
};

}  // namespace snug
