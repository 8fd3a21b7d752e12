// Attention over a KV cache, against the CPU's attention over the whole text, which the case table holds to the maths.
#include <cmath>

#include "tests/ops/on_each_device.hpp"

namespace snug::test {
namespace {

class CachedAttention : public OnEachDevice {
 protected:
  // The text arrives in pieces, of so many tokens with so much padding after them.
  void expect_whole_attention(AttentionShape whole, const std::vector<std::pair<int64_t, int64_t>>& pieces) {
    for (const auto& [tokens, padding] : pieces) whole.length += tokens;
    const int64_t in_width = (whole.heads + 2 * whole.kv_heads) * whole.head_size,
                  out_width = whole.heads * whole.head_size;
    Case plain({.length = whole.length, .mode = Mode::evaluation});
    const std::vector<double> qkv = plain.random(whole.length * in_width, normal(1.5f));
    const Tensor input = plain.input(in_width);
    plain.set(input, qkv);
    const Tensor result =
        attention(plain.scope(), input, {whole.heads, whole.kv_heads, {}, whole.window, whole.scale, whole.soft_cap});
    const Case::Recorded recorded = plain.finish();
    const std::vector<double> expected =
        run_on_device(*open_cpu(2), recorded.graph, recorded.start, Allocations::bare).at(result.buffer);

    Case t = new_case();
    const DType dtype = t.recorder().settings().dtype;
    const Tensor cache =
        t.given("cache", dtype, std::vector<double>(2 * whole.kv_heads * whole.length * whole.head_size, NAN));
    std::vector<Tensor> outs;
    int64_t past = 0;
    for (const auto& [tokens, padding] : pieces) {
      AttentionShape shape = whole;
      shape.length = tokens + padding;
      std::vector<double> own(&qkv[past * in_width], qkv.data() + (past + tokens) * in_width),
          firsts(tokens, static_cast<double>(-past));
      own.resize(shape.length * in_width, 1);
      while (std::ssize(firsts) < shape.length) firsts.push_back(static_cast<double>(firsts.size()));
      outs.push_back(t.recorder().activation("out", shape.length, out_width));
      t.recorder().record(op::CachedAttention<>{shape, whole.length, t.given("qkv", dtype, own),
                                                t.given("first_visible", DType::i32, firsts), cache, outs.back()});
      past += tokens;
    }
    const Values values = run(t);
    const double* row = expected.data();
    for (size_t piece = 0; piece < pieces.size(); ++piece) {
      for (int64_t token = 0; token < outs[piece].rows; ++token) {
        const bool is_padding = token >= pieces[piece].first;
        double error = 0, size = 0;
        for (int64_t at = 0; at < out_width; ++at) {
          const double wanted = is_padding ? 0 : *row++;
          error += std::pow(values.at(outs[piece].buffer)[token * out_width + at] - wanted, 2);
          size += wanted * wanted;
        }
        ASSERT_LE(std::sqrt(error), (GetParam() ? OpCase{}.cuda_error : OpCase{}.cpu_error) * std::sqrt(size))
            << "piece " << piece << ", token " << token;
      }
    }
  }
};

TEST_P(CachedAttention, WithGroupedHeadsOfAnySize) {
  expect_whole_attention({1, 0, 6, 2, 22}, {{1, 0}, {62, 9}, {1, 0}, {1, 20}, {84, 0}, {1, 0}});
  expect_whole_attention({1, 0, 18, 1, 64}, {{3, 0}, {1, 0}});
}

TEST_P(CachedAttention, WithAWindowAScaleAndASoftCap) {
  expect_whole_attention(
      {.sequences = 1, .heads = 2, .kv_heads = 1, .head_size = 256, .window = 70, .scale = 0.05f, .soft_cap = 4},
      {{65, 0}, {1, 0}, {84, 3}, {1, 0}});
}

// At first one of them has no keys.
TEST_P(CachedAttention, WithTheKeysSplitOverBlocks) {
  expect_whole_attention({1, 0, 1, 1, 128}, {{1, 0}, {530, 0}, {1, 0}});
}

SNUG_ON_EACH_DEVICE(CachedAttention);

}  // namespace
}  // namespace snug::test
