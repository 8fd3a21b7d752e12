#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/parameter_group.hpp"

namespace snug {

// An update rule, as ops on one group of parameters. Where they run is the planner's business.
class Optimizer {
 public:
  // Numbers that start at zero and last from step to step.
  struct State {
    std::string name;
    int64_t elements;
    DType dtype = DType::f32;
  };
  // A parameter's part of one of those buffers, as a checkpoint stores it.
  struct Stored {
    int parameter;
    std::string name;
    std::vector<int64_t> shape;
    size_t state;
    int64_t offset;
    bool follows_group;         // laid out and sharded like the weights; if false, every rank has all of it
    int64_t first_element = 0;  // the group's element at which the buffer starts
  };
  struct Operands {
    Range range;     // what `gradient`, `master` and `rounded` hold
    bool is_shared;  // whether other ranks hold the rest
    Span scalars, totals, gradient, master;
    Span rounded;             // the copy of the weights that the device computes with, if that is not `master`
    Span direction;           // of the range, in the device's dtype, if the group needs whole matrices
    std::vector<Span> state;  // in the order of state()
    std::function<Span(const char* name, int64_t elements)> temporary;  // allocates fp32 memory for this update alone
  };

  virtual ~Optimizer() = default;
  // Of the master weights, and of the gradient once it is summed.
  virtual DType dtype() const { return DType::f32; }
  // Whether update() may take the group a part at a time. Its state is then laid out like its weights.
  virtual bool is_elementwise(const ParameterGroup&) const { return false; }
  virtual std::vector<State> state(const ParameterGroup& group, const Range& range) const = 0;
  virtual std::vector<Stored> stored(const ParameterGroup& group) const = 0;
  virtual std::vector<Op> update(const ParameterGroup& group, const Operands& operands) const = 0;

  // A rule that needs whole matrices has two more parts, which come before update(). The first writes a direction for
  // the range. The second orthogonalizes the whole group's direction in place, on the device, and update() reads the
  // result.
  virtual bool needs_whole_matrices(const ParameterGroup&) const { return false; }
  virtual std::vector<Op> direction(const ParameterGroup&, const Operands&) const { return {}; }
  virtual std::vector<Op> orthogonalize(const ParameterGroup&, const Span& /*whole*/) const { return {}; }

  // The scalars of `step` (from 1) at the rate `lr`, all but the loss scale.
  virtual StepScalars scalars(int64_t step, double lr) const = 0;
};

}  // namespace snug
