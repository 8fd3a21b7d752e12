#include "tune/cases.hpp"

#include <algorithm>
#include <set>

#include "plan/passes/mlp_tiles.hpp"
#include "plan/passes/split_vocab.hpp"
#include "runtime/cuda_device.hpp"
#include "tune/shrink.hpp"

namespace snug {
namespace {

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
  const auto add = [&](Role role, DType dtype, int64_t elements) { return graph.add({"", role, dtype, 1, elements}); };
  const auto floats = [&](int64_t elements) { return add(Role::activation, DType::f32, elements); };
  const auto ids = [&] { return add(Role::activation, DType::i32, kRows); };
  ParameterGroup group{.members = {{0, 0, {kRows, kColumns}}}, .decayed = kCount, .elements = kCount};
  Optimizer::Operands o{.range = {0, kCount},
                        .scalars = add(Role::scalars, kDTypeOf<StepScalars>, sizeof(StepScalars) / sizeof(float)),
                        .totals = add(Role::totals, kDTypeOf<StepTotals>, sizeof(StepTotals) / sizeof(double)),
                        .gradient = add(Role::gradient, optimizer.dtype(), kCount),
                        .master = add(Role::gradient, optimizer.dtype(), kCount),
                        .rounded = add(Role::weight, DType::bf16, kCount),
                        .temporary = [&](const char*, int64_t elements) { return floats(elements); }};
  for (const Optimizer::State& state : optimizer.state(group, o.range))
    o.state.push_back(add(Role::activation, state.dtype, state.elements));
  std::vector<Op> ops = optimizer.update(group, o);
  group.is_of_a_block = true;
  if (optimizer.needs_whole_matrices(group)) {
    o.direction = add(Role::activation, DType::bf16, kCount);
    o.state.resize(optimizer.state(group, o.range).size());
    for (const auto& more :
         {optimizer.direction(group, o), optimizer.orthogonalize(group, o.direction), optimizer.update(group, o)})
      ops.insert(ops.end(), more.begin(), more.end());
  }
  const Span sum = add(Role::gradient, DType::f32, kCount);
  ops.insert(ops.end(), {op::SquareSum<>{kCount, o.gradient, o.totals},
                         op::Ascend<>{kCount, 0.5, o.totals, o.gradient, o.master, o.rounded},
                         op::RoundGradient<>{kCount, sum, o.rounded},
                         op::Convert<>{kCount, o.master, optimizer.dtype() == DType::f32 ? o.rounded : sum},
                         op::SliceIds<>{kRows, 3, 5, ids(), ids()},
                         op::VocabMerge<>{kRows, 3, floats(kRows * 3 * 2), floats(kRows), floats(kRows)}});
  return ops;
}

bool writes_to(const Op& op, const Span& span) {
  const auto all = operands(op);
  return std::any_of(all.begin(), all.end(), [&](const auto& one) {
    return one.writes() && one.span().buffer == span.buffer && one.span().offset == span.offset;
  });
}

// Adds the earlier ops that produce the indices and statistics that `reader` reads. Its bf16 inputs can be random.
void add_producers(const Graph& graph, const std::vector<Op>& ops, size_t reader, std::set<size_t>& producers) {
  for (const auto& operand : operands(ops[reader])) {
    const Storage& storage = graph.storages[operand.span().buffer];
    if (!operand.reads() || storage.dtype == DType::bf16) continue;
    if (storage.role != Role::activation && storage.role != Role::scratch) continue;
    size_t end = reader;
    while (end > 0 && !writes_to(ops[end - 1], operand.span())) --end;
    if (end > 0 && kind_of(ops[end - 1]) != OpKind::matmul && producers.insert(end - 1).second)
      add_producers(graph, ops, end - 1, producers);
  }
}

Program reduced_program(const Graph& graph, int64_t length, const std::vector<Op>& ops, size_t tested) {
  std::set<size_t> producers;
  // DpoLoss takes any numbers, and those of several chunks would not lie together once each chunk has shrunk.
  if (!std::holds_alternative<op::DpoLoss<>>(ops[tested])) add_producers(graph, ops, tested, producers);
  std::vector<Op> preparation;
  preparation.reserve(producers.size());
  for (const size_t producer : producers) preparation.push_back(ops[producer]);
  std::vector<Op> checked = {ops[tested]};
  // The stored logits differ between devices, so they are checked through the gradients that are computed from them.
  if (std::holds_alternative<op::VocabStatistics<>>(ops[tested])) {
    const auto gradients = std::find_if(ops.begin() + static_cast<int64_t>(tested), ops.end(),
                                        [](const Op& op) { return std::holds_alternative<op::VocabGradients<>>(op); });
    // Those read the logits of the latest chunk, which need not be the first.
    checked[0] = *std::find_if(std::reverse_iterator(gradients), ops.rend(),
                               [](const Op& op) { return std::holds_alternative<op::VocabStatistics<>>(op); });
    // The gradients use the safest algorithm, so that a fault in them is not blamed on the statistics.
    checked.push_back(with_variant(*gradients, {KernelVariant::Family::library, cuda_unsplit_algorithm()}));
  }
  return isolate(graph, length, std::move(preparation), std::move(checked));
}

// The stored logits differ between devices, so each device computes its own, with the safest algorithm.
Program reduced_vocab_gradients(const Graph& graph, int64_t length, const Op& statistics, const Op& gradients) {
  std::vector<Op> ops = {with_variant(statistics, {KernelVariant::Family::library, cuda_unsplit_algorithm()}),
                         gradients};
  std::for_each(ops.begin(), ops.end(), shrink);
  return isolate(graph, length, {}, std::move(ops));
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
  if (request.purpose == Purpose::generate) return;  // which has no kernels to choose from
  const Rank own = request.rank;
  const auto use_graph = [&](int64_t sequences, Mode mode) {
    use(with_mlp_tiles(graph_for_rank(request, sequences, plan.vocab_rows, mode), plan.mlp_tiles, request.length));
  };
  for (int offset = 0; offset < (request.split_vocab ? own.count : 1); ++offset) {
    request.rank.index = (own.index + offset) % own.count;
    for (const int64_t sequences : micro_batch_sizes(plan)) use_graph(sequences, Mode::training);
    // Where training is in FP8, evaluation has matmuls of its own.
    if (plan.loops_of(Mode::evaluation).empty()) continue;
    for (const int64_t sequences :
         {plan.batch.sequences_in(0), plan.batch.sequences_in(plan.batch.micro_batches() - 1)})
      use_graph(sequences, Mode::evaluation);
  }
}

}  // namespace

