// One micro-batch's forward and backward pass, as a list of ops cut into stages.
#pragma once

#include <string>
#include <vector>

#include "graph/parameter.hpp"
#include "ops/op.hpp"

namespace snug {

// What a graph is recorded for. Generation takes a prompt in chunks (prefill), and then one token at a time (decode).
enum class Mode : uint8_t { training, evaluation, prefill, decode };
constexpr bool is_generation(Mode mode) { return mode == Mode::prefill || mode == Mode::decode; }

// Who provides a storage's memory. The graph's own ops write the first two, and the planner binds the rest.
enum class Role : uint8_t {
  activation,
  scratch,
  weight,
  gradient,
  fp8_weight,  // made from a weight alone, and so the same for every micro-batch
  input,       // the batch's array of that name
  scalars,
  totals,
  metric,     // fp64 sums that start each step at zero, and are read with its totals
  persistent  // lasts through the calls of a generation, as a KV cache does. A plan's graphs share it by its name
};

struct Storage {
  std::string name;
  Role role;
  DType dtype;
  int64_t rows, columns;
  // A weight or gradient holds `parameters` consecutive entries of Graph::parameters, starting at `parameter`.
  int parameter = -1;
  int parameters = 0;
  int32_t padding = 0;  // of an input: its value in the sequences that only fill up a batch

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
  int head = -1;  // the parameter that turns the hidden state into logits

  Tensor add(Storage storage);
  // The first parameter that a weight or gradient holds.
  const Parameter& parameter_at(const Span& span) const { return parameters[storages[span.buffer].parameter]; }
  int64_t parameter_count() const;  // of the model, without its adapters
  int64_t trained_count() const;
  double matmul_flops() const;
};

}  // namespace snug
