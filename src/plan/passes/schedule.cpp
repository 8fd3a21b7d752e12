#include "plan/passes/schedule.hpp"

#include <cstddef>

#include "base/units.hpp"
#include "graph/fp8.hpp"
#include "plan/passes/mlp_tiles.hpp"
#include "plan/passes/sam.hpp"
#include "plan/passes/update.hpp"
#include "plan/placement/activation_stager.hpp"
#include "plan/placement/group_buffers.hpp"

namespace snug {
namespace {

constexpr size_t kBuffersPerStorage = 4;  // enough for most plans

Span squares_in(const Span& totals) {
  return totals.part(offsetof(StepTotals, grad_squares), sizeof(StepTotals::grad_squares));
}

Span scalars_in(const Span& batch, const BatchLayout& layout) {
  return batch.part(layout.start, sizeof(StepScalars)).as(kDTypeOf<StepScalars>);
}

class Scheduler {
 public:
  Scheduler(const Request& request, const Policy& policy, GraphCache& graphs, InstructionNotes* notes)
      : request_(request), policy_(policy), graphs_(graphs), writer_(plan_, request, policy.prefetch == 0, notes) {}

  Plan write() {
    const int64_t micro_batch = std::min(policy_.micro_batch, request_.batch_size);
    for (const Mode mode : request_.modes()) {
      mode_ = mode;
      graph_ = graphs_.graph(is_generation(mode) ? 1 : micro_batch, mode, policy_);
      if (plan_.buffers.empty()) add_persistent_buffers(micro_batch);
      if (mode == Mode::decode) add_generation_buffers();
      const int first_instruction = writer_.next_instruction();
      const int64_t batch_bytes = is_generation(mode) ? plan_.generated.end() : batch_.host.bytes;
      writer_.begin_mode(mode);
      writer_.begin_part("batch");
      writer_.emit(op::LoadBatch<>{batch_.host}, Stream::caller);
      writer_.emit(op::Copy<>{batch_.host.part(0, batch_bytes), batch_.device.part(0, batch_bytes)}, Stream::upload);
      writer_.emit(op::Fill<>{std::byte{0}, totals_.device});
      mode == Mode::training ? write_training() : write_inference();
      for (const Span& span : kept_in_generation_) {
        for (const int instruction : {first_instruction, writer_.next_instruction() - 1})
          writer_.hold_from(instruction, span);
      }
    }
    if (writer_.keeps_instructions()) plan_.parameters = graph_->parameters;
    return std::move(plan_);
  }

 private:
  // Micro-batches of one size within a wave.
  struct Run {
    const VisitedGraph& graph;
    int64_t first, count;
    ActivationStager activations;
  };
  // A forward-backward pass that is being written.
  struct Pass {
    const BatchLayout& layout;
    std::string prefix;  // of the names of its parts
    ParameterStager parameters;
    std::map<std::string, Span> fp8_weights;  // by name, because the graph of a shorter micro-batch has other ids
  };

  Span add_persistent(const char* name, DType dtype, int64_t elements, Space space) {
    return writer_.add_buffer({name, Kind::scratch, dtype, 1, elements, space, true});
  }

  Span add_like(const Span& span, const char* name, Space space) {
    return add_persistent(name, span.dtype, span.elements(), space);
  }

  Span step_totals() const { return totals_.device.part(0, sizeof(StepTotals)); }

  void add_persistent_buffers(int64_t micro_batch) {
    // The search writes many plans, and would spend much of its time on growing this.
    plan_.buffers.reserve((request_.ascent ? 2 : 1) * kBuffersPerStorage * graph_->storages.size());
    plan_.rank = request_.rank;
    plan_.vocab_rows = request_.vocab_rows_under(policy_);
    plan_.mlp_tiles = count_mlp_tiles(policy_.mlp_tiles, request_.length);
    plan_.file_dtype = request_.file_dtype.value_or(plan_.file_dtype);
    plan_.batch = {{}, request_.batch_size, micro_batch, request_.length};
    int64_t totals = sizeof(StepTotals) / sizeof(double);
    for (const Storage& storage : graph_->storages) {
      if (storage.role == Role::input) plan_.batch.inputs.push_back(storage);
      if (storage.role == Role::metric) totals += storage.rows * storage.columns;
    }
    if (request_.ascent && request_.trains()) {
      plan_.ascent_batch = {plan_.batch.inputs, request_.ascent->batch_size, micro_batch, request_.length,
                            plan_.batch.end()};
    }
    const int64_t for_steps = plan_.ascent_batch.value_or(plan_.batch).end();
    const int64_t for_generation = BatchLayout{plan_.batch.inputs, 1, 1, request_.prefill_length}.end();
    batch_.device = add_persistent("batch", DType::bytes, std::max(for_steps, for_generation), Space::device);
    totals_.device = add_persistent("totals", kDTypeOf<StepTotals>, totals, Space::device);
    batch_.host = add_like(batch_.device, "batch", Space::pinned);
    totals_.host = add_like(totals_.device, "totals", Space::pinned);
    plan_.groups = place_groups(writer_, policy_, *graph_, graphs_.groups());

    // The metrics follow the StepTotals in memory, so that all are cleared, summed over the ranks and read as one.
    for (const Storage& storage : graph_->storages) {
      if (storage.role != Role::metric) continue;
      const int64_t elements = storage.rows * storage.columns;
      plan_.named[storage.name] = {totals_.device.slice(totals -= elements, elements), storage.rows, storage.columns};
    }
  }

