#include <algorithm>
#include <cmath>

#include "tests/ops/op_case.hpp"

namespace snug::test {
namespace {

struct RotaryRow {
  AttentionShape qkv;
  bool norms = false;
  std::vector<int64_t> documents;
  int64_t turned = qkv.head_size;  // of a head's elements
  float magnitude = 1, weight_offset = 0;
  bool all_heads = false;
  int64_t short_context = 0;
};

std::vector<float> frequencies_for(int64_t head_size) {
  std::vector<float> frequencies;
  for (int64_t i = 0; i < head_size; i += 2) {
    frequencies.push_back(static_cast<float>(std::pow(1e4, -static_cast<double>(i) / static_cast<double>(head_size))));
  }
  return frequencies;
}

Tensor qkv_input(Case& t, const AttentionShape& qkv) {
  return t.input((qkv.heads + 2 * qkv.kv_heads) * qkv.head_size, {0.5f, 2});
}

OpCase rotary_case(const std::string& name, const RotaryRow& row) {
  return {"rotary_" + name, {.sequences = row.qkv.sequences, .length = row.qkv.length}, [=](Case& t) {
            const Tensor first = row.documents.empty() ? Tensor{} : t.first_visible(row.documents);
            RotaryOptions options{frequencies_for(row.turned), {}, row.magnitude, row.weight_offset, row.all_heads};
            for (size_t i = 0; row.short_context > 0 && i < options.frequencies.size(); ++i)
              options.long_frequencies.push_back(options.frequencies[i] / 3);
            options.short_context = row.short_context;
            if (row.norms) options.norm_epsilon = 0.25f;
            t.output(rotary(t.scope(), qkv_input(t, row.qkv), {row.qkv.heads, row.qkv.kv_heads, first}, options));
          }};
}

OpCase all_heads_case(const std::string& name, RotaryRow row) {
  row.norms = row.all_heads = true;
  return rotary_case("norms_all_heads_" + name, row);
}

OpCase late_rotary_case(int64_t first_position) {
  constexpr AttentionShape kQkv{2, 9, 2, 1, 64};
  return {"rotary_from_position_" + std::to_string(first_position),
          {.sequences = kQkv.sequences, .length = kQkv.length},
          [=](Case& t) {
            Recorder& r = t.recorder();
            RotaryShape shape{.qkv = kQkv, .pairs = kQkv.head_size / 2};
            const std::vector<float> frequencies = frequencies_for(kQkv.head_size);
            std::copy(frequencies.begin(), frequencies.end(), shape.frequencies);
            const Tensor qkv = qkv_input(t, kQkv);
            const Tensor before =
                t.given("first_visible", DType::i32, std::vector(qkv.rows, static_cast<double>(-first_position)));
            const Tensor out = r.activation("rotated", qkv.rows, qkv.columns);
            r.record(op::Rotary<>{.shape = shape, .qkv = qkv, .first_visible = before, .out = out});
            r.on_backward([=, &r] {
              r.record(op::RotaryBackward<>{
                  .shape = shape, .d_out = r.gradient(out), .first_visible = before, .d_qkv = r.first_gradient(qkv)});
            });
            t.output(out);
          }};
}

}  // namespace

std::vector<OpCase> rotary_cases() {
  return {
      rotary_case("one_pair", {{2, 5, 1, 1, 2}}),
      rotary_case("head_64", {{2, 65, 3, 1, 64}}),
      rotary_case("head_80", {{1, 37, 2, 2, 80}}),
      rotary_case("head_24_documents", {{3, 33, 4, 2, 24}, false, {20, 1, 9}}),
      rotary_case("norms_head_128_documents", {{2, 35, 4, 2, 128}, true, {20, 1, 9}}),
      rotary_case("norms_head_16", {{2, 150, 2, 1, 16}, true}),
      rotary_case("norms_head_48", {{1, 70, 3, 3, 48}, true}),
      rotary_case("norms_head_6", {{2, 37, 2, 1, 6}, true}),
      // A team is two warps, and there are more tokens than a head's blocks take at once.
      rotary_case("norms_head_126_several_rounds", {{1, 261, 1, 1, 126}, true}),
      frozen(rotary_case("norms_head_64", {{2, 33, 2, 1, 64}, true})),
      rotary_case("head_96_magnitude", {.qkv = {1, 19, 2, 1, 96}, .magnitude = 1.19f}),
      rotary_case("96_of_128_magnitude", {.qkv = {1, 19, 3, 1, 128}, .turned = 96, .magnitude = 1.19f}),
      rotary_case("20_of_80", {.qkv = {2, 9, 2, 1, 80}, .turned = 20}),
      rotary_case("norms_head_256_offset", {.qkv = {1, 19, 2, 1, 256}, .norms = true, .weight_offset = 1}),
      rotary_case("norms_64_of_256_offset", {{2, 19, 2, 1, 256}, true, {9, 1}, 64, 1.19f, 1}),
      rotary_case("norms_10_of_254_offset", {{1, 9, 2, 1, 254}, true, {}, 10, 1.19f, 1}),
      all_heads_case("within_a_warp", {.qkv = {2, 70, 3, 1, 16}, .documents = {20, 1, 9}}),
      all_heads_case("96_of_128_offset", {{1, 19, 6, 2, 128}, true, {}, 96, 1.19f, 1}),
      all_heads_case("8192_wide", {{1, 3, 64, 8, 128}}),
      // A block is one team, and there are more tokens than blocks.
      all_heads_case("several_rounds", {{1, 66, 17, 1, 256}}),
      frozen(all_heads_case("head_64", {{1, 9, 2, 2, 64}})),
      // These take the looping kernels.
      all_heads_case("4_of_6_several_rounds", {{2, 67, 4, 2, 6}, true, {20, 1, 9}, 4, 1.19f, 1}),
      all_heads_case("8320_wide", {{1, 2, 65, 5, 128}}),
      frozen(all_heads_case("head_6", {{1, 9, 2, 2, 6}})),
      rotary_case("long_documents", {.qkv = {3, 37, 2, 1, 96}, .documents = {8, 9, 1, 10}, .short_context = 8}),
      rotary_case("norms_long_documents",
                  {.qkv = {2, 26, 1, 1, 6}, .norms = true, .documents = {9, 8}, .short_context = 8}),
      late_rotary_case(131'000),
      late_rotary_case(10'000'000),
  };
}

}  // namespace snug::test
