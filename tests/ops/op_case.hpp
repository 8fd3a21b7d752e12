// The op case table. A row records a few ops; op_test runs them forward and backward on each device.
#pragma once

#include <functional>
#include <iosfwd>
#include <map>
#include <string>
#include <vector>

#include "objectives/next_token.hpp"

namespace snug::test {

// The numbers in each storage of a graph. Ids, scalars and totals are numbers too.
using Values = std::map<int32_t, std::vector<double>>;

// What a row records on. Weights, the gradients' earlier sums, tokens and targets get seeded values by themselves.
class Case {
 public:
  explicit Case(const RecordSettings& settings);

  Recorder& recorder() { return recorder_; }
  Scope scope(const std::string& name = "layer") { return Scope(recorder_, name); }

  // One row a token; its gradient is checked.
  Tensor input(int64_t columns, Init init = normal(1));
  // Any other tensor that holds something at the start.
  Tensor given(const std::string& name, DType dtype, std::vector<double> values);
  Tensor random_matrix(const std::string& name, DType dtype, int64_t rows, int64_t columns);
  void check_gradient_of(const Tensor& x) { inputs_.push_back(x); }
  std::vector<double> random(int64_t count, Init init);
  void set(const Tensor& tensor, std::vector<double> values) { values_[tensor.buffer] = std::move(values); }
  void set_weight(const std::string& name, std::vector<double> values) { weights_[name] = std::move(values); }

  // Sets the tokens and the targets: the first and the last id among them, many repeats, and some with no target.
  void use_vocab(int64_t vocab);
  // For sequences that are packed with documents of these lengths, over and over.
  Tensor first_visible(const std::vector<int64_t>& document_lengths);

  // Seeds the gradient that flows back into a result.
  void output(const Tensor& result);
  void output(const Span& result, const Span& seed) { seeds_.emplace_back(result.buffer, seed.buffer); }

  struct Recorded {
    Graph graph;
    Values start;
    std::vector<std::pair<int32_t, int32_t>> gradients;  // of each input and weight: its storage, and its gradient's
    std::vector<std::pair<int32_t, int32_t>> seeds;      // of each result, likewise
  };
  Recorded finish();

 private:
  Recorder recorder_;
  Values values_;
  std::map<std::string, std::vector<double>> weights_;
  std::vector<Tensor> inputs_;
  std::vector<std::pair<int32_t, int32_t>> seeds_;
  uint64_t draws_ = 0;
};

struct OpCase {
  std::string name;
  RecordSettings settings;  // the runner sets the dtype
  std::function<void(Case&)> record;
  // Relative L2 errors of each tensor: the CPU's against double precision, and CUDA's against the CPU's.
  // One rounding to bf16 is about 2e-3.
  double cpu_error = 1e-5;
  double cuda_error = 6e-3;
};

// The same row with no gradients for its weights, which is how LoRA leaves them.
inline OpCase frozen(OpCase row) {
  row.name += "_frozen";
  row.settings.lora.rank = 1;
  return row;
}

// The same row on the kernels that skip the tokens without a target.
inline OpCase skipping(OpCase row) {
  row.name += "_skipping";
  row.settings.target_share = 0.5;
  return row;
}

void PrintTo(const OpCase& row, std::ostream* out);

std::vector<OpCase> adapter_cases();
std::vector<OpCase> attention_cases();
std::vector<OpCase> delta_cases();
std::vector<OpCase> dpo_cases();
std::vector<OpCase> fp8_cases();
std::vector<OpCase> fusion_cases();
std::vector<OpCase> grouped_cases();
std::vector<OpCase> layer_cases();
std::vector<OpCase> muon_cases();
std::vector<OpCase> optimizer_cases();
std::vector<OpCase> rotary_cases();
std::vector<OpCase> routing_cases();
std::vector<OpCase> split_vocab_cases();
std::vector<OpCase> vocab_cases();

}  // namespace snug::test
