// Linear layers with LoRA adapters, alone and joined, and trained rows of a frozen table.
#include "graph/linear.hpp"
#include "tests/ops/op_case.hpp"

namespace snug::test {
namespace {

OpCase joined_adapter_case(const std::string& name, const Lora& lora, const std::vector<LinearPart>& parts) {
  return {"adapters_" + name, {.length = 37, .lora = lora}, [=](Case& t) {
            t.output(joined_linear(t.scope(), t.input(40), parts, {normal(0.2f)}));
          }};
}

// A tied table. The ids that Case::use_vocab favours are among the rows.
OpCase token_rows_case(const std::string& name, int32_t count, int64_t width, float soft_cap = 0) {
  std::vector<int32_t> ids = {150, 0, 299};
  for (int32_t id = 7; std::ssize(ids) < count; id += 2) ids.push_back(id);
  return {"adapters_rows_" + name,
          {.length = 70, .vocab_rows = 48, .lora = {.rank = 1, .tokens = {{"layer", ids}}}},
          [=](Case& t) {
            t.use_vocab(300);
            VocabTable table = vocab_table(t.scope(), 300, width, normal(0.2f));
            table.soft_cap = soft_cap;
            t.output(embedding(t.scope(), table, t.recorder().tokens(), {}));
            NextToken().record(lm_head(t.scope(), t.input(width, normal(0.5f)), table));
          }};
}

}  // namespace

std::vector<OpCase> adapter_cases() {
  return {
      joined_adapter_case("three_blocks", {8, 2}, {{"q", 48}, {"k", 8}, {"v", 16}}),
      joined_adapter_case("outer_two", {3, 2, {"layer.q", "layer.v"}}, {{"q", 48}, {"k", 8}, {"v", 16}}),
      joined_adapter_case("middle_one", {8, 2, {"layer.k"}}, {{"q", 48}, {"k", 8}, {"v", 16}}),
      joined_adapter_case("fused_two_strips", {16, 0.5f, {"layer.q", "layer.v"}}, {{"q", 1064}, {"k", 8}, {"v", 136}}),
      token_rows_case("few", 3, 37),
      token_rows_case("three_groups", 130, 24),
      token_rows_case("capped", 3, 24, 2),
      skipping(token_rows_case("few", 3, 24)),
      joined_adapter_case("odd_rank", {3, 0.75f}, {{"gate", 104}, {"up", 104}}),
      {"adapters_rank_1_inputs_first_residual",
       {.length = 37, .lora = {1, 0.5f}},
       [](Case& t) {
         const Tensor x = t.input(24);
         t.output(linear(t.scope(), x, 40, {.init = normal(0.2f), .inputs_first = true, .residual = t.input(40)}));
       }},
  };
}

}  // namespace snug::test
