#include <bit>
#include <cmath>

#include "objectives/dpo.hpp"
#include "tests/ops/op_case.hpp"

namespace snug::test {
namespace {

struct DpoRow {
  const char* name;
  int64_t rows, reply_rows;  // the second is of a chosen reply. A rejected one has one more, and a prompt two
  int64_t pairs, stride;     // the rows hold every stride-th of the pairs, from the last down
  int64_t chunk = 2048;
  float beta = 0.1F;
  float reference_spread = 8;
};

const DpoRow kDpoRows[] = {
    {"one_pair", 7, 1, 1, 1},
    {"pairs_across_chunks", 100, 9, 9, 2, 24},
    {"reply_longer_than_a_block", 610, 300, 3, 1, 2048, 0.01F},
    {"more_pairs_than_threads", 300, 1, 300, 7},
    // exp() of these margins overflows, on either side.
    {"huge_margins", 90, 2, 10, 1, 2048, 0.5F, 2000},
};

void record_pairs(Case& t, const DpoRow& row) {
  constexpr int64_t kVocab = 130, kWidth = 24, kPromptRows = 2;
  const int64_t pair_rows = 2 * (kPromptRows + row.reply_rows) + 1;
  const std::vector<double> drawn = t.random(row.rows, normal(row.reference_spread));
  std::vector<double> targets(row.rows, kNoTarget), replies(row.rows, kNoTarget), references(row.rows);
  for (int64_t at = 0; at < row.rows / pair_rows * pair_rows; ++at) {
    const int64_t place = at % pair_rows, side = place >= pair_rows / 2 ? 1 : 0;
    if (place - side * (pair_rows / 2) < kPromptRows) continue;
    targets[at] = static_cast<double>(at * 89 % kVocab);
    const int64_t pair = row.pairs - 1 - at / pair_rows * row.stride;
    replies[at] = static_cast<double>(2 * pair + side);
    if (place == pair_rows - 1) references[at] = std::bit_cast<int32_t>(static_cast<float>(drawn[at]));
  }
  t.set(t.recorder().input(kTargets), targets);
  t.set(t.recorder().input(kReplies), replies);
  t.set(t.recorder().input(kReferences), references);
  const VocabTable table = vocab_table(t.scope(), kVocab, kWidth, normal(1.5F / std::sqrt(float{kWidth})));
  Dpo(row.pairs, row.beta).record(lm_head(t.scope(), t.input(kWidth), table));
}

}  // namespace

std::vector<OpCase> dpo_cases() {
  std::vector<OpCase> cases;
  for (const DpoRow& row : kDpoRows) {
    cases.push_back({std::string("dpo_") + row.name, {.length = row.rows, .vocab_rows = row.chunk}, [&row](Case& t) {
                       record_pairs(t, row);
                     }});
  }
  cases.push_back(frozen(cases[1]));
  cases.push_back(frozen(cases[1]));
  cases.back().name += "_but_for_some_rows";
  cases.back().settings.lora.tokens = {{"layer", {48, 7, 96}}};
  cases.push_back(skipping(cases[1]));
  return cases;
}

}  // namespace snug::test
