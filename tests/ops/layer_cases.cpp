#include <cmath>

#include "tests/ops/op_case.hpp"

namespace snug::test {
namespace {

constexpr float kEpsilon = 1e-5f;

OpCase linear_case(const std::string& name, int64_t rows, int64_t inputs, int64_t outputs, LinearOptions options,
                   bool residual = false) {
  return {"linear_" + name, {.length = rows}, [=](Case& t) mutable {
            options.init = normal(1 / std::sqrt(static_cast<float>(inputs)));
            options.residual = residual ? t.input(outputs) : Tensor{};
            t.output(linear(t.scope(), t.input(inputs), outputs, options));
          }};
}

OpCase norm_case(const std::string& name, int64_t rows, int64_t width) {
  return {"layer_norm_" + name, {.length = rows}, [=](Case& t) {
            t.output(norm(t.scope(), t.input(width, {0.5f, 2}), {kEpsilon}));
          }};
}

OpCase add_norm_case(const std::string& name, int64_t rows, int64_t width) {
  return {"add_layer_norm_" + name, {.length = rows}, [=](Case& t) {
            const Tensor x = t.input(width);
            const auto [sum, normed] = add_norm(t.scope(), x, t.input(width), {kEpsilon});
            t.output(sum);
            t.output(normed);
          }};
}

// The mean is far from 0, so that taking it off would show.
OpCase rms_norm_case(const std::string& name, int64_t rows, int64_t width, bool residual = false,
                     float weight_offset = 0) {
  return {"rms_norm_" + name, {.length = rows}, [=](Case& t) {
            const Tensor x = t.input(width, {1, 2});
            const auto [sum, normed] =
                add_norm(t.scope(), x, residual ? t.input(width) : Tensor{}, {0.25f, NormKind::rms, weight_offset});
            if (residual) t.output(sum);
            t.output(normed);
          }};
}

OpCase add_case(const std::string& name, int64_t rows, int64_t width, float factor, bool residual) {
  return {"add_" + name, {.length = rows}, [=](Case& t) {
            const Tensor x = t.input(width);
            t.output(scaled(t.scope(), x, factor, residual ? t.input(width) : Tensor{}));
          }};
}

OpCase swiglu_case(const std::string& name, int64_t rows, int64_t width, float spread = 2,
                   GateFunction function = GateFunction::silu) {
  return {"swiglu_" + name, {.length = rows}, [=](Case& t) {
            t.output(swiglu(t.scope(), t.input(2 * width, normal(spread)), function));
          }};
}

OpCase scaled_swiglu_case(const std::string& name, int64_t rows, int64_t width,
                          GateFunction function = GateFunction::silu) {
  return {"swiglu_scaled_" + name, {.length = rows}, [=](Case& t) {
            Recorder& r = t.recorder();
            const Tensor x = t.input(2 * width);
            const Tensor scales = t.given("scales", DType::f32, t.random(rows, {0.5f, 0.2f}));
            const Tensor d_scales = r.tensor("scales.grad", Role::activation, DType::f32, rows, 1);
            const Tensor out = r.activation("out", rows, width);
            r.record(op::SwiGlu<>{{rows, width}, x, scales, out, {}, function});
            r.on_backward([=, &r] {
              r.record(op::SwiGluBackward<>{
                  {rows, width}, r.gradient(out), x, scales, r.first_gradient(x), d_scales, {}, function});
            });
            r.first_gradient(scales, d_scales);
            t.check_gradient_of(scales);
            t.output(out);
          }};
}

OpCase gelu_case(const std::string& name, int64_t rows, int64_t width, float spread) {
  return {
      "gelu_" + name, {.length = rows}, [=](Case& t) { t.output(gelu(t.scope(), t.input(width, normal(spread)))); }};
}

OpCase embedding_case(const std::string& name, int64_t sequences, int64_t length, int64_t width, int64_t vocab,
                      int64_t positions, const std::vector<int64_t>& documents = {}, int64_t padding_id = -1) {
  return {"embedding_" + name, {.sequences = sequences, .length = length}, [=](Case& t) {
            t.use_vocab(vocab);
            const VocabTable table = vocab_table(t.scope("tokens"), vocab, width, normal(1));
            const Tensor first = documents.empty() ? Tensor{} : t.first_visible(documents);
            t.output(embedding(t.scope("positions"), table, t.recorder().tokens(),
                               {positions, normal(1), first, padding_id}));
          }};
}

}  // namespace

std::vector<OpCase> layer_cases() {
  return {
      linear_case("one_row", 1, 48, 72, {}),
      linear_case("inputs_first", 65, 72, 200, {.inputs_first = true}),
      linear_case("inputs_first_residual", 63, 200, 72, {.inputs_first = true}, true),
      linear_case("no_bias", 200, 40, 24, {.bias = false}),
      linear_case("no_bias_residual", 63, 24, 40, {.bias = false}, true),
      linear_case("odd_sizes", 37, 13, 67, {}, true),
      linear_case("many_rows", 2100, 8, 264, {}),
      linear_case("tall_slabs", 8300, 3, 8, {}),
      linear_case("large_residual", 129, 131, 135, {}, true),
      linear_case("one_by_one", 1, 1, 1, {}, true),
      {"linear_shared_input",
       {.length = 65},
       [](Case& t) {
         const Tensor x = t.input(40);
         t.output(linear(t.scope("first"), x, 24, {normal(0.2f)}));
         t.output(linear(t.scope("second"), x, 56, {normal(0.2f)}));
       }},

      norm_case("one_row", 1, 768),
      norm_case("width_1", 5, 1),
      norm_case("width_8", 600, 8),
      norm_case("width_48", 200, 48),
      norm_case("width_37", 63, 37),
      norm_case("width_1280", 11, 1280),
      norm_case("width_1600", 65, 1600),
      norm_case("width_4096", 9, 4096),
      norm_case("width_8192", 3, 8192),
      norm_case("width_8200", 3, 8200),
      norm_case("width_9001", 5, 9001),
      norm_case("many_rows", 2100, 72),
      // A variance taken as E[x^2] - E[x]^2 loses its digits on these inputs.
      {"layer_norm_large_mean",
       {.length = 37},
       [](Case& t) {
         t.output(norm(t.scope(), t.input(768, {1000, 4}), {kEpsilon}));
       },
       1e-4},
      add_norm_case("width_768", 65, 768),
      add_norm_case("width_200", 63, 200),
      add_norm_case("width_37", 500, 37),
      // More rows than a card's blocks take at once, so that each goes on to rows that it loaded ahead.
      add_norm_case("several_rounds", 2201, 520),
      frozen(add_norm_case("width_200", 63, 200)),

      rms_norm_case("width_1", 5, 1),
      rms_norm_case("width_37", 63, 37),
      rms_norm_case("width_576", 65, 576),
      rms_norm_case("width_8192", 3, 8192),
      rms_norm_case("residual_width_72", 130, 72, true),
      rms_norm_case("residual_width_3584", 5, 3584, true),
      rms_norm_case("residual_width_8200", 3, 8200, true),
      frozen(rms_norm_case("width_37", 63, 37)),
      frozen(rms_norm_case("residual_width_576", 65, 576, true)),
      rms_norm_case("weight_offset_width_37", 21, 37, false, 1),
      rms_norm_case("weight_offset_residual_width_576", 21, 576, true, 1),

      add_case("factor", 21, 201, 0.22f, true),
      add_case("factor_without_residual", 21, 201, 12, false),

      swiglu_case("one_pack", 1, 8),
      swiglu_case("width_200", 63, 200),
      swiglu_case("several_rounds", 3, 8264),
      swiglu_case("large_inputs", 20, 192, 50),
      scaled_swiglu_case("width_24", 65, 24),
      scaled_swiglu_case("several_warps_and_rounds", 9, 4136),
      swiglu_case("gelu_width_200", 21, 200, 2, GateFunction::gelu),
      swiglu_case("gelu_large_inputs", 20, 192, 50, GateFunction::gelu),
      scaled_swiglu_case("gelu_width_24", 21, 24, GateFunction::gelu),

      gelu_case("one_row", 1, 7, 1),
      gelu_case("odd_count", 63, 201, 2),
      gelu_case("large_inputs", 200, 192, 30),

      embedding_case("one_token", 1, 1, 48, 257, 4),
      embedding_case("bytes", 3, 65, 72, 257, 80),
      embedding_case("gpt2_vocab", 2, 200, 16, 50257, 200),
      embedding_case("width_37", 2, 63, 37, 257, 63),
      embedding_case("wide", 2, 9, 1600, 11, 9),
      embedding_case("no_positions", 2, 63, 40, 257, 0),
      embedding_case("documents", 3, 65, 40, 257, 65, {20, 1, 33}),
      embedding_case("one_id_whole_tiles", 2, 64, 132, 1, 64),
      embedding_case("runs_of_about_a_tile", 4, 250, 5, 24, 250, {7, 90}),
      embedding_case("long_runs_of_one_id", 9, 500, 24, 3, 500),
      // A quarter of the tokens have the middle id. Position 5 must still take its gradient.
      embedding_case("padding_across_tiles", 3, 90, 40, 11, 90, {}, 5),
      embedding_case("padding_first_id", 2, 63, 37, 11, 0, {}, 0),
  };
}

}  // namespace snug::test
