#include "graph/linear.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.hpp"

namespace snug {
namespace {

// One parameter for each part. The parts' names already include their scope.
template <class Declare>
std::vector<Parameter> parameters_for(std::string_view name, const std::vector<LinearPart>& parts,
                                      const Declare& declare) {
  std::vector<Parameter> parameters;
  for (const LinearPart& part : parts) {
    parameters.push_back(declare(part.outputs));
    parameters.back().name = part.name + "." + std::string(name);
  }
  return parameters;
}

// Those parameters, joined in one tensor.
template <class Declare>
Weight declare_parts(const Scope& scope, std::string_view name, const std::vector<LinearPart>& parts,
                     const Declare& declare) {
  return scope.recorder().joined(scope.name(name), parameters_for(name, parts, declare));
}

Tensor project(const Scope& scope, const Tensor& x, const Weight& weight, const Weight& bias,
               const LinearOptions& options) {
  Recorder& r = scope.recorder();
  const bool inputs_first = options.inputs_first && !r.is_nf4(weight);
  const int64_t rows = x.rows;
  const int64_t inputs = x.columns;
  const int64_t outputs = inputs_first ? weight.value.columns : weight.value.rows;
  const Tensor out = r.activation(scope.name("out"), rows, outputs);
  r.record(op::Matmul<>{.shape = {rows, outputs, inputs, false, !inputs_first},
                        .a = x,
                        .b = weight.value,
                        .bias = bias.value,
                        .addend = options.residual,
                        .out = out});

  r.on_backward([=, &r] {
    const Tensor d_out = r.gradient(out);
    if (options.residual) r.first_gradient(options.residual, d_out);
    if (bias.gradient) r.record(op::ColumnSum<>{{rows, outputs}, d_out, bias.gradient});
    // The weight's gradient comes first: it is the last reader of x, whose bytes d_x can then take.
    if (weight.gradient) {
      const AccumulatorOperand sum = weight.gradient;
      r.record(inputs_first ? op::MatmulAdd<>{{inputs, outputs, rows, true, false}, x, d_out, sum}
                            : op::MatmulAdd<>{{outputs, inputs, rows, true, false}, d_out, x, sum});
    }
    r.record(op::Matmul<>{.shape = {rows, inputs, outputs, false, inputs_first},
                          .a = d_out,
                          .b = weight.value,
                          .addend = r.gradient(x),
                          .out = r.replace_gradient(x)});
  });
  return out;
}

// Lays out the parts' B matrices as one block-diagonal matrix, with a row for each output of all the parts. The rows of
// a part without an adapter are zero. Adjacent parts that have adapters share one op.
void lay_out_blocks(Recorder& r, const Tensor& b, const std::vector<LinearPart>& parts, const Tensor& blocks) {
  const Lora& lora = r.settings().lora;
  int64_t row = 0, stacked_row = 0, block = 0;
  for (auto part = parts.begin(); part != parts.end();) {
    BlockDiagonalShape shape{.blocks = blocks.columns / lora.rank, .columns = lora.rank, .scale = lora.scale};
    const bool adapts = lora.adapts(part->name);
    int64_t rows = 0;
    for (; part != parts.end() && lora.adapts(part->name) == adapts; ++part) {
      if (adapts) shape.rows[block++] = part->outputs;
      rows += part->outputs;
    }
    if (adapts) {
      r.record(op::BlockDiagonal<>{shape, b.row_range(stacked_row, rows), blocks.row_range(row, rows)});
      stacked_row += rows;
    } else {
      r.record(op::Fill<>{std::byte{0}, blocks.row_range(row, rows)});
    }
    row += rows;
  }
}

AdapterShape adapter_shape(const Lora& lora, int64_t rows, const std::vector<LinearPart>& parts) {
  AdapterShape shape{.rows = rows, .rank = lora.rank, .scale = lora.scale};
  for (const LinearPart& part : parts) {
    if (lora.adapts(part.name)) {
      shape.first[shape.blocks] = shape.columns;
      shape.count[shape.blocks++] = part.outputs;
    }
    shape.columns += part.outputs;
  }
  return shape;
}

// The layer's own output plus scale * x * transpose(B * A), with A and B initialised as peft does it. The parts' A
// matrices run as one matmul, and so do their B matrices, as one block-diagonal matrix. In each direction the thin
// matmul that adds to the main one's result is recorded next to it, so that the two can be fused.
Tensor project_with_adapters(const Scope& scope, const Tensor& x, const Weight& weight, const Weight& bias,
                             const std::vector<LinearPart>& parts, LinearOptions options) {
  Recorder& r = scope.recorder();
  const Lora& lora = r.settings().lora;
  std::vector<LinearPart> adapted = parts;
  std::erase_if(adapted, [&](const LinearPart& part) { return !lora.adapts(part.name); });
  const Init init = uniform(1 / std::sqrt(static_cast<float>(x.columns)));
  const Weight a = declare_parts(scope, kAdapterA, adapted, [&](int64_t) {
    return Parameter{.shape = {lora.rank, x.columns}, .init = init, .use = Parameter::Use::adapter};
  });
  const Weight b = declare_parts(scope, kAdapterB, adapted, [&](int64_t outputs) {
    return Parameter{.shape = {outputs, lora.rank}, .init = constant(0), .use = Parameter::Use::adapter};
  });

  const AdapterShape shape = adapter_shape(lora, x.rows, parts);
  const int64_t ranks = shape.blocks * shape.rank;
  const Tensor low = r.activation(scope.name("lora_A.out"), x.rows, ranks);
  const Tensor blocks = r.activation(scope.name("lora_B.blocks"), shape.columns, ranks);
  const Tensor change = r.activation(scope.name("lora_B.out"), x.rows, shape.columns);
  r.record(op::Matmul<>{.shape = {x.rows, ranks, x.columns, false, true}, .a = x, .b = a.value, .out = low});
  lay_out_blocks(r, b.value, parts, blocks);
  r.record(op::Matmul<>{.shape = {x.rows, shape.columns, ranks, false, true}, .a = low, .b = blocks, .out = change});
  r.on_backward([=, &r] {
    r.record(op::Matmul<>{.shape = {x.rows, x.columns, ranks},
                          .a = r.gradient(low),
                          .b = a.value,
                          .addend = r.gradient(x),
                          .out = r.replace_gradient(x)});
  });

  options.residual = change;
  const Tensor out = project(scope, x, weight, bias, options);
  r.on_backward([=, &r] {
    const Tensor d_low = r.first_gradient(low);
    r.record(op::AdapterBackward<>{shape, r.gradient(out), b.value, low, d_low, b.gradient});
    r.record(op::MatmulAdd<>{{ranks, x.columns, x.rows, true, false}, d_low, x, a.gradient});
  });
  return out;
}

Tensor add_residual(const Scope& scope, const Tensor& x, const Tensor& residual) {
  Recorder& r = scope.recorder();
  const Tensor sum = r.activation(scope.name("sum"), x.rows, x.columns);
  r.record(op::Add<>{x.elements(), x, residual, sum});
  r.on_backward([=, &r] {
    r.first_gradient(x, r.gradient(sum));
    r.first_gradient(residual, r.gradient(sum));
  });
  return sum;
}

Tensor linear_parts(const Scope& scope, const Tensor& x, const std::vector<LinearPart>& parts,
                    const LinearOptions& options) {
  Recorder& r = scope.recorder();
  std::vector<Parameter> matrices = parameters_for("weight", parts, [&](int64_t outputs) {
    return Parameter{.shape = options.inputs_first ? std::vector{x.columns, outputs} : std::vector{outputs, x.columns},
                     .init = options.init,
                     .inputs_first = options.inputs_first};
  });
  const Weight weight = options.is_router ? r.joined(scope.name("weight"), std::move(matrices))
                                          : r.quantizable(scope.name("weight"), std::move(matrices));
  const auto zeros = [](int64_t outputs) { return Parameter{.shape = {outputs}, .init = constant(0)}; };
  const Weight bias = options.bias ? declare_parts(scope, "bias", parts, zeros) : Weight{};
  const auto adapts = [&](const LinearPart& part) { return r.settings().lora.adapts(part.name); };
  if (options.is_router || std::none_of(parts.begin(), parts.end(), adapts))
    return project(scope, x, weight, bias, options);
  // The adapter's small output would round away if added straight to a bf16 residual, so it is added to the layer's own
  // output first.
  const Tensor out = project_with_adapters(scope, x, weight, bias, parts, options);
  return options.residual ? add_residual(scope, out, options.residual) : out;
}

}  // namespace

Tensor linear(const Scope& scope, const Tensor& x, int64_t outputs, const LinearOptions& options) {
  return linear_parts(scope, x, {{scope.name(), outputs}}, options);
}

Tensor joined_linear(const Scope& scope, const Tensor& x, const std::vector<LinearPart>& parts,
                     const LinearOptions& options) {
  ensure(!options.inputs_first && parts.size() <= BlockDiagonalShape::kMostBlocks, "these layers cannot be joined");
  std::string together;
  std::vector<LinearPart> named;
  for (const LinearPart& part : parts) {
    together += (together.empty() ? "" : "+") + part.name;
    named.push_back({scope.name(part.name), part.outputs});
  }
  return linear_parts(scope / together, x, named, options);
}

}  // namespace snug