std::vector<TuningCase> tuning_cases_for(
    const Plan& plan, const Request& request,
    const std::function<Graph(Mode mode, int64_t sequences, int64_t length)>& record) {
  std::map<std::string, const Op*> planned;  // under each key, the largest
  for (const Instruction& instruction : plan.instructions) {
    if (kind_of(instruction.op) == OpKind::runtime || tier_of(instruction.stream) == Tier::host) continue;
    const Op*& largest = planned[choice_key(instruction.op)];
    if (largest == nullptr || matmul_flops(instruction.op) > matmul_flops(*largest)) largest = &instruction.op;
  }

  std::vector<TuningCase> cases;
  const auto case_of = [&](const std::string& key) {
    return std::find_if(cases.begin(), cases.end(), [&](const TuningCase& one) { return one.key == key; });
  };
  std::set<std::string> seen;
  for_each_real_graph(plan, request, [&](const Graph& real) {
    Op statistics;  // the latest, whose logits the next vocab gradients read
    for (Op& op : ops_in_order(real)) {
      if (std::holds_alternative<op::VocabStatistics<>>(op)) statistics = op;
      const std::string key = choice_key(op);
      if (variant_of(op) == nullptr || !planned.contains(key) || !seen.insert(key + describe_shape(op)).second)
        continue;
      if (const auto own = case_of(key); own != cases.end()) {
        own->real.push_back(isolate(real, request.length, {}, {op}));
        continue;
      }
      cases.push_back({key,
                       std::string(name_of(op)),
                       describe_shape(op),
                       candidates_for(*planned.at(key), request.targets.device),
                       {},
                       {isolate(real, request.length, {}, {op})}});
      TuningCase& added = cases.back();
      added.prefers_library = is_fused_by_snug(op);
      if (std::holds_alternative<op::VocabGradients<>>(op) && std::ranges::count(added.variants, kSkipsRows) > 0) {
        added.prefers_library = added.variants.front() != kSkipsRows;  // which kernels.vocab = "fused" lists first
        added.reduced = reduced_vocab_gradients(real, request.length, statistics, op);
      }
      if (!has_epilogue(op) && !is_fused_by_snug(op)) continue;
      shrink(op);
      added.reduced = isolate(real, request.length, {}, {op});
    }
  });

  const auto add_checks = [&](Mode mode, int64_t sequences, int64_t length) {
    Graph small = record(mode, sequences, length);
    std::vector<Op> ops = ops_in_order(small);
    std::for_each(ops.begin(), ops.end(), shrink);
    for (const Op& op : planner_ops(small, *request.optimizer)) ops.push_back(op);
    for (size_t index = 0; index < ops.size(); ++index) {
      const std::string key = choice_key(ops[index]);
      if (kind_of(ops[index]) == OpKind::matmul || !planned.contains(key)) continue;
      const auto own = case_of(key);
      if (variant_of(ops[index]) != nullptr) {
        if (own->reduced.ops.empty()) own->reduced = reduced_program(small, length, ops, index);
      } else if (seen.insert(signature_of(ops[index])).second) {
        cases.push_back({key, key, "", {KernelVariant{}}, reduced_program(small, length, ops, index)});
      }
    }
  };
  if (request.purpose != Purpose::generate)
    add_checks(Mode::training, std::min<int64_t>(plan.batch.sequences_in(0), 2), reduced_size(request.length));
  if (request.prefill_length > 0) {
    add_checks(Mode::decode, 1, 1);
    // One length for all prompts, so that a result in the cache serves the next.
    constexpr int64_t kPrefillLength = 70;
    add_checks(Mode::prefill, 1, kPrefillLength);
  }
  return cases;
}

}  // namespace snug
