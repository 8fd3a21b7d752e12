#include "tune/contests.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/units.hpp"
#include "graph/variants.hpp"
#include "plan/split_vocab.hpp"
#include "runtime/cuda_device.hpp"

namespace snug {
namespace {

constexpr int64_t kTile = 128;

// Up to three tiles, the last as ragged as it was.
int64_t reduced_size(int64_t size, int64_t tile) { return std::min(size, 2 * tile + (size - 1) % tile + 1); }

// Changes a size, and with it the operands that grow in proportion.
template <class... Spans>
void resize(int64_t& size, int64_t to, Spans&... spans) {
  ((spans.bytes = spans.bytes / size * to), ...);
  size = to;
}

template <class Kind>
void shrink_heads(Kind& o) {
  AttentionShape& s = o.shape;
  const int64_t group = s.heads / s.kv_heads, to = std::min<int64_t>(s.kv_heads, 2);
  if constexpr (requires { o.d_qkv; }) {
    resize(s.kv_heads, to, o.qkv, o.out, o.log_sum_exp, o.d_out, o.d_qkv);
  } else {
    resize(s.kv_heads, to, o.qkv, o.out, o.log_sum_exp);
  }
  s.heads = group * to;
}

template <class Kind>
void shrink_vocab(Kind& o) {
  VocabShape& s = o.shape;
  s.vocab = reduced_size(s.vocab, 2 * kVocabMultiple);
  const int64_t padded = round_up(s.vocab, kVocabMultiple), rows = reduced_size(s.rows, kTile);
  if constexpr (requires { o.d_weight; }) {
    resize(s.padded_vocab, padded, o.weight, o.logits, o.d_weight);
    resize(s.rows, rows, o.hidden, o.targets, o.logits, o.log_sum_exp, o.d_hidden, o.wide_d_hidden);
  } else {
    resize(s.padded_vocab, padded, o.weight, o.logits);
    resize(s.rows, rows, o.hidden, o.targets, o.logits, o.log_sum_exp, o.target_logit);
  }
}

template <class Kind>
void shrink_product(Kind& o) {
  MatmulShape& s = o.shape;
  const int64_t m = reduced_size(s.m, kTile), n = reduced_size(s.n, kTile);
  if constexpr (requires { o.sum; }) {
    resize(s.m, m, o.a, o.sum, o.a_sums);
    resize(s.n, n, o.b, o.sum, o.b_sums);
  } else if constexpr (requires { o.d_inner; }) {
    resize(s.m, m, o.a, o.addend, o.inner, o.d_inner);
    resize(s.n, n, o.b, o.addend, o.inner, o.d_inner);
  } else {
    resize(s.m, m, o.a, o.addend, o.inner, o.out);
    resize(s.n, n, o.b, o.addend, o.inner, o.out, o.bias);
  }
  resize(s.k, reduced_size(s.k, kTile), o.a, o.b);
}

// A short micro-batch leaves these ops large. Widths and head sizes stay, as they decide which code runs.
void shrink(Op& any) {
  std::visit(
      [&]<class Kind>(Kind& o) {
        constexpr int64_t kIds = 100;
        if constexpr (requires { o.shape.kv_heads; }) shrink_heads(o);
        if constexpr (requires { o.shape.padded_vocab; }) shrink_vocab(o);
        if constexpr (
            requires { o.inner; } || requires { o.a_sums; })
          shrink_product(o);
        if constexpr (std::is_same_v<Kind, op::LossSum>) {
          resize(o.rows, reduced_size(o.rows, kTile), o.targets, o.log_sum_exp, o.target_logit);
        }
        if constexpr (requires { o.tokens; }) {
          const auto shrink_table = [&](Span& table, DType dtype) {
            o.shape.vocab = std::min(o.shape.vocab, kIds);
            table.bytes = o.shape.vocab * o.shape.width * size_of(dtype);
          };
          if constexpr (requires { o.token_table; }) shrink_table(o.token_table, DType::bf16);
          if constexpr (requires { o.d_token_table; }) shrink_table(o.d_token_table, DType::f32);
        }
        if constexpr (std::is_same_v<Kind, op::PutRows>) {
          std::iota(o.list.ids, o.list.ids + o.list.count, 0);
          o.table.bytes = o.rows.bytes;
        }
        if constexpr (std::is_same_v<Kind, op::GroupedMatmul>) {
          resize(o.shape.n, reduced_size(o.shape.n, kTile), o.b, o.out);
          resize(o.shape.k, reduced_size(o.shape.k, kTile), o.a, o.b);
        }
        if constexpr (std::is_same_v<Kind, op::GroupedMatmulAdd>) {
          resize(o.shape.n, reduced_size(o.shape.n, kTile), o.a, o.sum);
          resize(o.shape.k, reduced_size(o.shape.k, kTile), o.b, o.sum);
        }
      },
      any);
}

std::vector<Op> ops_in_order(const Graph& graph) {
  std::vector<Op> ops;
  for (const Stage& stage : graph.stages) ops.insert(ops.end(), stage.forward.begin(), stage.forward.end());
  for (auto stage = graph.stages.rbegin(); stage != graph.stages.rend(); ++stage)
    ops.insert(ops.end(), stage->backward.begin(), stage->backward.end());
  return ops;
}

// The ops that the planner adds to a model's, on one small matrix. Their storages are added to the graph.
std::vector<Op> planner_ops(Graph& graph, const Optimizer& optimizer) {
  constexpr int64_t kRows = 70, kColumns = 264, kCount = kRows * kColumns;
  const auto add = [&](Role role, DType dtype, int64_t elements) {
    graph.storages.push_back({"", role, dtype, 1, elements});
    return Span{.buffer = static_cast<int32_t>(graph.storages.size() - 1), .bytes = graph.storages.back().bytes()};
  };
  const auto floats = [&](int64_t elements) { return add(Role::activation, DType::f32, elements); };
  const auto ids = [&] { return add(Role::activation, DType::i32, kRows); };
  const ParameterGroup group{.members = {{0, 0, {kRows, kColumns}}}, .decayed = kCount, .elements = kCount};
  Optimizer::Operands o{.range = {0, kCount},
                        .scalars = add(Role::scalars, DType::bytes, sizeof(StepScalars)),
                        .totals = add(Role::totals, DType::bytes, sizeof(StepTotals)),
                        .gradient = add(Role::gradient, DType::f32, kCount),
                        .master = add(Role::gradient, DType::f32, kCount),
                        .rounded = add(Role::weight, DType::bf16, kCount),
                        .temporary = [&](const char*, int64_t elements) { return floats(elements); }};
  for (const Optimizer::State& state : optimizer.state(group, o.range)) o.state.push_back(floats(state.elements));
  std::vector<Op> ops = optimizer.update(group, o);
  ops.insert(ops.end(), {op::SquareSum{kCount, o.gradient, o.totals},
                         op::Ascend{kCount, 0.5, o.totals, o.gradient, o.master, {}, o.rounded},
                         op::Narrow{kCount, o.master, o.rounded}, op::SliceIds{kRows, 3, 5, ids(), ids()},
                         op::VocabMerge{kRows, 3, floats(kRows * 3 * 2), floats(kRows), floats(kRows)}});
  return ops;
}

bool writes_to(const Op& op, const Span& span) {
  const auto all = operands(op);
  return std::any_of(all.begin(), all.end(), [&](const auto& one) {
    return one.writes() && one.span().buffer == span.buffer && one.span().offset == span.offset;
  });
}

// Adds the earlier ops whose indices and statistics this one reads. Any bf16 numbers will do for its other inputs.
void add_producers(const Graph& graph, const std::vector<Op>& ops, size_t reader, std::set<size_t>& producers) {
  for (const auto& operand : operands(ops[reader])) {
    const Storage& storage = graph.storages[operand.span().buffer];
    if (!operand.reads() || storage.dtype == DType::bf16) continue;
    if (storage.role != Role::activation && storage.role != Role::scratch) continue;
    size_t end = reader;
    while (end > 0 && !writes_to(ops[end - 1], operand.span())) --end;
    if (end > 0 && !is_library_product(ops[end - 1]) && producers.insert(end - 1).second)
      add_producers(graph, ops, end - 1, producers);
  }
}

Program reduced_program(const Graph& graph, int64_t length, const std::vector<Op>& ops, size_t subject) {
  std::set<size_t> producers;
  add_producers(graph, ops, subject, producers);
  std::vector<Op> preparation;
  preparation.reserve(producers.size());
  for (const size_t producer : producers) preparation.push_back(ops[producer]);
  std::vector<Op> checked = {ops[subject]};
  // The logits can be judged only by what the gradients make of them.
  if (std::holds_alternative<op::VocabStatistics>(ops[subject])) {
    const Op& gradients = *std::find_if(ops.begin() + static_cast<int64_t>(subject), ops.end(),
                                        [](const Op& op) { return std::holds_alternative<op::VocabGradients>(op); });
    // On the safest algorithm, so that a fault of theirs is not laid to the statistics.
    checked.push_back(with_variant(gradients, {KernelVariant::Family::library, cuda_unsplit_algorithm()}));
  }
  return isolate(graph, length, std::move(preparation), std::move(checked));
}

// The largest first.
std::set<int64_t, std::greater<>> micro_batch_sizes(const Plan& plan) {
  std::set<int64_t, std::greater<>> sizes;
  for (const BatchLayout& batch : {plan.batch, plan.ascent_batch.value_or(plan.batch)})
    sizes.insert({batch.sequences_in(0), batch.sequences_in(batch.micro_batches() - 1)});
  return sizes;
}

// Calls `use` on each micro-batch's graph, the largest first, and then on those of the ranks that have other shapes.
void for_each_real_graph(const Plan& plan, Request request, const std::function<void(const Graph&)>& use) {
  const Rank own = request.rank;
  for (int offset = 0; offset < (request.split_vocab ? own.count : 1); ++offset) {
    request.rank.index = (own.index + offset) % own.count;
    for (const int64_t sequences : micro_batch_sizes(plan)) use(graph_for_rank(request, sequences));
  }
}

// Ops with the same one run the same code.
std::string signature_of(const Op& op) {
  std::string signature(name_of(op));
  for (const auto& operand : operands(op)) signature += " " + std::to_string(operand.span().bytes);
  return signature;
}

}  // namespace

std::vector<Contest> contests_for(const Plan& plan, const Request& request, const Config& config, const Target& card,
                                  const std::function<Graph(int64_t sequences, int64_t length)>& record) {
  std::map<std::string, const Op*> planned;  // under each key, the largest
  for (const Step& step : plan.steps) {
    const bool is_kernel = !std::holds_alternative<op::Fill>(step.op) && !std::holds_alternative<op::Copy>(step.op);
    if (!is_kernel || is_on_host(step.lane)) continue;
    const Op*& largest = planned[choice_key(step.op)];
    if (largest == nullptr || product_flops(step.op) > product_flops(*largest)) largest = &step.op;
  }

  std::vector<Contest> contests;
  const auto contest_of = [&](const std::string& key) {
    return std::find_if(contests.begin(), contests.end(), [&](const Contest& one) { return one.key == key; });
  };
  std::set<std::string> seen;
  for_each_real_graph(plan, request, [&](const Graph& real) {
    for (Op& op : ops_in_order(real)) {
      const std::string key = choice_key(op);
      if (variant_of(op) == nullptr || !planned.contains(key) || !seen.insert(key + describe_shape(op)).second)
        continue;
      if (const auto own = contest_of(key); own != contests.end()) {
        own->real.push_back(isolate(real, request.length, {}, {op}));
        continue;
      }
      contests.push_back({key,
                          std::string(name_of(op)),
                          describe_shape(op),
                          candidates_for(*planned.at(key), config, card),
                          {},
                          {isolate(real, request.length, {}, {op})}});
      if (!has_epilogue(op)) continue;
      shrink(op);
      contests.back().reduced = isolate(real, request.length, {}, {op});
    }
  });

  const int64_t length = reduced_size(request.length, kTile);
  Graph small = record(std::min<int64_t>(plan.batch.sequences_in(0), 2), length);
  std::vector<Op> ops = ops_in_order(small);
  std::for_each(ops.begin(), ops.end(), shrink);
  for (const Op& op : planner_ops(small, *request.optimizer)) ops.push_back(op);
  for (size_t index = 0; index < ops.size(); ++index) {
    const std::string key = choice_key(ops[index]);
    if (is_library_product(ops[index]) || !planned.contains(key)) continue;
    const auto own = contest_of(key);
    if (variant_of(ops[index]) != nullptr) {
      if (own->reduced.ops.empty()) own->reduced = reduced_program(small, length, ops, index);
    } else if (seen.insert(signature_of(ops[index])).second) {
      contests.push_back({key, key, "", {KernelVariant{}}, reduced_program(small, length, ops, index)});
    }
  }
  return contests;
}

}  // namespace snug
