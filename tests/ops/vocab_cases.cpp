#include <cmath>

#include "tests/ops/op_case.hpp"

namespace snug::test {
namespace {

struct VocabRow {
  const char* name;
  int64_t rows, width, vocab;
  int64_t chunk = 2048;
  bool also_frozen = false;
  float soft_cap = 0;  // the logits' spread is 1.5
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
    {"capped", 70, 40, 300, 48, false, 2},
    {"capped_at_30_width_37", 20, 37, 257, 2048, false, 30},
};

// Rows of chats, for which a card has kernels that skip.
struct MaskedRow {
  VocabRow row;
  bool (*has_target)(int64_t row);
};

const MaskedRow kMaskedRows[] = {
    // Over one tile of rows is left, from more than one iteration of the kernel that lists them.
    {{"masked_runs", 300, 136, 257, 2048, true}, [](int64_t row) { return row % 50 >= 23; }},
    {{"masked_chunks_empty_full_and_mixed", 100, 40, 130, 32}, [](int64_t row) { return row >= 32 && row < 71; }},
    {{"masked_but_the_last_row", 140, 16, 130}, [](int64_t row) { return row == 139; }},
    // The hidden state's gradient is summed in three uneven parts.
    {{"masked_long_vocab", 40, 136, 3200}, [](int64_t row) { return row % 3 != 0; }},
    {{"capped_masked", 40, 24, 130, 2048, false, 2}, [](int64_t row) { return row % 3 != 0; }},
};

void record_head(Case& t, const VocabRow& row) {
  const Init init = normal(1.5f / std::sqrt(static_cast<float>(row.width)));
  VocabTable table = vocab_table(t.scope(), row.vocab, row.width, init);
  table.soft_cap = row.soft_cap;
  NextToken().record(lm_head(t.scope(), t.input(row.width), table));
}

OpCase masked_case(const std::string& name, const MaskedRow& masked) {
  const auto record = [&masked](Case& t) {
    std::vector<double> targets(masked.row.rows);
    for (int64_t row = 0; row < masked.row.rows; ++row)
      targets[row] = masked.has_target(row) ? static_cast<double>(row * 89 % masked.row.vocab) : kNoTarget;
    t.set(t.recorder().input(kTargets), targets);
    record_head(t, masked.row);
  };
  return {name, {.length = masked.row.rows, .vocab_rows = masked.row.chunk, .target_share = 0.5}, record};
}

// Logits near -128, where a padding column's 0 would swamp the softmax and exp() without a shift underflows.
// They are whole numbers, which bf16 holds exactly.
OpCase far_below_zero_case(const std::string& name, float soft_cap) {
  return {name, {.length = 65}, [=](Case& t) {
            constexpr int64_t kVocab = 257;
            constexpr int64_t kWidth = 8;
            t.use_vocab(kVocab);
            VocabTable table = vocab_table(t.scope(), kVocab, kWidth, {});
            table.soft_cap = soft_cap;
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
          }};
}

}  // namespace

std::vector<OpCase> vocab_cases() {
  std::vector<OpCase> cases;
  const std::string prefix = "vocab_";
  for (const VocabRow& row : kVocabRows) {
    cases.push_back({prefix + row.name, {.length = row.rows, .vocab_rows = row.chunk}, [&row](Case& t) {
                       t.use_vocab(row.vocab);
                       record_head(t, row);
                     }});
    if (row.also_frozen) cases.push_back(frozen(cases.back()));
  }
  for (const MaskedRow& masked : kMaskedRows) {
    cases.push_back(masked_case(prefix + masked.row.name, masked));
    if (masked.row.also_frozen) cases.push_back(frozen(cases.back()));
  }
  cases.push_back(far_below_zero_case(prefix + "all_logits_far_below_zero", 0));
  // Rounding the capped logits to bf16, or a tanh of 11 bits, would show here.
  cases.push_back(far_below_zero_case(prefix + "capped_far_below_zero", 100));
  cases.push_back(skipping(cases.back()));
  return cases;
}

}  // namespace snug::test
