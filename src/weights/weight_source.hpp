#pragma once

#include <functional>
#include <span>

#include "graph/parameter.hpp"
#include "store/stored_nf4.hpp"

namespace snug {

// A parameter as a model's file has it.
struct StoredWeight {
  StoredTensor tensor;
  std::optional<StoredNf4> nf4;  // if `tensor` holds its codes
};

// Gives the values of parameters, a piece at a time. Each thread needs a copy of its own.
class WeightSource {
 public:
  using Find = std::function<const StoredWeight*(const Parameter& parameter)>;

  template <class Read>
  requires(!std::is_same_v<Read, WeightSource>) WeightSource(Read read, Find find = {})
      : read_(std::move(read)), find_(std::move(find)) {}

  // The parameter's elements from `first` on.
  void operator()(const Parameter& parameter, int64_t first, std::span<float> values) const {
    read_(parameter, first, values);
  }
  // Null unless those values are a file's, unchanged. Then they can be taken from there with no conversion.
  const StoredWeight* stored(const Parameter& parameter) const { return find_ ? find_(parameter) : nullptr; }

 private:
  std::function<void(const Parameter&, int64_t, std::span<float>)> read_;
  Find find_;
};

// Sources are read in pieces of this many elements wherever the order matters, since fingerprints depend on it.
inline constexpr int64_t kSourcePiece = 1 << 18;

}  // namespace snug
