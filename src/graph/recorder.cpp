#include "graph/recorder.hpp"

#include "base/error.hpp"
#include "graph/fp8.hpp"
#include "graph/fusion.hpp"
#include "graph/matvec.hpp"
#include "graph/nf4.hpp"

namespace snug {

Recorder::Recorder(const RecordSettings& settings) : settings_(settings) {
  input(kTokens);
  input(kFirstVisible);  // even where it is not used, so that a plan's bytes do not depend on the data
  scalars_ = tensor("scalars", Role::scalars, kDTypeOf<StepScalars>, 1, sizeof(StepScalars) / sizeof(float));
  totals_ = tensor("totals", Role::totals, kDTypeOf<StepTotals>, 1, sizeof(StepTotals) / sizeof(double));
}

Tensor Recorder::input(const std::string& name, int32_t padding) {
  Tensor& declared = inputs_[name];
  const int64_t rows = settings_.sequences * settings_.length;
  if (!declared) declared = graph_.add({name, Role::input, DType::i32, rows, 1, -1, 0, padding});
  return declared;
}

Tensor Recorder::tensor(std::string name, Role role, DType dtype, int64_t rows, int64_t columns) {
  return graph_.add({std::move(name), role, dtype, rows, columns});
}

Tensor Recorder::activation(std::string name, int64_t rows, int64_t columns) {
  return tensor(std::move(name), Role::activation, settings_.dtype, rows, columns);
}

Weight Recorder::parameter(Parameter parameter) {
  const std::string name = parameter.name;
  return joined(name, {std::move(parameter)});
}

Weight Recorder::joined(const std::string& name, std::vector<Parameter> parts) {
  int64_t elements = 0;
  for (Parameter& part : parts) {
    ensure(elements % kJoinMultiple == 0, "a joined parameter starts off a 16-byte boundary");
    elements += part.elements() + part.padding;
    if (settings_.lora.rank > 0 && part.use == Parameter::Use::trained) part.use = Parameter::Use::frozen;
  }
  const std::vector<int64_t>& shape = parts[0].shape;
  const int64_t columns = shape.size() == 1                       ? elements
                          : parts[0].nf4 && parts[0].inputs_first ? shape[0]
                                                                  : shape.back();
  const auto view = [&](std::string view_name, Role role, DType dtype) {
    return graph_.add({std::move(view_name), role, dtype, elements / columns, columns,
                       static_cast<int>(graph_.parameters.size()), static_cast<int>(parts.size())});
  };
  const Weight weight{view(name, Role::weight, settings_.dtype),
                      parts[0].is_trained() ? view(name + ".grad", Role::gradient, DType::f32) : Tensor{}};
  std::move(parts.begin(), parts.end(), std::back_inserter(graph_.parameters));
  return weight;
}

Weight Recorder::quantizable(const std::string& name, std::vector<Parameter> parts) {
  const auto can_be_nf4 = [&](const Parameter& part) {
    return settings_.nf4 && !settings_.nf4->skips(part.layer()) && part.elements() % kNf4Multiple == 0;
  };
  if (std::all_of(parts.begin(), parts.end(), can_be_nf4)) {
    for (Parameter& part : parts) {
      part.nf4 = Nf4Layout{part.elements(), settings_.nf4.value().is_nested};
      part.use = Parameter::Use::frozen;
    }
  }
  return joined(name, std::move(parts));
}

void Recorder::begin_stage(std::string name) {
  graph_.stages.push_back({.name = std::move(name)});
  ops_ = &graph_.stages.back().forward;
}

void Recorder::record(const Op& op) {
  ensure(ops_ != nullptr, "an op was recorded outside any stage");
  ops_->push_back(op);
}

void Recorder::on_backward(std::function<void()> backward) {
  if (trains()) tape_.emplace_back(graph_.stages.size() - 1, std::move(backward));
}

Tensor Recorder::gradient(const Tensor& x) const {
  const auto found = gradients_.find(x.buffer);
  return found == gradients_.end() ? Tensor{} : found->second;
}

Tensor Recorder::replace_gradient(const Tensor& x) {
  return gradients_[x.buffer] = activation(graph_.storages[x.buffer].name + ".grad", x.rows, x.columns);
}

Tensor Recorder::first_gradient(const Tensor& x) {
  ensure(!gradient(x), "an op that cannot add gradients shares its input with a later op");
  return replace_gradient(x);
}

void Recorder::first_gradient(const Tensor& x, const Tensor& gradient) {
  ensure(gradients_.emplace(x.buffer, gradient).second, "a residual is used again after it was added");
}

Graph Recorder::finish() {
  for (auto entry = tape_.rbegin(); entry != tape_.rend(); ++entry) {
    ops_ = &graph_.stages[entry->first].backward;
    entry->second();
  }
  ops_ = nullptr;
  if (settings_.fp8) use_fp8_matmuls(graph_);
  // The fused matmuls gain nothing on a few rows.
  generates() ? use_matvecs(graph_) : fuse_matmuls(graph_);
  if (settings_.bf16_matrices) keep_matrices_in_bf16(graph_);
  fuse_maxima(graph_);  // after the matmuls, because a SwiGLU or GELU that became part of a matmul takes none
  if (settings_.nf4) dequantize_weights(graph_);
  return std::move(graph_);
}

}  // namespace snug
