#include "graph/graph.hpp"

namespace snug {

Tensor Graph::add(Storage storage) {
  const Span whole{.buffer = static_cast<int32_t>(storages.size()), .dtype = storage.dtype, .bytes = storage.bytes()};
  const Storage& added = storages.emplace_back(std::move(storage));
  return {whole, added.rows, added.columns};
}

int64_t Graph::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters)
    count += parameter.use == Parameter::Use::adapter ? 0 : parameter.elements();
  return count;
}

int64_t Graph::trained_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters) count += parameter.is_trained() ? parameter.elements() : 0;
  return count;
}

double Graph::matmul_flops() const {
  double flops = 0;
  for (const Stage& stage : stages) {
    for (const Op& op : stage.forward) flops += snug::matmul_flops(op);
    for (const Op& op : stage.backward) flops += snug::matmul_flops(op);
  }
  return flops;
}

}  // namespace snug
