#include "cli/plan_report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "base/json.hpp"
#include "base/units.hpp"
#include "job/disk_space.hpp"
#include "job/explanation.hpp"

namespace snug {
namespace {

// A run takes the dtype from the weights themselves. A plan reads no weights, so it has to trust config.json.
DType final_dtype(const Job& job) {
  if (job.config.output.dtype) return *job.config.output.dtype;
  if (!job.folder || !job.config.model.reads_weights()) return DType::f32;
  return job.stored_dtype() == "bfloat16" ? DType::bf16 : DType::f32;
}

std::string table(const PlanReport& report) {
  struct Column {
    const BytesByKind& kinds;
    int64_t sum;
  };
  const Traffic& bus = report.traffic;
  // The disk holds the checkpoints and the model, and what is offloaded to it.
  BytesByKind on_disk = peak_of(report.plan(), Tier::disk).bytes;
  const int64_t disk_sum = total(report.on_disk) + report.plan().bytes_in(Space::disk);
  for (size_t kind = 0; kind < kKinds; ++kind) on_disk[kind] += report.on_disk[kind];
  std::vector<Column> columns = {{report.on_device.bytes, report.plan().device_bytes()},
                                 {report.on_host.bytes, report.plan().host_bytes()},
                                 {on_disk, disk_sum},
                                 {bus.to_device, total(bus.to_device)},
                                 {bus.to_host, total(bus.to_host)}};
  std::vector<const char*> heads = {"device", "host", "disk", "to device", "to host"};
  if (total(bus.from_disk) > 0) {
    columns.push_back({bus.from_disk, total(bus.from_disk)});
    columns.push_back({bus.to_disk, total(bus.to_disk)});
    heads.insert(heads.end(), {"from disk", "to disk"});
  }
  if (report.job.rank.count > 1) {
    columns.push_back({bus.to_other_ranks, total(bus.to_other_ranks)});
    heads.push_back("to ranks");
  }
  std::string text = fmt::format("{:<45}{:>22}\n{:<12}{:>11}\n", "", "moved in a step", "", fmt::join(heads, ""));
  const auto add_row = [&](std::string_view name, const auto& bytes_of) {
    text += fmt::format("{:<12}", name);
    for (const Column& column : columns) {
      text += fmt::format("{:>11}", bytes_of(column) == 0 ? "-" : format_bytes(bytes_of(column)));
    }
    text += '\n';
  };
  for (size_t kind = 0; kind < kKinds; ++kind) {
    add_row(name_of(static_cast<Kind>(kind)), [&](const Column& column) { return column.kinds[kind]; });
  }
  add_row("unused", [](const Column& column) { return column.sum - total(column.kinds); });
  add_row("total", [](const Column& column) { return column.sum; });
  return text;
}

Fields by_kind(const BytesByKind& bytes) {
  Fields fields;
  for (size_t kind = 0; kind < kKinds; ++kind) fields[name_of(static_cast<Kind>(kind))] = bytes[kind];
  return fields;
}

Fields arenas_by_kind(const Peak& peak, int64_t allocated) {
  Fields fields = by_kind(peak.bytes);
  fields["unused"] = allocated - total(peak.bytes);
  return fields;
}

Fields peak_fields(const Plan& plan, const Peak& peak) {
  Fields largest = Fields::array();
  for (const Buffer* buffer : largest_buffers(plan, peak)) {
    largest.push_back({{"name", buffer->name},
                       {"kind", name_of(buffer->kind)},
                       {"shape", describe_shape(*buffer)},
                       {"bytes", buffer->bytes()}});
  }
  const Instruction& instruction = plan.instructions[peak.instruction];
  return {{"live_bytes", total(peak.bytes)},
          {"index", peak.instruction},
          {"op", name_of(instruction.op)},
          {"part", plan.parts[instruction.part]},
          {"largest_buffers", largest}};
}

// In the order in which they start.
Fields collectives_of(const Plan& plan) {
  Fields all = Fields::array();
  for_each_instruction(plan, plan.main_loops(), [&](const Instruction& instruction, int64_t runs) {
    if (!is_collective(instruction.op)) return;
    all.push_back({{"op", name_of(instruction.op)},
                   {"buffer", plan.buffers[operands(instruction.op).begin()->span().buffer].name},
                   {"part", plan.parts[instruction.part]},
                   {"runs", runs},
                   {"wire_bytes", wire_bytes(instruction.op, plan.rank.count)}});
  });
  return all;
}

Fields budget_field(int64_t budget) { return budget == Limits::kNone ? Fields() : Fields(budget); }

}  // namespace

PlanReport::PlanReport(const Job& planned, DeviceInfo planned_for)
    : job(planned),
      device(std::move(planned_for)),
      fit(fit_job(job, device)),
      on_device(peak_of(plan(), Tier::device)),
      on_host(peak_of(plan(), Tier::host)),
      on_disk(disk_bytes(job, final_dtype(job))),
      traffic(traffic_of(plan())),
      warnings(fit.shortfalls) {
  if (fit.rates) timeline = timeline_of(plan(), fit.rates->rates);
  if (const auto shortfall = disk_shortfall(job, plan(), final_dtype(job), job.config.train.steps)) {
    warnings.push_back(*shortfall);
  }
}

std::vector<std::string> explain(const PlanReport& report) {
  std::vector<std::string> lines = explain_fit(report.job, report.device, report.fit);
  std::string rates = describe_rates(report.device, report.fit.rates);
  if (!report.timeline) {
    lines.push_back("estimate: none; " + rates);
    return lines;
  }
  if (total(report.traffic.from_disk) > 0)
    rates += fmt::format(", and a disk's assumed {:g} GB/s", report.fit.rates.value().rates.host.disk_bytes / 1e9);
  const double seconds = report.timeline->seconds;
  const std::optional<int64_t> steps = report.job.config.train.steps;
  lines.push_back(fmt::format("estimate: {} a step, {} tokens/s{}, {}",
                              seconds >= 100 ? format_duration(seconds) : fmt::format("{:#.3g} s", seconds),
                              format_count(std::llround(static_cast<double>(report.job.tokens_per_step()) / seconds)),
                              steps ? fmt::format(", {} for {}", format_duration(static_cast<double>(*steps) * seconds),
                                                  counted(*steps, "step"))
                                    : "",
                              rates));
  lines.push_back("limit: " + describe_limit(*report.timeline));
  return lines;
}

std::string as_text(const PlanReport& report) {
  return fmt::format("{}\n\n{}\nThe device's peak is at {}. The largest buffers there:{}\n",
                     fmt::join(explain(report), "\n"), table(report),
                     describe_instruction(report.plan(), report.on_device.instruction),
                     list_largest_buffers(report.plan(), report.on_device));
}

Fields as_json(const PlanReport& report) {
  const Plan& plan = report.plan();
  const Policy& policy = report.fit.choice.policy;
  const std::optional<Timeline>& timeline = report.timeline;
  const auto tokens = static_cast<double>(report.job.tokens_per_step());
  return {{"parameters", report.job.parameter_count()},
          {"device", report.device.name},
          {"device_bytes", plan.device_bytes()},
          {"host_bytes", plan.host_bytes()},
          {"pinned_bytes", plan.bytes_in(Space::pinned)},
          {"disk_bytes", total(report.on_disk)},
          {"disk_offload_bytes", plan.bytes_in(Space::disk)},
          {"disk_read_bytes", total(report.traffic.from_disk)},
          {"disk_write_bytes", total(report.traffic.to_disk)},
          {"host_to_device_bytes", total(report.traffic.to_device)},
          {"device_to_host_bytes", total(report.traffic.to_host)},
          {"ranks", plan.rank.count},
          {"wire_bytes", total(report.traffic.to_other_ranks)},
          {"collectives", collectives_of(plan)},
          {"shard", name_of(policy.shard)},
          {"budget", budget_field(report.fit.device_budget)},
          {"host_budget", budget_field(report.fit.host_budget)},
          {"micro_batch", plan.batch.micro_batch},
          {"micro_batches", plan.batch.micro_batches()},
          {"sequences", report.job.shape().sequences},
          {"sequence_length", plan.batch.length},
          {"ascent_sequences", report.job.ascent_sequences()},
          {"recompute", describe_recompute(policy)},
          {"offload", describe_offload(policy)},
          {"wave", policy.wave},
          {"parked_stages", stages_with_offloaded_activations(policy)},
          {"prefetch", policy.prefetch},
          {"vocab_rows", plan.vocab_rows},
          {"mlp_tiles", plan.mlp_tiles},
          {"host_bf16_weights", policy.keeps_rounded_weights},
          {"estimated_step_s", timeline ? Fields(timeline->seconds) : Fields()},
          {"estimated_tokens_per_s", timeline ? Fields(tokens / timeline->seconds) : Fields()},
          {"estimated_limit", timeline ? Fields(name_of(timeline->limit)) : Fields()},
          {"by_kind",
           {{"device", arenas_by_kind(report.on_device, plan.device_bytes())},
            {"host", arenas_by_kind(report.on_host, plan.host_bytes())},
            {"disk", by_kind(report.on_disk)},
            {"host_to_device", by_kind(report.traffic.to_device)},
            {"device_to_host", by_kind(report.traffic.to_host)},
            {"disk_read", by_kind(report.traffic.from_disk)},
            {"disk_write", by_kind(report.traffic.to_disk)},
            {"wire", by_kind(report.traffic.to_other_ranks)}}},
          {"peak", {{"device", peak_fields(plan, report.on_device)}, {"host", peak_fields(plan, report.on_host)}}},
          {"warnings", report.warnings}};
}

}  // namespace snug
