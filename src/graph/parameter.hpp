#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/nf4.hpp"

namespace snug {

// A normal distribution; with no spread, a constant.
struct Init {
  float mean = 0;
  float spread = 0;
  bool is_uniform = false;         // instead, up to `spread` on each side
  int64_t zero_row = -1;           // the row of a padding id, which starts as zeros
  bool is_log_of_uniform = false;  // instead, the logarithm of a number between 0.01 and `spread`
};

constexpr Init normal(float spread) { return {.spread = spread}; }
constexpr Init uniform(float bound) { return {.spread = bound, .is_uniform = true}; }
constexpr Init log_of_uniform(float bound) { return {.spread = bound, .is_log_of_uniform = true}; }
constexpr Init constant(float value) { return {.mean = value}; }

// A model's tensor, under the name and in the shape that a Hugging Face file gives it.
struct Parameter {
  // A frozen one has no gradient, master or optimizer state. An adapter is trained, and is no part of the model's file.
  enum class Use : uint8_t { trained, frozen, adapter };

  std::string name;
  std::vector<int64_t> shape;
  Init init;
  int64_t padding = 0;  // zeros that follow its elements in memory, and enter no file
  // If each rank holds only a range of rows, the element at which each range begins, and the end of the last.
  std::vector<int64_t> split;
  Use use = Use::trained;
  bool inputs_first = false;      // a linear layer's weight that is [in, out]
  std::vector<int32_t> tokens;    // of an adapter that takes the place of these rows of a table
  std::optional<Nf4Layout> nf4;   // if it is kept in NF4, which is always [out, in]
  bool is_saved_in_fp32 = false;  // also among weights in bf16, as in its family's published files

  int64_t elements() const;
  // Its name without the last part, as in model.embed_tokens.
  std::string layer() const { return name.substr(0, name.rfind('.')); }
  bool decays() const { return shape.size() == 2; }
  bool is_trained() const { return use != Use::frozen; }
};

// Fills `values` with the parameter's initial elements from `first` on. They depend on its name and the seed alone.
void initial_values(const Parameter& parameter, uint64_t seed, int64_t first, std::span<float> values);

}  // namespace snug
