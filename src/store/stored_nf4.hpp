// A matrix that bitsandbytes has quantised to NF4, as `transformers` saves it: its codes under the weight's own name,
// and its scales, tables and shape in tensors whose names go on from that.
#pragma once

#include <optional>

#include "base/nf4.hpp"
#include "store/safetensors.hpp"

namespace snug {

class StoredNf4 {
 public:
  // Takes the tensors that go with `codes` out of `tensors`, and checks their sizes. Nothing if it is a plain tensor.
  static std::optional<StoredNf4> take(const StoredTensor& codes, StoredTensors& tensors);

  static bool is_among(const std::string& name, const StoredTensors& tensors);

  const std::vector<int64_t>& shape() const { return shape_; }  // [out, in]
  const Nf4Layout& layout() const { return layout_; }
  // In that layout. A table or a scale that is not finite is bad input.
  std::vector<std::byte> read() const;

 private:
  struct Part {
    StoredTensor tensor;
    int64_t offset;  // in the layout
  };

  std::vector<int64_t> shape_;
  Nf4Layout layout_{};
  float offset_ = 0;
  std::vector<Part> bytes_, numbers_;
};

}  // namespace snug
