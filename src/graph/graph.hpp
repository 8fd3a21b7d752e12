// One micro-batch's forward and backward pass, as a list of ops cut into stages.
#pragma once

#include <string>
#include <vector>

#include "graph/ops.hpp"
#include "graph/parameter.hpp"

namespace snug {

// Who provides a storage's memory. The graph's own ops write the first two; the planner binds the rest. A graph may
// have one storage of `counts`: fp64 numbers that a step adds up from zero beside its totals, for the metrics.
enum class Role : uint8_t {
  activation,
  scratch,
  weight,
  gradient,
  tokens,
  targets,
  first_visible,
  scalars,
  totals,
  counts
};

struct Storage {
  std::string name;
  Role role;
  DType dtype;
  int64_t rows, columns;
  // A weight or gradient holds `parameters` of them, one behind the other, from this one on.
  int parameter = -1;
  int parameters = 0;

  int64_t bytes() const { return rows * columns * size_of(dtype); }
};

// The embedding, a block or the head. It takes one activation and returns one.
struct Stage {
  std::string name;
  std::vector<Op> forward, backward;
};

struct Graph {
  std::vector<Storage> storages;
  std::vector<Parameter> parameters;
  std::vector<Stage> stages;

  // The first one in a weight or gradient.
  const Parameter& parameter_at(const Span& span) const { return parameters[storages[span.buffer].parameter]; }
  int64_t parameter_count() const;  // of the model, without its adapters
  int64_t trained_count() const;
  double product_flops() const;
  MatrixShape counts() const;  // of its storage of that role; empty without one
};

// Drops all that serves the gradients. The ops that find the loss stay in the last stage's backward list.
Graph without_gradients(Graph graph);

}  // namespace snug
