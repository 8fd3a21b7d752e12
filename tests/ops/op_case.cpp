#include "tests/ops/op_case.hpp"

#include <algorithm>

#include "base/random.hpp"

namespace snug::test {

Case::Case(const RecordSettings& settings) : recorder_(settings) {
  recorder_.begin_stage("case");
  set(recorder_.scalars(), {0.375, 0, 1, 1, 0, 0, 0.25});
  set(recorder_.totals(), {3, 5});
}

// Exact in bf16, so that both devices start from the same numbers.
std::vector<double> Case::random(int64_t count, Init init) {
  std::vector<float> drawn(count);
  initial_values({.name = "case", .init = init}, ++draws_, 0, drawn);
  std::vector<double> values(count);
  std::transform(drawn.begin(), drawn.end(), values.begin(), [](float x) { return to_float(to_bf16(x)); });
  return values;
}

Tensor Case::input(int64_t columns, Init init) {
  const Tensor x = recorder_.activation("input" + std::to_string(inputs_.size()), recorder_.tokens().rows, columns);
  set(x, random(x.elements(), init));
  return inputs_.emplace_back(x);
}

Tensor Case::given(const std::string& name, DType dtype, std::vector<double> values) {
  const Tensor tensor = recorder_.tensor(name, Role::activation, dtype, std::ssize(values), 1);
  set(tensor, std::move(values));
  return tensor;
}

Tensor Case::random_matrix(const std::string& name, DType dtype, int64_t rows, int64_t columns) {
  const Tensor matrix = recorder_.tensor(name, Role::activation, dtype, rows, columns);
  set(matrix, random(matrix.elements(), normal(1)));
  return matrix;
}

void Case::use_vocab(int64_t vocab) {
  const auto ids = [&](bool some_missing) {
    std::vector<double> values(recorder_.tokens().rows);
    const uint64_t key = ++draws_;
    for (size_t row = 0; row < values.size(); ++row) {
      const uint64_t bits = random_bits(key, row);
      const auto any = static_cast<int64_t>((bits >> 8) % vocab);
      const int64_t id = row == 0 ? vocab - 1 : row == 1 ? 0 : bits % 4 == 0 ? vocab / 2 : any;
      values[row] = some_missing && row % 7 == 3 ? kNoTarget : static_cast<double>(id);
    }
    return values;
  };
  set(recorder_.tokens(), ids(false));
  set(recorder_.input(kTargets), ids(true));
}

Tensor Case::first_visible(const std::vector<int64_t>& document_lengths) {
  const RecordSettings& settings = recorder_.settings();
  std::vector<double> firsts;
  size_t document = 0;
  for (int64_t sequence = 0; sequence < settings.sequences; ++sequence) {
    for (int64_t first = 0; first < settings.length;) {
      const int64_t length = std::min(document_lengths[document++ % document_lengths.size()], settings.length - first);
      firsts.insert(firsts.end(), length, static_cast<double>(first));
      first += length;
    }
  }
  return given("first_visible", DType::i32, firsts);
}

void Case::output(const Tensor& result) {
  const Tensor seed = recorder_.first_gradient(result);
  set(seed, random(seed.elements(), normal(1)));
  output(result, seed);
}

Case::Recorded Case::finish() {
  Recorded recorded{.graph = recorder_.finish(), .seeds = seeds_};
  for (const Tensor& x : inputs_) recorded.gradients.emplace_back(x.buffer, recorder_.gradient(x).buffer);

  std::map<int, int32_t> weight_of;
  for (int32_t id = 0; id < std::ssize(recorded.graph.storages); ++id) {
    const Storage& storage = recorded.graph.storages[id];
    if (storage.role == Role::totals || storage.role == Role::metric)
      values_[id].resize(storage.bytes() / sizeof(double));
    if (weights_.contains(storage.name)) values_[id] = weights_[storage.name];
    if (storage.parameter < 0) continue;
    const Parameter& parameter = recorded.graph.parameters[storage.parameter];
    const bool is_weight = storage.role == Role::weight;
    // A bias of 0 or a gain of 1 would hide mistakes, and so would a gradient that starts at 0.
    const Init weight{parameter.init.mean, parameter.init.spread > 0 ? parameter.init.spread : 0.5f};
    const int64_t elements = storage.rows * storage.columns;
    std::vector<double> values = random(elements - parameter.padding, is_weight ? weight : normal(0.01f));
    values.resize(elements);
    values_.emplace(id, std::move(values));
    if (is_weight) {
      weight_of[storage.parameter] = id;
    } else {
      recorded.gradients.emplace_back(weight_of[storage.parameter], id);
    }
  }
  recorded.start = std::move(values_);
  return recorded;
}

}  // namespace snug::test
