#include <numeric>

#include "graph/delta_net.hpp"
#include "tests/ops/op_case.hpp"

namespace snug::test {
namespace {

using Documents = std::vector<int64_t>;

Tensor first_visible_of(Case& t, const Documents& documents) {
  return documents.empty() ? Tensor{} : t.first_visible(documents);
}

OpCase conv_case(const std::string& name, const ConvShape& shape, const Documents& documents = {}) {
  return {"conv_" + name, {.sequences = shape.sequences, .length = shape.length}, [=](Case& t) {
            t.output(causal_conv(t.scope(), t.input(shape.channels),
                                 {shape.taps, normal(0.5f), first_visible_of(t, documents)}));
          }};
}

struct DeltaRow {
  DeltaShape shape;
  Documents documents;
  // The slowest head forgets over hundreds of tokens, so that the state shows far beyond a chunk.
  std::vector<double> a_logs = {-6, -2.5, 0};
  Init qkv = normal(1), b = normal(2);
};

// The state and the updates are rounded to bf16 on their way into each matmul, and a gradient passes five of those.
OpCase delta_case(const std::string& name, const DeltaRow& row) {
  const DeltaShape& shape = row.shape;
  const auto record = [=](Case& t) {
    std::vector<double> a_logs(shape.value_heads);
    for (size_t head = 0; head < a_logs.size(); ++head) a_logs[head] = row.a_logs[head % row.a_logs.size()];
    t.set_weight("layer.A_log", a_logs);
    const DeltaInputs inputs{t.input(shape.qkv_columns(), row.qkv), t.input(shape.value_heads),
                             t.input(shape.value_heads, row.b), first_visible_of(t, row.documents)};
    t.output(delta_rule(t.scope(), inputs, {shape.key_heads, shape.value_heads, shape.key_size, shape.value_size}));
  };
  return {.name = "delta_" + name,
          .settings = {.sequences = shape.sequences, .length = shape.length},
          .record = record,
          .cuda_error = 0.012};
}

// As in generation, after `past` tokens.
OpCase carrying_case(int64_t length, int64_t past, int64_t padding = 0) {
  constexpr DeltaHeads kHeads{1, 2, 24, 72};
  const auto record = [=](Case& t) {
    Recorder& r = t.recorder();
    const DeltaShape shape{1, length, kHeads.key_heads, kHeads.value_heads, kHeads.key_size, kHeads.value_size};
    const DType dtype = r.settings().dtype;
    const int64_t channels = shape.qkv_columns(), values = shape.value_heads * shape.value_size;
    const auto random = [&](int64_t rows, int64_t columns) { return t.random_matrix("input", dtype, rows, columns); };
    std::vector<double> firsts(length);
    std::iota(firsts.begin(), firsts.end(), 0);
    std::fill_n(firsts.begin(), length - padding, -past);
    const Tensor first = t.given("first_visible", DType::i32, firsts);
    r.record(op::CausalConv<>{{1, length, channels, kMostConvTaps},
                              random(length, channels),
                              random(channels, kMostConvTaps),
                              first,
                              r.activation("convolved", length, channels),
                              t.random_matrix("history", dtype, kMostConvTaps - 1, channels)});
    r.record(op::DeltaRule<>{shape, random(length, channels), random(length, 2), random(length, 2),
                             t.given("a_log", dtype, {-6, -3}), random(1, 2), first,
                             r.activation("out", length, values),
                             t.random_matrix("state", DType::f32, values, shape.key_size)});
  };
  return {
      "delta_carries_" + std::to_string(past) + "_tokens_into_" + std::to_string(length), {.length = length}, record};
}

OpCase gate_case(const std::string& name, int64_t columns, OutputGate function) {
  return {"gate_" + name, {.length = 37}, [=](Case& t) {
            const Tensor x = t.input(columns);
            t.output(gated(t.scope(), x, t.input(columns, normal(3)), function));
          }};
}

OpCase interleaved_case(int64_t heads, int64_t head_size, int64_t rest) {
  return {"gates_beside_heads_of_" + std::to_string(head_size), {.length = 5}, [=](Case& t) {
            const auto [qkv, gates] =
                split_off_gates(t.scope(), t.input(2 * heads * head_size + rest), heads, head_size);
            t.output(qkv);
            t.output(gates);
          }};
}

}  // namespace

std::vector<OpCase> delta_cases() {
  return {
      conv_case("one_token", {3, 1, 8, 4}),
      conv_case("runs_and_strips", {2, 49, 520, 4}),
      conv_case("documents", {2, 67, 72, 4}, {1, 2, 28, 3, 31}),
      conv_case("three_taps", {1, 40, 24, 3}, {9, 1}),
      conv_case("one_tap", {1, 9, 8, 1}),
      frozen(conv_case("four_taps", {1, 33, 16, 4})),
      delta_case("one_token", {{2, 1, 1, 1, 8, 8}}),
      delta_case("head_128", {{1, 200, 1, 2, 128, 128}}),
      delta_case("whole_chunks", {{2, 128, 2, 2, 64, 40}}),
      delta_case("three_heads_a_key", {{1, 150, 2, 6, 24, 72}}),
      // They start at a chunk's first and last token, follow each other at once, and span a whole chunk.
      delta_case("documents", {{2, 270, 1, 3, 32, 32}, {64, 63, 1, 1, 5, 130, 20}}),
      // exp(-G) would overflow within a few tokens.
      delta_case("strong_decay", {{1, 100, 1, 3, 32, 32}, {}, {2.75, 1, -1}}),
      // The keys are alike and beta is near 1, so the system in a chunk is far from the identity.
      delta_case("similar_keys", {.shape = {1, 140, 1, 2, 32, 32}, .qkv = {1, 1}, .b = {2, 1}}),
      delta_case("closed_gates", {.shape = {1, 70, 1, 2, 16, 16}, .b = {-30, 40}}),
      frozen(delta_case("head_16", {{1, 70, 1, 1, 16, 16}})),
      carrying_case(1, 0),
      carrying_case(1, 5),
      carrying_case(70, 100),
      carrying_case(140, 9, 138),
      carrying_case(75, 0, 8),
      gate_case("sigmoid", 139, OutputGate::sigmoid),
      gate_case("silu", 72, OutputGate::silu),
      interleaved_case(3, 24, 16),
      interleaved_case(9, 256, 1024),
  };
}

}  // namespace snug::test