  // The caches live through the two modes that generate, which come last. So they take bytes that are idle between
  // steps, and do not change the plan of those. Poison checks the bytes beside a buffer only if nothing else uses them.
  void add_generation_buffers() {
    plan_.generated = {{}, 1, 1, request_.prefill_length};
    for (const Storage& storage : graph_->storages) {
      if (storage.role == Role::input) plan_.generated.inputs.push_back(storage);
      if (storage.role != Role::persistent) continue;
      kept_in_generation_.push_back(writer_.add_buffer({storage.name, Kind::activations, storage.dtype, storage.rows,
                                                        storage.columns, Space::device, request_.poison}));
      plan_.named[storage.name] = {kept_in_generation_.back(), storage.rows, storage.columns};
    }
  }

  void write_inference() {
    write_pass(plan_.batch_of(mode_), buffers_at_home(plan_.groups));
    sum_totals("loss");
    writer_.emit(op::Copy<>{totals_.device, totals_.host});
    writer_.emit(op::ReadTotals<>{totals_.host}, Stream::caller);
  }

  void write_training() {
    Span reported = totals_.device;
    PassBuffers buffers = buffers_at_home(plan_.groups);
    if (plan_.ascent_batch) {
      reported = add_like(totals_.device, "totals of the ascent", Space::device);
      buffers = write_ascent(*plan_.ascent_batch, reported);
    }
    write_pass(plan_.batch, std::move(buffers));
    sum_totals("update");
    writer_.emit(op::LatchFailure<>{step_totals(), add_persistent("has failed", DType::i32, 1, Space::device)});
    const PerTier<Span> totals = on_each_tier(step_totals(), "totals for the update", Stream::compute);
    // The host needs scalars of its own, because the next step's arrive while it is still updating.
    const PerTier<Span> scalars = on_each_tier(scalars_in(batch_.device, plan_.batch), "scalars", Stream::download);
    if (plan_.ascent_batch) restore_weight_copies(writer_, plan_.groups);
    write_update(writer_, plan_.groups, scalars, totals);
    // Under SAM a step reports the loss of its first pass, and the norm of the gradient that it applies.
    if (plan_.ascent_batch) writer_.emit(op::Copy<>{squares_in(totals_.device), squares_in(reported)});
    // The totals of the step before are read as late as they can be, so the caller may run a whole step ahead.
    writer_.emit(op::ReadTotals<>{totals_.host}, Stream::caller);
    writer_.emit(op::Copy<>{reported, totals_.host});
  }

  // SAM's first pass, whose totals go to `kept_totals`. Returns the buffers of the second.
  PassBuffers write_ascent(const BatchLayout& layout, const Span& kept_totals) {
    const PassBuffers first = sam_first_pass(writer_, plan_.groups);
    write_pass(layout, first, "ascent: ");
    sum_totals("ascent");
    PassBuffers second = sam_second_pass(writer_, plan_.groups, first.gradients,
                                         on_each_tier(step_totals(), "totals for the ascent", Stream::compute));
    writer_.emit(op::Copy<>{totals_.device, kept_totals});
    writer_.emit(op::Fill<>{std::byte{0}, totals_.device});
    return second;
  }

  // The first wave starts the gradients and the last one finishes them. Those between are alike, and are one loop.
  void write_pass(const BatchLayout& layout, PassBuffers buffers, const char* prefix = "") {
    const auto prefetch = static_cast<size_t>(policy_.prefetch);
    Pass pass{layout, prefix, {writer_, plan_.groups, *graph_, std::move(buffers), prefetch, step_totals()}};
    const int64_t waves = ceil_div(layout.micro_batches(), policy_.wave);
    write_waves(pass, 0, 1, waves == 1);
    if (waves > 2) write_waves(pass, 1, waves - 2, false);
    if (waves > 1) write_waves(pass, waves - 1, 1, true);
  }

