// A token's weight for an expert is applied inside SwiGLU, before the last matmul. The combine is then a plain sum, so
// the backward pass needs neither the experts' results nor a permuted copy of its own input.
#include "graph/experts.hpp"

#include "graph/linear.hpp"

namespace snug {

ExpertLayers::ExpertLayers(Recorder& recorder, const ExpertOptions& options)
    : options_(options),
      load_(recorder.tensor(kExpertLoad, Role::metric, DType::f64, options.layers, options.experts)),
      d_balance_(recorder.tensor("balancing loss.grad", Role::activation, DType::f32, recorder.settings().sequences,
                                 options.experts)) {}

ExpertLayers::Routing ExpertLayers::route(const Scope& scope, const Tensor& x) {
  Recorder& r = scope.recorder();
  const int64_t sequences = r.settings().sequences;
  const int64_t experts = options_.experts;
  const int64_t top_k = options_.top_k;
  const RoutingShape shape{sequences, r.settings().length, experts, top_k, options_.renormalizes};
  const auto make = [&](const char* name, DType dtype, int64_t rows, int64_t columns) {
    return r.tensor(scope.name(name), Role::activation, dtype, rows, columns);
  };
  const Tensor logits = linear(scope / "gate", x, experts, {.init = options_.init, .bias = false, .is_router = true});
  const Tensor probabilities = make("probabilities", DType::f32, x.rows, experts);
  const Tensor choices = make("choices", DType::i32, x.rows, top_k);
  const Routing to{.places = make("places", DType::i32, x.rows, top_k),
                   .sources = make("sources", DType::i32, x.rows * top_k, 1),
                   .scales = make("scales", DType::f32, x.rows * top_k, 1),
                   .offsets = make("offsets", DType::i32, experts + 1, 1),
                   .d_scales = make("scales.grad", DType::f32, x.rows * top_k, 1)};
  r.record(op::Route<>{shape, logits, probabilities, choices, to.places, to.sources, to.scales, to.offsets});
  if (!r.trains()) return to;

  const Tensor before = stats_;
  const Tensor stats = stats_ = make("stats", DType::f32, sequences, 2 * experts);
  const Tensor lengths = lengths_ = make("lengths", DType::i32, sequences, 1);
  r.record(op::RouterStats<>{shape, probabilities, choices, r.input(kTargets, kNoTarget), before, stats, lengths});

  r.on_backward([=, &r, load = load_.row_range(layer_++, 1), d_balance = d_balance_] {
    // Here and not in the forward pass, which recompute may run twice.
    r.record(op::ExpertLoad<>{{sequences, experts}, before, stats, load});
    r.record(op::RouteBackward<>{shape, probabilities, choices, to.places, to.d_scales, lengths, d_balance,
                                 r.first_gradient(logits)});
  });
  return to;
}

Tensor ExpertLayers::operator()(const Scope& scope, const Tensor& x, const Tensor& residual) {
  Recorder& r = scope.recorder();
  const Routing to = route(scope, x);
  const int64_t experts = options_.experts;
  const int64_t inner = options_.inner;
  const int64_t width = x.columns;
  const int64_t rows = to.sources.rows;

  std::vector<Parameter> gates_and_ups, downs;
  for (int64_t expert = 0; expert < experts; ++expert) {
    const Scope of = scope / "experts" / std::to_string(expert);
    gates_and_ups.push_back({(of / options_.gate).name("weight"), {inner, width}, options_.init});
    gates_and_ups.push_back({(of / options_.up).name("weight"), {inner, width}, options_.init});
    downs.push_back({(of / options_.down).name("weight"), {width, inner}, options_.init});
  }
  const Weight up = r.quantizable(scope.name("experts.gate+up"), std::move(gates_and_ups));
  const Weight down = r.quantizable(scope.name("experts.down"), std::move(downs));

  const CombineShape by_token{x.rows, width, options_.top_k};
  const Tensor wide = r.activation(scope.name("experts.gate+up.out"), rows, 2 * inner);
  const Tensor gated = r.activation(scope.name("experts.act.out"), rows, inner);
  const Tensor results = r.activation(scope.name("experts.down.out"), rows, width);
  const Tensor out = r.activation(scope.name("out"), x.rows, width);
  r.record(op::GroupedMatmul<>{{rows, 2 * inner, width, experts, true}, x, up.value, to.sources, to.offsets, wide});
  r.record(op::SwiGlu<>{{rows, inner}, wide, to.scales, gated});
  r.record(op::GroupedMatmul<>{{rows, width, inner, experts, true}, gated, down.value, {}, to.offsets, results});
  r.record(op::Combine<>{by_token, results, to.places, residual, out});

  r.on_backward([=, &r] {
    const Tensor d_out = r.gradient(out);
    if (residual) r.first_gradient(residual, d_out);
    if (down.gradient) {
      r.record(op::GroupedMatmulAdd<>{
          {rows, width, inner, experts}, d_out, gated, to.sources, {}, to.offsets, down.gradient});
    }
    const Tensor d_gated = r.first_gradient(gated);
    const Tensor d_wide = r.first_gradient(wide);
    r.record(op::GroupedMatmul<>{{rows, inner, width, experts}, d_out, down.value, to.sources, to.offsets, d_gated});
    r.record(op::SwiGluBackward<>{{rows, inner}, d_gated, wide, to.scales, d_wide, to.d_scales});
    if (up.gradient) {
      r.record(op::GroupedMatmulAdd<>{
          {rows, 2 * inner, width, experts}, d_wide, x, {}, to.sources, to.offsets, up.gradient});
    }
    const Tensor d_rows = r.activation(scope.name("experts.input.grad"), rows, width);
    r.record(op::GroupedMatmul<>{{rows, width, 2 * inner, experts}, d_wide, up.value, {}, to.offsets, d_rows});
    r.record(op::Combine<>{by_token, d_rows, to.places, r.gradient(x), r.replace_gradient(x)});
  });
  return out;
}

void ExpertLayers::balancing_loss(const Scope& scope) {
  Recorder& r = scope.recorder();
  const BalanceShape shape{r.settings().sequences, options_.experts, options_.layers, options_.balance_coefficient};
  r.on_backward(
      [&r, op = op::BalanceLoss<>{shape, stats_, lengths_, r.scalars(), r.totals(), d_balance_}] { r.record(op); });
}

}  // namespace snug
