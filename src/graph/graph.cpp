#include "graph/graph.hpp"

namespace snug {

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

double Graph::product_flops() const {
  double flops = 0;
  for (const Stage& stage : stages) {
    for (const Op& op : stage.forward) flops += snug::product_flops(op);
    for (const Op& op : stage.backward) flops += snug::product_flops(op);
  }
  return flops;
}

MatrixShape Graph::counts() const {
  for (const Storage& storage : storages) {
    if (storage.role == Role::counts) return {storage.rows, storage.columns};
  }
  return {};
}

Graph without_gradients(Graph graph) {
  for (Stage& stage : graph.stages) {
    std::erase_if(stage.backward, [&](const Op& op) {
      const auto* statistics = std::get_if<op::VocabStatistics>(&op);
      if (statistics == nullptr) return !std::holds_alternative<op::LossSum>(op);
      return graph.parameter_at(statistics->weight).use == Parameter::Use::adapter;
    });
  }
  return graph;
}

}  // namespace snug