  void write_waves(Pass& pass, int64_t first_wave, int64_t count, bool is_last) {
    const BatchLayout& layout = pass.layout;
    const int64_t first = first_wave * policy_.wave;
    const int64_t last = std::min(first + policy_.wave, layout.micro_batches()) - 1;
    std::shared_ptr<const VisitedGraph> shorter;
    if (layout.sequences_in(last) < layout.micro_batch)
      shorter = graphs_.graph(layout.sequences_in(last), mode_, policy_);
    std::vector<Run> runs;
    const auto add_run = [&](const VisitedGraph& graph, int64_t from, int64_t length) {
      if (length > 0) runs.push_back({graph, from, length, {writer_, policy_, graph, length}});
    };
    add_run(*graph_, first, last - first + (shorter ? 0 : 1));
    if (shorter) add_run(*shorter, last, 1);

    writer_.begin_outer_loop(count);
    pass.parameters.begin_wave({first_wave == 0, is_last, runs.front().count > 1});
    for (size_t visit = 0; visit < graph_->visits.size(); ++visit) {
      writer_.begin_part(pass.prefix + graph_->visits[visit].name(*graph_));
      pass.parameters.before_visit(visit);
      if (first_wave == 0 || !policy_.keeps_fp8_weights) quantize_weights(pass, visit, runs.front());
      for (Run& run : runs) write_visit(pass, visit, run);
      pass.parameters.after_visit(visit);
      writer_.end_visit();
    }
  }

  // Ahead of the loop over the wave's micro-batches, which all read the same copies.
  void quantize_weights(Pass& pass, size_t visit, Run& run) {
    run.graph.visits[visit].for_each_op(run.graph, [&](const Op& op) {
      if (!quantizes_a_weight(op, run.graph)) return;
      for (const auto& operand : operands(op)) {
        if (!operand.writes()) continue;
        const Storage& made = run.graph.storages[operand.span().buffer];
        pass.fp8_weights[made.name] =
            writer_.add_buffer({writer_.name({made.name}), Kind::weights, made.dtype, made.rows, made.columns});
      }
      write_op(pass, run, op);
    });
  }

  void write_op(Pass& pass, Run& run, Op op) {
    pass.parameters.before_op(op, run.graph);
    for (const auto& operand : operands(op)) {
      Span& span = operand.span();
      span = bind(pass, run, span.buffer).part(span.offset, span.bytes);
    }
    writer_.emit(Op(op));
  }

  void write_visit(Pass& pass, size_t visit, Run& run) {
    writer_.begin_inner_loop(run.count);
    run.activations.begin_visit(visit);
    run.graph.visits[visit].for_each_op(run.graph, [&](const Op& op) {
      if (!quantizes_a_weight(op, run.graph)) write_op(pass, run, op);
    });
    run.activations.end_visit();
    writer_.begin_inner_loop(1);
  }

  Span bind(const Pass& pass, Run& run, int32_t id) const {
    const Storage& storage = run.graph.storages[id];
    const BatchLayout& layout = pass.layout;
    switch (storage.role) {
      case Role::activation:
      case Role::scratch:
        return run.activations.bind(id);
      case Role::weight:
      case Role::gradient:
        return pass.parameters.bind(storage);
      case Role::fp8_weight:
        return pass.fp8_weights.at(storage.name);
      case Role::input:
        return {batch_.device.buffer,
                storage.dtype,
                layout.offset_of(storage.name, run.first),
                storage.bytes(),
                {policy_.wave * layout.stride(), layout.stride()}};
      case Role::scalars:
        return scalars_in(batch_.device, layout);
      case Role::totals:
        return step_totals();
      case Role::metric:
      case Role::persistent:
        return plan_.named.at(storage.name);
    }
    return {};
  }

  // Begins the part that follows a forward-backward pass, and sums the totals over the ranks.
  void sum_totals(const char* part) {
    writer_.begin_outer_loop(1);
    writer_.begin_part(part);
    if (request_.rank.has_collectives) writer_.emit(op::AllReduce<>{totals_.device});
  }

  // The host gets a copy only if it updates something.
  PerTier<Span> on_each_tier(const Span& on_device, const char* name, Stream stream) {
    const auto is_updated_on_host = [](const GroupBuffers& kept) {
      return kept.master && kept.placement.update_tier() == Tier::host;
    };
    if (std::none_of(plan_.groups.begin(), plan_.groups.end(), is_updated_on_host)) return {on_device, {}};
    const Span copy = add_like(on_device, name, Space::pinned);
    writer_.emit(op::Copy<>{on_device, copy}, stream);
    return {on_device, copy};
  }

  const Request& request_;
  const Policy& policy_;
  GraphCache& graphs_;
  Plan plan_;
  PlanWriter writer_;
  Mode mode_{};  // the mode that is being written, and its graph
  std::shared_ptr<const VisitedGraph> graph_;
  PerTier<Span> batch_, totals_;
  std::vector<Span> kept_in_generation_;
};

}  // namespace

Plan schedule_step(const Request& request, const Policy& policy, GraphCache& graphs, InstructionNotes* notes) {
  return Scheduler(request, policy, graphs, notes).write();
}

}  // namespace snug
