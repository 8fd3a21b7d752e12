#include "graph/delta_net.hpp"

namespace snug {

Tensor causal_conv(const Scope& scope, const Tensor& x, const ConvOptions& options) {
  Recorder& r = scope.recorder();
  const ConvShape shape{r.settings().sequences, r.settings().length, x.columns, options.taps};
  const Weight weight = r.parameter({scope.name("weight"), {shape.channels, 1, shape.taps}, options.init});
  const Tensor out = r.activation(scope.name("out"), x.rows, x.columns);
  const Tensor history = r.generates()
                             ? r.tensor(scope.name("history"), Role::persistent, x.dtype, kMostConvTaps - 1, x.columns)
                             : Tensor{};
  r.record(op::CausalConv<>{shape, x, weight.value, options.first_visible, out, history});

  r.on_backward([=, &r] {
    r.record(op::CausalConvBackward<>{shape, r.gradient(out), x, weight.value, options.first_visible,
                                      r.first_gradient(x), weight.gradient});
  });
  return out;
}

Tensor delta_rule(const Scope& scope, const DeltaInputs& in, const DeltaHeads& heads) {
  Recorder& r = scope.recorder();
  const DeltaShape shape{r.settings().sequences, r.settings().length, heads.key_heads,
                         heads.value_heads,      heads.key_size,      heads.value_size};
  // One step of bf16 in these can change a rate of decay by 3%.
  const auto of_each_head = [&](const char* name, Init init) {
    return r.parameter(
        {.name = scope.name(name), .shape = {heads.value_heads}, .init = init, .is_saved_in_fp32 = true});
  };
  const Weight dt_bias = of_each_head("dt_bias", constant(1)), a_log = of_each_head("A_log", log_of_uniform(16));
  const int64_t values = heads.value_heads * heads.value_size;
  const Tensor out = r.activation(scope.name("out"), in.qkv.rows, values);
  const Tensor state =
      r.generates() ? r.tensor(scope.name("state"), Role::persistent, DType::f32, values, heads.key_size) : Tensor{};
  r.record(op::DeltaRule<>{shape, in.qkv, in.a, in.b, a_log.value, dt_bias.value, in.first_visible, out, state});

  r.on_backward([=, &r] {
    r.record(op::DeltaRuleBackward<>{shape, in.qkv, in.a, in.b, a_log.value, dt_bias.value, in.first_visible,
                                     r.gradient(out), r.first_gradient(in.qkv), r.first_gradient(in.a),
                                     r.first_gradient(in.b), a_log.gradient, dt_bias.gradient});
  });
  return out;
}

}  // namespace snug
