// Weights on their way from fp32 into a file, which may hold them in bf16.
//
// A short fine-tune moves most weights by less than half an ulp of bf16, so rounding to the nearest would put them back
// where they began. Stochastic rounding keeps each weight's expected value, and with it the model's loss.
#pragma once

#include <bit>
#include <span>
#include <vector>

#include "graph/parameter.hpp"
#include "store/safetensors.hpp"

namespace snug {

enum class Rounding { stochastic, nearest };

// Rounds away from zero with a probability of the 16 dropped bits' value over 2^16.
inline float round_stochastically(float value, uint64_t random) {
  constexpr uint32_t kDropped = 0xffff;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + (static_cast<uint32_t>(random) & kDropped)) &
                              ~kDropped);
}

struct WeightFormat {
  DType dtype = DType::f32;
  Rounding rounding = Rounding::stochastic;
};

// A card that trains all weights computes with their nearest bf16 values. Those are then the model that was trained and
// validated. The CPU computes with the fp32 weights, and under LoRA the merged weights are never computed with.
inline Rounding rounding_after(bool ran_on_a_card, bool trains_adapters) {
  return ran_on_a_card && !trains_adapters ? Rounding::nearest : Rounding::stochastic;
}

// The random bits depend on a tensor's name and an element's index alone, so the same weights give the same file,
// whatever pieces they come in. A value that bf16 can hold keeps its bits.
class WeightsWriter {
 public:
  WeightsWriter(const fs::path& file, std::vector<Parameter> tensors, WeightFormat format,
                const StoredTensors& copied = {});

  // The next values of one tensor. One that is not finite fails the run.
  void append(std::span<const float> values);
  // Returns whether the file holds every value exactly.
  bool finish();

 private:
  std::vector<Parameter> tensors_;
  WeightFormat format_;
  SafetensorsWriter writer_;
  size_t tensor_ = 0;
  int64_t element_ = 0;
  bool is_exact_ = true;
  std::vector<float> rounded_;
};

}  // namespace snug
