// Weights on their way into NF4, and back.
#pragma once

#include "models/model.hpp"
#include "weights/weight_source.hpp"

namespace snug {

// An NF4 parameter in its layout: as its file has it, or else quantised from the source's values.
std::vector<std::byte> packed_nf4(const Parameter& parameter, const WeightSource& source);

// The values that `source` has once the model's matrices have been through NF4. It holds one matrix at a time.
WeightSource through_nf4(WeightSource source, const Model& model, const Nf4Settings& settings);

// Gives the values of packed matrices, in the order of their files. It keeps the latest.
class Nf4Reader {
 public:
  // `pack` is called unless the parameter is the latest.
  void read(const Parameter& parameter, const Nf4Layout& layout, const std::function<std::vector<std::byte>()>& pack,
            int64_t first, std::span<float> values);

 private:
  std::string name_;
  std::vector<std::byte> packed_;
  std::vector<float> flipped_;  // all its values, if its file has them as [in, out]
};

}  // namespace snug
