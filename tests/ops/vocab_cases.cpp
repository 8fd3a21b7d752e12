#include <cmath>

#include "tests/ops/op_case.hpp"

namespace snug::test {
namespace {

struct VocabRow {
  const char* name;
  int64_t rows, width, vocab;
  int64_t chunk = 2048;
  bool also_frozen = false;
};

const VocabRow kVocabRows[] = {
    {"one_row", 1, 64, 257},
    {"rows_63", 63, 48, 257},
    {"rows_200_width_200", 200, 200, 257},
    {"whole_tiles", 128, 128, 256},
    {"chunks", 200, 72, 257, 64, true},
    {"width_37", 65, 37, 300, 24},
    {"two_ids", 20, 16, 2},
    {"gpt2_vocab", 65, 24, 50257},
    {"uneven_bands_of_rows", 2100, 8, 130, 4096},
    {"width_past_every_stage", 130, 456, 520},
};

}  // namespace

std::vector<OpCase> vocab_cases() {
  std::vector<OpCase> cases;
  const std::string prefix = "vocab_";
  for (const VocabRow& row : kVocabRows) {
    cases.push_back({prefix + row.name, {.length = row.rows, .vocab_rows = row.chunk}, [&row](Case& t) {
                       t.use_vocab(row.vocab);
                       const Init init = normal(1.5f / std::sqrt(static_cast<float>(row.width)));
                       NextToken().record(
                           lm_head(t.scope(), t.input(row.width), vocab_table(t.scope(), row.vocab, row.width, init)));
                     }});
    if (row.also_frozen) cases.push_back(frozen(cases.back()));
  }
  // Logits near -128, where a padding column's 0 would swamp the softmax and exp() without a shift underflows.
  // They are whole numbers, which bf16 holds exactly.
  cases.push_back({prefix + "all_logits_far_below_zero", {.length = 65}, [](Case& t) {
                     constexpr int64_t kVocab = 257;
                     constexpr int64_t kWidth = 8;
                     t.use_vocab(kVocab);
                     const VocabTable table = vocab_table(t.scope(), kVocab, kWidth, {});
                     const Tensor hidden = t.input(kWidth);
                     const auto whole_numbers = [&](int64_t rows, double first_column) {
                       std::vector<double> values = t.random(rows * kWidth, normal(0.8f));
                       for (double& value : values) value = std::round(value);
                       for (int64_t row = 0; row < rows; ++row) values[row * kWidth] = first_column;
                       return values;
                     };
                     t.set(hidden, whole_numbers(hidden.rows, 64));
                     std::vector<double> weight = whole_numbers(kVocab, -2);
                     weight.resize(table.weight.value.elements());
                     t.set(table.weight.value, weight);
                     NextToken().record(lm_head(t.scope(), hidden, table));
                   }});
  return cases;
}

}  // namespace snug::test
